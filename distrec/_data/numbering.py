"""Small consecutive numbers in place of ids, so that later steps can index arrays with them."""

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from distrec._ragged import Ints

Numbers = NDArray[np.int32]

_KEY, _NUMBER = 0, 1  # a slot's fields. The second holds one more than the number, so that zero marks a free slot
_MOST_FULL = 0.75


class IntegerNumbering:
    """A hash table that lasts from one call to the next. A join would build it anew each time."""

    def __init__(self, dtype: pl.DataType) -> None:
        self._dtype = dtype
        self._slots = np.zeros((2, 2), dtype=np.int64)
        self._count = 0

    def number(self, ids: pl.Series) -> Numbers:
        keys = ids.cast(pl.Int64, wrap_numerical=True).to_numpy()
        self._make_room(self._count + len(keys))
        numbers, self._count = _number(self._slots, self._count, keys)
        return numbers

    def ids(self) -> pl.Series:
        """In the order of their numbers."""
        return pl.Series(_keys(self._slots, self._count)).cast(self._dtype, wrap_numerical=True)

    def _make_room(self, count: int) -> None:
        if count > _MOST_FULL * len(self._slots):
            keys = _keys(self._slots, self._count)
            keys.flags.writeable = False  # as Polars' arrays are, so that the kernel is compiled only once
            self._slots = np.zeros((1 << int(count / _MOST_FULL).bit_length(), 2), dtype=np.int64)
            _number(self._slots, 0, keys)


class TextNumbering:
    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        self._column = pl.Series(dtype=pl.Categorical(self._categories))  # Polars forgets what no column uses

    def number(self, ids: pl.Series) -> Numbers:
        return ids.cast(self._column.dtype).to_physical().to_numpy().view(np.int32)

    def ids(self) -> pl.Series:
        """In the order of their numbers."""
        return self._categories.to_series()


Numbering = IntegerNumbering | TextNumbering


def new_numbering(dtype: pl.DataType) -> Numbering:
    """For ids of this type, with no nulls."""
    return IntegerNumbering(dtype) if dtype.is_integer() else TextNumbering()


@njit(cache=True, nogil=True)
def _number(slots: Ints, count: int, keys: Ints) -> tuple[Numbers, int]:
    numbers, mask = np.empty(len(keys), np.int32), len(slots) - 1
    for row in range(len(keys)):
        key = keys[row]
        # Ids from a counter never collide in their low bits. Any others part by a step that all their bits decide.
        slot = key & mask
        while slots[slot, _KEY] != key and slots[slot, _NUMBER]:
            slot = (slot + ((((key ^ (key >> 32)) * 0x2545F4914F6CDD1D) >> 32) | 1)) & mask
        if not slots[slot, _NUMBER]:
            count += 1
            slots[slot, _KEY], slots[slot, _NUMBER] = key, count
        numbers[row] = slots[slot, _NUMBER] - 1
    return numbers, count


@njit(cache=True, nogil=True)
def _keys(slots: Ints, count: int) -> Ints:
    keys = np.empty(count, np.int64)
    for slot in range(len(slots)):
        if slots[slot, _NUMBER]:
            keys[slots[slot, _NUMBER] - 1] = slots[slot, _KEY]
    return keys
