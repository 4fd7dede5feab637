"""What the shop's statistics say of some customers: the sums that candidates and features are both drawn from."""

from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.purchases import Purchases
from distrec.data.ragged import Floats, Ints, Mask, Ragged
from distrec.recommend.customers.habits import Habits, Values
from distrec.recommend.customers.shop import ShopStatistics
from distrec.sparse.matrices import as_matrix, largest, product_at, with_values

_NEIGHBOURS, _VOTES = 200, 1500


class Profiles:
    def __init__(self, shop: ShopStatistics, histories: Purchases) -> None:
        self.shop, self.habits = shop, Habits(histories.bought, shop.cut, shop.period)

    def __len__(self) -> int:
        return len(self.habits.pairs)

    def frequency(self, fading: float) -> Values:
        """For each pair, the share of the customer's baskets with the item. A basket weighs `fading` times the next."""
        habits = self.habits
        every = (1 - fading ** habits.baskets[habits.pairs.rows]) / (1 - fading)
        return habits.total(fading**habits.bought.baskets_back) / every

    @cached_property
    def own(self) -> csr_array:
        """[customers, items]: the items that they have bought, with larger entries for likelier ones."""
        likelihood = self.frequency(0.999) + self.frequency(0.95) + 10 * self.shop.shares[self.habits.pairs.values]
        return self.habits.matrix(likelihood / 2, len(self.shop))

    @cached_property
    def votes(self) -> csr_array:
        """[customers, items]: shares of what similar customers buy."""
        return largest(self.shop.neighbourhood.votes(self.shop.vectors_of(self.habits), _NEIGHBOURS), _VOTES)

    @cached_property
    def queries(self) -> Floats:
        return self.shop.model.queries(self.habits.bought.items)

    @cached_property
    def pool_logits(self) -> torch.Tensor:
        """[customers, the shop's pool], by the next-basket model."""
        _, vectors, log_shares = self.shop.pool
        return torch.from_numpy(log_shares).addmm(torch.from_numpy(self.queries), torch.from_numpy(vectors).T)

    def selling_among_similar(self) -> csr_array:
        return with_values(self.votes, self.votes.data + self.shop.shares[self.votes.indices])

    def by_model(self, count: int, eligible: Mask, exclude: Ragged) -> csr_array:
        """The pool's likeliest items, with enough to spare for those that are excluded."""
        items = self.shop.pool[0]
        logits = self.pool_logits.masked_fill(torch.from_numpy(~eligible[items]), -torch.inf)
        best = logits.topk(min(count + int(exclude.lengths.max(initial=0)), len(items)), sorted=False)
        chosen = Ragged.from_lengths(items[best.indices.numpy().ravel()], np.full(len(self), best.values.shape[1]))
        return as_matrix(chosen, len(self.shop), best.values.clamp(max=30).exp().numpy().ravel())

    def at(self, matrix: csr_array, customers: Ints, items: Ints) -> Floats:
        """Of a [customers, items] matrix, the entries at each given customer's own row of `items`."""
        return product_at(as_matrix(Ragged(customers, np.arange(len(customers) + 1)), len(self)), matrix, items)

    def pairs_at(self, customers: Ints, items: Ints) -> Ints:
        """One more than each pair's place, and zero where the customer has not bought the item."""
        places = self.habits.matrix(np.arange(1, len(self.habits.counts) + 1), len(self.shop))
        return self.at(places, customers, items).astype(np.int64)
