"""The feature store's tables of what customers buy, as of a cut. They are counted by shard and merged."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from distrec.data.clock import decayed
from distrec.data.purchases import Histories
from distrec.data.ragged import Floats, Ints
from distrec.features.pair_aggregates import PairAggregates
from distrec.features.sales import LATELY, RECENTLY, Sums, added, sales_tables, sums_of, turnover
from distrec.features.taste import Taste
from distrec.models.base import Tensors, prefixed, without_prefix
from distrec.models.baselines.ease import pruned_ease
from distrec.models.baselines.neighbourhood import Neighbourhood
from distrec.runtime.process_group import ProcessGroup
from distrec.sparse.matrices import from_tensors, grown, largest, to_tensors, unit_rows, with_values

_CUSTOMERS_AN_ITEM, _ITEMS_A_CUSTOMER = 200, 100
_MOST_PAIRS = 30_000_000  # of customer and item, that the neighbourhood holds
_HALF_LIFE = 17  # periods, in comparing customers
_EASE_ITEMS, _RIDGE = 2500, 3.0
_Counted = tuple[Sums, list[csr_array]]


@dataclass(frozen=True)
class CustomerStatistics:
    cut: int
    period: int
    sales: dict[str, Floats]  # tables of [items, columns]
    idf: Floats  # of each item among customers
    neighbourhood: Neighbourhood
    ease: csr_array  # [items, items]: the largest of EASE's weights over customers, among the bestsellers
    categories: Ints  # [items, columns of the catalog], numbered through all columns. Zero stands for none.
    turnover: float  # of the bestsellers, from one period to the next
    taste: Taste | None = None

    @classmethod
    def count(cls, histories: Histories, items: int, category_hashes: Ints, group: ProcessGroup) -> Self:
        pieces = histories.split(group.cores)
        count = partial(_counted, items, _MOST_PAIRS // len(pieces))
        sums, matrices = group.reduce(count, pieces, _merged, (Sums(), list[csr_array]()))
        sales, baskets = sales_tables(sums, items), vstack(matrices, format="csr")
        lost = turnover(sums)
        del sums, matrices
        idf = np.log((baskets.shape[0] + 2) / (np.bincount(baskets.indices, minlength=items) + 1)).astype(np.float32)

        def neighbourhood() -> Neighbourhood:
            shares = largest(unit_rows(baskets, 1), _ITEMS_A_CUSTOMER)
            return Neighbourhood.of(
                with_values(baskets, baskets.data * idf[baskets.indices]), shares, _CUSTOMERS_AN_ITEM
            )

        def ease() -> csr_array:
            members = np.argsort(-sales["bestsellers"][:, RECENTLY + 1], kind="stable")[:_EASE_ITEMS]
            columns = unit_rows(baskets, 2)[:, members]
            return pruned_ease(torch.from_numpy((columns.T @ columns).toarray()), members, items, _RIDGE)

        weights, similar = group.each(ease, neighbourhood)
        return cls(histories.cut, histories.period, sales, idf, similar, weights, _numbered(category_hashes), lost)

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        sales, taste = (
            {name: each.numpy() for name, each in without_prefix(part, weights).items()}
            for part in ("sales.", "taste.")
        )
        tables = Neighbourhood.from_weights(weights), from_tensors("ease", weights)
        (cut, period), idf, categories = (
            weights["clock"].tolist(),
            weights["idf"].numpy(),
            weights["categories"].numpy(),
        )
        return cls(
            cut, period, sales, idf, *tables, categories, float(weights["turnover"]), Taste(**taste) if taste else None
        )

    def weights(self) -> Tensors:
        arrays = {"clock": np.array([self.cut, self.period]), "idf": self.idf, "categories": self.categories}
        arrays |= (
            {"turnover": np.array(self.turnover)}
            | prefixed("sales.", self.sales)
            | prefixed("taste.", vars(self.taste) if self.taste else {})
        )
        tables = self.neighbourhood.weights() | to_tensors("ease", self.ease)
        return {name: torch.from_numpy(each) for name, each in arrays.items()} | tables

    def __len__(self) -> int:
        return len(self.idf)

    def grown_to(self, items: int, category_hashes: Ints | None = None) -> Self:
        """With further items, which count as the one that has sold least. `category_hashes` are of all items."""
        known, similar, stored = len(self), self.neighbourhood, len(self.neighbourhood.signatures)
        like = np.append(np.arange(known), np.full(items - known, self.shares.argmin()))
        sales = {name: table[like] for name, table in self.sales.items()}
        sales["totals"][known:, 0] = 0
        categories = np.pad(self.categories, ((0, items - known), (0, 0)))
        for numbers, values in zip(categories.T, () if category_hashes is None else category_hashes.T, strict=False):
            distinct, firsts = np.unique(values[:known], return_index=True)
            places = np.searchsorted(distinct, values[known:]).clip(max=len(distinct) - 1)
            numbers[known:] = numbers[firsts[places]] * (distinct[places] == values[known:])
        index, habits = grown(similar.inverted_index, items, stored), grown(similar.habits, stored, items)
        return replace(
            self,
            sales=sales,
            idf=self.idf[like],
            neighbourhood=replace(similar, inverted_index=index, habits=habits),
            ease=grown(self.ease, items, items),
            taste=self.taste and self.taste.grown_to(items),
            categories=categories,
        )

    @cached_property
    def shares(self) -> Floats:
        """Each item's, of what is selling now."""
        return np.exp(self.sales["bestsellers"][:, [LATELY, RECENTLY]]) @ np.array([1 / 3, 2 / 3], dtype=np.float32)

    @cached_property
    def category_shares(self) -> Floats:
        """Of all sales."""
        sales = self.sales["totals"][:, 0] / max(self.sales["totals"][:, 0].sum(), 1)
        return np.bincount(self.categories.ravel(), sales.repeat(self.categories.shape[1])).astype(np.float32) + 1e-6


def interests(pairs: PairAggregates, items: int) -> csr_array:
    """[customers, items]: the log of a decayed count, by which customers are compared."""
    return pairs.matrix(np.log1p(pairs.total(decayed(pairs.ages, _HALF_LIFE))), items)


def _merged(some: _Counted, more: _Counted) -> _Counted:
    return added(some[0], more[0]), some[1] + more[1]


def _counted(items: int, room: int, histories: Histories) -> _Counted:
    """Every customer's sales, and the `interests` of those who fit the `room`."""
    sums, matrices = Sums(), []
    for bought in histories:
        pairs = PairAggregates(bought, histories.cut, histories.period)
        sums, own = added(sums, sums_of(pairs, items)), pairs.items
        matrices.append(interests(pairs, items)[np.flatnonzero((own.lengths > 0) & (own.offsets[:-1] < room))])
        room -= len(own.values)
    return sums, matrices


def _numbered(hashes: Ints) -> Ints:
    keys = np.append(-1, np.where(hashes < 0, -1, hashes * hashes.shape[1] + np.arange(hashes.shape[1])))
    return np.unique(keys, return_inverse=True)[1][1:].reshape(hashes.shape)
