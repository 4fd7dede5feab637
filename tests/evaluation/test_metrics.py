import ir_measures
import numpy as np
import pytest

from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Windows
from distrec.evaluation.cases import Cases
from distrec.evaluation.metrics import Hits, novelty


def test_each_item_of_a_basket_is_the_target_once_and_never_in_its_own_context():
    baskets = Sequences.whole(Ragged.from_lists([[5, 6, 7], [8, 9]]))
    cases = Cases.of(baskets)
    assert cases.contexts().to_lists() == [[6, 7], [5, 7], [5, 6], [9], [8]]
    assert cases.truths().to_lists() == [[5], [6], [7], [8], [9]]
    assert Cases.of(baskets, most=2).truths().to_lists() == [[5], [7]]


def test_a_history_is_cut_before_each_of_its_slices_events_or_once_as_in_the_paper():
    items = Ragged.from_lists([[1, 2, 3, 4], [5, 6]])
    sliding = Cases.of(Sequences(items, np.array([2, 0]), Windows(future=2, sliding=True)))
    assert (sliding.contexts().to_lists(), sliding.truths().to_lists()) == (
        [[1, 2], [1, 2, 3], [5]],
        [[3, 4], [4], [6]],
    )
    once = Cases.of(Sequences.whole(items, Windows(future=2, sliding=False)))
    assert (once.contexts().to_lists(), once.truths().to_lists()) == ([[1, 2]], [[3, 4]])


def test_unknown_items_leave_a_context_but_stay_as_misses():
    cases = Cases.of(Sequences.whole(Ragged.from_lists([[0, 1, 1, 2, 3]]), Windows(future=3, sliding=False)))
    codes = np.array([7, -1, 0, -1])
    requests, truths = cases.requests(codes)
    contexts = requests.context
    assert contexts.to_lists() == [[7]]
    assert Hits(np.array([[0, 1, 3, -1]]), truths).measure("recall@4").tolist() == [1 / 3]
    assert cases.unknown_share(codes) == 2 / 3


def test_recall_and_mrr_by_hand():
    lists = np.array([[1, 2, 3], [1, 2, 3], [1, 2, 3], [1, -1, -1]])
    hits = Hits(lists, Ragged.from_lists([[3], [1, 1], [2, 9], [9]]))
    assert hits.measure("recall@3").tolist() == [1, 1, 0.5, 0]
    assert hits.measure("recall@2").tolist() == [0, 1, 0.5, 0]
    assert hits.measure("f1@3") == pytest.approx([0.5, 0.5, 0.4, 0])
    assert hits.measure("mrr@3").tolist() == [1 / 3, 1, 0.5, 0]


def test_a_repeated_truth_counts_once():
    assert Hits(np.array([[0, 1, 2]]), Ragged.from_lists([[0, 0]])).measure("precision@3").tolist() == [1 / 3]


@pytest.mark.parametrize("k", [1, 3, 10])
def test_metrics_equal_those_of_ir_measures(k):
    rng = np.random.default_rng(k)
    lists = np.array([rng.permutation(30)[:10] for _ in range(200)])
    truths = [rng.integers(35, size=rng.integers(1, 8)).tolist() for _ in lists]
    hits = Hits(lists, Ragged.from_lists(truths))
    qrels = {str(case): dict.fromkeys(map(str, truth), 1) for case, truth in enumerate(truths)}
    run = {str(case): {str(item): -float(rank) for rank, item in enumerate(row)} for case, row in enumerate(lists)}
    expected = {}
    for ours, theirs in {"recall": "R", "precision": "P", "ndcg": "nDCG", "mrr": "RR"}.items():
        found = {each.query_id: each.value for each in ir_measures.parse_measure(f"{theirs}@{k}").iter_calc(qrels, run)}
        expected[ours] = np.array([found[case] for case in qrels])
        assert hits.measure(f"{ours}@{k}") == pytest.approx(expected[ours])
    precision, recall = expected["precision"], expected["recall"]
    assert hits.measure(f"f1@{k}") == pytest.approx(2 * precision * recall / (precision + recall + 1e-12))


def test_novelty_is_the_share_of_a_list_that_its_context_lacks():
    lists = np.array([[1, 2, 3, 4], [1, 2, -1, -1]])
    assert novelty(lists, Ragged.from_lists([[2, 9], [1]])).tolist() == [3 / 4, 1 / 2]
