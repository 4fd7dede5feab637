"""The items that a model knows: their ids as the user wrote them, their codes and their counts."""

import hashlib
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from distrec.data.ragged import Ints
from distrec.data.reading.spellings import FEWEST_TWINS, Spelling, loose
from distrec.data.schema import COUNT, ITEM
from distrec.runtime.location import Location

UNKNOWN = -1
_LEARNED = "learned"
_FEW_IDS, _MOST_IN_A_DICT = 512, 200_000  # for a single cart, Polars' own overhead is many times a dict's time


class Vocabulary:
    """An item's code is its row number."""

    def __init__(self, ids: pl.Series, counts: Ints, learned: Ints | None = None) -> None:
        """A refreshed model's weights `learned` from other counts, which are UNKNOWN for a folded-in item."""
        self.ids = ids.alias(ITEM)
        self.counts = np.array(counts, dtype=np.int64)
        self.learned = self.counts if learned is None else np.array(learned, dtype=np.int64)

    @classmethod
    def read(cls, file: Location) -> Self:
        with file.open() as source:
            table = pl.read_parquet(source.read())
        return cls(table[ITEM], table[COUNT].to_numpy(), table[_LEARNED].to_numpy() if _LEARNED in table else None)

    def write(self, file: Location) -> None:
        learned = {} if np.array_equal(self.learned, self.counts) else {_LEARNED: self.learned}
        with file.create() as sink:
            pl.DataFrame({ITEM: self.ids, COUNT: self.counts} | learned).write_parquet(sink)

    def __len__(self) -> int:
        return len(self.ids)

    def encode(self, ids: pl.Series) -> Ints:
        """Each id's code, or UNKNOWN. Spellings may differ: `7.0` finds 7, but `007` alone does not."""
        codes = self.encode_exactly(ids)
        if len(unknown := np.flatnonzero(codes == UNKNOWN)):
            strangers = ids[unknown].cast(pl.String)
            respelled = self._spelling.of_strangers(strangers, lambda twins: self.encode_exactly(twins) != UNKNOWN)
            codes[unknown] = self.encode_exactly(respelled)
        return codes

    def encode_exactly(self, ids: pl.Series) -> Ints:
        """Ids match as text, so `7` in a CSV finds 7 from Parquet."""
        if len(ids) <= _FEW_IDS and len(self) <= _MOST_IN_A_DICT and ids.dtype == pl.String:
            return np.array([self._by_text.get(id_, UNKNOWN) for id_ in ids.to_list()], dtype=np.int64)
        if not len(self):
            return np.full(len(ids), UNKNOWN)
        known, codes = self._sorted_text
        wanted = ids.cast(pl.String)
        places = known.search_sorted(wanted).clip(upper_bound=len(known) - 1)
        found = (known.gather(places) == wanted).fill_null(False)
        return np.where(found.to_numpy(), codes[places.to_numpy()], UNKNOWN)

    def respelled(self, ids: pl.Series) -> pl.Series:
        """A table's ids, as text. Where many have a twin here, as `0125` has in `125`, they take its spelling."""
        distinct = (ids := ids.cast(pl.String)).drop_nulls().unique()
        exact = self.encode_exactly(distinct)
        if (strangers := distinct.filter(exact == UNKNOWN)).is_empty():
            return ids
        forms, codes_of_forms = self._loose
        twins = np.append(codes_of_forms, UNKNOWN)[forms.encode_exactly(loose(strangers))]
        are_many = np.count_nonzero(twins != UNKNOWN) >= min(FEWEST_TWINS, len(distinct) / 2)
        codes = twins if are_many else self.encode(strangers)
        # A table that holds both spellings means two things by them.
        is_twin = (codes != UNKNOWN) & ~np.isin(codes, exact) & pl.Series(codes).is_unique().to_numpy()
        return ids.replace(strangers.filter(is_twin), self.decode(codes[is_twin]).cast(pl.String))

    def codes_of(self, other: Self) -> Ints:
        """For each of another vocabulary's codes, this one's, or UNKNOWN."""
        if self.ids.equals(other.ids.head(len(self))):  # the usual case, which needs no search
            return np.concatenate([np.arange(len(self)), np.full(len(other) - len(self), UNKNOWN)])
        return self.encode_exactly(other.ids)

    def with_items(self, ids: pl.Series) -> Self:
        """With new items, which have no counts, at the end. Their type must hold the present ids."""
        counts = (np.pad(each, (0, len(ids))) for each in (self.counts, self.learned))
        return type(self)(pl.concat([self.ids.cast(ids.dtype), ids]), *counts)

    def decode(self, codes: Ints) -> pl.Series:
        return self.ids[codes]  # `gather` would plan a query

    def fingerprint(self) -> str:
        text = self.ids.cast(pl.String)
        digest = hashlib.sha256(text.str.len_bytes().to_numpy().tobytes())
        digest.update(text.str.join().item().encode())
        return digest.hexdigest()[:20]

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling.of(self.ids)

    @cached_property
    def _loose(self) -> tuple[Self, Ints]:
        """The loose forms that only one id has, and those ids' codes."""
        forms = loose(self.ids.cast(pl.String))
        codes = forms.is_unique().arg_true().to_numpy().astype(np.int64)
        return type(self)(forms[codes], codes), codes

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {id_: code for code, id_ in enumerate(self.ids.cast(pl.String))}

    @cached_property
    def _sorted_text(self) -> tuple[pl.Series, Ints]:
        text = self.ids.cast(pl.String)
        order = text.arg_sort()
        return text.gather(order).rechunk(), order.to_numpy().astype(np.int64)
