"""Arithmetic on sparse matrices, at a cost that follows their entries and not their width.

SciPy fills scratch arrays as wide as a matrix for every product. For a few contexts over millions of items that is
nearly all the work, so the columns in use are renumbered first.
"""

import numpy as np
from scipy.sparse import csr_array

from distrec._baselines.base import as_matrix
from distrec._ragged import Floats, Ints, Ragged

_FREE_COLUMNS, _COLUMNS_AN_ENTRY = 200_000, 8


def product(left: csr_array, table: csr_array) -> csr_array:
    """`left @ table`, to the last bit."""
    entries = (table.indptr[left.indices + 1] - table.indptr[left.indices]).sum()
    if not _is_wide(table, entries):
        return left @ table
    rows, (left,) = _narrowed(left)
    columns, (read,) = _narrowed(table[rows])
    found = left @ read
    return csr_array((found.data, columns[found.indices], found.indptr), shape=(left.shape[0], table.shape[1]))


class Picker:
    """Reads each row of a sparse matrix at that row's own few columns."""

    def __init__(self, columns: Ints, width: int) -> None:
        self._columns, self._rows = columns, np.arange(len(columns))[:, None]
        wanted = Ragged.from_lengths(columns.ravel(), np.full(len(columns), columns.shape[1]))
        self._mask = as_matrix(wanted.distinct(), width)

    def __call__(self, matrix: csr_array) -> Floats:
        mask, columns = self._mask, self._columns
        if _is_wide(matrix, matrix.nnz + mask.nnz):
            used, (matrix, mask) = _narrowed(matrix, mask)
            columns = np.searchsorted(used, columns)
        # Indexing searches an unsorted row anew for each column, so the rest are masked out first.
        return matrix.multiply(mask)[self._rows, columns].toarray()


def _is_wide(matrix: csr_array, entries: int) -> bool:
    """Whether scratch arrays of its width cost more than renumbering so many entries does."""
    return bool(matrix.shape[1] > _FREE_COLUMNS + _COLUMNS_AN_ENTRY * entries)


def _narrowed(*matrices: csr_array) -> tuple[Ints, list[csr_array]]:
    """The columns that any of them uses, and each with only those."""
    used, places = np.unique(np.concatenate([matrix.indices for matrix in matrices]), return_inverse=True)
    parts = np.split(places.astype(used.dtype), np.cumsum([matrix.nnz for matrix in matrices[:-1]], dtype=int))
    return used, [
        csr_array((matrix.data, own, matrix.indptr), shape=(matrix.shape[0], len(used)))
        for matrix, own in zip(matrices, parts, strict=True)
    ]
