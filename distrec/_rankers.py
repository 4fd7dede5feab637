"""A model's own candidates for some contexts, among the items that may be listed."""

from collections import Counter
from typing import Literal, Protocol

import numpy as np
import torch

from distrec._baselines.base import SparseModel
from distrec._baselines.sparse import best_of
from distrec._models.base import Model, VectorModel
from distrec._queries import Queries
from distrec._ragged import Floats, Ints, Ragged
from distrec._retrieval.candidates import MISSING, Candidates
from distrec._retrieval.cell_index import CellIndex
from distrec._retrieval.cells import Cells
from distrec._retrieval.faiss_index import flat_index
from distrec._retrieval.retriever import Retriever

IndexKind = Literal["exact", "ann"]
_SPARSE_CONTEXTS = 128  # scored at once
_COMPILED_ITEMS = 50_000  # with fewer, FAISS has finished before the kernel has loaded
_MOST_COPIED_SHARE = 1 / 4  # of a catalog. A filter that leaves more is applied as the shared vectors are searched.


class Ranker(Protocol):
    tally: Counter[str]  # how the lists were found

    def top_k(self, contexts: Ragged, k: int, exclude: Ragged) -> Candidates:
        """No context is empty. A list may be short."""


class Subset:
    """Some of a catalog's items, each with a place of its own."""

    def __init__(self, codes: Ints, catalog: int) -> None:
        self.codes = codes
        self.places = np.full(catalog, MISSING)
        self.places[codes] = np.arange(len(codes))
        self.mask = self.places != MISSING

    def narrow(self, rows: Ragged) -> Ragged:
        """From codes to places, dropping the other items."""
        places = rows.with_values(self.places[rows.values])
        return places.keep(places.values != MISSING)

    def widen(self, found: Candidates) -> Candidates:
        """From places to codes."""
        return Candidates(np.where(found.items == MISSING, MISSING, self.codes[found.items]), found.scores)


def ranker_for(model: Model, eligible: Subset, index: IndexKind, use_gpu: bool, cells: Cells | None) -> Ranker:
    if isinstance(model, VectorModel):
        return VectorRanker(model, eligible, index, use_gpu, cells)
    assert isinstance(model, SparseModel)
    return _SparseRanker(model, eligible)


class VectorRanker:
    """Exact, unless `index` is "ann" and `self.index.probes` is then set. It never builds cells of its own."""

    def __init__(
        self, model: VectorModel, eligible: Subset, index: IndexKind, use_gpu: bool, cells: Cells | None = None
    ) -> None:
        device = torch.device("cuda" if use_gpu else "cpu")
        self.model, self.eligible = model.move_to(device), eligible
        cells = cells or Cells.single(model.item_vectors().cpu().numpy())
        compiled = index == "ann" or (not use_gpu and len(eligible.codes) >= _COMPILED_ITEMS)
        share = len(eligible.codes) / len(cells.codes)
        rows = eligible.mask[cells.codes] if share < 1 else None
        if rows is not None and (share <= _MOST_COPIED_SHARE or not compiled):  # FAISS ignores a filter on a GPU
            cells, rows = cells.only(rows), None
        self._held = Subset(cells.codes, len(eligible.mask))
        self.index = CellIndex(cells, rows) if compiled else flat_index(cells.vectors, use_gpu)
        self._retriever = Retriever(torch.from_numpy(cells.vectors).to(device), self.index, rows)
        self.tally = self._retriever.tally

    def top_k(self, contexts: Ragged, k: int, exclude: Ragged) -> Candidates:
        return self.search(self.model.queries(contexts), k, exclude)

    def search(self, queries: Queries, k: int, exclude: Ragged) -> Candidates:
        return self._held.widen(self._retriever.top_k(queries, k, self._held.narrow(exclude)))

    def scores(self, queries: Queries, items: Ints) -> Floats:
        """Of each query's own row of `items`. An item that is not eligible gets an arbitrary score."""
        return self._retriever.rescore(queries, self._held.places[items])


class _SparseRanker:
    def __init__(self, model: SparseModel, eligible: Subset) -> None:
        self._model, self._eligible = model, eligible
        self.tally: Counter[str] = Counter()

    def top_k(self, contexts: Ragged, k: int, exclude: Ragged) -> Candidates:
        found = Candidates.none(len(contexts), k)
        for start in range(0, len(contexts), _SPARSE_CONTEXTS):
            rows = slice(start, start + _SPARSE_CONTEXTS)
            found.put(rows, best_of(self._model.scores(contexts[rows]), k, self._eligible.mask, exclude[rows]))
        self.tally["scanned"] += len(contexts)
        return found
