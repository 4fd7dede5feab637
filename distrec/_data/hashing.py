"""The hash that orders and cuts a log. Unlike Polars' own, it never changes between releases."""

import zlib

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from distrec._ragged import Ints

HASH = "hash"
Hashes = NDArray[np.uint32]

_ONES = 0xFFFFFFFF
_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], dtype=np.uint64)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ


def stable_hash(ids: pl.Series) -> Hashes:
    """32 well-mixed bits from each id's text."""
    runs = run_offsets(ids)
    text = ids.gather(runs[:-1]).cast(pl.String).to_arrow()
    _, offsets, letters = text.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.repeat(_hash_texts(np.frombuffer(letters, np.uint8), bounds), np.diff(runs))


def run_begins(ids: pl.Series) -> NDArray[np.bool_]:
    """Which values differ from the one before."""
    return ids.ne_missing(ids.shift()).to_numpy()


def run_offsets(ids: pl.Series) -> Ints:
    """Where each run of equal values begins, and where the last one ends."""
    return np.append(np.flatnonzero(run_begins(ids)), len(ids))


@njit(cache=True, nogil=True)
def _hash_texts(letters: NDArray[np.uint8], bounds: Ints) -> Hashes:
    hashes = np.empty(len(bounds) - 1, np.uint32)
    for row in range(len(hashes)):
        crc = np.uint64(_ONES)
        for letter in letters[bounds[row] : bounds[row + 1]]:
            crc = _CRC_STEPS[np.uint8(crc ^ letter)] ^ (crc >> np.uint64(8))
        # A CRC is linear in its input. The product spreads ids that differ only in a digit.
        hashes[row] = ((crc ^ np.uint64(_ONES)) * _GOLDEN) >> np.uint64(32)
    return hashes
