"""The output of `prepare`, as later stages read it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from distrec.data.event_types import EventTypes
from distrec.data.purchase_shards import Customers, PurchaseShard
from distrec.data.purchases import Histories, Purchases, Timeline
from distrec.data.ragged import Ints
from distrec.data.shards import Shard, Windows
from distrec.data.vocabulary import Vocabulary
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location

KIND = "prepared"
TRAIN_ITEMS = "items-train.parquet"
ALL_ITEMS = "items-all.parquet"
USERS_PREFIX, PURCHASES_PREFIX = "users-", "purchases-"


@dataclass(frozen=True)
class Prepared:
    manifest: Manifest

    @classmethod
    def open(cls, folder: Location) -> Self:
        manifest = Manifest.find(folder, KIND)
        if manifest is None:
            raise InputError(f"{folder.parent} holds no prepared log. Run `distrec prepare LOG --out RUN` first.")
        return cls(manifest)

    @property
    def unit(self) -> str:
        """BASKETS or HISTORIES."""
        return self.manifest["unit"]

    @property
    def longest_past(self) -> int | None:
        """The most events that an instance reads, where the protocol fixes that."""
        data, windows = self.manifest["settings"]["data"], self.manifest["windows"]
        return data["last_events"] - data["future"] if windows and not windows["sliding"] else None

    def train_vocabulary(self) -> Vocabulary:
        """The train slice's items and counts. Their codes are the first of the full vocabulary."""
        return Vocabulary.read(self.manifest.file(TRAIN_ITEMS))

    def full_vocabulary(self) -> Vocabulary:
        return Vocabulary.read(self.manifest.file(ALL_ITEMS))

    def shards(self, *slices: str) -> list[Shard]:
        windows = Windows(**self.manifest["windows"]) if self.manifest["windows"] else None
        return [
            Shard(self.manifest.file(name), events, windows, self.manifest["cut_by"] == "time")
            for slice_name in slices
            for name, events in self.manifest["slices"][slice_name]["shards"].items()
        ]

    def user_queries(self) -> list[Location]:
        """Query files that hold every user's history; none when the log has no users."""
        return [self.manifest.file(name) for name in self.manifest.names(USERS_PREFIX)]

    @property
    def timeline(self) -> Timeline | None:
        """None where there are no purchases: with no users, under a paper's protocol, and in format version 1."""
        record = self.manifest["purchases"]
        return Timeline(**record["timeline"]) if record else None

    @property
    def test_cut(self) -> tuple[float, int]:
        """The time and hash from which no row has reached its evaluated model."""
        time, hash_ = self.manifest["test_cut"] or (math.inf, 0)
        return time, hash_

    @property
    def event_types(self) -> EventTypes | None:
        """Where they are told apart."""
        record = self.manifest["event_types"]
        return EventTypes(**record) if record else None

    @property
    def clock(self) -> str | None:
        """What histories' times are: "dates" or "numbers". None for baskets, and where there are no such times."""
        return str(self._order()[0]) if self.manifest["windows"] and self.manifest["cut_by"] == "time" else None

    @property
    def why_no_purchases(self) -> str:
        if not self.user_queries():
            return "the log has no users. Name their column with --user-col."
        if self.manifest["settings"]["data"]["protocol"] != "time":
            return "a paper's protocol keeps none. Remove data.protocol."
        return "an earlier version prepared this log, and kept none. Give the LOG again, with --overwrite."

    def purchase_shards(self) -> Iterator[PurchaseShard]:
        """They hold the events after any cut too."""
        return map(PurchaseShard.read, map(self.manifest.file, self.manifest.names(PURCHASES_PREFIX)))

    def histories(self, cut: int, codes: Ints | None = None) -> Histories:
        def read(name: str) -> Purchases:
            return PurchaseShard.read(self.manifest.file(name)).purchases

        shards = [partial(read, name) for name in self.manifest.names(PURCHASES_PREFIX)]
        return Histories(shards, cut, self.manifest["purchases"]["timeline"]["period"], codes)

    def customers(self) -> Customers | None:
        return Customers(self.manifest, self.full_vocabulary) if self.timeline else None

    def with_later_test(self, other: Self) -> Self | None:
        """The log whose test slice neither log's train slice reaches into; None where that cannot be told.

        A test slice is every row from some time and hash on. So the one that begins later lies past both cuts.
        """
        ours, theirs = (log.manifest["test_cut"] for log in (self, other))
        if not (ours and theirs) or not self.is_cut_like(other):
            return None
        return self if ours >= theirs else other

    def is_cut_like(self, other: Self) -> bool:
        return self._order() == other._order()

    def _order(self) -> tuple[object, ...]:
        """What rows were ordered by before they were cut."""
        manifest = self.manifest
        if manifest["cut_by"] == "time":
            return ("numbers" if manifest["last_time"].lstrip("-").isdigit() else "dates",)
        return manifest["settings"]["data"]["protocol"], self.unit
