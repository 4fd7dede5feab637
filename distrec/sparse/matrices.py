"""Multiplying, pruning and storing sparse matrices."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.ragged import Floats, Ints, Mask, Ragged
from distrec.sparse import kernels

_EVERY_COLUMN, _BLANK = np.empty(0, dtype=bool), csr_array((1, 1))


def as_matrix(rows: Ragged, columns: int, values: NDArray[Any] | None = None) -> csr_array:
    values = np.ones(len(rows.values), np.float32) if values is None else values.astype(np.float32)
    return _matrix(values, rows.values, rows.offsets, columns)


def product(left: csr_array, table: csr_array) -> csr_array:
    """`left @ table`."""
    entries = Ragged.from_lengths((), table.indptr[left.indices + 1] - table.indptr[left.indices]).offsets[left.indptr]
    most = np.minimum(entries[1:] - entries[:-1], table.shape[1])
    room, ends = most.sum() + 1, np.zeros(len(most) + 1, int)
    values, columns = np.empty(room, _arrays(left)[0].dtype), np.empty(room, np.int32)
    if len(most):
        kernels.product(_arrays(left), _arrays(table), most, (values, columns, ends))
    return _matrix(values, columns, ends, table.shape[1])


def product_at(left: csr_array, table: csr_array, columns: Ints) -> Floats:
    """Each row of `left @ table` at that row's own few `columns`."""
    return _product_at(_arrays(left), table, columns)


def values_at(matrix: csr_array, columns: Ints, rows: Ints | None = None) -> Floats:
    """Each row's entries, or each given one's, at its own `columns`."""
    each = np.arange(len(columns) + 1, dtype=np.int32)
    chosen = np.ones(len(columns), np.float32), each[:-1] if rows is None else rows.astype(np.int32), each
    return _product_at(chosen, matrix, columns)


def _product_at(left: kernels.Matrix, table: csr_array, columns: Ints) -> Floats:
    result = np.empty(columns.shape, np.float32)
    kernels.product_at(left, _arrays(table), np.ascontiguousarray(columns), result)
    return result


def largest(matrix: csr_array, k: int, eligible: Mask = _EVERY_COLUMN, exclude: Ragged | None = None) -> csr_array:
    """Each row's k largest positive entries, among the `eligible` columns that its row of `exclude` lacks.

    Of equal ones the lower columns stay.
    """
    exclude = Ragged.empty(matrix.shape[0]) if exclude is None else exclude
    keys, ends = np.empty(np.minimum(lengths_of(matrix), k).sum(), np.int64), np.zeros(matrix.shape[0] + 1, np.int64)
    if len(keys):
        kernels.largest(_arrays(matrix), eligible, exclude.values, exclude.offsets, k, keys, ends)
    values, columns = (keys >> 32).astype(np.int32).view(np.float32), 0x7FFFFFFF - keys.astype(np.int32)
    return _matrix(values, columns, ends, matrix.shape[1])


def _arrays(matrix: csr_array) -> kernels.Matrix:
    return (
        matrix.data.astype(np.complex64 if matrix.dtype.kind == "c" else np.float32, copy=False),
        matrix.indices,
        matrix.indptr,
    )


def _matrix(values: NDArray[Any], columns: NDArray[Any], ends: NDArray[Any], width: int) -> csr_array:
    """Without SciPy's constructor, whose checks take longer than most of a lone query's products."""
    index = np.int32 if ends[-1] < 2**31 else np.int64  # SciPy would widen the other side of a product to match
    matrix = object.__new__(csr_array)
    arrays = {"data": values[: ends[-1]], "indices": columns[: ends[-1]].astype(index), "indptr": ends.astype(index)}
    vars(matrix).update(vars(_BLANK), _shape=(len(ends) - 1, int(width)), **arrays)
    return matrix


def only(matrix: csr_array, entries: Mask) -> csr_array:
    places = entries.nonzero()[0]
    return _matrix(matrix.data[places], matrix.indices[places], places.searchsorted(matrix.indptr), matrix.shape[1])


def with_values(matrix: csr_array, values: NDArray[Any]) -> csr_array:
    other = object.__new__(csr_array)
    vars(other).update(vars(matrix), data=values)
    return other


def lengths_of(matrix: csr_array) -> NDArray[Any]:
    return matrix.indptr[1:] - matrix.indptr[:-1]


def grown(matrix: csr_array, rows: int, columns: int) -> csr_array:
    starts = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), "edge")
    return csr_array((matrix.data, matrix.indices, starts), shape=(rows, columns))


def unit_rows(matrix: csr_array, power: int) -> csr_array:
    """Each row's positive entries, raised to that power, then add up to one."""
    rows = rows_of(matrix)
    norms = np.bincount(rows, matrix.data.astype(float) ** power, matrix.shape[0]) ** (1 / power)
    return with_values(matrix, (matrix.data / np.maximum(norms, 1e-30)[rows]).astype(np.float32))


def rows_of(matrix: csr_array) -> Ints:
    """Each entry's row."""
    return np.arange(matrix.shape[0]).repeat(lengths_of(matrix))


def to_tensors(name: str, matrix: csr_array) -> dict[str, torch.Tensor]:
    arrays = {"values": matrix.data, "columns": matrix.indices, "offsets": matrix.indptr, "shape": matrix.shape}
    return {f"{name}.{part}": torch.as_tensor(array) for part, array in arrays.items()}


def from_tensors(name: str, tensors: dict[str, torch.Tensor]) -> csr_array:
    *arrays, shape = (tensors[f"{name}.{part}"].numpy() for part in ("values", "columns", "offsets", "shape"))
    return csr_array(tuple(arrays), shape=tuple(shape))
