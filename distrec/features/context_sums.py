"""What the basket statistics say of some contexts: the sums that candidates and features are both drawn from."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.schema import TIME
from distrec.features.basket_statistics import BasketStatistics
from distrec.features.corpus import STRETCH
from distrec.sparse.matrices import as_matrix, largest, product, unit_rows, with_values

_LONGEST_BASKET = 64
HALF_LIVES = (2, 12)  # in stretches of time
_DECAY = 0.7  # in a history, an event weighs this times the next one
_NEAREST_BASKETS, _FOLLOWERS = 100, 100


class ContextSums:
    def __init__(self, statistics: BasketStatistics, batch: QueryBatch, in_order: bool) -> None:
        """`in_order` says that the contexts are histories."""
        self.statistics, self._batch = statistics, batch
        self.read = read = batch.context.distinct().last(STRETCH if in_order else _LONGEST_BASKET)
        self.lags = read.lengths[read.rows] - 1 - read.positions
        self.weights = _DECAY**self.lags if in_order else np.ones(len(read.values))
        self.cosines = product(self.weighed(self.weights), statistics.cosines)
        self.near_baskets, self.pair_baskets = self._similar_baskets()
        self.votes = product(unit_rows(self.near_baskets, 1), statistics.baskets)

    def weighed(self, weights: NDArray[Any]) -> csr_array:
        """[queries, items], from a weight for each item that is read."""
        return as_matrix(self.read, len(self.statistics), weights)

    @cached_property
    def times(self) -> Ints:
        """For each query, how many stretches of time had ended by its last event. Zero where that is unknown."""
        items, ends = self._batch.context, self.statistics.ends
        if self._batch.are_current or TIME not in items.columns:
            return np.full(len(items), len(ends) * self._batch.are_current)
        return np.searchsorted(ends, items.columns[TIME][items.offsets[1:] - 1], side="right")

    def stretches(self, half_life: float) -> csr_array:
        """[queries, stretches of time]: weights for those before each query."""
        lengths = np.minimum(self.times, round(3 * half_life))
        earlier = Ragged.ranges(self.times - lengths, lengths)
        weights = np.exp2((earlier.values - self.times[earlier.rows]) / half_life)
        return unit_rows(as_matrix(earlier, len(self.statistics.ends), weights), 1)

    @cached_property
    def followers(self) -> csr_array:
        """[queries, items]: the likeliest by counting."""
        return largest(self.cosines, _FOLLOWERS)

    def lacks_counts(self, items: Ints) -> Mask:
        """Counts say nothing of an item with no events, nor of what follows one."""
        untouched = self.statistics.untouched
        return untouched[items] | untouched[self._batch.context.last(1).values, None]

    def _similar_baskets(self) -> tuple[csr_array, csr_array]:
        """Twice [queries, stored baskets]: the most similar ones, and those that hold two of a query's items.

        In the first a shared item counts for more, the rarer it is. The second is seldom chance.
        """
        statistics, starts = self.statistics, self.statistics.baskets.indptr
        idf = np.log1p(statistics.baskets.shape[0] / (1 + statistics.counts[self.read.values, 0]))
        # As imaginary parts, the shared items are counted in the same pass.
        read = self.weighed(self.weights * idf)
        shared = product(with_values(read, read.data + 1j), statistics.inverted_index)
        sizes, counts = starts[shared.indices + 1] - starts[shared.indices], shared.data.imag
        similar, pairs = (
            with_values(shared, each) for each in (shared.data.real / np.sqrt(sizes), counts * ((counts - 1) / sizes))
        )
        return largest(similar, _NEAREST_BASKETS), largest(pairs, 2 * _NEAREST_BASKETS)
