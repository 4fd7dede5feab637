"""The basket statistics and their features, against dense arithmetic."""

import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Windows, write_shard
from distrec.features import basket_statistics as module
from distrec.features.basket_statistics import BasketStatistics
from distrec.features.corpus import TimedCorpus
from distrec.features.registry import FEATURES
from distrec.features.store import FeatureStore
from distrec.features.view import FeatureView, Pairs
from distrec.models.baselines import pairs
from distrec.runtime.location import Location
from distrec.runtime.process_group import ProcessGroup

ITEMS = 30
RNG = np.random.default_rng(0)
BASKETS = [RNG.choice(ITEMS, RNG.integers(2, 7), replace=False).tolist() for _ in range(200)]
HELD = np.array([[item in basket for item in range(ITEMS)] for basket in BASKETS], dtype=float)
NORMS = np.sqrt(HELD.sum(0) + 5)
COSINES = (HELD.T @ HELD) / np.outer(NORMS, NORMS) * (1 - np.eye(ITEMS))


def count(folder, rows=BASKETS, shards=1, timed=False, windows=None):
    written = []
    for number in range(shards):
        part = Ragged.from_lists(rows[number::shards])
        times = (number + shards * part.rows) * timed
        file = Location.parse(folder / f"{number}.arrow")
        written.append(write_shard(file, Sequences.whole(part, windows), times=times))
    counts = np.bincount(np.concatenate(rows), minlength=ITEMS)
    return BasketStatistics.count(TimedCorpus(written, np.arange(ITEMS), counts), ProcessGroup())


def features_of(statistics, contexts, in_order, items):
    model = SimpleNamespace(reads="histories" if in_order else "baskets")
    view = FeatureView(FeatureStore(statistics), QueryBatch.of(contexts), model, None, None, None)
    names = ["context", "popularity", "recent popularity", "neighbours", "ease", "similar baskets", "shared pairs"]
    return {name: FEATURES[name](Pairs(view, items)) for name in names + ["sequence"] * in_order}


def test_cosines_and_ease_weights_follow_their_formulas(tmp_path):
    tables = count(tmp_path)
    inverse = np.linalg.inv(HELD.T @ HELD + 100 * np.eye(ITEMS))
    np.testing.assert_allclose(tables.cosines.toarray(), COSINES, atol=1e-6)
    np.testing.assert_allclose(tables.ease.toarray(), np.eye(ITEMS) - inverse / inverse.diagonal(), atol=1e-6)


@pytest.mark.parametrize("windows", [None, Windows(1, sliding=True)])
def test_shards_and_blocks_change_no_table(tmp_path, monkeypatch, windows):
    whole = count(tmp_path, timed=True, windows=windows).weights()
    monkeypatch.setattr(pairs, "_PAIRS_AT_ONCE", 100)
    parts = count(tmp_path, shards=3, timed=True, windows=windows)
    for name, table in vars(BasketStatistics.from_weights(whole)).items():
        dense = [each.toarray() if hasattr(each, "toarray") else each for each in (table, getattr(parts, name))]
        np.testing.assert_allclose(*dense, atol=1e-5, err_msg=name)


def test_each_item_keeps_only_its_strongest_neighbours_and_newest_baskets(tmp_path, monkeypatch):
    for name, value in {"_NEIGHBOURS": 3, "_BASKETS_AN_ITEM": 2, "_STORED_EVENTS": 400}.items():
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(module, "pruned_ease", partial(module.pruned_ease, kept=4))
    np.testing.assert_allclose(np.sort(count(tmp_path).cosines.toarray())[:, -3:], np.sort(COSINES)[:, -3:], atol=1e-6)
    tables = count(tmp_path, timed=True)
    assert [set(np.diff(each.indptr)) for each in (tables.cosines, tables.ease, tables.inverted_index)] == [
        {3},
        {4},
        {2},
    ]
    assert 394 < tables.baskets.nnz <= 400
    np.testing.assert_array_equal(tables.baskets.toarray(), HELD[::-1][: tables.baskets.shape[0]])
    assert tables.inverted_index[[7]].indices.tolist() == HELD[::-1, 7].nonzero()[0][:2].tolist()


def test_the_sequence_table_looks_only_forwards(tmp_path):
    tables = count(tmp_path, [[0, 1, 2]] * 10, windows=Windows(1, sliding=True))
    expected = [[0, 10 / 20, 5 / 20], [0, 0, 10 / 15], [0, 0, 0]]
    np.testing.assert_allclose(tables.sequence.toarray()[:3, :3], expected, atol=1e-6)


@pytest.mark.parametrize("in_order", [False, True])
def test_inputs_are_sums_over_each_contexts_own_items(tmp_path, in_order):
    contexts, items = [[4, 9, 2], [7]], np.array([[1, 2, 20], [3, 3, 8]])
    inputs = features_of(count(tmp_path), Ragged.from_lists(contexts), in_order, items)
    for row, context in enumerate(contexts):
        weights = (0.7 if in_order else 1.0) ** np.arange(len(context))[::-1]
        given = COSINES * NORMS / NORMS[:, None]
        for found, table in zip(inputs["neighbours"], (COSINES, given), strict=False):
            np.testing.assert_allclose(np.sinh(found[row]) * 0.02, (weights @ table[context])[items[row]], atol=1e-5)
    assert inputs["context"][1].tolist() == [[False, True, False], [False, False, False]]


def test_shared_pairs_count_the_baskets_that_hold_two_of_the_context(tmp_path):
    context = [4, 9, 2, 11]
    shared = HELD[:, context].sum(1)
    (found,) = features_of(count(tmp_path), Ragged.from_lists([context]), False, np.arange(ITEMS)[None])["shared pairs"]
    np.testing.assert_allclose(np.sinh(found[0]) * 0.1, (shared * (shared - 1) / HELD.sum(1)) @ HELD, atol=1e-4)


@pytest.mark.parametrize("in_order", [False, True])
def test_a_wide_catalog_changes_no_input_and_costs_a_batch_no_memory(tmp_path, in_order):
    tables, catalog = count(tmp_path, windows=Windows(1, sliding=True) if in_order else None), 2_000_000
    wide, contexts = tables.grown_to(catalog), Ragged.from_lists(BASKETS[:5])
    items = np.random.default_rng(0).integers(ITEMS, size=(5, 12))
    expected = features_of(tables, contexts, in_order, items)
    tracemalloc.start()
    found = features_of(wide, contexts, in_order, items)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_equal(found, expected)
    assert peak < catalog
