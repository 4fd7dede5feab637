"""Arrays that wait on disk, for work that would otherwise hold a log in memory or read it many times over."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Spool:
    """Numbered piles of records, in a temporary file that has no name and so outlives no process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        self._lock = threading.Lock()  # so that threads may read at once
        weakref.finalize(self, self._file.close)
        self._piles: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each record's place and number of arrays

    def add(self, pile: int, *record: NDArray[Any]) -> None:
        self._piles[pile].append((self._file.seek(0, os.SEEK_END), len(record)))
        for array in record:
            np.save(self._file, array, allow_pickle=False)

    def read(self, pile: int) -> Iterator[list[NDArray[Any]]]:
        """In the order in which they were added."""
        for place, arrays in self._piles[pile]:
            with self._lock:
                self._file.seek(place)
                record = [np.load(self._file) for _ in range(arrays)]
            yield record
