"""The top-k of sparse scores."""

import numpy as np
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Mask, Ragged
from distrec.retrieval.candidates import Candidates
from distrec.runtime.errors import DamagedModelError
from distrec.sparse.matrices import largest, only, rows_of


def best_of(scores: csr_array, k: int, eligible: Mask, exclude: Ragged) -> Candidates:
    if np.isnan(scores.data).any():
        raise DamagedModelError
    scores = largest(scores, k, eligible, exclude)
    offered = Ragged(scores.indices, scores.indptr)
    items = offered.padded(MISSING)
    values = np.zeros(items.shape, dtype=np.float32)
    values[offered.rows, offered.positions] = scores.data
    return Candidates.best(items, values, items != MISSING, k)


def best_for(scores: csr_array, k: int, eligible: Mask, batch: QueryBatch) -> Candidates:
    if batch.among is not None:
        scores = only(scores, batch.among.contains(rows_of(scores), scores.indices))
    return best_of(scores, k, eligible, batch.exclude)
