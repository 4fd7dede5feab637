"""What a shop knows besides its log and its catalog: its customers' attributes, and its offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Self

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.purchase_shards import Customers
from distrec.data.purchases import Timeline
from distrec.data.reading.catalog import open_items, read_items
from distrec.data.reading.formats.headers import Layout
from distrec.data.reading.log import LogSettings, Source
from distrec.data.reading.offers import as_stores, offer_chunks, store_column
from distrec.data.reading.spellings import Spelling
from distrec.data.schema import END, ITEM, START, STORE, USER
from distrec.data.vocabulary import Vocabulary
from distrec.features.offers import EVERY_STORE, Details, Offers, day_after, first_day_read
from distrec.features.segments import READ_KINDS, Attributes, Segments
from distrec.recommend.bundle import Bundle
from distrec.runtime.artifacts import Manifest
from distrec.runtime.checksum import fingerprint
from distrec.runtime.errors import InputError
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.settings import as_date

_EPOCH = date(1970, 1, 1)
Say = Callable[[str], None]


@dataclass(frozen=True)
class SideInputs:
    """The files are opened, and their rows are not read yet."""

    users: Source | None
    offers: Source | None
    day: int | None
    log: LogSettings
    digests: dict[str, str | None]

    @classmethod
    def open(cls, users: Any, offers: Any, on: object, log: LogSettings, scratch: Path) -> Self:
        expected, layout = [*log.expected_names([ITEM]), START, END], Layout(every_key=True)
        sources = {
            "users": open_items(users, log, scratch, USER) if users else None,
            "offers": Source.open(offers, expected, layout, log.encoding, scratch) if offers else None,
        }
        digests = {name: _digest(each) if each else None for name, each in sources.items()}
        day = None if on is None else (as_date(on, "--on") - _EPOCH).days
        return cls(sources["users"], sources["offers"], day, log, digests)

    def read_attributes(self, customers: Customers | None, say: Say) -> Attributes | None:
        """None where the run has no customers' purchases to tell what the attributes mean."""
        if not (self.users and customers):
            return None
        header = store_column(self.users.tables[0])
        table = read_items(self.users, self.log, {header: "category"} if header else None, USER)
        rows = table.rows
        if erased := Erased.of(customers.prepared.folder.parent):
            rows = rows.filter(~erased.among(rows[USER], Spelling.of(customers.shard(0).users)))
        if not (known := int(customers.knows(rows[USER]).sum())):
            raise InputError(
                f"{self.users.tables[0].name} binds no list: its users, such as {rows[USER].first()!r}, are none of "
                f"the log's, such as {customers.any_user()!r}. Write their ids as the log does."
            )
        read = ", ".join(f"{name} ({kind})" for name, kind in table.kinds.items() if kind in READ_KINDS) or "none"
        for line in (f"{len(rows):,} users, of whom the log has {known:,}. Their attributes: {read}.", *table.notes):
            say(f"  {line}")
        stores = as_stores(rows[header.strip()]) if header and header.strip() in rows else rows[USER].clear(len(rows))
        return Attributes.of(rows, table.kinds, stores, str(self.digests["users"]))

    def read_offers(
        self, timeline: Timeline | None, first_cut: int, items: Vocabulary, details: Details | None = None
    ) -> Offers | None:
        """Those that lists from that cut on can read."""
        if not self.offers:
            return None
        if not (timeline and timeline.day):
            raise InputError("Offers need a log with users and dates. Name their columns, or leave out --offers.")
        chunks = (chunk for table in self.offers.tables if table.headers for chunk in offer_chunks(table, self.log))
        since = first_day_read(first_cut, timeline.period)
        return Offers.of(chunks, since, str(self.digests["offers"]), details).spelled_as(items)

    def applied_to(self, bundle: Bundle, manifest: Manifest, say: Say = lambda _: None) -> Bundle:
        """The bundle itself, where it has these already."""
        store, customers = bundle.store, bundle.customers
        is_known = store.segments and store.segments.attributes.digest == self.digests["users"]
        if customers and not is_known and (attributes := self.read_attributes(customers, say)):
            counted = attributes, customers, customers.timeline.end, bundle.history_codes, len(bundle.vocabulary)
            store = replace(store, segments=Segments.count(*counted, ProcessGroup()))
        if (offers := store.offers) and store.customers and customers:
            if self.offers and self.digests["offers"] != offers.digest:
                offers = self.read_offers(customers.timeline, store.customers.cut, bundle.vocabulary, offers.details)
            if self.day is not None and self.day < (first := day_after(store.customers.cut) - 1):
                raise InputError(f"--on is before the log's end, which is {_EPOCH + timedelta(first)}.")
            assert offers
            store = replace(store, offers=offers if self.day is None else replace(offers, day=self.day))
            require_shared_stores(store.segments.attributes if store.segments else None, store.offers)
        elif self.offers and "offers" not in (manifest["recipe"]["inputs"] or {}):
            raise InputError("This run's ranker has not learned from offers. Train it with --offers.")
        elif self.offers or self.day is not None:
            say("  This run's ranker reads no offers, so --offers and --on change no list.")
        is_same = store.offers is bundle.store.offers and store.segments is bundle.store.segments
        return bundle if is_same else replace(bundle, store=store)


def require_shared_stores(attributes: Attributes | None, offers: Offers | None) -> None:
    stores = attributes.rows[STORE].drop_nulls().unique().sort() if attributes else pl.Series()
    if offers and len(offers.stores) and len(stores) and (offers.store_numbers(stores) == EVERY_STORE).all():
        raise InputError(
            f"No store of the users, such as {stores[0]!r}, is one of the offers', such as {offers.stores.ids[0]!r}. "
            "Write them alike."
        )


def _digest(source: Source) -> str:
    return fingerprint([each.digest().hex() for each in source.files])
