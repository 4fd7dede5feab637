"""An event store as a replica uses it. Answers go on while it is down, and what is no longer needed is dropped."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from distrec.data.preparing.window import DAY
from distrec.data.recent.events import Event
from distrec.data.recent.histories import RecentEvents
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError, import_extra
from distrec.serving.events.base import EventStore
from distrec.serving.events.sqlite import SqliteEvents

T = TypeVar("T")
KEPT_DAYS, MOST_A_CUSTOMER = 30, 1000
_SWEEP_EVERY, _SWEEP_AT_A_TIME = 3600, 0.2  # seconds
_SLOW_FAILURE, _PAUSE = 0.5, 10  # seconds


class StoreDownError(Exception):
    pass


def open_events(database: Database) -> EventStore:
    if database.file:
        return SqliteEvents(database)
    import_extra("redis", "redis", database.name)
    from distrec.serving.events.redis import RedisEvents

    return RedisEvents(database)


class LiveEvents:
    def __init__(self, database: Database) -> None:
        self.name, self.store = database.name, open_events(database)
        self._failures: dict[str, tuple[str, float]] = {}  # of reading and of writing: why, and when to try again
        self._sweep: Iterator[None] = iter(())
        self._swept: object = None

    @property
    def problem(self) -> str:
        return next((message for message, _ in list(self._failures.values())), "")

    def add(self, events: list[Event]) -> None:
        if events:
            self._attempt("write", lambda: self.store.add(events))

    def of_users(self, users: list[str]) -> list[Event]:
        with suppress(StoreDownError):
            return _latest(self._attempt("read", lambda: self.store.of_users(users))) if users else []
        return []

    def tend(self, versions: Sequence[RecentEvents]) -> None:
        """Checks the store, and goes a little further in dropping what all the `versions` have absorbed."""
        with suppress(StoreDownError):
            was_down = "read" in self._failures
            self._attempt("read", lambda: self.store.of_users([""]), is_paused=False)
            if was_down:
                self._failures.pop("write", None)
            self._attempt("read", lambda: self._go_on(versions))

    def _go_on(self, versions: Sequence[RecentEvents]) -> None:
        """A sweep begins at the next call, by when the other replicas will have switched too."""
        logs = [(each.reader.customers.prepared.fingerprint, each.reader.erased.digest) for each in versions]
        due = logs, time.monotonic() // _SWEEP_EVERY
        if due != self._swept:
            self._sweep, self._swept = self._sweeping(versions), due
            return
        deadline = time.monotonic() + _SWEEP_AT_A_TIME
        for _ in self._sweep:
            if time.monotonic() > deadline:
                break

    def _sweeping(self, versions: Sequence[RecentEvents]) -> Iterator[None]:
        try:
            for users in self.store.users():
                events, oldest = self.store.of_users(users), time.time_ns() // 1000 - KEPT_DAYS * DAY
                absorbed = set.intersection(*(each.absorbed(events) for each in versions))
                needed = {event for event in _latest(events) if event.arrival > oldest} - absorbed
                needed -= {event for event in needed if event.user in versions[0].reader.erased}  # taken in meanwhile
                if spent := [event for event in events if event not in needed]:
                    self.store.remove(spent)
                yield
        except InputError:
            self._swept = None
            raise

    def _attempt(self, kind: str, call: Callable[[], T], is_paused: bool = True) -> T:
        """A store that hangs is left alone for a while, or every request would wait for it."""
        message, until = self._failures.get(kind, ("", 0))
        if (began := time.monotonic()) < until and is_paused:
            raise StoreDownError(message)
        try:
            result = call()
        except InputError as error:
            message = f"The event store is down, so lists may lack the latest events. {error}"
            now = time.monotonic()
            self._failures[kind] = message, now + _PAUSE * (now - began > _SLOW_FAILURE)
            raise StoreDownError(message) from None
        self._failures.pop(kind, None)
        return result


def _latest(events: list[Event]) -> list[Event]:
    """Of each customer, so that a crawler's account slows no answer."""
    if len(events) <= MOST_A_CUSTOMER:
        return events
    counts, kept = Counter[str](), []
    for event in sorted(events, key=lambda each: (each.arrival, each.place), reverse=True):
        counts[event.user] += 1
        kept += [event] * (counts[event.user] <= MOST_A_CUSTOMER)
    return kept
