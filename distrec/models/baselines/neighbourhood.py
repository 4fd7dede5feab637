"""The customers whose purchases are most like a given one's, and what they buy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.ragged import Ints
from distrec.models.base import Tensors
from distrec.sparse.matrices import from_tensors, largest, only, product, rows_of, to_tensors, unit_rows


@dataclass(frozen=True)
class Neighbourhood:
    inverted_index: csr_array  # [items, stored customers]: their unit vectors
    habits: csr_array  # [stored customers, items]: shares
    signatures: Ints  # by which customers are kept from being their own neighbours

    @classmethod
    def of(cls, vectors: csr_array, habits: csr_array, customers_an_item: int) -> Self:
        """Both are [customers, items]. The `vectors` decide who is similar."""
        return cls(largest(unit_rows(vectors, 2).T.tocsr(), customers_an_item), habits, signatures_of(vectors))

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        return cls(from_tensors("holders", weights), from_tensors("habits", weights), weights["signatures"].numpy())

    def weights(self) -> Tensors:
        matrices = to_tensors("holders", self.inverted_index) | to_tensors("habits", self.habits)
        return matrices | {"signatures": torch.from_numpy(self.signatures)}

    def votes(self, vectors: csr_array, neighbours: int) -> csr_array:
        """[customers, items]: the mean of each one's neighbours' habits, weighed by their cosines."""
        cosines = product(vectors, self.inverted_index)
        others = only(cosines, self.signatures[cosines.indices] != signatures_of(vectors)[rows_of(cosines)])
        return product(unit_rows(largest(others, neighbours), 1), self.habits)


def signatures_of(matrix: csr_array) -> Ints:
    """A hash of each row's set of columns."""
    mixed = (matrix.indices + np.int64(1)) * 0x2545F4914F6CDD1D
    return np.diff(np.append(0, ((mixed ^ (mixed >> 29)) * 0x3C79AC492BA7B653).cumsum())[matrix.indptr])
