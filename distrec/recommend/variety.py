"""Re-ranking for variety, greedily, as in maximal marginal relevance (Carbonell and Goldstein, 1998).

An item's crowding is its summed likeness to those above it. Its score loses the square of that, so that a second
milk is held back a little and a third a lot. A cart holds back its substitutes in the same way.
"""

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.features.likeness import Likeness, by_categories, by_vectors
from distrec.runtime.jit import Array, kernel

_FULL_STRENGTH = 4.0  # what a crowding of one costs in log chance, at a variety of 1
_OF_THE_CART = 2.0  # the crowding of a sure substitute
_PLACES = 50  # that later ones are compared with
_STAPLE_TIMES, _STAPLE_ORDERS = 2, 20  # a staple was bought so often in so many of the latest orders


def varied(
    likeness: Likeness, batch: QueryBatch, carts: Ragged, items: Ints, scores: Floats, variety: float, k: int
) -> Floats:
    """New scores, whose best k are in the greedy order. A customer's staples keep theirs."""
    own, customers = Ragged.empty(1), np.zeros(len(batch), dtype=np.int64)
    if batch.histories is not None and batch.customers is not None:
        bought = batch.histories.bought
        own = Ragged(bought.items.values, bought.items.offsets).keep(bought.baskets_back < _STAPLE_ORDERS)
        customers = batch.customers
    result, strength = np.where(items == MISSING, -np.inf, scores).astype(np.float32), _FULL_STRENGTH * variety**2
    arrays = (carts.values, carts.offsets), (own.values, own.offsets), customers, np.ascontiguousarray(items)
    _vary(likeness, *arrays, strength, min(k, _PLACES), k > _PLACES, result, _OF_THE_CART)
    return result


@kernel
def _vary(
    likeness: Array,
    carts: Array,
    bought: Array,
    customers: Array,
    items: Array,
    strength: float,
    places: int,
    scores_all: bool,
    scores: Array,
    of_the_cart: float,
) -> None:
    """Scores only fall, so a candidate is compared with the chosen ones only when it would be next."""
    width, chosen = items.shape[1], np.empty(places, np.int64)
    waiting, crowding, compared = np.empty(width, np.float32), np.empty(width), np.empty(width, np.int64)
    for row in range(len(items)):
        own, cart = bought[0][bought[1][customers[row]] : bought[1][customers[row] + 1]], carts[1][row : row + 2]
        waiting[:], crowding[:], compared[:], count = scores[row], 0, -1, 0
        while count < places or scores_all:
            best = 0
            for place in range(width):
                best = place if waiting[place] > waiting[best] else best
            if not waiting[best] > -np.inf:
                break
            item, before = items[row, best], crowding[best]
            if compared[best] < 0:
                times = 0
                for other in own:
                    times += other == item
                compared[best] = places if times >= _STAPLE_TIMES else 0
                for other in carts[0][cart[0] : cart[1] if times < _STAPLE_TIMES else 0]:
                    crowding[best] = max(crowding[best], of_the_cart * by_categories(likeness, item, other))
            for other in chosen[compared[best] : count]:
                crowding[best] += max(by_categories(likeness, item, other), by_vectors(likeness, item, other))
            compared[best] = max(compared[best], count)
            scores[row, best] = waiting[best] = waiting[best] - strength * (crowding[best] ** 2 - before**2)
            if crowding[best] == before or count == places:
                waiting[best] = -np.inf
                if count < places:
                    chosen[count] = item
                    count += 1
