"""What is known of all customers together, as of a cut."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.clock import decayed
from distrec.data.purchases import Histories, Purchases
from distrec.data.ragged import Floats, Ints
from distrec.models.base import Tensors, prefixed, without_prefix
from distrec.models.baselines.ease import pruned_regression
from distrec.models.baselines.neighbourhood import Neighbourhood
from distrec.models.next_basket import NextBasketModel
from distrec.recommend.customers.habits import Habits
from distrec.recommend.customers.sales import LATELY, RECENTLY, item_sales
from distrec.sparse.matrices import from_tensors, grown, largest, to_tensors, unit_rows, with_values

_HOLDERS_AN_ITEM, _ITEMS_A_HOLDER = 200, 100
_HALF_LIFE = 17  # periods, in comparing customers
_REGRESSED_ITEMS, _RIDGE = 2500, 3.0
_POOL = 4000  # bestsellers, among which the next-basket model looks for candidates


@dataclass(frozen=True)
class ShopStatistics:
    cut: int
    period: int
    sales: dict[str, Floats]  # tables of [items, columns]
    rarity: Floats  # of each item among customers
    neighbourhood: Neighbourhood
    regression: csr_array  # [items, items]: the largest of EASE's weights over customers, among the bestsellers
    model: NextBasketModel
    categories: Ints  # [items, columns of the catalog], numbered through all columns. Zero stands for none.

    @classmethod
    def count(
        cls, histories: Histories, sample: Purchases, items: int, model: NextBasketModel, categories: Ints
    ) -> Self:
        habits = Habits(sample, histories.cut, histories.period)
        holders = np.bincount(habits.pairs.values, minlength=items)
        rarity = np.log((np.count_nonzero(habits.baskets) + 2) / (holders + 1)).astype(np.float32)
        tastes = tastes_of(habits, items)
        vectors = with_values(tastes, tastes.data * rarity[tastes.indices])
        similar = Neighbourhood.of(vectors, largest(unit_rows(tastes, 1), _ITEMS_A_HOLDER), _HOLDERS_AN_ITEM)
        sales = item_sales(histories, items)
        members = np.argsort(-sales["bestsellers"][:, RECENTLY + 1], kind="stable")[:_REGRESSED_ITEMS]
        columns = unit_rows(tastes, 2)[:, members]
        regression = pruned_regression(torch.from_numpy((columns.T @ columns).toarray()), members, items, _RIDGE)
        return cls(histories.cut, histories.period, sales, rarity, similar, regression, model, categories)

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        sales = {name: table.numpy() for name, table in without_prefix("sales.", weights).items()}
        model = NextBasketModel(weights["rows"].numpy(), weights["vectors"].numpy())
        cut, period = weights["clock"].tolist()
        return cls(
            cut,
            period,
            sales,
            weights["rarity"].numpy(),
            Neighbourhood.from_weights(weights),
            from_tensors("regression", weights),
            model,
            weights["categories"].numpy(),
        )

    def weights(self) -> Tensors:
        arrays = {
            "clock": np.array([self.cut, self.period]),
            "rarity": self.rarity,
            "categories": self.categories,
        } | vars(self.model)
        arrays |= prefixed("sales.", self.sales)
        return (
            {name: torch.from_numpy(each) for name, each in arrays.items()}
            | self.neighbourhood.weights()
            | to_tensors("regression", self.regression)
        )

    def __len__(self) -> int:
        return len(self.rarity)

    def grown_to(self, items: int) -> Self:
        """With further items, which count as the one that has sold least."""
        like = np.append(np.arange(len(self)), np.full(items - len(self), self.shares.argmin()))
        sales = {name: table[like] for name, table in self.sales.items()}
        sales["totals"][len(self) :, 0] = 0
        similar, stored = self.neighbourhood, len(self.neighbourhood.signatures)
        similar = replace(
            similar, holders=grown(similar.holders, items, stored), habits=grown(similar.habits, stored, items)
        )
        model = replace(self.model, rows=np.pad(self.model.rows, (0, items - len(self))))
        return replace(
            self,
            sales=sales,
            rarity=self.rarity[like],
            neighbourhood=similar,
            regression=grown(self.regression, items, items),
            model=model,
            categories=np.pad(self.categories, ((0, items - len(self)), (0, 0))),
        )

    def with_categories(self, hashes: Ints, known: int) -> Self:
        """Items from `known` on get the numbers of the earlier ones whose hashes in the catalog are the same."""
        categories = self.categories.copy()
        for numbers, values in zip(categories.T, hashes.T, strict=False):
            distinct, firsts = np.unique(values[:known], return_index=True)
            places = np.searchsorted(distinct, values[known:]).clip(max=len(distinct) - 1)
            numbers[known:] = numbers[firsts[places]] * (distinct[places] == values[known:])
        return replace(self, categories=categories)

    def vectors_of(self, habits: Habits) -> csr_array:
        """As the neighbourhood compares them."""
        tastes = tastes_of(habits, len(self))
        return with_values(tastes, tastes.data * self.rarity[tastes.indices])

    @cached_property
    def shares(self) -> Floats:
        """Each item's, of what is selling now."""
        return np.exp(self.sales["bestsellers"][:, [LATELY, RECENTLY]]) @ np.array([1 / 3, 2 / 3], dtype=np.float32)

    @cached_property
    def category_shares(self) -> Floats:
        """Of all sales."""
        sales = self.sales["totals"][:, 0] / max(self.sales["totals"][:, 0].sum(), 1)
        return np.bincount(self.categories.ravel(), sales.repeat(self.categories.shape[1])).astype(np.float32) + 1e-6

    @cached_property
    def pool(self) -> tuple[Ints, Floats, Floats]:
        """The items that sell best, with their vectors and log shares."""
        shares = np.exp(self.sales["bestsellers"][:, RECENTLY + 1]) + self.shares
        items = np.argsort(-shares, kind="stable")[:_POOL]
        return items, self.model.vectors[self.model.rows[items]], np.log(shares[items] / shares[items].sum())


def tastes_of(habits: Habits, items: int) -> csr_array:
    return habits.matrix(np.log1p(habits.total(decayed(habits.ages, _HALF_LIFE))), items)
