"""What an event store does. Each keeps one record for a user and an event's identity, so a repeat changes nothing."""

import json
from collections.abc import Iterator, Sequence
from typing import Protocol

from distrec.data.recent.events import Event

USERS_AT_ONCE = 500


class EventStore(Protocol):
    """A failure is an InputError that names the store and the cause. Threads may share one."""

    def add(self, events: Sequence[Event]) -> None:
        """All or none, and durably."""

    def of_users(self, users: Sequence[str]) -> list[Event]: ...

    def users(self) -> Iterator[list[str]]:
        """Some at a time."""

    def remove(self, events: Sequence[Event]) -> None: ...

    def erase(self, users: Sequence[str]) -> int:
        """Down to the bytes on its disk. Returns how many events they had."""

    def caveat(self) -> str | None:
        """What would lose events that it has acknowledged."""


def key_of(event: Event) -> str:
    return json.dumps(event.identity)


def record_of(event: Event) -> str:
    return json.dumps(event)


def event_in(record: str | bytes) -> Event:
    return Event._make(json.loads(record))
