"""The most frequent items: the fallback for a query that a model cannot read, and the baseline to beat."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrec.data.ragged import MISSING, Ints, Ragged
from distrec.retrieval.candidates import Candidates


class Popular:
    def __init__(self, counts: NDArray[Any], eligible: Ints) -> None:
        self._order = eligible[np.argsort(-counts[eligible], kind="stable")]
        self._shares = np.full(len(counts), -np.inf, dtype=np.float32)
        self._shares[eligible] = counts[eligible] / (counts[eligible].sum() or 1)

    def top_k(self, k: int, exclude: Ragged, among: Ragged | None = None) -> Candidates:
        """A list for each row of `exclude`. An item's score is its share of the eligible items' counts."""
        ranks = Ragged.ranges(0, np.minimum(k + exclude.lengths, len(self._order)))
        lists = ranks.with_values(self._order[ranks.values]) if among is None else among
        lists = lists.keep(~exclude.contains(lists.rows, lists.values))
        items = (lists.keep(lists.positions < k) if among is None else lists).padded(MISSING)
        return Candidates.best(items, self._shares[items], items != MISSING, k)
