"""Everything that is measured of one ranker's lists, as sums that add up across blocks of cases and workers.

A figure is a ratio of two sums. The sums are kept for each cluster, which is a run of whole baskets or users, so
that a bootstrap can resample independent units and memory does not grow with the test slice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints, Ragged
from distrec.evaluation.cases import CASES_IN_A_BLOCK, Cases
from distrec.evaluation.list_measures import ItemFacts
from distrec.evaluation.metrics import ACCURACY, Floats, Hits, novelty
from distrec.evaluation.settings import EvaluateSettings

CONTEXT_LENGTH, TARGET_POPULARITY = "context_length", "target_popularity"
_LENGTHS = {"1": 1, "2": 2, "3": 3, "4": 4, "5-9": 5, "10-19": 10, "20+": 20}  # each slice's least
_BANDS = ("head", "middle", "tail", "new")
MOST_CLUSTERS = 4000
_NOVELTY_CASES = 5000  # MCAN needs lists of its own, with seen items left in

TopK = Callable[[QueryBatch, int], Ints]


class Figure(NamedTuple):
    metric: str
    slicing: str = ""  # empty for a figure of all cases
    label: str = ""


Ratios = dict[Figure, tuple[NDArray[Any], NDArray[Any]]]  # a numerator and a denominator for each case


def of_lists(facts: ItemFacts | None, lists: Ints, truths: Ragged, k: int) -> Ratios:
    return {Figure(f"{name}@{k}"): each for name, each in facts.measure(lists[:, :k], truths).items()} if facts else {}


@dataclass(frozen=True)
class BlockSums:
    figures: list[Figure]
    clusters: Ints
    sums: Floats  # [clusters, figures, 2]: numerators and denominators
    listed: dict[int, Ints]  # for each cutoff, the items in some list

    @classmethod
    def of(cls, ratios: Ratios, clusters: Ints, lists: Ints, cutoffs: list[int]) -> Self:
        """`clusters` are each case's, in rising order."""
        clusters, starts = np.unique(clusters, return_index=True)
        sums = np.add.reduceat(np.array(list(ratios.values()), dtype=np.float64).transpose(2, 0, 1), starts)
        return cls(list(ratios), clusters, sums, {k: np.unique(lists[:, :k][lists[:, :k] >= 0]) for k in cutoffs})


@dataclass(frozen=True)
class EvaluationSet:
    """The cases that every ranker gets, and what is measured of its lists."""

    cases: Cases
    train_counts: Ints  # of the first codes in the cases, which are in falling order of them
    settings: EvaluateSettings
    keep_seen: bool
    block_size: int = CASES_IN_A_BLOCK

    @property
    def blocks(self) -> int:
        return -(-len(self.cases) // self.block_size)

    @property
    def groups(self) -> int:
        return len(self.cases.sequences)

    @property
    def clusters(self) -> int:
        return min(self.groups, MOST_CLUSTERS)

    def measure(
        self, block: int, top_k: TopK, codes: Ints, back: Ints, counts: Ints, facts: ItemFacts | None
    ) -> BlockSums:
        """`codes` maps the cases' codes to the ranker's, and `back` undoes that. `counts` are of the ranker's items."""
        first, depth = block * self.block_size, self.settings.cutoffs[-1]
        cases = self.cases[first : first + self.block_size]
        requests, truths = cases.requests(codes, self.keep_seen)
        contexts, lists = requests.context, top_k(requests, depth)
        sampled = np.arange(first, first + len(cases)) % -(-len(self.cases) // _NOVELTY_CASES) == 0
        unfiltered = lists.copy()
        if not self.keep_seen:
            unfiltered[sampled] = top_k(QueryBatch.of(contexts.take(sampled.nonzero()[0]), keep_seen=True), depth)

        ratios: Ratios = {}
        hits, everyone = Hits(lists, truths), np.ones(len(cases))
        for k in self.settings.cutoffs:
            ratios |= {Figure(f"{name}@{k}"): (hits.measure(f"{name}@{k}"), everyone) for name in ACCURACY}
            ratios[Figure(f"mcan@{k}")] = novelty(unfiltered[:, :k], contexts) * sampled, sampled
            filled = lists[:, :k] >= 0
            ratios[Figure(f"popularity@{k}")] = (counts[lists[:, :k]] * filled).sum(1), filled.sum(1)
        ratios |= of_lists(facts, back[lists], cases.truths(), self.settings.k)
        ratios |= self._by_context_length(cases, hits)
        ratios |= self._by_target_popularity(cases, truths, lists)

        return BlockSums.of(ratios, cases.rows * self.clusters // self.groups, lists, self.settings.cutoffs)

    def _by_context_length(self, cases: Cases, hits: Hits) -> Iterator[tuple[Figure, tuple[Any, Any]]]:
        slices = np.searchsorted(list(_LENGTHS.values()), cases.context_lengths(), side="right") - 1
        for metric in (self.settings.headline, f"mrr@{self.settings.cutoffs[-1]}"):
            values = hits.measure(metric)
            for place, label in enumerate(_LENGTHS):
                yield Figure(metric, CONTEXT_LENGTH, label), (values * (slices == place), slices == place)

    def _by_target_popularity(
        self, cases: Cases, truths: Ragged, lists: Ints
    ) -> Iterator[tuple[Figure, tuple[Any, Any]]]:
        """The share of targets that are listed. Head, middle and tail each hold a third of the train slice's events."""
        truths, tops = truths.distinct(), lists[:, : self.settings.k]
        found = (tops[truths.rows] == truths.values[:, None]).any(1)
        so_far = self.train_counts.cumsum()
        ends = [*np.searchsorted(so_far, so_far[-1] * np.array([1, 2]) / 3) + 1, len(so_far)]
        bands = np.searchsorted(ends, cases.truths().distinct().values, side="right")
        for place, label in enumerate(_BANDS):
            sums = (np.bincount(truths.rows, (bands == place) & counted) for counted in (found, True))
            yield Figure(self.settings.headline, TARGET_POPULARITY, label), (next(sums), next(sums))


@dataclass
class Outcome:
    """One ranker's sums over all the cases."""

    figures: list[Figure]
    sums: Floats  # [clusters, figures, 2]
    listed: dict[int, NDArray[np.bool_]]  # for each cutoff, over the ranker's catalog

    @classmethod
    def like(cls, block: BlockSums, clusters: int, items: int) -> Self:
        listed = {k: np.zeros(items, dtype=bool) for k in block.listed}
        return cls(block.figures, np.zeros((clusters, *block.sums.shape[1:])), listed)

    def add(self, block: BlockSums) -> None:
        self.sums[block.clusters] += block.sums
        for k, items in block.listed.items():
            self.listed[k][items] = True


def gather(blocks: Iterable[dict[str, BlockSums]], clusters: int, catalogs: dict[str, int]) -> dict[str, Outcome]:
    """Each ranker's outcome. The blocks may come in any order."""
    outcomes: dict[str, Outcome] = {}
    for block in blocks:
        for name, sums in block.items():
            if name not in outcomes:
                outcomes[name] = Outcome.like(sums, clusters, catalogs[name])
            outcomes[name].add(sums)
    return outcomes
