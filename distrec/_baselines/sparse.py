"""Pruning, ranking and storing sparse matrices."""

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec._errors import DamagedModelError
from distrec._models.base import Tensors
from distrec._ragged import Floats, Ints, Mask, Ragged
from distrec._retrieval.candidates import MISSING, Candidates

_ROWS_WORTH_A_MATRIX = 32


def largest(matrix: csr_array, counts: Ints | int) -> csr_array:
    """Each row's `counts` largest positive entries. Of equal ones the lower columns stay."""
    keep = matrix.data > 0
    counts, lengths = np.broadcast_to(counts, matrix.shape[0]), np.diff(matrix.indptr)
    crowded = lengths > counts
    # A large catalog has millions of short rows, so those of a common length are pruned together.
    for length in (np.bincount(lengths[crowded]) >= _ROWS_WORTH_A_MATRIX).nonzero()[0].tolist():
        rows = (crowded & (lengths == length)).nonzero()[0]
        places = matrix.indptr[rows, None] + np.arange(length)
        keep[places] &= _among_largest(matrix.data[places], matrix.indices[places], counts[rows, None])
        crowded[rows] = False
    for row in crowded.nonzero()[0].tolist():
        span, count = slice(matrix.indptr[row], matrix.indptr[row + 1]), counts[row]
        values = matrix.data[span]
        least = np.partition(values, -count)[-count]
        chosen = values >= least
        if least > 0 and (surplus := np.count_nonzero(chosen) - count):
            tied = (values == least).nonzero()[0]
            chosen[tied[np.argpartition(matrix.indices[span][tied], -surplus)[-surplus:]]] = False
        keep[span] &= chosen
    return only(matrix, keep)


def _among_largest(values: Floats, columns: Ints, counts: Ints) -> Mask:
    """`largest` for rows of one length."""
    least = np.take_along_axis(np.sort(values), -counts, 1)
    above = values > least
    tied = np.where(values == least, columns, np.iinfo(columns.dtype).max)
    return above | (tied <= np.take_along_axis(np.sort(tied), counts - 1 - above.sum(1, keepdims=True), 1))


def best_of(scores: csr_array, k: int, eligible: Mask, exclude: Ragged) -> Candidates:
    """Each row's k largest positive entries, among the `eligible` columns that its row of `exclude` lacks."""
    if np.isnan(scores.data).any():
        raise DamagedModelError
    if not (allowed := eligible[scores.indices]).all():
        scores = only(scores, allowed)
    scores = largest(scores, k + exclude.lengths)
    offered = Ragged.from_lengths(scores.indices, np.diff(scores.indptr))
    items = offered.padded(MISSING)
    values = np.zeros(items.shape, dtype=np.float32)
    values[offered.rows, offered.positions] = scores.data
    usable = (items != MISSING) & ~exclude.contains(np.arange(len(items))[:, None], items)
    return Candidates.best(items, values, usable, k)


def only(matrix: csr_array, entries: Mask) -> csr_array:
    places = entries.nonzero()[0]
    starts = np.searchsorted(places, matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[places], matrix.indices[places], starts), shape=matrix.shape)


def rows_of(matrix: csr_array) -> Ints:
    """Each entry's row."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def to_tensors(name: str, matrix: csr_array) -> Tensors:
    arrays = {"values": matrix.data, "columns": matrix.indices, "offsets": matrix.indptr, "shape": matrix.shape}
    return {f"{name}.{part}": torch.as_tensor(array) for part, array in arrays.items()}


def from_tensors(name: str, tensors: Tensors) -> csr_array:
    *arrays, shape = (tensors[f"{name}.{part}"].numpy() for part in ("values", "columns", "offsets", "shape"))
    return csr_array(tuple(arrays), shape=tuple(shape))
