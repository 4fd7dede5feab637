"""What the customer statistics say of some histories: the sums that candidates and features are both drawn from."""

from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.purchases import Purchases
from distrec.data.ragged import Floats, Ints
from distrec.features.customer_statistics import CustomerStatistics, interests
from distrec.features.pair_aggregates import PairAggregates, Values
from distrec.sparse.matrices import largest, values_at, with_values

_NEIGHBOURS, _VOTES = 200, 1500


class UserSums:
    """Matrices are [customers, items]."""

    def __init__(self, statistics: CustomerStatistics, histories: Purchases) -> None:
        self.statistics, self.pairs = statistics, PairAggregates(histories.bought, statistics.cut, statistics.period)
        self._frequencies: dict[float, Values] = {}

    def __len__(self) -> int:
        return len(self.pairs.items)

    def frequency(self, decay: float) -> Values:
        """For each pair, the share of the customer's baskets with the item. A basket weighs `decay` times the next."""
        if decay not in self._frequencies:
            pairs = self.pairs
            weights = decay ** np.arange(pairs.baskets.max(initial=0) + 1)
            every = (1 - weights[pairs.baskets][pairs.items.rows]) / (1 - decay)
            self._frequencies[decay] = pairs.total(weights[pairs.bought.baskets_back]) / every
        return self._frequencies[decay]

    @cached_property
    def basket_sizes(self) -> Values:
        return (self.pairs.bought.items.lengths + 1) / (self.pairs.baskets + 1)

    @cached_property
    def own(self) -> csr_array:
        """The items that they have bought, with larger entries for likelier ones."""
        likelihood = self.frequency(0.999) + self.frequency(0.95) + 10 * self.statistics.shares[self.pairs.items.values]
        return self.pairs.matrix(likelihood / 2, len(self.statistics))

    @cached_property
    def interests(self) -> csr_array:
        return interests(self.pairs, len(self.statistics))

    @cached_property
    def tf_idf(self) -> csr_array:
        return with_values(self.interests, self.interests.data * self.statistics.idf[self.interests.indices])

    @cached_property
    def votes(self) -> csr_array:
        """Shares of what similar customers buy."""
        return largest(self.statistics.neighbourhood.votes(self.tf_idf, _NEIGHBOURS), _VOTES)

    @cached_property
    def selling_among_similar(self) -> csr_array:
        return with_values(self.votes, self.votes.data + self.statistics.shares[self.votes.indices])

    @cached_property
    def tastes(self) -> tuple[Floats, torch.Tensor]:
        assert self.statistics.taste
        return self.statistics.taste.of(self.pairs.bought.items)

    def pairs_at(self, customers: Ints, items: Ints) -> Ints:
        """One more than each pair's place, and zero where the customer has not bought the item."""
        return values_at(self._places, items, customers).astype(np.int64)

    @cached_property
    def _places(self) -> csr_array:
        return self.pairs.matrix(np.arange(1, len(self.pairs.counts) + 1), len(self.statistics))
