"""Searching IVF lists with the compiled kernel: all of them, or those whose centres score best.

FAISS's CPU indexes serve one query at a time, where this reads a list once for all the queries that probe it. At a
recall of 0.95 among 28,000 items, FAISS's best IVF took 3.6 times as long, and its HNSW 4.8 (benchmarks/ann_search.py).
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distrec.data.ragged import MISSING, Floats, Ints, Mask
from distrec.retrieval.ivf_lists import IvfLists
from distrec.runtime.errors import DamagedModelError
from distrec.runtime.threads import in_threads

_CACHED_FLOATS = 1 << 16  # of items, which stay in a core's cache while every query passes them
_VISITS_AT_ONCE = 1 << 22
_ITEMS_A_RESULT = 2  # the least that the probed lists hold, on average
_EVERY_ROW = np.empty(0, dtype=bool)


class IvfIndex:
    def __init__(self, ivf: IvfLists, eligible: Mask | None = None) -> None:
        """Finds only the rows that `eligible` marks."""
        self._ivf, self._eligible = ivf, _EVERY_ROW if eligible is None else eligible
        counts = np.diff(ivf.offsets) if eligible is None else ivf.counts(eligible)
        self._open, self._list_size = counts > 0, counts[counts > 0].mean()
        self.lists = int(self._open.sum())

    def search(self, vectors: Tensor, depth: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        if probes is None:
            probes, search = 1, partial(_search_all, self._ivf.vectors, self._eligible, depth=depth)
        else:
            probes = min(max(probes, math.ceil(_ITEMS_A_RESULT * depth / self._list_size)), self.lists)
            search = partial(self._probe, depth=depth, probes=probes)
        threads = torch.get_num_threads()
        pieces = threads * (1 + len(vectors) * probes // (threads * _VISITS_AT_ONCE))
        parts = np.array_split(vectors.contiguous().numpy(), min(pieces, len(vectors)))
        scores, rows = zip(*in_threads(search, parts), strict=True)
        return torch.from_numpy(np.concatenate(scores)), torch.from_numpy(np.concatenate(rows))

    def _probe(self, vectors: Floats, depth: int, probes: int) -> tuple[Floats, Ints]:
        """An IVF list is read once, for all the vectors that chose it."""
        ivf = self._ivf
        chosen = _search_all(ivf.centres, self._open, vectors, probes)[1].ravel()
        visits = np.argsort(chosen)
        firsts = np.searchsorted(chosen[visits], np.arange(len(ivf) + 1))
        spans = np.stack([ivf.offsets[:-1], ivf.offsets[1:], firsts[:-1], firsts[1:]], 1)
        return _search(ivf.vectors, self._eligible, spans, visits // probes, vectors, depth)


def _search_all(items: Floats, eligible: Mask, vectors: Floats, depth: int) -> tuple[Floats, Ints]:
    starts = np.arange(0, len(items), max(1, _CACHED_FLOATS // items.shape[1]))
    spans = np.stack(np.broadcast_arrays(starts, np.append(starts[1:], len(items)), 0, len(vectors)), 1)
    return _search(items, eligible, spans, np.arange(len(vectors)), vectors, depth)


def _search(
    items: Floats, eligible: Mask, spans: Ints, visitors: Ints, vectors: Floats, depth: int
) -> tuple[Floats, Ints]:
    from distrec.retrieval.ivf_kernels import search_spans, sort_heaps  # a small catalog need not wait for Numba

    scores, rows = np.full((len(vectors), depth), -np.inf, dtype=np.float32), np.full((len(vectors), depth), MISSING)
    if not search_spans(np.ascontiguousarray(items), eligible, spans, visitors, vectors, scores, rows):
        raise DamagedModelError
    sort_heaps(scores, rows)
    return scores, rows
