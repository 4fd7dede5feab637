"""The largest inner products on a CPU, compiled by Numba.

A product is compared with its query's worst kept one while it is still in a register, so no matrix of scores is
written, and selection costs next to nothing.
"""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from distrec.data.ragged import Floats, Ints, Mask
from distrec.retrieval.register_tile import LANES, ROWS, tile
from distrec.runtime.jit import named_for_its_sources

_CACHE_LINE = 64


@njit(cache=True, nogil=True)
@named_for_its_sources
def search_spans(
    items: Floats, eligible: Mask, spans: Ints, visitors: Ints, vectors: Floats, scores: Floats, found: Ints
) -> bool:
    """Offers items to the heaps `scores` and `found`, which have a row for each of `vectors`. False if it met NaN.

    A row of `spans` is a range of `items` and the range of `visitors`, which are rows of `vectors`, that search it.
    An empty `eligible` allows every item.
    """
    panel = _aligned(items.shape[1] * LANES).reshape(-1, LANES)
    products, floors = _aligned(ROWS * LANES).reshape(ROWS, LANES), _aligned(LANES)
    hits = np.empty(ROWS, np.int64)
    for start, stop, first_visitor, last_visitor in spans:
        for first in range(first_visitor, last_visitor, LANES):
            floors[:] = np.inf
            lanes = min(LANES, last_visitor - first)
            for lane in range(lanes):
                owner = visitors[first + lane]
                floors[lane] = scores[owner, 0]
                for column in range(len(panel)):
                    panel[column, lane] = vectors[owner, column]
            for top in range(start, stop, ROWS):
                if not tile(items, top, stop, panel, floors, products, hits):
                    continue
                for item in range(top, min(top + ROWS, stop)):
                    bits = hits[item - top] if len(eligible) == 0 or eligible[item] else 0
                    while bits:
                        lane = trailing_zeros(bits)
                        bits &= bits - 1
                        score = products[item - top, lane]
                        if np.isnan(score):
                            return False
                        if score > floors[lane]:
                            owner = visitors[first + lane]
                            _replace_least(scores, found, owner, scores.shape[1], score, item)
                            floors[lane] = scores[owner, 0]
    return True


@njit(cache=True, nogil=True)
def sort_heaps(scores: Floats, found: Ints) -> None:
    """Largest first."""
    for row in range(len(scores)):
        for size in range(scores.shape[1] - 1, 0, -1):
            score, item = scores[row, size], found[row, size]
            scores[row, size], found[row, size] = scores[row, 0], found[row, 0]
            _replace_least(scores, found, row, size, score, item)


@njit(forceinline=True)
def _replace_least(scores: Floats, found: Ints, row: int, size: int, score: float, item: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += scores[row, min(child + 1, size - 1)] < scores[row, child]
        if scores[row, child] >= score:
            break
        scores[row, place], found[row, place] = scores[row, child], found[row, child]
        place = child
    scores[row, place], found[row, place] = score, item


@njit
def _aligned(count: int) -> Floats:
    """A load that straddles two cache lines costs two."""
    room = np.zeros(count + _CACHE_LINE // 4, np.float32)
    skipped = -np.int64(room.ctypes.data) % _CACHE_LINE // 4
    return room[skipped : skipped + count]
