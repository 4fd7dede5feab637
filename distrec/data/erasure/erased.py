"""Who has been erased from a run or a store. Salted hashes stand for their ids."""

import hashlib
import html
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from distrec.data.preparing.hashing import Hashes, stable_hash
from distrec.data.reading.formats.table import shortened
from distrec.data.reading.spellings import Spelling
from distrec.runtime.checksum import fingerprint, sealed, unsealed
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import ERASED
from distrec.runtime.store.version import is_version

_QUOTED = re.compile(r"""\b(user|customer|basket|such as|and) ('|"|&#39;|&#34;)(.+?)\2""")  # as notes name an id
_BUCKET_DIGITS = 5  # of a quick hash, which spares nearly every other id the slow one


@dataclass(frozen=True)
class Erased:
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by salt

    @classmethod
    def of(cls, *folders: Location) -> Self:
        """Of runs, stores, or the stores of versions."""
        erased = cls()
        for file in filter(Location.exists, map(_file_of, folders)):
            try:
                erased |= cls({salt: frozenset(each) for salt, each in unsealed(file.read_json())["hashes"].items()})
            except (ValueError, LookupError, TypeError, AttributeError):
                raise InputError(f"{file} is damaged, so erased customers could return. Restore it.") from None
        return erased

    def and_also(self, ids: pl.Series) -> Self:
        """A note holds only the beginning of a long id."""
        forms = {form for id_ in ids for form in (id_, id_[:60], shortened(id_)) if form not in self}
        if not forms:
            return self
        salt, new = min(self.hashes, default=secrets.token_hex(16)), pl.Series([*forms])
        pairs = zip(_buckets(salt, new).tolist(), new, strict=True)
        return self | type(self)({salt: frozenset(f"{n:0{_BUCKET_DIGITS}x}{_digest(salt, id_)}" for n, id_ in pairs)})

    def add_to(self, folder: Location) -> None:
        if (every := (known := self.of(folder)) | self) != known:
            _file_of(folder).write_json(sealed({"hashes": every._record}))

    def __or__(self, other: Self) -> Self:
        shared = {salt: self.hashes[salt] | other.hashes[salt] for salt in self.hashes.keys() & other.hashes.keys()}
        return type(self)({**self.hashes, **other.hashes, **shared})

    def __contains__(self, id_: str) -> bool:
        return any(_digest(salt, id_) in self._digests for salt in self.hashes)

    def __bool__(self) -> bool:
        return bool(self.hashes)

    @cached_property
    def digest(self) -> str | None:
        return fingerprint(self._record) if self else None

    def among(self, ids: pl.Series, spelling: Spelling | None = None) -> pl.Series:
        """Which of these ids are theirs, as text. A table beside the log may not keep to the log's `spelling`."""
        if spelling:
            return self.among(ids) | self.among(spelling.apply(ids.cast(pl.String)))
        if not (self and ids.count()):
            return pl.repeat(False, len(ids), eager=True)
        text, found = ids.cast(pl.String), list[str]()
        every = text.drop_nulls()
        for salt, buckets in self._buckets.items():
            found += filter(self.__contains__, every.filter(np.isin(_buckets(salt, every), buckets)).unique())
        return text.is_in(pl.Series(found, dtype=pl.String).implode()).fill_null(False)

    def removed_from(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        return rows.filter(~self.among(rows[column])) if self and column in rows else rows

    def redacted(self, value: Any) -> Any:
        """Text or JSON, whose notes no longer name them."""
        if isinstance(value, dict):
            return {self.redacted(key): self.redacted(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.redacted, value)]
        return _QUOTED.sub(self._unnamed, value) if isinstance(value, str) else value

    def _unnamed(self, match: re.Match[str]) -> str:
        id_ = html.unescape(match[3]) if match[2].startswith("&") else match[3]
        id_ = id_.encode("latin-1", "backslashreplace").decode("unicode_escape", "ignore")
        parts = id_, *re.split(r"[:\x1f]", id_)  # a basket's key may be a user and a date
        return f"{match[1]} (erased)" if any(part in self for part in parts) else match[0]

    @property
    def _record(self) -> dict[str, list[str]]:
        return {salt: sorted(each) for salt, each in self.hashes.items()}

    @cached_property
    def _digests(self) -> set[str]:
        return {each[_BUCKET_DIGITS:] for hashes in self.hashes.values() for each in hashes}

    @cached_property
    def _buckets(self) -> dict[str, list[int]]:
        return {salt: [int(each[:_BUCKET_DIGITS], 16) for each in hashes] for salt, hashes in self.hashes.items()}


def _file_of(folder: Location) -> Location:
    return (folder.parent.parent if is_version(folder) else folder) / ERASED


def _buckets(salt: str, ids: pl.Series) -> Hashes:
    return stable_hash(salt[:8] + ids) >> np.uint32(32 - 4 * _BUCKET_DIGITS)


def _digest(salt: str, id_: str) -> str:
    return hashlib.sha256((salt + id_).encode(errors="backslashreplace")).hexdigest()[:32]
