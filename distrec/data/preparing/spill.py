"""Grouping more rows than memory holds: spill them to files, and read them back a range of keys at a time.

Polars' own sort runs on one node, and cannot hand each node of a cluster its share of whole groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
from numba import njit

from distrec.data.preparing.hashing import HASH, Hashes, stable_hash
from distrec.data.preparing.ordering import Order
from distrec.data.ragged import Ints
from distrec.runtime.location import Location

_BUCKET_BITS = 12
_BUCKETS = 1 << _BUCKET_BITS
_BATCH_ROWS = 16_384  # the least that is read from a file at once


@dataclass(frozen=True)
class Spill:
    """A file of rows, with a HASH of their key, in the order of its highest bits."""

    file: Location
    bounds: Ints  # the row at which each bucket begins

    @classmethod
    def write(cls, file: Location, rows: pl.DataFrame, key: str) -> Self:
        hashes = stable_hash(rows[key])
        order, bounds = _by_bucket(hashes)
        table = rows.with_columns(pl.Series(HASH, hashes)).rechunk()[pl.Series(order)].to_arrow()
        with file.create() as sink, pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table, _BATCH_ROWS)
        return cls(file, bounds)


@dataclass(frozen=True)
class Partition:
    """Every row of the keys in one range of hashes. A key's rows keep the order in which they were spilled."""

    pieces: list[tuple[Location, int, int]]  # a file, its first row and the row after its last

    @classmethod
    def of(cls, spills: Sequence[Spill], low: int, high: int) -> Self:
        """The buckets from `low` up to `high`."""
        spans = [(spill.file, int(spill.bounds[low]), int(spill.bounds[high])) for spill in spills]
        return cls([(file, start, stop) for file, start, stop in spans if start < stop])

    def read(self, columns: list[str] | None = None) -> pl.DataFrame:
        batches = []
        for file, start, stop in self.pieces:
            with file.open() as source:
                reader = pa.ipc.open_file(source)
                for first in range(start - start % _BATCH_ROWS, stop, _BATCH_ROWS):
                    batches.append(reader.get_batch(first // _BATCH_ROWS)[max(start - first, 0) : stop - first])
        table = pa.Table.from_batches(batches)
        return pl.DataFrame(table.select(columns) if columns else table).rechunk()


def partitions(spills: Sequence[Spill], rows: int) -> list[Partition]:
    """Of about `rows` rows each, and never of none, in rising ranges of the hash."""
    count = min(-(-sum(int(spill.bounds[-1]) for spill in spills) // rows), _BUCKETS)
    bounds = pairwise(index * _BUCKETS // max(count, 1) for index in range(count + 1))
    return [partition for low, high in bounds if (partition := Partition.of(spills, low, high)).pieces]


@njit(cache=True, nogil=True)
def _by_bucket(hashes: Hashes) -> tuple[Order, Ints]:
    """The rows in their new order, and where each bucket begins. NumPy's stable argsort takes 3.5 times as long."""
    bounds = np.zeros(_BUCKETS + 1, np.int64)
    for hash_ in hashes:
        bounds[(hash_ >> (32 - _BUCKET_BITS)) + 1] += 1
    for bucket in range(_BUCKETS):
        bounds[bucket + 1] += bounds[bucket]
    order, ends = np.empty(len(hashes), np.uint32), bounds.copy()
    for row, hash_ in enumerate(hashes):
        bucket = hash_ >> (32 - _BUCKET_BITS)
        order[ends[bucket]] = row
        ends[bucket] += 1
    return order, bounds
