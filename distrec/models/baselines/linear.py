"""What item-kNN, item-CF and EASE share: a score that adds up a row of weights for each item of the context."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from distrec.data.ragged import Ints, Ragged
from distrec.models.base import Tensors, reasons_from_contributions
from distrec.models.baselines.base import Corpus, SparseModel, choices
from distrec.runtime.settings import setting
from distrec.sparse.matrices import as_matrix, from_tensors, product, to_tensors

_LONGEST_CONTEXT = 500
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class LinearSettings:
    recency: float | None = setting(
        None, "A query's item weighs this times the next newer one. Unset: 1 for baskets, else tuned.", gt=0, le=1
    )


class LinearModel(SparseModel):
    settings: LinearSettings
    items: int

    @abstractmethod
    def apply(self, inputs: csr_array) -> csr_array:
        """[n, items] -> [n, items]: the product with the item-to-item weights."""

    def scores(self, contexts: Ragged) -> csr_array:
        return self.apply(self._inputs(contexts))

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        inputs = self._inputs(Ragged.from_lengths(context, [len(context)]))
        read = inputs.indices.astype(np.int64)
        one_by_one = as_matrix(Ragged(read, np.arange(len(read) + 1)), self.items, inputs.data)
        return reasons_from_contributions(read, self.apply(one_by_one)[:, items].toarray().T)

    def with_each_recency(self, given: float | None, corpus: Corpus) -> Iterator[Self]:
        for recency in choices(given, 0.7, 0.4, 0.9, 0.97, 1.0) if corpus.holds_histories else choices(given, 1.0):
            variant = copy(self)
            variant.settings = replace(self.settings, recency=recency)
            yield variant

    def _inputs(self, contexts: Ragged) -> csr_array:
        rows = contexts.distinct().last(_LONGEST_CONTEXT)
        weights = (self.settings.recency or 1.0) ** (rows.lengths[rows.rows] - 1 - rows.positions)
        return as_matrix(rows.keep(weights >= _NEGLIGIBLE), self.items, weights[weights >= _NEGLIGIBLE])


class NeighbourModel(LinearModel):
    """The weights are a sparse table of each item's strongest neighbours."""

    def __init__(self, settings: Any, table: csr_array) -> None:
        self.settings, self.table, self.items = settings, table, table.shape[0]

    @classmethod
    def from_weights(cls, settings: Any, weights: Tensors) -> Self:
        return cls(settings, from_tensors("neighbours", weights))

    def weights(self) -> Tensors:
        return to_tensors("neighbours", self.table)

    def apply(self, inputs: csr_array) -> csr_array:
        return product(inputs, self.table)
