"""Re-ranking for variety, greedily, as in maximal marginal relevance (Carbonell and Goldstein, 1998).

An item's crowding is 1 once two copies of it stand above it. Its score loses the cube of that, so that a second milk is
held back a little and a third a lot. A cart holds back its substitutes in the same way.
"""

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.features.likeness import Likeness, by_categories, by_vectors
from distrec.models.row_math import put
from distrec.runtime.jit import Array, kernel

_FULL_STRENGTH = 6.0  # what a crowding of 1 costs in log chance, at a variety of 1
_OF_THE_CART = 1.15  # the crowding of a sure substitute
_PLACES = 50  # that later ones are compared with
_STAPLE_ORDERS, _STAPLE_SHARE = 20, 0.25  # a staple is in that share of so many latest orders, and in two or more


def varied(
    likeness: Likeness, batch: QueryBatch, carts: Ragged, items: Ints, scores: Floats, variety: float, k: int
) -> Floats:
    """New scores, whose best k are in the greedy order. A customer's staples keep theirs."""
    own, customers, times = Ragged.empty(1), np.zeros(len(batch), dtype=np.int64), np.ones(1)
    if batch.histories is not None and batch.customers is not None:
        bought, customers = batch.histories.bought, batch.customers
        own = Ragged(bought.items.values, bought.items.offsets).keep(bought.baskets_back < _STAPLE_ORDERS)
        orders = np.bincount(bought.items.rows[bought.baskets.offsets[:-1]], minlength=len(own))
        times = np.maximum(_STAPLE_SHARE * np.minimum(orders, _STAPLE_ORDERS), 2)
    result, strength = np.where(items == MISSING, -np.inf, scores).astype(np.float32), _FULL_STRENGTH * variety**3
    arrays = (carts.values, carts.offsets), (own.values, own.offsets, times), customers, np.ascontiguousarray(items)
    _vary(likeness, *arrays, strength, min(k, _PLACES), k, result)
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
    k: int,
    scores: Array,
) -> None:
    """Scores only fall, so a candidate is compared with the chosen ones only when it would be next."""
    width, chosen = items.shape[1], np.empty(places, np.int64)
    waiting, compared = np.empty(width, np.float32), np.empty(width, np.int64)
    copies, crowding = np.empty(width), np.empty(width)
    for row in range(len(items)):
        customer, cart = max(customers[row], 0), carts[0][carts[1][row] : carts[1][row + 1]]
        own = bought[0][bought[1][customer] : bought[1][customer + (customers[row] >= 0)]]
        copies[:], crowding[:], compared[:], count = 0, 0, -1, 0
        put(waiting, scores[row], 1)  # Numba takes seconds to compile a slice's assignment from an array
        while count < k:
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
                is_staple = times >= bought[2][customer]
                compared[best] = places if is_staple else 0
                for other in cart[: 0 if is_staple else len(cart)]:
                    crowding[best] = max(crowding[best], _OF_THE_CART * by_categories(likeness, item, other))
            for other in chosen[compared[best] : count]:
                copies[best] += max(by_categories(likeness, item, other), by_vectors(likeness, item, other)) ** 2
            compared[best], crowding[best] = max(compared[best], count), max(crowding[best], min(copies[best] / 2, 1))
            scores[row, best] = waiting[best] = waiting[best] - strength * (crowding[best] ** 3 - before**3)
            if crowding[best] == before:
                waiting[best] = -np.inf
                if count < places:
                    chosen[count] = item
                count += 1
