"""Rules that read what a customer has bought, or has in the cart."""

from dataclasses import dataclass

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Ints, Mask, Ragged
from distrec.data.schema import IS_OWNED, IS_TARGET
from distrec.runtime.jit import Array, kernel

NEW_IN, BUYERS_ONLY = "new-in", "buyers-only"


@dataclass(frozen=True)
class PurchaseRule:
    """An item passes `new-in` if the list's customer has none of its groups, and `buyers-only` if they have them all.

    So an item in no group always passes.
    """

    name: str
    groups: Ragged  # of each item, numbered from 0

    def passes(self, requests: QueryBatch, items: Ints) -> Mask:
        """`items` has a row for each request, or one for all."""
        places = self.first_passing(requests, items, items.shape[1])
        passes = np.zeros((len(requests), items.shape[1] + 1), dtype=bool)
        np.put_along_axis(passes, places, True, 1)
        return passes[:, :-1]

    def first_passing(self, requests: QueryBatch, items: Ints, most: int) -> Ints:
        """[requests, most]: their places in `items`, and then MISSING."""
        held, places = self._held(requests), np.full((len(requests), most), MISSING)
        marks = np.full(self.groups.values.max(initial=0) + 1, -1)
        arrays = (self.groups.values, self.groups.offsets), (held.values.astype(np.int64), held.offsets)
        _first_passing(*arrays, self.name == BUYERS_ONLY, np.ascontiguousarray(items), marks, places)
        return places

    def _held(self, requests: QueryBatch) -> Ragged:
        """A cart is no purchase yet, and so makes nobody a buyer."""
        cart = requests.context if self.name == NEW_IN else Ragged.empty(len(requests))
        reads_history = requests.is_known & (cart.lengths == 0)
        if not reads_history.any():
            return cart
        assert requests.histories is not None and requests.customers is not None
        past, rows = requests.histories, requests.customers.clip(min=0)
        events = past.items.where(IS_OWNED) if self.name == NEW_IN else past.bought.items.where(IS_TARGET)
        own = Ragged(events.values, events.offsets).spans(rows, 0, events.lengths[rows] * reads_history)
        return own.followed_by(cart) if len(cart.values) else own


@kernel
def _first_passing(groups: Array, held: Array, wanted: bool, items: Array, marks: Array, places: Array) -> None:
    (numbers, starts), (held_items, held_starts) = groups, held
    for row in range(len(places)):
        for item in held_items[held_starts[row] : held_starts[row + 1]]:
            for at in range(starts[item], starts[item + 1]):
                marks[numbers[at]] = row
        taken = 0
        for place, item in enumerate(items[row % len(items)]):
            if taken == places.shape[1]:
                break
            if item == MISSING:
                continue
            passes = True
            for at in range(starts[item], starts[item + 1]):
                passes &= (marks[numbers[at]] == row) == wanted
            if passes:
                places[row, taken] = place
                taken += 1
