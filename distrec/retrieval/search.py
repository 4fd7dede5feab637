"""A model's own candidates for some requests, among the items that may be listed."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.models.base import Model, VectorModel
from distrec.models.baselines.base import SparseModel
from distrec.models.baselines.counted import RecentPopular
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.faiss_index import FlatIndex, GpuIvfIndex
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.ivf_index import IvfIndex
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Index, Retriever
from distrec.retrieval.sparse import best_for
from distrec.retrieval.tiled_index import TiledIndex
from distrec.runtime.threads import in_threads, slices

IndexKind = Literal["exact", "ann"]
Gpus = Sequence[torch.device]
_SPARSE_CONTEXTS, _REMEMBERED_ITEMS = 128, 8192  # at once
_COMPILED_ITEMS = 50_000  # with fewer, FAISS has finished before the kernel has loaded
_MOST_COPIED_SHARE = 1 / 4  # of a catalog. A filter that leaves more is applied as the shared vectors are searched.


class Recommends(Protocol):
    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        """The customers are all known, or none is. A list may be short. Threads may call at once."""


class Subset:
    """Some of a catalog's items, each with a place of its own."""

    def __init__(self, codes: Ints, catalog: int) -> None:
        self.codes = codes
        self.places = np.full(catalog, MISSING)
        self.places[codes] = np.arange(len(codes))
        self.mask = self.places != MISSING

    def mask_over(self, items: int) -> Mask:
        """The customer ranker of an evaluated model knows items that were first sold after the model's cut."""
        return self.mask if items <= len(self.mask) else np.pad(self.mask, (0, items - len(self.mask)))

    def narrow(self, rows: Ragged) -> Ragged:
        """From codes to places, dropping the other items."""
        places = rows.with_values(self.places[rows.values])
        return places.keep(places.values != MISSING)

    def widen(self, found: Candidates) -> Candidates:
        """From places to codes."""
        return replace(found, items=np.where(found.items == MISSING, MISSING, self.codes[found.items]))


def first_stage_for(model: Model, eligible: Subset, index: IndexKind, gpus: Gpus, ivf: IvfLists | None) -> Recommends:
    if isinstance(model, VectorModel):
        return VectorSearch(model, eligible, index, gpus, ivf)
    assert isinstance(model, SparseModel)
    return _SparseSearch(model, eligible)


class VectorSearch:
    """Exact, until its retriever is given an approximation. It never builds IVF lists of its own.

    GPUs get the eligible items' vectors and the dense weights. The model's tables stay in main memory.
    """

    def __init__(
        self, model: VectorModel, eligible: Subset, index: IndexKind, gpus: Gpus = (), ivf: IvfLists | None = None
    ) -> None:
        self.model, self.eligible, self.warnings = model, eligible, list[str]()
        self._queries = model.queries_on(gpus[0]) if gpus else model.queries
        self._one_at_a_time = threading.Lock() if gpus else nullcontext()  # so that a GPU's memory is bounded
        ivf = ivf or IvfLists.single(model.item_vectors().numpy())
        compiled = not gpus and (index == "ann" or len(eligible.codes) >= _COMPILED_ITEMS)
        share = len(eligible.codes) / len(ivf.codes)
        rows = eligible.mask[ivf.codes] if share < 1 else None
        if rows is not None and (share <= _MOST_COPIED_SHARE or not compiled):  # only the kernel can filter
            ivf, rows = ivf.only(rows), None
        self._held = Subset(ivf.codes, len(eligible.mask))
        items = ItemMatrix.on(gpus or [torch.device("cpu")], torch.from_numpy(ivf.vectors))
        chosen = self._gpu_index(items, ivf, index) if gpus else _cpu_index(ivf, rows, compiled)
        self.retriever = Retriever(items, chosen, rows, keys=len(eligible.mask))

    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        return self.search(self.queries(requests.items), k, requests)

    def queries(self, contexts: Ragged) -> Queries:
        return self._queries(contexts).to(self.retriever.items.device)

    def search(self, queries: Queries, k: int, requests: QueryBatch) -> Candidates:
        if requests.among is not None:
            items = requests.allowed(self.eligible.mask)
            return Candidates.best(items, self.scores(queries, items), items != MISSING, k)
        exclude = self._held.narrow(requests.exclude)
        with self._one_at_a_time:
            return self._held.widen(self.retriever.top_k(queries, k, exclude))

    def scores(self, queries: Queries, items: Ints) -> Floats:
        """Of each query's own row of `items`. An item that is not eligible gets an arbitrary score."""
        rows = torch.from_numpy(self._held.places[items])
        with self._one_at_a_time:
            return self.retriever.rescore(queries, rows.to(self.retriever.items.device)).cpu().numpy()

    def search_every_item(self) -> None:
        """For a model whose query vectors are its items', before a job that will ask for most of them.

        In the order of the IVF lists, vectors that are searched together probe the same few.
        """

        def remember(block: slice) -> None:
            codes = self._held.codes[block]
            queries = self.queries(Ragged(codes, np.arange(len(codes) + 1)))
            with self._one_at_a_time:
                self.retriever.remember(queries)

        in_threads(remember, slices(len(self._held.codes), _REMEMBERED_ITEMS))

    def _gpu_index(self, items: ItemMatrix, ivf: IvfLists, kind: IndexKind) -> Index:
        if kind == "ann":
            try:
                return GpuIvfIndex(items, ivf.centres, ivf.offsets)
            except RuntimeError as error:  # FAISS raises it too, as when the GPU's memory runs out
                self.warnings.append(f"The GPU reads every item, because FAISS's index failed there: {error}.")
        return TiledIndex(items)


def _cpu_index(ivf: IvfLists, eligible: Mask | None, compiled: bool) -> Index:
    return IvfIndex(ivf, eligible) if compiled else FlatIndex(ivf.vectors)


class _SparseSearch:
    def __init__(self, model: SparseModel, eligible: Subset) -> None:
        self._model, self._eligible = model, eligible

    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        found = Candidates.none(len(requests), k)
        for rows in slices(len(requests), _SPARSE_CONTEXTS):
            block = requests.take(np.arange(rows.start, rows.stop))
            found.put(rows, best_for(self._scores(block), k, self._eligible.mask, block))
        return found

    def _scores(self, requests: QueryBatch) -> csr_array:
        if isinstance(self._model, RecentPopular) and requests.histories is not None:
            return self._model.scores_of(requests.histories)[requests.customers]
        return self._model.scores(requests.items)
