"""What is measured of one ranker's lists for the customers of a replay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrec.data.purchases import Purchases
from distrec.data.ragged import Ints, Mask
from distrec.data.schema import IS_TARGET
from distrec.evaluation.backtest import CustomerCases
from distrec.evaluation.list_measures import ItemFacts
from distrec.evaluation.measures import MOST_CLUSTERS, BlockSums, Figure, Ratios, of_lists
from distrec.evaluation.metrics import ACCURACY, Hits
from distrec.evaluation.settings import EvaluateSettings

TARGETS = "targets"  # the slicing into repeats and new items
CUSTOMERS = "customers"  # and that into new, light and heavy ones
_MOST_ORDERS_OF_NEW = 2


@dataclass(frozen=True)
class BacktestSet:
    """Intervals come from resampling whole customers."""

    cases: CustomerCases
    settings: EvaluateSettings
    block_size: int = 256

    @property
    def blocks(self) -> int:
        return -(-len(self.cases) // self.block_size)

    @property
    def groups(self) -> int:
        return int(self.cases.customers.max(initial=-1)) + 1

    @property
    def clusters(self) -> int:
        return min(self.groups, MOST_CLUSTERS)

    @cached_property
    def orders(self) -> Ints:
        """Of each case's customer, before the cut."""
        assert self.cases.batch.histories is not None
        bought = Purchases(self.cases.batch.histories.bought.items.where(IS_TARGET))
        return np.bincount(bought.items.rows[bought.baskets.offsets[:-1]], minlength=len(bought))[self.cases.customers]

    @cached_property
    def _kinds_of_customer(self) -> dict[str, Mask]:
        """Those who are not new are split at their median."""
        new, is_new = _MOST_ORDERS_OF_NEW, self.orders <= _MOST_ORDERS_OF_NEW
        light = new + 1 if is_new.all() else int(np.median(self.orders[~is_new]))
        return {
            f"new, with up to {new} orders": is_new,
            f"light, with up to {light} orders": ~is_new & (self.orders <= light),
            f"heavy, with over {light} orders": self.orders > light,
        }

    def measure(
        self, block: int, lists_for: Callable[[CustomerCases, int], Ints], facts: ItemFacts | None
    ) -> BlockSums:
        """`lists_for` answers in the cases' own codes."""
        rows = np.arange(block * self.block_size, min((block + 1) * self.block_size, len(self.cases)))
        cases = self.cases.take(rows)
        lists, truths = lists_for(cases, self.settings.cutoffs[-1]), cases.truths
        hits, everyone = Hits(lists, truths), np.ones(len(rows))
        ratios: Ratios = {
            Figure(f"{name}@{k}"): (hits.measure(f"{name}@{k}"), everyone)
            for k in self.settings.cutoffs
            for name in ACCURACY
        }
        ratios |= of_lists(facts, lists, truths, self.settings.k)
        recalls = hits.measure(self.settings.headline)
        for label, is_such in self._kinds_of_customer.items():
            ratios[Figure(self.settings.headline, CUSTOMERS, label)] = recalls * is_such[rows], is_such[rows]
        is_repeat = cases.batch.history_of_each().bought.owned.contains(truths.rows, truths.values)
        found = (lists[truths.rows, : self.settings.k] == truths.values[:, None]).any(1)
        for label, counted in (("repeats", is_repeat), ("new items", ~is_repeat)):
            sums = np.bincount(truths.rows, counted & found), np.bincount(truths.rows, counted)
            ratios[Figure(self.settings.headline, TARGETS, label)] = sums
        clusters = self.cases.customers[rows] * self.clusters // self.groups
        return BlockSums.of(ratios, clusters, lists, self.settings.cutoffs)
