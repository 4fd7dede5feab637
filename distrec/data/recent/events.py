"""Recent events, read by the rules of the log that they follow."""

import math
import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.prepared import Prepared
from distrec.data.preparing.id_checks import PLACEHOLDER
from distrec.data.preparing.purchase_rules import PurchaseRules, Words
from distrec.data.preparing.settings import DataSettings
from distrec.data.purchase_shards import Customers
from distrec.data.reading.formats.table import shortened
from distrec.data.reading.id_values import MAX_ID_BYTES, ROUNDED
from distrec.data.reading.log import Log, LogSettings
from distrec.data.reading.plain_words import Meaning, meaning_of_event
from distrec.data.reading.times import EPOCH_YEARS, MILLION
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, STATUS, TIME, USABLE, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.runtime.errors import InputError

_NO_USER, _NO_BASKET = (re.compile(PLACEHOLDER[role]) for role in (USER, BASKET))
_USUAL_FILLER, _ROUNDED = re.compile("0+|-1"), re.compile(ROUNDED)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class Given(NamedTuple):
    """An event as a caller wrote it."""

    user: str | int
    item: str | int
    time: datetime | str | float | None = None
    basket: str | int | None = None
    quantity: float | None = None
    event: str | int | None = None


class Event(NamedTuple):
    user: str
    item: str
    time: int | None  # on the log's clock
    basket: str | None
    quantity: float | None  # negative for a return
    type: str | None  # None for a purchase or a return
    arrival: int  # in microseconds since 1970
    place: int  # among those that arrived together
    after: int  # the `EventReader.position` of the log that it followed

    @property
    def is_return(self) -> bool:
        return (self.quantity or 0) < 0

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a repeat has in common with it, beside the user."""
        return self.item, self.time, self.basket, self.type, self.is_return


class EventReader:
    def __init__(self, customers: Customers, vocabulary: Vocabulary) -> None:
        self.customers, self.vocabulary, self.timeline = customers, vocabulary, customers.timeline
        log, stored = customers.prepared, customers.prepared["settings"]
        self.types, self.purchase, self.erased = Prepared(log).event_types, "purchase", Erased.of(log.folder.parent)
        self._data, reading = DataSettings(**stored["data"]), LogSettings(**stored["log"])
        # It grows from one export to the next.
        self.position: int = self.timeline.end if self.timeline.has_clock else log["log"]["rows"]

        repairs, intake, self._real = log["id_repairs"], log.content.get("intake", {}), set(reading.real_values)
        self._placeholders = {
            role: {"", *reading.missing_values, *map(str, repairs.get("placeholders", {}).get(role, []))}
            for role in (USER, BASKET)
        }
        if intake.get("maybe_guests") is not None:
            self._placeholders[USER].add(str(intake["maybe_guests"]))

        words = intake.get("event_words", [])
        # As in the log, where no word says "purchase" all that show interest count alike.
        alike = [] if Meaning.PURCHASE in map(meaning_of_event, words) else words
        alike = self._data.event_types or [word for word in alike if meaning_of_event(word) in (Meaning.INTEREST, None)]
        self._own_words = {*alike}
        if self.types:
            self._own_words = {*self.types.names}
            self.purchase = max(self.types.predicted, key=lambda name: meaning_of_event(name) == Meaning.PURCHASE)

    def users(self, ids: Iterable[str | int | None]) -> list[str | None]:
        """As the log spells them. None for one who was erased, or a placeholder, which would pool strangers."""
        return [self._user(id_) for id_ in self.customers.spelled([None if id_ is None else str(id_) for id_ in ids])]

    def read(self, given: list[Given]) -> list[Event]:
        """Less those that belong in no history, such as a guest's, or a view where the model has learned from none."""
        arrival, events = time.time_ns() // 1000, []
        users, items = self.users(each.user for each in given), self._items([str(each.item) for each in given])
        for place, (each, user, item) in enumerate(zip(given, users, items, strict=True)):
            try:
                for role, id_ in ((USER, each.user), (ITEM, each.item), (BASKET, each.basket)):
                    _check_id(role, str(id_))
                when, sense = self._time(each.time), self._sense(each.event, each.quantity)
            except InputError as error:
                raise InputError(f"events[{place}]: {error}") from None
            if user is not None and sense is not None:
                events.append(Event(user, item, when, self._basket(each.basket), *sense, arrival, place, self.position))
        return events

    def read_table(self, table: Log) -> list[Event]:
        rows = pl.concat([pl.DataFrame(schema=table.schema), *table.batches(may_be_empty=True)])
        rows = rows.drop_nulls([USER, ITEM])
        if STATUS in rows:
            rules, words = PurchaseRules(DataSettings(statuses=self._data.statuses), False), Words()
            rows = rows.filter(rules.marked(rows.select(ITEM, STATUS), words.events.copy(), words)[USABLE])
            rules.require_plain(words)
        rows = rows.with_columns(pl.lit(None).alias(role) for role in (TIME, BASKET, EVENT) if role not in rows)
        units = pl.col(QUANTITY) if QUANTITY in rows else pl.lit(None, pl.Float64)
        if PRICE in rows:
            units = pl.when(pl.col(PRICE) < 0).then(-units.fill_null(1).abs()).otherwise(units)
        return self.read(
            [*map(Given._make, rows.select(USER, ITEM, TIME, BASKET, units.alias(QUANTITY), EVENT).rows())]
        )

    def _user(self, id_: str | None) -> str | None:
        if id_ is None or id_ in self.erased:
            return None
        if id_ in self._real:
            return id_
        if id_ in self._placeholders[USER] or _NO_USER.match(id_):
            return None
        is_stranger = _USUAL_FILLER.fullmatch(id_) and self.customers.find(pl.Series([id_]))[1][0] == UNKNOWN
        return None if is_stranger else id_

    def _basket(self, id_: str | int | None) -> str | None:
        text = "" if id_ is None else str(id_).strip()
        return None if text in self._placeholders[BASKET] or _NO_BASKET.match(text) else text

    def _items(self, ids: list[str]) -> list[str]:
        codes = self.vocabulary.encode(pl.Series(ids, dtype=pl.String))
        known = self.vocabulary.decode(codes.clip(min=0)).to_list()
        return [id_ if code == UNKNOWN else str(own) for id_, code, own in zip(ids, codes, known, strict=True)]

    def _time(self, given: datetime | str | float | None) -> int | None:
        """None where it cannot be set against the log's times. The event then follows them all."""
        if isinstance(given, str):
            try:
                given = datetime.fromisoformat(given.strip())
            except ValueError:
                raise InputError(
                    f"The time {shortened(str(given))!r} is not written as 2025-03-31T09:30:00Z is."
                ) from None
        if given is None or not self.timeline.day:
            return given if isinstance(given, int) and abs(given) < 1 << 62 and self.timeline.has_clock else None
        if isinstance(given, datetime):
            return ((given if given.tzinfo else given.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
        for in_a_second in (1, 1000, MILLION):
            if EPOCH_YEARS[0] * in_a_second <= given < EPOCH_YEARS[1] * in_a_second:
                return round(given * (MILLION // in_a_second))
        raise InputError("The time is a number, but not of seconds since 1970, and the log's times are dates.")

    def _sense(self, word: str | int | None, quantity: float | None) -> tuple[float | None, str | None] | None:
        """An event's `quantity` and `type`, or None if it says nothing that the model reads."""
        if quantity is not None and not (math.isfinite(quantity) and abs(quantity) < 1e9):
            raise InputError("The quantity must be a number below a billion.")
        name = self.purchase if word is None else str(word).strip().lower()
        is_own, meaning = name in self._own_words, meaning_of_event(name)
        if not (is_own or meaning):
            own = f", or one of {', '.join(sorted(self._own_words))}" * bool(self._own_words)
            raise InputError(
                f"It is not plain whether {shortened(name)!r} is a purchase. Write purchase or return{own}."
            )
        if not self._data.drop_returns:
            quantity = (quantity and abs(quantity)) or None
        if is_own and self.types and name != self.purchase:
            return abs(quantity or 1) if meaning in (Meaning.INTEREST, Meaning.REMOVAL) else quantity, name
        if is_own or meaning == Meaning.PURCHASE:
            return quantity, None
        return (-abs(quantity or 1), None) if meaning == Meaning.RETURN and self._data.drop_returns else None


def _check_id(role: str, id_: str) -> None:
    if role != BASKET and not id_.strip():
        raise InputError(f"The {role} is blank. Leave out an event that has none.")
    if len(id_.encode()) > MAX_ID_BYTES:
        raise InputError(f"The {role} is over {MAX_ID_BYTES:,} bytes, the limit for an id.")
    if _ROUNDED.match(id_):
        raise InputError(f"The {role} {id_!r} was rounded, so that different ids have become one.")
