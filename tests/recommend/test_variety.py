"""Variety, against a plain greedy search."""

import numpy as np
import pytest

from distrec.data.purchases import Purchases
from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Ragged
from distrec.data.schema import BASKET
from distrec.features.likeness import Likeness
from distrec.recommend.variety import varied
from distrec.retrieval.candidates import Candidates

ITEMS, TYPES = 400, 40


def likeness_of(random):
    types, brands = np.arange(ITEMS) % TYPES, random.integers(8, size=ITEMS)
    vectors = random.normal(size=(TYPES, 16))[types] + 0.7 * random.normal(size=(ITEMS, 16))
    return Likeness.of(vectors.astype("f"), np.ones(ITEMS, int), np.stack([brands, types, types % 4], 1))


def test_the_column_that_gathers_items_which_are_bought_alike_weighs_most():
    brand, kind, department = likeness_of(np.random.default_rng(0)).weights
    assert kind == 1 and max(brand, department) < 0.01


@pytest.mark.parametrize("k", [1, 20, 70])
def test_lists_are_those_of_a_greedy_search(k):
    random = np.random.default_rng(k)
    likeness, variety = likeness_of(random), 0.6
    units = likeness.vectors / np.linalg.norm(likeness.vectors, axis=1, keepdims=True)
    by_columns = ((likeness.categories[:, None] == likeness.categories) * likeness.weights).max(2)
    alike = np.maximum(by_columns, ((units @ units.T - likeness.least) * likeness.slope).clip(0, 1))
    items = np.stack([random.choice(ITEMS, 120, replace=False) for _ in range(3)])
    items[2, 90:], scores = MISSING, random.normal(size=items.shape).astype("f")
    staples, carts = items[0, :30], Ragged.from_lists([[1, 2], [], [3]])
    bought = Purchases.of(Ragged.from_lists([[*staples, *staples, items[0, 30]]])).items
    histories = Purchases(bought.with_columns({BASKET: np.arange(61) // 30}))
    batch = QueryBatch(carts, carts, customers=np.array([0, -1, -1]), histories=histories)

    found = Candidates.best(items, varied(likeness, batch, carts, items, scores, variety, k), items != MISSING, k)

    for row, cart in enumerate(carts.to_lists()):
        left, chosen = {item: score for item, score in zip(items[row], scores[row], strict=True) if item >= 0}, []
        for place in range(k):
            copies = (alike[:, chosen[:50]] ** 2).sum(1).clip(max=2)
            crowding = np.maximum(copies / 2, 1.15 * by_columns[:, cart].max(1, initial=0))
            crowding[staples] *= row > 0
            now = {item: score - 6 * (variety * crowding[item]) ** 3 for item, score in left.items()}
            chosen.append(best := max(now, key=now.get))
            assert (found.items[row, place], found.scores[row, place]) == (best, pytest.approx(now[best], abs=1e-4))
            del left[best]
