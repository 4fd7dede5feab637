"""Every query gets exactly min(k, eligible) distinct items, however its list is found."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distrec
from distrec.data.vocabulary import Vocabulary
from distrec.models.atem.mix import AtemMix
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import MAX_K, Eligible
from distrec.recommend.lists import lists_for, per_user_requests
from distrec.recommend.pipeline import Pipeline
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import ItemRules
from distrec.retrieval import ivf_lists as ivf
from distrec.retrieval.retriever import Approximation
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.serving.batch.parts import parts_of
from tests.planted import basket_log

LOG = basket_log(300)
CATALOG = sorted(set(LOG["item"]))
SETTINGS = {
    "atem": {"model.dim": 4},
    "atem-mix": {"model.dim": 4, "train.second_stage": True},
    "mdn": {"model.dim": 4, "model.hidden": 4, "vectors.epochs": 1, "train.second_stage": False},
    "item-knn": {},
}
some_ids = st.lists(st.sampled_from([*CATALOG, "NEW"]), max_size=12)
any_ids = some_ids | some_ids.map(lambda few: [id_ for id_ in CATALOG if id_ not in few])


def per_user(ranker, users, k, keep_seen, recent):
    bundle = replace(ranker.bundle, customers=None)
    return lists_for(
        RuledPipeline(ranker, ItemRules(ranker.eligible)),
        users,
        per_user_requests(bundle, users, "next" if keep_seen else None, recent),
        k,
    )


@pytest.fixture(scope="module", params=SETTINGS)
def bundle(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ivf, "LIST_SIZE", 4)  # so that one probe misses most of this catalog
        return distrec.fit(LOG, model=request.param, epochs=1, settings=SETTINGS[request.param])._bundle


@given(
    st.lists(st.tuples(any_ids, any_ids), min_size=1, max_size=4),
    st.integers(1, 10) | st.integers(1, 130),
    st.none() | any_ids,
    some_ids,
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_each_list_is_full_distinct_and_within_its_filters(bundle, queries, k, allow, deny, probes, keep_seen):
    allow, deny = (allow and [*allow, CATALOG[0]]) or None, [id_ for id_ in deny if id_ != CATALOG[0]]
    eligible = Eligible.among(bundle.vocabulary, allow and pl.Series(allow), pl.Series(deny, dtype=pl.String))
    ranker = Pipeline(bundle, eligible, "ann" if probes else "exact")
    if probes and bundle.ivf:
        ranker.indexes.vectors().retriever.approximation = Approximation(probes)
    frame = pl.DataFrame(queries, dict.fromkeys(["items", "seen"], pl.List(pl.String)), orient="row")
    lists = per_user(ranker, frame.with_row_index("query"), k, keep_seen, recent=3)
    for number, (items, seen) in enumerate(queries):
        wanted = set(CATALOG) & set(allow or CATALOG) - set(deny) - (set() if keep_seen else {*items, *seen})
        found = lists.filter(query=number)
        assert found["rank"].to_list() == list(range(1, min(k, len(wanted)) + 1))
        assert len(set(found["item"]) & wanted) == len(found)


@pytest.fixture(scope="module")
def large():
    counts = np.ones(MAX_K + 4000, dtype=np.int64)
    model = AtemMix.untrained(AtemMix.Settings(dim=4), counts, seed=0)
    return Bundle("atem-mix", model, Vocabulary(pl.Series(np.arange(len(counts))), counts)).indexed()


@pytest.mark.parametrize("probes", [None, 1])
@pytest.mark.parametrize("owned", [50, 3000])
def test_the_owner_of_the_best_items_gets_the_next_best_though_the_model_reads_only_the_latest(large, owned, probes):
    ranked = distrec.Recommender(large).recommend([[0, 1]], owned + 20)["item"].to_list()
    ranker = Pipeline(large, index="ann")
    ranker.indexes.vectors().retriever.approximation = probes and Approximation(probes)
    history = pl.DataFrame({"query": ["u"], "items": [[*ranked[:owned], 0, 1]], "seen": [[]]})
    found = per_user(ranker, history, 20, keep_seen=False, recent=2)["item"].to_list()
    assert len(set(found) - {*ranked[:owned], 0, 1}) == 20
    assert probes or set(found) == set(ranked[owned:])


def test_k_works_up_to_its_limit_and_is_refused_past_it_before_any_search(large):
    model = distrec.Recommender(large)
    assert model.recommend([[0], []], MAX_K).group_by("query").n_unique()["item"].to_list() == [MAX_K] * 2
    for k in (MAX_K + 1, 10**18):
        with pytest.raises(InputError, match="between 1 and 10,000"):
            model.recommend([[0]], k)
    assert len(model.recommend([[0]], 10**18, allow=[1, 2])) == 2


def test_long_lists_make_small_parts_that_hold_each_query_once(tmp_path):
    pl.DataFrame({"query": range(1000)}).write_parquet(tmp_path / "queries.parquet", row_group_size=600)
    parts = parts_of([Location.parse(tmp_path / "queries.parquet")], MAX_K)
    assert [len(part.read()) for part in parts] == [part.queries for part in parts]
    assert max(part.queries for part in parts) * MAX_K < 2_500_000
    assert pl.concat(part.read() for part in parts)["query"].to_list() == list(range(1000))


def test_a_filters_id_matches_as_written_or_else_without_its_stray_spaces():
    vocabulary = Vocabulary(pl.Series(["007", "a", "a ", "b"]), np.ones(4))
    eligible = Eligible.among(vocabulary, None, pl.Series(["007 ", "a ", "7"]))
    assert eligible.codes.tolist() == [1, 3]
    assert eligible.unknown_ids == ("7",)
