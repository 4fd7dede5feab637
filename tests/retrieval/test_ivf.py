"""The stored IVF lists, FAISS's search over them, and the tuning of its probes."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.data.vocabulary import Vocabulary
from distrec.models.atem.mix import AtemMix
from distrec.models.atem.model import Atem
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.eligible import Eligible
from distrec.recommend.pipeline import Pipeline
from distrec.recommend.rules.rules import ItemRules
from distrec.retrieval.faiss_index import CpuIndex
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.ivf_lists import LIST_SIZE, IvfLists
from distrec.retrieval.retriever import Approximation
from distrec.retrieval.scan import scan
from distrec.runtime.artifacts import Artifact
from distrec.runtime.location import Location
from distrec.serving.batch import scorer
from distrec.serving.batch.parts import parts_of, sample_of
from distrec.serving.batch.scorer import Scorer, ScoringJob
from distrec.serving.batch.settings import ScoreSettings

ITEMS = 60_000


@pytest.fixture(scope="module", params=[("atem", Atem), ("atem-mix", AtemMix)], ids=lambda each: each[0])
def stored(request, tmp_path_factory):
    """A saved model with random vectors."""
    name, model_class = request.param
    counts = np.ones(ITEMS, dtype=np.int64)
    model, generator = model_class.untrained(model_class.Settings(dim=6), counts, seed=0), torch.manual_seed(0)
    for table in model.tables.values():
        table.normal_(generator=generator)
    folder = Location.parse(tmp_path_factory.mktemp("stored") / "final")
    Bundle(name, model, Vocabulary(pl.Series(np.arange(ITEMS)), counts)).indexed().save(
        Artifact(folder, "model", ""), {}
    )
    return bundle_manifest(folder)


def random_queries(count, seed):
    return pl.DataFrame(
        {"query": range(count), "items": np.random.default_rng(seed).integers(ITEMS, size=(count, 3)).tolist()}
    )


def scanned(bundle, contexts, k, codes):
    """The reference, which reads the model's own vectors and no index."""
    barred = Ragged.from_lists([np.isin(codes, row).nonzero()[0] for row in contexts.to_lists()])
    return codes[
        scan(bundle.model.queries(contexts), ItemMatrix([bundle.model.item_vectors()[codes]]), k, barred).items
    ]


def test_probing_finds_the_best_items_of_the_cells_whose_centres_score_best():
    rng = np.random.default_rng(0)
    ivf, asked = IvfLists.of(rng.standard_normal((5000, 8), dtype=np.float32)), rng.standard_normal((50, 8), "f")
    cell_of = np.repeat(np.arange(len(ivf)), np.diff(ivf.offsets))
    probed = np.argsort(-asked @ ivf.centres.T).argsort()[:, cell_of] < 3
    expected = np.argsort(np.where(probed, -asked @ ivf.vectors.T, np.inf))[:, :10]
    assert CpuIndex(ivf).search(torch.from_numpy(asked), 10, probes=3)[1].tolist() == expected.tolist()


def test_cells_stay_small_and_hold_each_item_once_among_copies_and_new_items():
    vectors = np.random.default_rng(0).standard_normal((6000, 4), dtype=np.float32)
    vectors[500:5000] = 0
    ivf = IvfLists.of(vectors[:5300]).with_items(vectors[5300:])
    assert sorted(ivf.codes) == list(range(6000))
    assert np.array_equal(ivf.vectors, vectors[ivf.codes])
    assert 0 < np.diff(ivf.offsets).min() <= np.diff(ivf.offsets).max() <= 2 * LIST_SIZE


def test_the_items_of_highest_bias_have_cells_of_their_own():
    vectors = np.random.default_rng(0).standard_normal((20_000, 8), dtype=np.float32)
    ivf = IvfLists.of(vectors)
    counts = ivf.counts(np.isin(ivf.codes, np.argsort(-vectors[:, -1])[:1280]))
    assert ((counts == 0) | (counts == np.diff(ivf.offsets))).all()
    assert sorted(ivf.codes) == list(range(20_000))


@pytest.mark.parametrize("share", [1, 0.9, 0.01])
def test_exact_lists_from_the_stored_cells_equal_the_scan_under_any_filter(stored, share):
    bundle, codes = Bundle.load(stored), (np.random.default_rng(0).random(ITEMS) < share).nonzero()[0]
    contexts = Ragged.from_lists(random_queries(30, seed=0)["items"].to_list())
    found, _ = Pipeline(bundle, Eligible(codes), "exact").top_k(QueryBatch.of(contexts), 10)
    assert found.items.tolist() == scanned(bundle, contexts, 10, codes).tolist()


@pytest.mark.parametrize(("share", "k"), [(0.5, 20), (0.5, 3000), (0.001, 20)])
def test_one_probe_still_gives_full_lists_under_a_filter(stored, share, k):
    rng = np.random.default_rng(0)
    allowed = (rng.random(ITEMS) < share).nonzero()[0]
    ranker = Pipeline(Bundle.load(stored), Eligible(allowed), "ann")
    ranker.indexes.vectors().retriever.approximation = Approximation(probes=1)
    contexts = Ragged.from_lists(random_queries(10, seed=0)["items"].to_list())
    seen = Ragged.from_lists(ranker.top_k(QueryBatch.of(contexts), 30)[0].items.tolist())
    found, from_model = ranker.top_k(QueryBatch(contexts, seen), k)
    assert from_model.all()
    for row, barred in zip(found.items.tolist(), seen.to_lists(), strict=True):
        assert len(set(row) & set(allowed) - set(barred)) == k


@pytest.fixture
def job(stored, tmp_path):
    random_queries(1000, seed=1).write_parquet(tmp_path / "queries.parquet", row_group_size=300)
    parts = parts_of([Location.parse(tmp_path / "queries.parquet")], 20)
    return ScoringJob(stored, ItemRules(Eligible(np.arange(ITEMS))), ScoreSettings(index="ann"), "query", parts, None)


def test_tuned_probes_keep_their_recall_on_other_queries(job):
    bundle = Bundle.load(job.bundle)
    contexts = Ragged.from_lists(random_queries(200, seed=2)["items"].to_list())
    exact, ranker = scanned(bundle, contexts, 20, np.arange(ITEMS)), Pipeline(bundle, index="ann")
    for target in (0.7, 0.95):
        tuned = Scorer(replace(job, settings=replace(job.settings, recall=target)), [])._tuning
        ranker.indexes.vectors().retriever.approximation = Approximation(tuned.probes, tuned.depth)
        recall = (ranker.top_k(QueryBatch.of(contexts), 20)[0].items[:, None] == exact[..., None]).any(2).mean()
        assert target <= tuned.recall < target + 0.15
        assert recall == pytest.approx(tuned.recall, abs=0.04)
        assert tuned.probes < len(bundle.ivf) / 5


def test_auto_is_approximate_only_for_a_large_job_and_on_a_gpu_only_for_mixtures_of_items(job, monkeypatch):
    job, gpus = replace(job, settings=ScoreSettings()), [torch.device("cpu")]
    assert Scorer(job, [])._tuning.kind == "exact"
    monkeypatch.setattr(scorer, "AUTO_ITEMS", ITEMS)
    assert Scorer(job, [])._tuning.kind == "ann"
    assert Scorer(job, gpus)._tuning.cells == (1 if job.bundle["model"] == "atem-mix" else None)
    assert Scorer(replace(job, parts=job.parts[:2]), [])._tuning.kind == "exact"


@pytest.mark.parametrize("stored", [("atem-mix", AtemMix)], indirect=True)
def test_searching_every_item_ahead_changes_no_list(stored):
    rankers, contexts = (
        [Pipeline(Bundle.load(stored), index="ann") for _ in range(2)],
        Ragged.from_lists([[5, 9], [7, 8, 9]]),
    )
    for ranker in rankers:
        ranker.indexes.vectors().retriever.approximation = Approximation(probes=3)
    rankers[0].indexes.vectors().search_every_item(for_histories=False)
    rankers[0].indexes.vectors().retriever.index.search = None
    ahead, lazy = (ranker.top_k(QueryBatch.of(contexts), 10)[0] for ranker in rankers)
    assert ahead.items.tolist() == lazy.items.tolist()


def test_a_sample_of_queries_is_drawn_from_every_part(job):
    sample = sample_of(job.parts, 200)["query"]
    assert sample.n_unique() == 200
    assert np.bincount(sample // 300).tolist() == pytest.approx([60, 60, 60, 20], abs=15)
    assert sample_of(job.parts, 5000)["query"].to_list() == list(range(1000))
