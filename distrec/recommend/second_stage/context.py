"""What the item statistics say of some requests: the sums that candidates and features are both drawn from."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.schema import TIME
from distrec.features.content.content import Content
from distrec.recommend.customers.carts import Carts
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.second_stage.corpus import STRETCH
from distrec.recommend.second_stage.statistics import ItemStatistics
from distrec.sparse.matrices import as_matrix, largest, product, rows_of, unit_rows, with_values

_LONGEST_BASKET = 64
HALF_LIVES = (2, 12)  # in stretches of time
_FADING = 0.7  # in a history, an event weighs this times the next one
_NEAREST_BASKETS, _SUGGESTED, _FOLLOWERS = 100, 20, 100


class Context:
    def __init__(
        self,
        statistics: ItemStatistics,
        requests: QueryBatch,
        in_order: bool,
        customers: CustomerRanker | None = None,
        content: Content | None = None,
    ) -> None:
        """`in_order` says that the requests' items are histories. With `customers`, each is a known customer's cart."""
        self.statistics, self.requests, self.content = statistics, requests, content
        self.carts = customers and Carts(customers, requests)
        self.read = read = requests.items.distinct().last(STRETCH if in_order else _LONGEST_BASKET)
        self.lags = read.lengths[read.rows] - 1 - read.positions
        self.weights = _FADING**self.lags if in_order else np.ones(len(read.values))
        self.cosines = product(self.weighed(self.weights), statistics.cosines)
        self.near_baskets, self.pair_baskets = self._similar_baskets()
        self.votes = product(as_shares(self.near_baskets), statistics.baskets)

    def weighed(self, weights: NDArray[Any]) -> csr_array:
        """[requests, items], from a weight for each item that is read."""
        return as_matrix(self.read, len(self.statistics), weights)

    def suggestions(self) -> list[tuple[csr_array, int]]:
        """[requests, items], with larger entries for likelier items, and how many candidates each gives."""
        found = [(self.cosines, _SUGGESTED), (self.votes, _SUGGESTED)] + (
            self.carts.suggestions() if self.carts else []
        )
        if len(self.statistics.ends):
            found.append((product(self.stretches(HALF_LIVES[0]), self.statistics.sales), _SUGGESTED))
        if self.content:
            found.append((product(self.weighed(self.weights), self.content.pointers), 2 * _SUGGESTED))
            found.append((product(self.followers, self.content.pointers), _SUGGESTED))
        return found

    @cached_property
    def times(self) -> Ints:
        """For each request, how many stretches of time had ended by its last event. Zero where that is unknown."""
        items, ends = self.requests.items, self.statistics.ends
        if self.requests.are_current or TIME not in items.columns:
            return np.full(len(items), len(ends) * self.requests.are_current)
        return np.searchsorted(ends, items.columns[TIME][items.offsets[1:] - 1], side="right")

    def stretches(self, half_life: float) -> csr_array:
        """[requests, stretches of time]: weights for those before each request."""
        lengths = np.minimum(self.times, round(3 * half_life))
        earlier = Ragged.ranges(self.times - lengths, lengths)
        weights = np.exp2((earlier.values - self.times[earlier.rows]) / half_life)
        return unit_rows(as_matrix(earlier, len(self.statistics.ends), weights), 1)

    @cached_property
    def followers(self) -> csr_array:
        """[requests, items]: the likeliest by counting."""
        return largest(self.cosines, _FOLLOWERS)

    def silent_on(self, items: Ints) -> Mask:
        """Counts say nothing of an item with no events, nor of what follows one."""
        untouched = self.statistics.untouched
        return untouched[items] | untouched[self.requests.items.last(1).values, None]

    def seen(self, items: Ints) -> Mask:
        return self.requests.items.contains(np.arange(len(items))[:, None], items)

    def _similar_baskets(self) -> tuple[csr_array, csr_array]:
        """Twice [requests, stored baskets]: the most similar ones, and those that hold two of a request's items.

        In the first a shared item counts for more, the rarer it is. The second is seldom chance.
        """
        statistics, starts = self.statistics, self.statistics.baskets.indptr
        rarity = np.log1p(statistics.baskets.shape[0] / (1 + statistics.counts[self.read.values, 0]))
        # As imaginary parts, the shared items are counted in the same pass.
        read = self.weighed(self.weights * rarity)
        shared = product(with_values(read, read.data + 1j), statistics.holders)
        sizes, counts = starts[shared.indices + 1] - starts[shared.indices], shared.data.imag
        similar, pairs = (
            with_values(shared, each) for each in (shared.data.real / np.sqrt(sizes), counts * ((counts - 1) / sizes))
        )
        return largest(similar, _NEAREST_BASKETS), largest(pairs, 2 * _NEAREST_BASKETS)


def as_shares(matrix: csr_array) -> csr_array:
    return with_values(matrix, matrix.data / np.maximum(matrix.sum(1), 1e-30)[rows_of(matrix)])
