"""Live events in Redis or Valkey, which a cluster's replicas share: a hash for each customer."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from redis import RedisError

from distrec.data.recent.events import Event
from distrec.runtime.databases import Database
from distrec.serving.events.base import USERS_AT_ONCE, event_in, key_of, record_of

_PREFIX = "distrec-events:"
_WAIT_SECONDS = 1  # an answer may be waiting


class RedisEvents:
    def __init__(self, database: Database) -> None:
        self._database, self._client = database, database.redis(_WAIT_SECONDS)

    def add(self, events: Sequence[Event]) -> None:
        with self._commands("write to", transaction=True) as commands:
            for event in events:
                commands.hsetnx(_PREFIX + event.user, key_of(event), record_of(event))
            commands.execute()

    def of_users(self, users: Sequence[str]) -> list[Event]:
        with self._commands("read") as commands:
            for user in users:
                commands.hvals(_PREFIX + user)
            return [event_in(record) for records in commands.execute() for record in records]

    def users(self) -> Iterator[list[str]]:
        cursor = None
        while cursor != 0:
            with self._database.failing("read", RedisError):
                cursor, keys = self._client.scan(cursor or 0, f"{_PREFIX}*", USERS_AT_ONCE)
            yield [key.decode().removeprefix(_PREFIX) for key in keys]

    def remove(self, events: Sequence[Event]) -> None:
        with self._commands("write to") as commands:
            for event in events:
                commands.hdel(_PREFIX + event.user, key_of(event))
            commands.execute()

    def erase(self, users: Sequence[str]) -> int:
        with self._commands("write to") as commands:
            for user in users:
                commands.hlen(_PREFIX + user).delete(_PREFIX + user)
            count = sum(commands.execute()[::2])
            self._rewrite_files()
        return count

    def caveat(self) -> str | None:
        with self._database.failing("read", RedisError):
            if self._client.info("persistence")["aof_enabled"]:
                return None
        return f"{self._database.name} would lose its latest events in a crash. Start it with --appendonly yes."

    def _rewrite_files(self) -> None:
        """Its log and its snapshot hold deleted keys until they are next written. A hosted one sees to that itself."""
        state, (allowed,) = self._idle(), self._client.pipeline(False).config_get("save").execute(False)
        if isinstance(allowed, RedisError):
            return
        if state["aof_enabled"]:
            self._client.bgrewriteaof()
            self._idle()
        if allowed["save"] or state.get("rdb_saves"):
            self._client.bgsave()
            self._idle()

    def _idle(self) -> dict[str, Any]:
        busy = "aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"
        while any(map((state := self._client.info("persistence")).get, busy)):
            time.sleep(0.05)
        return state

    @contextmanager
    def _commands(self, verb: str, transaction: bool = False) -> Iterator[Any]:
        with self._database.failing(verb, RedisError), self._client.pipeline(transaction) as commands:
            yield commands
