"""What is measured of one ranker's lists for the customers of a replay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distrec.data.ragged import Ints
from distrec.evaluation.backtest import CustomerCases
from distrec.evaluation.measures import MOST_CLUSTERS, BlockSums, Figure, Ratios
from distrec.evaluation.metrics import ACCURACY, Hits
from distrec.evaluation.settings import EvaluateSettings

TARGETS = "targets"  # the slicing into repeats and new items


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

    def measure(self, block: int, lists_for: Callable[[CustomerCases, int], Ints]) -> BlockSums:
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
        is_repeat = cases.batch.history_of_each().bought.owned.contains(truths.rows, truths.values)
        found = (lists[truths.rows, : self.settings.k] == truths.values[:, None]).any(1)
        for label, counted in (("repeats", is_repeat), ("new items", ~is_repeat)):
            sums = np.bincount(truths.rows, counted & found), np.bincount(truths.rows, counted)
            ratios[Figure(self.settings.headline, TARGETS, label)] = sums
        clusters = self.cases.customers[rows] * self.clusters // self.groups
        return BlockSums.of(ratios, clusters, lists, self.settings.cutoffs)
