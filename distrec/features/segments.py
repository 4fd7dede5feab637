"""Customers' attributes as segments, such as an age range or a town, and what each segment buys as of a cut."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array

from distrec.data.clock import decayed
from distrec.data.purchase_shards import Customers
from distrec.data.purchases import Histories
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.reading.catalog import Kind
from distrec.data.schema import STORE, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.content.tokens import Tokenizer
from distrec.features.pair_aggregates import PairAggregates
from distrec.models.base import Tensors
from distrec.runtime.process_group import ProcessGroup
from distrec.sparse.matrices import as_matrix, from_tensors, grown, largest, lengths_of, only, to_tensors, values_at

SEGMENTS = "segments"
READ_KINDS = "category", "tags", "number", "vector"  # free text holds names and addresses
_MOST_SEGMENTS, _ITEMS_A_SEGMENT = 5000, 3000
_FEWEST_BUYERS = 10  # or a segment's list would show what some one customer buys
_HALF_LIFE, _PRIOR_BUYERS = 4, 5.0


@dataclass(frozen=True)
class Attributes:
    """Only the numbers of a customer's segments are kept, and their store."""

    rows: pl.DataFrame  # USER, STORE and SEGMENTS
    digest: str

    @classmethod
    def of(cls, rows: pl.DataFrame, kinds: dict[str, Kind], stores: pl.Series, digest: str) -> Self:
        segments = Ragged.empty(len(rows))
        if read := {name: kind for name, kind in kinds.items() if kind in READ_KINDS}:
            tokens = Tokenizer.fit(rows, read)(rows)
            sizes = np.bincount(tokens.indices, minlength=1)
            places = np.argsort(-sizes, kind="stable").argsort()
            segments = Ragged(places[tokens.indices], tokens.indptr.astype(np.int64))
            segments = segments.keep(segments.values < _MOST_SEGMENTS)
        return cls(pl.DataFrame({USER: rows[USER], STORE: stores, SEGMENTS: pl.Series(segments.to_arrow())}), digest)

    def find(self, users: pl.Series) -> Ints:
        """Each one's row, or UNKNOWN."""
        return self._users.encode(users)

    def segments_of(self, rows: Ints) -> Ragged:
        """UNKNOWN has none."""
        return self._segments.take(np.where(rows == UNKNOWN, len(self.rows), rows))

    def stores_of(self, rows: Ints) -> pl.Series:
        return self.rows[STORE].gather(pl.Series(rows).replace(UNKNOWN, None))

    @cached_property
    def _users(self) -> Vocabulary:
        return Vocabulary(self.rows[USER], np.zeros(len(self.rows), dtype=np.int64))

    @cached_property
    def _segments(self) -> Ragged:
        return Ragged.stack([Ragged.from_arrow(self.rows[SEGMENTS].rechunk().to_arrow()), Ragged.empty(1)])


@dataclass(frozen=True)
class Segments:
    """A buyer counts once for an item, however often they buy it, and for less as time passes."""

    attributes: Attributes
    buyers: csr_array  # [segments, items]: of those that have the most
    totals: Floats  # [segments]: of all items' buyers. Zero for a segment that is too small.
    floors: Floats  # [segments]: the most buyers of an item that `buyers` lacks
    shares: Floats  # [items]: of all customers' purchases

    @classmethod
    def count(
        cls, attributes: Attributes, customers: Customers, cut: int, codes: Ints, items: int, group: ProcessGroup
    ) -> Self:
        """`codes` has the bundle's for each of the log's."""

        def of_shard(number: int) -> tuple[csr_array, Floats, Ints]:
            shard, period = customers.shard(number), customers.timeline.period
            (bought,) = Histories([lambda: shard.purchases], cut, period, codes)
            pairs, segments = PairAggregates(bought, cut, period), attributes.segments_of(attributes.find(shard.users))
            weights = pairs.matrix(-np.expm1(-pairs.total(decayed(pairs.ages, _HALF_LIFE))), items)
            members = as_matrix(segments, _MOST_SEGMENTS).T.tocsr()
            return members @ weights, weights.sum(0), members @ (bought.items.lengths > 0)

        nothing: tuple[Any, ...] = csr_array((_MOST_SEGMENTS, items), dtype=np.float32), 0, 0
        buyers, sales, sizes = group.reduce(of_shard, range(customers.shards), _summed, nothing)
        buyers = only(buyers, (sizes >= _FEWEST_BUYERS).repeat(lengths_of(buyers)))
        kept, floors = largest(buyers, _ITEMS_A_SEGMENT), np.zeros(_MOST_SEGMENTS, np.float32)
        for row in np.flatnonzero(lengths_of(buyers) > _ITEMS_A_SEGMENT):
            floors[row] = kept.data[kept.indptr[row] : kept.indptr[row + 1]].min()
        shares = (sales + 1e-3) / (sales + 1e-3).sum()
        return cls(attributes, kept, buyers.sum(1).astype(np.float32), floors, shares.astype(np.float32))

    @classmethod
    def from_weights(cls, attributes: Attributes, weights: Tensors) -> Self:
        arrays = (weights[name].numpy() for name in ("totals", "floors", "shares"))
        return cls(attributes, from_tensors("buyers", weights), *arrays)

    def weights(self) -> Tensors:
        arrays = {"totals": self.totals, "floors": self.floors, "shares": self.shares}
        return to_tensors("buyers", self.buyers) | {name: torch.from_numpy(each) for name, each in arrays.items()}

    def grown_to(self, items: int) -> Self:
        shares = np.pad(self.shares, (0, items - len(self.shares)), "minimum")
        return replace(self, buyers=grown(self.buyers, _MOST_SEGMENTS, items), shares=shares)

    def of(self, rows: Ints) -> Ragged:
        """The segments that have been counted, for some rows of the attributes."""
        segments = self.attributes.segments_of(rows)
        return segments.keep(self.totals[segments.values] > 0)

    def log_lifts(self, segments: Ragged, items: Ints) -> Floats:
        """[queries, candidates]: how much likelier a query's segments make each item, as in naive Bayes."""
        own, wanted = segments.values, items[segments.rows]
        expected = self.totals[own, None] * self.shares[wanted]
        counted = values_at(self.buyers, wanted, own)
        counted = np.where(counted > 0, counted, np.minimum(expected, self.floors[own, None]))
        lifts = np.log((counted + _PRIOR_BUYERS) / (expected + _PRIOR_BUYERS))
        return as_matrix(segments.with_values(np.arange(len(own))), len(own)) @ lifts


def _summed(some: tuple[Any, ...], more: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(add, some, more))
