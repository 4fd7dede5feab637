"""The two baselines that learn nothing but the size of the catalog."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.ragged import Ints, Ragged
from distrec.models.base import Tensors, reasons_from_contributions
from distrec.models.baselines.base import Choose, Corpus, SparseModel
from distrec.sparse.matrices import as_matrix


@dataclass(frozen=True)
class NoSettings:
    pass


class _Unlearned(SparseModel):
    Settings = NoSettings

    def __init__(self, items: int) -> None:
        self.settings, self.items = NoSettings(), items

    @classmethod
    def fit(cls, settings: NoSettings, corpus: Corpus, choose: Choose) -> Self:
        return cls(corpus.items)

    @classmethod
    def from_weights(cls, settings: NoSettings, weights: Tensors) -> Self:
        return cls(int(weights["items"]))

    def weights(self) -> Tensors:
        return {"items": torch.tensor(self.items)}

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        read = Ragged.from_lengths(context, [len(context)]).distinct()
        scores = self.scores(read)[:, items].toarray().T
        return reasons_from_contributions(read.values, scores * (items[:, None] == read.values))


class MostPopular(_Unlearned):
    """Offers nothing of its own, so that popular items fill the whole list."""

    def scores(self, contexts: Ragged) -> csr_array:
        return as_matrix(Ragged.empty(len(contexts)), self.items)


class Recent(_Unlearned):
    """The MDN paper's RVI: the context's own items, newest first."""

    lists_only_seen = True

    def scores(self, contexts: Ragged) -> csr_array:
        rows = contexts.distinct()
        return as_matrix(rows, self.items, np.divide(1, rows.lengths[rows.rows] - rows.positions))
