"""Searching cells with the compiled kernel: all of them, or those whose centres score best."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from distrec._errors import DamagedModelError
from distrec._ragged import Floats, Ints, Mask
from distrec._retrieval.candidates import MISSING
from distrec._retrieval.cells import Cells

_CACHED_FLOATS = 1 << 16  # of items, which stay in a core's cache while every query passes them
_VISITS_AT_ONCE = 1 << 22
_ITEMS_A_RESULT = 2  # the least that the probed cells hold, on average
_EVERY_ROW = np.empty(0, dtype=bool)


class CellIndex:
    def __init__(self, cells: Cells, eligible: Mask | None = None, probes: int | None = None) -> None:
        """Finds only the rows that `eligible` marks. With no `probes`, the search is exact."""
        self._cells, self._eligible, self.probes = cells, _EVERY_ROW if eligible is None else eligible, probes
        counts = np.diff(cells.offsets) if eligible is None else cells.counts(eligible)
        self._open, self._cell_size = counts > 0, counts[counts > 0].mean()

    def __len__(self) -> int:
        """How many cells there are to probe."""
        return int(self._open.sum())

    @property
    def exact(self) -> bool:
        return self.probes is None

    def search(self, vectors: Floats, depth: int) -> tuple[Floats, Ints]:
        threads = torch.get_num_threads()
        if self.probes is None:
            probes, search = 1, partial(_search_all, self._cells.vectors, self._eligible, depth=depth)
        else:
            probes = min(max(self.probes, math.ceil(_ITEMS_A_RESULT * depth / self._cell_size)), len(self))
            search = partial(self._probe, depth=depth, probes=probes)
        parts = np.array_split(vectors, threads * (1 + len(vectors) * probes // (threads * _VISITS_AT_ONCE)))
        with ThreadPoolExecutor(threads) as pool:
            scores, rows = zip(*(pool.map if threads > 1 else map)(search, parts), strict=True)
        return np.concatenate(scores), np.concatenate(rows)

    def _probe(self, vectors: Floats, depth: int, probes: int) -> tuple[Floats, Ints]:
        """A cell is read once, for all the vectors that chose it."""
        cells = self._cells
        chosen = _search_all(cells.centres, self._open, vectors, probes)[1].ravel()
        visits = np.argsort(chosen)
        firsts = np.searchsorted(chosen[visits], np.arange(len(cells) + 1))
        spans = np.stack([cells.offsets[:-1], cells.offsets[1:], firsts[:-1], firsts[1:]], 1)
        return _search(cells.vectors, self._eligible, spans, visits // probes, vectors, depth)


def _search_all(items: Floats, eligible: Mask, vectors: Floats, depth: int) -> tuple[Floats, Ints]:
    starts = np.arange(0, len(items), max(1, _CACHED_FLOATS // items.shape[1]))
    spans = np.stack(np.broadcast_arrays(starts, np.append(starts[1:], len(items)), 0, len(vectors)), 1)
    return _search(items, eligible, spans, np.arange(len(vectors)), vectors, depth)


def _search(
    items: Floats, eligible: Mask, spans: Ints, visitors: Ints, vectors: Floats, depth: int
) -> tuple[Floats, Ints]:
    from distrec._retrieval.kernel import search_spans, sort_heaps  # a small catalog need not wait for Numba

    scores, rows = np.full((len(vectors), depth), -np.inf, dtype=np.float32), np.full((len(vectors), depth), MISSING)
    if not search_spans(np.ascontiguousarray(items), eligible, spans, visitors, vectors, scores, rows):
        raise DamagedModelError
    sort_heaps(scores, rows)
    return scores, rows
