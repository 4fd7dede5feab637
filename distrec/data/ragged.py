"""Lists of item codes of unequal length, held as two flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
MISSING = -1  # fills up a row of item codes


@dataclass(frozen=True)
class Ragged:
    """Row `r` is `values[offsets[r]:offsets[r + 1]]`. Any `columns` have an entry for each value, and follow it."""

    values: Ints
    offsets: Ints
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def from_lengths(cls, values: ArrayLike, lengths: ArrayLike) -> Self:
        return cls(np.asarray(values, dtype=np.int64), _offsets(np.asarray(lengths)))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        return cls.from_lengths(list(chain.from_iterable(lists)), [len(row) for row in lists])

    @classmethod
    def from_arrow(cls, lists: pa.LargeListArray) -> Self:
        return cls.from_lengths(lists.flatten().to_numpy(), np.diff(lists.offsets.to_numpy()))

    @classmethod
    def without(cls, fill: int, padded: Ints) -> Self:
        return cls.from_lengths(padded[padded != fill], (padded != fill).sum(1))

    @classmethod
    def empty(cls, rows: int) -> Self:
        return cls.from_lengths([], np.zeros(rows, dtype=np.int64))

    @classmethod
    def ranges(cls, starts: Ints | int, lengths: Ints) -> Self:
        """Row `r` counts up from `starts[r]`, for `lengths[r]` values."""
        offsets = _offsets(lengths)
        shifts = (starts - offsets[:-1]).repeat(lengths)
        return cls(np.arange(len(shifts)) + shifts, offsets)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """The rows of each part, one part after another, with the columns that all their values have."""
        filled = [part for part in parts if len(part.values)] or parts[:1]
        names = [name for name in filled[0].columns if all(name in part.columns for part in filled)]
        joined = cls.from_lengths(
            np.concatenate([part.values for part in parts]), np.concatenate([part.lengths for part in parts])
        )
        return joined.with_columns({name: np.concatenate([part.columns[name] for part in filled]) for name in names})

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(len(self))
        offsets = self.offsets[start : stop + 1]
        return type(self)(
            self.values[offsets[0] : offsets[-1]],
            offsets - offsets[0],
            self._columns_at(slice(offsets[0], offsets[-1])),
        )

    @cached_property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def rows(self) -> Ints:
        """Each value's row."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def positions(self) -> Ints:
        """Each value's place in its row."""
        return np.arange(len(self.values)) - self.offsets[self.rows]

    def to_arrow(self) -> pa.LargeListArray:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def to_lists(self) -> list[list[int]]:
        return [self.values[start:stop].tolist() for start, stop in zip(self.offsets, self.offsets[1:], strict=False)]

    def with_values(self, values: Ints) -> Self:
        return type(self)(values, self.offsets, self.columns)

    def with_columns(self, columns: Mapping[str, NDArray[Any]]) -> Self:
        return type(self)(self.values, self.offsets, {**self.columns, **columns})

    def where(self, column: str) -> Self:
        """The values that a column marks, or all if there is no such column."""
        return self.keep(self.columns[column]) if column in self.columns else self

    def take(self, rows: Ints) -> Self:
        return self.spans(rows, 0, self.lengths[rows])

    def spans(self, rows: Ints, starts: Ints | int, stops: Ints) -> Self:
        """For each given row, its values from a start to a stop position."""
        indices = self.ranges(self.offsets[rows] + starts, stops - starts)
        return type(self)(self.values[indices.values], indices.offsets, self._columns_at(indices.values))

    def rearranged(self, order: Ints) -> Self:
        """With the same offsets."""
        return type(self)(self.values[order], self.offsets, self._columns_at(order))

    def keep(self, mask: Mask) -> Self:
        """The same rows, with only the values that `mask` marks."""
        return type(self)(self.values[mask], _offsets(mask)[self.offsets], self._columns_at(mask))

    def followed_by(self, other: Self) -> Self:
        """Each row, and then the same row of `other`."""
        if len(self) == 1 and not self.columns and len(self.values):  # as for each source of a lone query
            return type(self)(np.concatenate([self.values, other.values]), self.offsets + other.offsets)
        order = np.argsort(np.concatenate([self.rows, other.rows]), kind="stable")
        both = self.stack([self, other])
        return type(self)(both.values[order], self.offsets + other.offsets, both._columns_at(order))

    def last(self, count: int) -> Self:
        return self.spans(np.arange(len(self)), np.maximum(self.lengths - count, 0), self.lengths)

    def distinct(self) -> Self:
        """Keep only the last time that a row holds each value."""
        _, from_end = np.unique(self._pairs()[::-1], return_index=True)
        mask = np.zeros(len(self.values), dtype=bool)
        mask[len(mask) - 1 - from_end] = True
        return self.keep(mask)

    def contains(self, rows: Ints, values: Ints) -> Mask:
        """Whether each row holds the value beside it. The arguments broadcast."""
        wanted = _pair(rows, values)
        held = np.append(np.sort(self._pairs()), np.iinfo(np.int64).max)
        return held[np.searchsorted(held, wanted)] == wanted

    def padded(self, fill: int, width: int | None = None) -> Ints:
        """A matrix with each row's values at the left."""
        matrix = np.full((len(self), self.lengths.max(initial=0) if width is None else width), fill, dtype=np.int64)
        matrix[self.rows, self.positions] = self.values
        return matrix

    def _columns_at(self, places: Ints | Mask | slice) -> dict[str, NDArray[Any]]:
        return {name: values[places] for name, values in self.columns.items()}

    def _pairs(self) -> Ints:
        return _pair(self.rows, self.values)


def _offsets(lengths: NDArray[Any]) -> Ints:
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(dtype=np.int64, out=offsets[1:])
    return offsets


def _pair(rows: Ints, values: Ints) -> Ints:
    # Codes fit in 31 bits, so a negative marker such as -1 never aliases a code of the row before.
    return (rows << 32) + values
