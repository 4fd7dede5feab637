"""The files that hold customers' purchases, and finding a customer in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from distrec.data.preparing.hashing import HASH, Hashes, stable_hash
from distrec.data.purchases import Purchases, Timeline
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.reading.spellings import Spelling
from distrec.data.schema import ITEMS, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.runtime.artifacts import Manifest
from distrec.runtime.location import Location

_REMOTE_SHARDS = 2  # that a process holds in memory at once, where they cannot be mapped
_AT_ONCE = 20_000  # customers, whose histories are copied


@dataclass(frozen=True)
class PurchaseShard:
    """Arrow IPC with a row for each customer, in the order of their hashes. On a disk it is mapped, not copied."""

    users: pl.Series
    hashes: Hashes
    purchases: Purchases

    @classmethod
    def read(cls, file: Location) -> Self:
        with file.open() as source:
            batch = pa.ipc.open_file(source).get_batch(0)
        names = [name for name in batch.schema.names if name not in (USER, HASH)]
        columns = {name: batch[name].values.to_numpy(zero_copy_only=False) for name in names}
        items = Ragged(columns.pop(ITEMS), batch[ITEMS].offsets.to_numpy(), columns)
        return cls(pl.Series(USER, batch[USER]), batch[HASH].to_numpy(), Purchases(items))

    def write(self, file: Location) -> None:
        items = self.purchases.items
        columns = {ITEMS: items.values.astype(np.int32)} | dict(items.columns)
        lists = {name: pa.LargeListArray.from_arrays(items.offsets, values) for name, values in columns.items()}
        batch = pa.record_batch({USER: self.users.to_arrow(), HASH: self.hashes} | lists)
        with file.create() as sink, pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)

    def rows_of(self, users: pl.Series, hashes: Hashes) -> Ints:
        """Of ids as text, or UNKNOWN."""
        low = np.searchsorted(self.hashes, hashes)
        alike = Ragged.ranges(low, np.searchsorted(self.hashes, hashes, side="right") - low)
        same = (self.users.gather(alike.values).cast(pl.String) == users.gather(alike.rows)).to_numpy()
        rows = np.full(len(users), UNKNOWN)
        rows[alike.rows[same]] = alike.values[same]
        return rows


class Customers:
    """Finds histories by their customers' ids. A shard is opened when it is first asked for."""

    def __init__(self, prepared: Manifest, vocabulary: Callable[[], Vocabulary]) -> None:
        shards = prepared["purchases"]["shards"]
        self.prepared, self._names, self._vocabulary = prepared, list(shards), vocabulary
        self._first_hashes = np.array(list(shards.values()), dtype=np.uint32)
        self.shards, self.timeline = len(shards), Timeline(**prepared["purchases"]["timeline"])
        self._open: dict[int, PurchaseShard] = {}
        self._most_open = len(shards) if prepared.folder.is_local else _REMOTE_SHARDS

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Of the histories' codes."""
        return self._vocabulary()

    def open_all(self) -> None:
        """So that it outlasts its files."""
        self._most_open, _ = len(self._names), self.vocabulary
        for number in range(len(self._names)):
            self.shard(number)

    def any_user(self) -> str:
        return str(self.shard(0).users[0])

    def find(self, users: pl.Series) -> tuple[Purchases, Ints]:
        """The histories of those who are known, and each user's row among them, or UNKNOWN. Ids match as items' do."""
        found, rows = self._find(users := users.cast(pl.String))
        if len(unknown := np.flatnonzero(rows == UNKNOWN)):
            respelled = self._respelled(users[unknown])
            if not respelled.equals(users[unknown]):
                return self._find(users.clone().scatter(unknown, respelled))
        return found, rows

    def spelled(self, users: list[str | None]) -> list[str | None]:
        """Each id as `find` would look it up."""
        doubtful = pl.Series([*{user for user in users if user and not self._spelling.keeps(user)}], dtype=pl.String)
        if doubtful.is_empty():
            return users
        strangers = doubtful.filter(self._find(doubtful)[1] == UNKNOWN)
        twins = dict(zip(strangers, self._respelled(strangers), strict=True))
        return [twins.get(user, user) for user in users]

    @cached_property
    def dtypes(self) -> dict[str, np.dtype[Any]]:
        """Of the histories' columns."""
        return {name: values.dtype for name, values in self.shard(0).purchases.items.columns.items()}

    def _respelled(self, strangers: pl.Series) -> pl.Series:
        return self._spelling.of_strangers(strangers, lambda twins: self._find(twins)[1] != UNKNOWN)

    def knows(self, users: pl.Series) -> Mask:
        """For any number of users."""
        parts = (users[first : first + _AT_ONCE] for first in range(0, len(users) + 1, _AT_ONCE))
        return np.concatenate([self.find(each)[1] for each in parts]) != UNKNOWN

    @cached_property
    def _spelling(self) -> Spelling:
        """A shard is a random sample of the customers."""
        return Spelling.of(self.shard(0).users)

    def _find(self, users: pl.Series) -> tuple[Purchases, Ints]:
        rows, given = np.full(len(users), UNKNOWN), users.is_not_null().arg_true().to_numpy()
        text, parts = users.drop_nulls(), list[Purchases]()
        hashes = stable_hash(text) if len(text) else self._first_hashes[:0]
        shards = np.searchsorted(self._first_hashes, hashes, side="right") - 1
        for number in np.unique(shards[shards >= 0]).tolist():
            shard, asked = self.shard(number), np.flatnonzero(shards == number)
            found = shard.rows_of(text.gather(asked), hashes[asked])
            distinct, places = np.unique(found[found != UNKNOWN], return_inverse=True)
            rows[given[asked[found != UNKNOWN]]] = sum(map(len, parts)) + places
            parts.append(shard.purchases.take(distinct))
        return Purchases.stack(parts), rows

    def shard(self, number: int) -> PurchaseShard:
        if (shard := self._open.get(number)) is None:
            shard = PurchaseShard.read(self.prepared.file(self._names[number]))
            self._open = dict([*self._open.items(), (number, shard)][-self._most_open :])
        return shard
