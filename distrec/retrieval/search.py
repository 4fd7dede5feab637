"""A model's own candidates for some queries, among the items that may be listed."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.models.base import Model, VectorModel
from distrec.models.baselines.base import SparseModel
from distrec.models.baselines.counted import RecentPopular
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.faiss_index import CpuIndex, GpuIvfIndex
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Index, Retriever
from distrec.retrieval.sparse import best_for
from distrec.retrieval.tiled_index import TiledIndex
from distrec.runtime.threads import in_threads, slices

IndexKind = Literal["exact", "ann"]
Gpus = Sequence[torch.device]
_SPARSE_CONTEXTS, _REMEMBERED_ITEMS = 128, 8192  # at once
_SUMMARISED = {"cpu": 1 << 11, "cuda": 1 << 19}  # candidates at once, whose vectors stay in a core's cache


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
        return replace(found, items=np.where(found.items == MISSING, MISSING, self.codes[found.items]))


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
        if len(eligible.codes) < len(ivf.codes):
            ivf = ivf.only(eligible.mask[ivf.codes])
        self._held = Subset(ivf.codes, len(eligible.mask))
        items = ItemMatrix.on(gpus or [torch.device("cpu")], torch.from_numpy(ivf.vectors))
        chosen = self._gpu_index(items, ivf, index) if gpus else CpuIndex(ivf)
        self.retriever = Retriever(items, chosen, keys=len(eligible.mask))

    def queries(self, contexts: Ragged) -> Queries:
        return self._queries(contexts).to(self.retriever.items.device)

    def search(self, queries: Queries, k: int, batch: QueryBatch) -> Candidates:
        if batch.among is not None:
            items = batch.allowed(self.eligible.mask)
            return Candidates.best(items, self.scores(queries, items), items != MISSING, k)
        exclude = self._held.narrow(batch.exclude)
        with self._one_at_a_time:
            return self._held.widen(self.retriever.top_k(queries, k, exclude))

    def scores(self, queries: Queries, items: Ints) -> Floats:
        """Of each query's own row of `items`. An item that is not eligible gets an arbitrary score."""
        rows = torch.from_numpy(self._held.places[items])
        with self._one_at_a_time:
            return self.retriever.rescore(queries, rows.to(self.retriever.items.device)).cpu().numpy()

    def item_by_item(self, seeds: Ragged, weights: Floats) -> Queries | None:
        """A component for each of a query's seed items, with its share of the `weights`.

        None if the model makes several components of one item. A query with no seeds gets an arbitrary one.
        """
        items, places = np.unique(np.append(seeds.values, 0), return_inverse=True)
        each = self.queries(Ragged(items, np.arange(len(items) + 1)))
        if each.components > 1:
            return None
        padded = seeds.with_values(places[:-1]).padded(0, seeds.lengths.max(initial=1))
        offsets = np.full(padded.shape, -np.inf, dtype=np.float32)
        offsets[:, 0] = 0
        offsets[seeds.rows, seeds.positions] = np.log(weights / np.bincount(seeds.rows, weights)[seeds.rows])
        logs, at, keys = (torch.from_numpy(array).to(each.offsets.device) for array in (offsets, padded, items))
        return Queries(each.vectors[:, 0], logs, at, keys)

    def nearest(self, queries: Queries, k: int, batch: QueryBatch) -> Candidates:
        """About the best k, in no order. Where components are items, these are among each one's own nearest."""
        if queries.keys is None or batch.among is not None:
            return self.search(queries, k, batch)
        with self._one_at_a_time:
            rows = self.retriever.nearest(queries, k, self._held.narrow(batch.exclude)).cpu().numpy()
        return self._held.widen(Candidates.best(rows, np.zeros(rows.shape, np.float32), rows != MISSING, k))

    def summaries(self, queries: Queries, items: Ints) -> Floats:
        """[queries, items, 3]: the score, and the mean and the largest of its components' products."""
        rows, parts = torch.from_numpy(self._held.places[items]).to(queries.offsets.device), []
        with self._one_at_a_time:
            for at in slices(len(items), _SUMMARISED[rows.device.type] // items.shape[1]):
                own = queries[at]
                products = own.vectors @ self.retriever.items.take(rows[at]).mT
                shares = own.offsets.softmax(1)[:, None]
                best = (products + shares.mT.sign().log()).amax(1, keepdim=True)
                mean = shares @ products
                score = (shares @ products.sub_(best).clamp_(max=0).exp_()).log_() + best
                parts.append(torch.cat([score, mean, best], 1).mT)
        return torch.cat(parts).cpu().numpy()

    def search_every_item(self, for_histories: bool) -> None:
        """For a model whose query vectors are its items', before a job that will ask for most of them.

        In the order of the IVF lists, vectors that are searched together probe the same few.
        """

        def remember(block: slice) -> None:
            codes = self._held.codes[block]
            queries = self.queries(Ragged(codes, np.arange(len(codes) + 1)))
            with self._one_at_a_time:
                self.retriever.remember(queries, for_histories)

        in_threads(remember, slices(len(self._held.codes), _REMEMBERED_ITEMS))

    def _gpu_index(self, items: ItemMatrix, ivf: IvfLists, kind: IndexKind) -> Index:
        if kind == "ann":
            try:
                return GpuIvfIndex(items, ivf.centres, ivf.offsets)
            except RuntimeError as error:  # FAISS raises it too, as when the GPU's memory runs out
                self.warnings.append(f"The GPU reads every item, because FAISS's index failed there: {error}.")
        return TiledIndex(items)


class SparseSearch:
    def __init__(self, model: SparseModel, eligible: Subset) -> None:
        self._model, self._eligible = model, eligible

    def __call__(self, batch: QueryBatch, k: int) -> Candidates:
        found = Candidates.none(len(batch), k)
        for rows in slices(len(batch), _SPARSE_CONTEXTS):
            block = batch.take(np.arange(rows.start, rows.stop))
            found.put(rows, best_for(self._scores(block), k, self._eligible.mask, block))
        return found

    def _scores(self, batch: QueryBatch) -> csr_array:
        if isinstance(self._model, RecentPopular) and batch.histories is not None:
            return self._model.scores_of(batch.histories)[batch.customers]
        return self._model.scores(batch.context)


ModelSearch = VectorSearch | SparseSearch


def search_for(model: Model, eligible: Subset, index: IndexKind, gpus: Gpus, ivf: IvfLists | None) -> ModelSearch:
    if isinstance(model, VectorModel):
        return VectorSearch(model, eligible, index, gpus, ivf)
    assert isinstance(model, SparseModel)
    return SparseSearch(model, eligible)
