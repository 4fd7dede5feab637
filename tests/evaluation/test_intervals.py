"""Sums over clusters, the bootstrap and the verdict, on lists whose hits are planted."""

import numpy as np
import pytest

from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences
from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.cases import Cases
from distrec.evaluation.measures import EvaluationSet, Figure, gather
from distrec.evaluation.settings import EvaluateSettings
from distrec.evaluation.verdict import verdict

SIZE, RECALL = 8, Figure("recall@20")


def bootstrap_of(**finds):
    """Basket b holds items 8b to 8b + 7. A ranker finds every target of a basket, or none."""
    baskets = len(next(iter(finds.values())))
    items = baskets * SIZE
    cases = Cases.of(Sequences.whole(Ragged.from_lengths(np.arange(items), np.full(baskets, SIZE))))
    test_set, codes, counts = (
        EvaluationSet(cases, np.ones(items, int), EvaluateSettings(), False),
        np.arange(items),
        np.ones(items),
    )

    def ranker(found):
        def top_k(requests, k):
            basket = requests.context.values[requests.context.offsets[:-1]] // SIZE
            return ((basket + np.where(found[basket], 0, 1))[:, None] * SIZE + np.arange(k)) % items

        return top_k

    blocks = [
        {name: test_set.measure(block, ranker(found), codes, codes, counts, None) for name, found in finds.items()}
        for block in range(test_set.blocks)
    ]
    return Bootstrap(gather(blocks, test_set.clusters, dict.fromkeys(finds, items)))


def test_the_interval_is_as_wide_as_the_baskets_allow_not_the_cases():
    found = np.random.default_rng(0).random(500) < 0.3
    estimate = bootstrap_of(model=found).estimate("model", RECALL)
    assert estimate.value == pytest.approx(found.mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * found.std() / np.sqrt(500), rel=0.1)


def test_a_paired_difference_shows_where_separate_intervals_overlap():
    rival = np.random.default_rng(0).random(500) < 0.5
    model = rival | (np.arange(500) % 25 == 0)
    bootstrap = bootstrap_of(model=model, rival=rival)
    assert bootstrap.estimate("model", RECALL).low < bootstrap.estimate("rival", RECALL).high
    difference = bootstrap.estimate("model", RECALL, minus="rival")
    assert 0 < difference.low < difference.value == pytest.approx((model & ~rival).mean())


@pytest.mark.parametrize(
    ("baskets", "shares", "standing", "words"),
    [
        (400, (0.6, 0.4, 0.2), "ahead", "beats the best baseline, ease"),
        (400, (0.4, 0.4, 0.2), "level", "2.00 times popularity's"),
        (400, (0.2, 0.6, 0.2), "behind", "not clearly above popularity"),
        (400, (0.2025, 0.2, 0.2), "no-signal", "Nothing beat popularity"),
        (400, (0.205, 0.2, 0.2), "no-signal", "With 400 baskets, that gap may be chance"),
        (20, (1, 0, 0), "unknown", "too few"),
    ],
)
def test_the_verdict_says_only_what_the_intervals_allow(baskets, shares, standing, words):
    finds = (np.arange(baskets) < share * baskets for share in shares)
    bootstrap = bootstrap_of(**dict(zip(("atem", "ease", "popular"), finds, strict=True)))
    found = verdict(bootstrap, "recall@20", "atem", ["ease", "popular"], baskets, "baskets")
    assert found.standing == standing
    assert words in found.sentence
