"""Runs whose first stage is too narrow to learn the planted groups, which the second stage's counts then find."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import distrec
from distrec.models.ranker import Ranker, RankerSpec
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.location import Location
from distrec.training.ranker_task import RankerTask
from tests.evaluation.test_evaluate import evaluated, rows_of
from tests.planted import group_of, item

GROUPS, SIZE = 40, 8
CATALOG = GROUPS * SIZE
QUERIES = [[item(group, 0), item(group, 1)] for group in range(GROUPS)]
NARROW = {
    "model.dim": 1,
    "model.noise_items": 16,
    "train.final_epochs": 1,
    "data.ranker_share": 0.1,
    "train.batch_size": 256,
}


def grouped_log(key="basket", rows=3000):
    """Each row holds items of one group. Groups differ in popularity."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(10, GROUPS + 10)
    groups = rng.choice(GROUPS, rows, p=shares / shares.sum())
    lists = [[item(group, number) for number in rng.choice(SIZE, 4, replace=False)] for group in groups]
    return pl.DataFrame({"item": lists}).with_row_index(key).explode("item")


@pytest.fixture(scope="module", params=["basket", "user"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages") / "run"
    small = {"model.hidden": 4, "vectors.epochs": 1} if request.param == "user" else {}
    distrec.fit(grouped_log(request.param), epochs=1, settings=NARROW | small, out=folder)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return distrec.load(run)


def alone(model):
    return distrec.Recommender(model._bundle.without("anonymous"))


def share_in_group(model):
    lists = model.recommend(QUERIES, k=SIZE - 2)
    return np.mean([group_of(listed) == query for query, listed in lists["query", "item"].rows()])


def test_the_second_stage_finds_what_the_first_misses(model):
    assert share_in_group(alone(model)) < 0.5
    assert share_in_group(model) > 0.95


def test_filters_hold_for_the_tables_candidates_too(model):
    deny = [item(group, 2) for group in range(GROUPS)]
    allow = [item(group, number) for group in range(GROUPS) for number in range(6)]
    lists = model.recommend(QUERIES, k=3, allow=allow, deny=deny)
    assert set(lists.filter(query=0)["item"]) == {item(0, 3), item(0, 4), item(0, 5)}
    for query, listed in model.recommend(QUERIES, k=500, allow=allow, deny=deny).group_by("query").agg("item").rows():
        assert sorted(listed) == sorted(set(allow) - set(deny) - set(QUERIES[query]))
    assert model.recommend(QUERIES[:1], allow=QUERIES[0]).is_empty()
    assert sorted(model.recommend(QUERIES[:1], allow=QUERIES[0], keep_seen=True)["item"]) == QUERIES[0]


@pytest.mark.parametrize("novelty", [0, 0.5])
def test_a_list_longer_than_the_candidates_is_full_and_begins_with_every_shorter_one(model, novelty):
    whole = model.recommend(QUERIES, k=CATALOG, novelty=novelty)
    assert whole.group_by("query").agg(pl.col("item").n_unique())["item"].to_list() == [CATALOG - 2] * GROUPS
    assert whole.select((pl.col("score").diff().over("query") <= 0).all()).item()
    assert set(whole["source"]) == {"model"}
    for k in (5, 100, 120):
        short = model.recommend(QUERIES, k=k, novelty=novelty)
        assert_frame_equal(short, whole.filter(pl.col("rank") <= k), abs_tol=1e-4)


def test_a_list_does_not_depend_on_its_batch(model):
    assert_frame_equal(model.recommend(QUERIES).filter(query=0), model.recommend(QUERIES[:1]), abs_tol=1e-4)


def test_explanations_say_where_an_item_stood_and_what_lifted_it(model):
    query = QUERIES[-1]
    reasons = model.explain(query, k=6).unique("item", maintain_order=True)
    before = dict(alone(model).recommend([query], k=100)["item", "rank"].rows())
    for listed, first_rank in reasons["item", "first_rank"].rows():
        assert first_rank == before[listed] if listed in before else first_rank > 100
    assert (reasons["lift"] > 0).all()
    of_pairs = ["neighbours", "ease", "similar baskets", "shared pairs", "sequence"]
    assert reasons["lifted_by"].is_in(of_pairs).mean() > 0.5
    assert model.explain(["NEW"]).schema == reasons.schema
    assert model.explain(query, k=CATALOG)["first_rank"][-1] is None


def test_the_command_line_shows_the_second_stage(run, quick_cli):
    assert "lifted" in quick_cli("recommend", run, *QUERIES[0], "--explain").stdout


def test_the_evaluated_tables_count_only_the_train_slice_and_the_final_ones_all(run):
    bundles = [Bundle.load(bundle_manifest(Location.parse(run / phase))) for phase in ("evaluated", "final")]
    totals = [bundle.store.baskets.counts[:, 0].sum() for bundle in bundles]
    assert totals == [sum(map(len, rows_of(run, "train"))), len(grouped_log())]
    assert rows_of(run, "ranker")


def test_the_report_has_each_stages_figures_and_the_cost_of_novelty(run):
    results = evaluated(run, {"score.novelty": 5, "evaluate.baselines": "popular"})
    name, metrics = results["model"], results["metrics"]
    first, novel = metrics[f"{name}, first stage"], metrics[f"{name}, novelty 5"]
    assert first["recall@20"] < 0.6 < 0.95 < metrics[name]["recall@20"]
    assert novel["popularity@20"] < metrics[name]["popularity@20"]
    assert results["best_baseline"] == "popular"
    page = (run / "report.html").read_text()
    assert f"With the model alone, recall@20 is {first['recall@20']:.4f}" in page
    assert f"With score.novelty at 5, recall@20 is {novel['recall@20']:.4f}" in page


def test_scoring_actors_give_the_librarys_lists(cli, ray_address, tmp_path):
    model = distrec.fit(grouped_log(), epochs=1, settings=NARROW, out=tmp_path / "run")
    assert "anonymous" in model._bundle.rankers
    cli("score", tmp_path / "run", "--out", tmp_path / "lists", "--address", ray_address, "--set", "score.novelty=1")
    lists = pl.read_parquet(tmp_path / "lists" / "*.parquet").filter(query="g3-00").sort("rank").drop("query")
    assert_frame_equal(
        lists, model.recommend([["g3-00"]], k=20, novelty=1, list="together").drop("query"), abs_tol=1e-4
    )


def decision(log, folder, settings):
    model = distrec.fit(log, epochs=1, settings=NARROW | settings, out=folder)
    assert "anonymous" not in model._bundle.rankers
    return json.loads((folder / "final" / "manifest.json").read_text())["decisions"].get("anonymous")


def test_a_setting_turns_it_off(tmp_path):
    assert decision(grouped_log(), tmp_path, {"train.second_stage": False}) is None


def test_a_small_log_gets_none_and_is_told_why(tmp_path):
    assert "too small" in decision(grouped_log(rows=200), tmp_path, {})["sentence"]


def test_one_that_does_harm_is_dropped(tmp_path, monkeypatch):
    fitted = RankerTask.ranker

    def backwards(*arguments):
        ranker = fitted(*arguments)
        ranker.matrices[-1].neg_(), ranker.direct.neg_()
        return ranker

    monkeypatch.setattr(RankerTask, "ranker", backwards)
    record = decision(grouped_log(), tmp_path, {})
    assert record["ndcg@20"]["the ranker"] < record["ndcg@20"]["the model alone"]
    assert record["chosen"] != "the ranker"


def test_novelty_takes_the_log_of_an_items_count_from_its_score(model):
    counts = grouped_log()["item"].value_counts()
    for each in (model, alone(model)):
        plain, novel = (each.recommend(QUERIES[:1], k=40, novelty=novelty) for novelty in (0, 0.3))
        both = plain.join(novel, on="item").join(counts, on="item")
        assert len(both) > 10
        np.testing.assert_allclose(both["score"] - both["score_right"], 0.3 * np.log1p(both["count"]), atol=1e-4)


@pytest.mark.parametrize("novelty", [-1, 11, float("nan"), "0.3", True])
def test_a_bad_novelty_is_refused(model, novelty):
    with pytest.raises(distrec.InputError, match="novelty must be a number from 0 to 10"):
        model.recommend(QUERIES, novelty=novelty)


def test_a_baseline_refuses_novelty():
    with pytest.raises(distrec.InputError, match="cannot trade"):
        distrec.fit(grouped_log(rows=200), model="item-knn").recommend(QUERIES, novelty=0.3)


@pytest.mark.parametrize(
    ("key", "setting", "reads"), [("basket", None, True), ("user", None, False), ("user", True, True)]
)
def test_recent_popularity_is_read_for_baskets_and_on_request(key, setting, reads):
    small = {"model.hidden": 4, "vectors.epochs": 1} if key == "user" else {}
    log = grouped_log(key).with_columns(time=pl.int_range(pl.len()) + 10**9)
    bundle = distrec.fit(log, epochs=1, settings=NARROW | small | {"train.recent_popularity": setting})._bundle
    lists = distrec.Recommender(bundle).recommend(QUERIES)
    bundle.store.baskets.counts[:, 1:] = 0
    assert lists.equals(distrec.Recommender(bundle).recommend(QUERIES)) != reads


def test_new_items_join_a_model_that_has_a_second_stage(tmp_path):
    ids = [item(group, number) for group in range(GROUPS) for number in range(SIZE)]
    vectors = pl.DataFrame({"item": [*ids, "NEW"], "vector": np.random.default_rng(0).normal(size=(CATALOG + 1, 2))})
    vectors.head(-1).write_parquet(tmp_path / "old.parquet")
    vectors.write_parquet(tmp_path / "new.parquet")
    settings = {"model.hidden": 4, "train.second_stage": True}
    distrec.fit(
        grouped_log("user"), epochs=1, vectors=tmp_path / "old.parquet", settings=settings, out=tmp_path / "run"
    )
    model = distrec.load(tmp_path / "run", vectors=tmp_path / "new.parquet")
    assert "anonymous" in model._bundle.rankers
    assert set(model.recommend([["NEW"]])["source"]) == {"model"}
    assert model.recommend(QUERIES[:1], allow=["NEW"])["item"].to_list() == ["NEW"]
    assert_keeps_the_models_probability(model, QUERIES[0], "NEW", ["NEW", *ids[:20]])
    after_new = (each.recommend([[ids[0], "NEW"]])["item"].to_list() for each in (model, alone(model)))
    assert next(after_new) == next(after_new)


def test_a_baseline_refuses_a_second_stage():
    with pytest.raises(distrec.InputError, match="cannot have a second stage"):
        distrec.fit(grouped_log(rows=200), model="item-knn", settings={"train.second_stage": True})


def assert_keeps_the_models_probability(model, query, listed, few):
    """`few` are so few that all are candidates."""
    first, both = (
        each.recommend([query], len(few), allow=few, keep_seen=True, variety=0) for each in (alone(model), model)
    )
    first = first.with_columns(pl.col("score") - pl.col("score").cast(pl.Float64).exp().sum().log())
    assert both["score"].exp().sum() == pytest.approx(1, abs=1e-4)
    assert both["score"].to_list() != pytest.approx(first["score"].to_list(), abs=1e-3)
    assert both.filter(item=listed)["score"][0] == pytest.approx(first.filter(item=listed)["score"][0], abs=1e-3)


def test_a_seen_item_keeps_the_models_probability_where_no_training_case_was_a_repeat(model):
    few = [item(group, number) for group in range(3) for number in range(SIZE)]
    for each in (model, distrec.fit(grouped_log(), epochs=1, settings=NARROW | {"train.keep_seen": True})):
        assert_keeps_the_models_probability(each, QUERIES[0], QUERIES[0][0], few)


def test_repeats_are_learned_where_they_count_and_reported_where_they_do_not(tmp_path):
    log = grouped_log("user").group_by("user", maintain_order=True).agg(pl.col("item").gather([0, 1, 0, 1, 0]))
    settings = NARROW | {"model.hidden": 4, "vectors.epochs": 1, "train.keep_seen": True}
    model = distrec.fit(log.explode("item"), epochs=1, settings=settings, out=tmp_path)
    lists = model.recommend(QUERIES, k=2, keep_seen=True).group_by("query").agg(pl.col("item").sort())
    assert lists.sort("query")["item"].to_list() == QUERIES
    # The four cases of a user have 2, 2, 2 and 1 targets, of which only the first case's second event is new.
    notes = evaluated(tmp_path, {"score.keep_seen": False, "evaluate.baselines": ""})["notes"]
    assert any(note.startswith("86% of the targets repeat") for note in notes)


def test_what_the_model_is_sure_of_stays_in_the_top_20_however_the_network_hates_it():
    """As with a group of items that has nearly stopped selling."""
    first = torch.cat([torch.full((6,), 0.15), torch.full((94,), 0.1 / 94)]).log()[None]
    is_rare = (torch.arange(100) < 6)[None, :, None].float()
    bare, floored = (Ranker(RankerSpec(["rare"], "softmax", floor=each), 1).requires_grad_(False) for each in (0, 0.05))
    bare.direct.fill_(-30), floored.direct.fill_(-30)
    assert not set(range(6)) & set(bare.log_probabilities(first, is_rare)[0].topk(20).indices.tolist())
    assert set(range(6)) <= set(floored.log_probabilities(first, is_rare)[0].topk(20).indices.tolist())
    assert floored.log_probabilities(first, is_rare).exp().sum().item() == pytest.approx(1)
