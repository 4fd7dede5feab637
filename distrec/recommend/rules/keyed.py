"""An allow or deny table whose rows bind only some lists."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.reading.id_tables import KEY, IdTable
from distrec.data.schema import ITEM
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.recommend.eligible import codes_of


@dataclass(frozen=True)
class KeyedRule:
    """A list is bound to a row of `sets`, or else to none, which is UNKNOWN."""

    name: str  # allow or deny, or where
    sets: Ragged  # each in rising order
    shared: Mask  # [items]: what an allow table's rows with no key add to each set, and all that other lists may have
    table: IdTable | None = None  # with a row for each of the sets

    @classmethod
    def of(cls, name: str, table: IdTable, vocabulary: Vocabulary) -> Self:
        keyed, shared = table.rows.drop_nulls(KEY), table.rows.filter(pl.col(KEY).is_null())[ITEM].drop_nulls()
        keys = keyed[KEY].unique().sort()
        rows, codes = keys.search_sorted(keyed[KEY]).to_numpy().astype(np.int64), codes_of(vocabulary, keyed[ITEM])
        pairs = np.unique(((rows << 32) + codes)[codes != UNKNOWN])
        sets = Ragged.from_lengths(pairs & 0xFFFFFFFF, np.bincount(pairs >> 32, minlength=len(keys)))
        is_shared = np.isin(np.arange(len(vocabulary)), codes_of(vocabulary, shared))
        return cls(name, sets, is_shared, replace(table, rows=keys.to_frame()))

    @classmethod
    def for_all(cls, name: str, mask: Mask) -> Self:
        return cls(name, Ragged.empty(1), mask)

    @property
    def key(self) -> str | None:
        return self.table.key if self.table else None

    def bindings(self, lists: pl.DataFrame) -> Ints:
        """`lists` has a row for each, with what is known of it: its query, its user, or the key itself."""
        if self.table is None:
            return np.full(len(lists), UNKNOWN)
        return self._keys.encode(self.table.keys_of(lists))

    def passes(self, bindings: Ints, items: Ints) -> Mask:
        wanted = (bindings[:, None] << 32) + items
        is_named = self._pairs[np.searchsorted(self._pairs, wanted)] == wanted
        if self.name == "deny":
            return ~is_named
        return is_named | self.shared[items]

    def sizes(self, bindings: Ints) -> Ints:
        """How many items it names for each list."""
        own = np.where(bindings == UNKNOWN, 0, self.sets.lengths[bindings])
        return own if self.name == "deny" else own + len(self._shared.values)

    def applied_to(self, requests: QueryBatch, bindings: Ints) -> QueryBatch:
        """As the requests' own filters, which no search can fall short of."""
        own = self.sets.spans(bindings.clip(min=0), 0, np.where(bindings == UNKNOWN, 0, self.sets.lengths[bindings]))
        if self.name == "deny":
            return requests.barring(own)
        among = requests.among
        if among is None:
            return replace(requests, among=own.followed_by(self._shared.take(np.zeros_like(bindings))).distinct())
        return replace(requests, among=among.keep(self.passes(bindings[among.rows], among.values[:, None])[:, 0]))

    @cached_property
    def _keys(self) -> Vocabulary:
        assert self.table
        return Vocabulary(self.table.rows[KEY], np.zeros(len(self.sets), dtype=np.int64))

    @cached_property
    def _pairs(self) -> Ints:
        return np.append((self.sets.rows << 32) + self.sets.values, np.iinfo(np.int64).max)

    @cached_property
    def _shared(self) -> Ragged:
        return Ragged.from_lists([self.shared.nonzero()[0].tolist()])
