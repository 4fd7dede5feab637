"""Customers' purchases, grouped by the pair of customer and item."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.purchases import Purchases
from distrec.data.ragged import Ragged
from distrec.data.schema import PRICE, QUANTITY, TIME
from distrec.sparse.matrices import as_matrix

Values = NDArray[Any]
_MOST_UNITS = 20


class PairAggregates:
    def __init__(self, bought: Purchases, cut: int, period: int) -> None:
        self.bought, items = bought, bought.items
        self.ages = ((cut - bought[TIME]).clip(min=0) / period).astype(np.float32)  # of each event
        keys = (items.rows << 32) + items.values
        self._order = np.argsort(keys, kind="stable")
        self._bounds = np.append(np.flatnonzero(np.diff(keys[self._order], prepend=-1)), len(keys))
        self.counts = np.diff(self._bounds)  # of each pair
        # Each customer's distinct items. An entry is a pair.
        self.items = Ragged(self.first(items.values), np.searchsorted(self._bounds, items.offsets))

    def first(self, of_events: Values) -> Values:
        return of_events[self._order[self._bounds[:-1]]]

    def last(self, of_events: Values) -> Values:
        return of_events[self._order[self._bounds[1:] - 1]]

    def total(self, of_events: Values) -> Values:
        return np.add.reduceat(of_events[self._order], self._bounds[:-1]) if len(of_events) else of_events

    def by_pair(self, of_events: Values) -> Ragged:
        return Ragged(of_events[self._order], self._bounds)

    def by_customer(self, of_events: Values) -> Values:
        return np.bincount(self.bought.items.rows, of_events, len(self.bought))

    def matrix(self, of_pairs: Values, items: int) -> csr_array:
        return as_matrix(self.items, items, of_pairs)

    @cached_property
    def baskets(self) -> Values:
        """Of each customer."""
        return np.bincount(self.bought.items.rows[self.bought.baskets.offsets[:-1]], minlength=len(self.bought))

    @cached_property
    def basket_sizes(self) -> Values:
        """Of each event's basket."""
        return self.bought.baskets.lengths[self.bought.baskets.rows].astype(np.float32)

    @cached_property
    def log_units(self) -> Values:
        units = self.bought.items.columns.get(QUANTITY, np.ones(len(self.ages), dtype=np.float32))
        return np.log(np.nan_to_num(units, nan=1).clip(1, _MOST_UNITS))

    @cached_property
    def log_prices(self) -> tuple[Values, Values]:
        """With a mark on the events that have one. The others get zero."""
        prices = self.bought.items.columns.get(PRICE, np.zeros(len(self.ages), dtype=np.float32))
        is_priced = (prices > 0) & np.isfinite(prices)
        return np.log(np.where(is_priced, prices, 1)), is_priced.astype(np.float32)
