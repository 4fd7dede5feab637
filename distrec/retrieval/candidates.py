"""What every way of ranking hands back."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distrec.data.ragged import MISSING, Ints, Mask
from distrec.runtime.errors import DamagedModelError


class Search(IntEnum):
    """How a list was found."""

    SCANNED = 0
    PROVED = 1
    APPROXIMATE = 2


@dataclass(frozen=True)
class Candidates:
    """Each query's items, best first. A list that runs out ends in MISSING, scored minus infinity."""

    items: Ints  # [queries, k]
    scores: NDArray[np.float32]  # [queries, k]
    searches: NDArray[np.int8]  # [queries]: a `Search`

    @classmethod
    def none(cls, queries: int, k: int) -> Self:
        return cls(
            np.full((queries, k), MISSING), np.full((queries, k), -np.inf, np.float32), np.zeros(queries, np.int8)
        )

    @classmethod
    def best(cls, items: Ints, scores: NDArray[np.float32], usable: Mask, k: int) -> Self:
        """The k best usable entries of each row. Of equal scores the lower code comes first."""
        if np.isnan(scores).any():
            raise DamagedModelError
        # One sort of integers, whose high half orders as the negated score does, is many times faster than `lexsort`.
        bits = _order_preserving(np.float32(0) - np.where(usable, scores, -np.inf).astype(np.float32, copy=False))
        keys = np.sort((bits.astype(np.int64) << 32) + (items - MISSING))[:, :k]
        best, width = cls.none(len(items), k), keys.shape[1]
        best.scores[:, :width] = 0 - _order_preserving((keys >> 32).astype(np.int32)).view(np.float32)
        best.items[:, :width] = np.where(best.scores[:, :width] > -np.inf, (keys & 0xFFFFFFFF) + MISSING, MISSING)
        return best

    def first(self, k: int) -> Self:
        return type(self)(self.items[:, :k], self.scores[:, :k], self.searches)

    def put(self, rows: Ints | slice, other: Self) -> None:
        self.items[rows], self.scores[rows], self.searches[rows] = other.items, other.scores, other.searches


def _order_preserving(floats: NDArray[Any]) -> NDArray[np.int32]:
    """Between the bits of floats and integers of the same order, either way."""
    bits = floats.view(np.int32)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
