"""The units of work in query files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from distrec.data.schema import ITEMS
from distrec.retrieval.tuning import POOL_A_SAMPLED
from distrec.runtime.location import Location

_MOST_ROWS = 1 << 21  # in a part's lists, so that an actor's memory does not grow with k
_LEAST_SAMPLE, _MOST_SAMPLE, _QUERIES_A_SAMPLED = 200, 1000, 50
_MOST_CPU_PRODUCTS = 10**10  # for the sample's exact lists


@dataclass(frozen=True)
class Part:
    """A row group or, where lists are long, a piece of one."""

    file: Location
    group: int
    first: int
    queries: int

    def read(self) -> pl.DataFrame:
        with self.file.open() as source:
            return pl.DataFrame(pq.ParquetFile(source).read_row_group(self.group).slice(self.first, self.queries))


def parts_of(query_files: Sequence[Location], list_length: int) -> list[Part]:
    parts: list[Part] = []
    most = _MOST_ROWS // list_length
    for file in query_files:
        with file.open() as source:
            metadata = pq.read_metadata(source)
        for group in range(metadata.num_row_groups):
            size = metadata.row_group(group).num_rows
            parts += [Part(file, group, first, min(most, size - first)) for first in range(0, size, most)]
    return parts


def sample_of(parts: Sequence[Part], size: int) -> pl.DataFrame:
    """At most `size` queries, each as likely as any other."""
    rng, sizes = np.random.default_rng(0), np.array([part.queries for part in parts])
    ends = sizes.cumsum()
    chosen = np.sort(rng.choice(ends[-1], min(size, ends[-1]), replace=False))
    by_part = zip(parts, ends - sizes, np.split(chosen, np.searchsorted(chosen, ends[:-1])), strict=True)
    return pl.concat(part.read()[rows - first] for part, first, rows in by_part if len(rows))


def stratified_sample(parts: Sequence[Part], cpu_products_a_query: float = 0) -> pl.DataFrame:
    """Queries at even steps from the shortest to the longest, since a query's length says much of its recall."""
    queries, affordable = sum(part.queries for part in parts), _MOST_CPU_PRODUCTS / max(cpu_products_a_query, 1)
    size = int(max(min(queries // _QUERIES_A_SAMPLED, _MOST_SAMPLE, affordable), _LEAST_SAMPLE))
    pool = sample_of(parts, POOL_A_SAMPLED * size).sort(pl.col(ITEMS).list.len(), maintain_order=True)
    return pool[np.unique(((np.arange(size) + 0.5) * len(pool) / size).astype(int))]
