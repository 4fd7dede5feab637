"""Live events in a SQLite file, which one machine's replicas share."""

import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from distrec.data.recent.events import Event
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError
from distrec.serving.events.base import USERS_AT_ONCE, event_in, key_of, record_of

_WAIT_SECONDS = 10
_SET_UP = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS distrec_events (user TEXT, key TEXT, record TEXT, PRIMARY KEY (user, key)) WITHOUT ROWID
"""
_OF_USERS = "FROM distrec_events WHERE user IN (SELECT value FROM json_each(?))"


class SqliteEvents:
    """The file is made by the first event, so a server that gets none leaves its folder as it was."""

    def __init__(self, database: Database) -> None:
        assert database.file
        self._database, self._file, self._own = database, database.file, threading.local()

    def add(self, events: Sequence[Event]) -> None:
        rows = [(_name(event.user), key_of(event), record_of(event)) for event in events]
        with self._connection("write to", may_create=True) as connection:
            connection.executemany("INSERT OR IGNORE INTO distrec_events VALUES (?, ?, ?)", rows)

    def of_users(self, users: Sequence[str]) -> list[Event]:
        with self._connection("read") as connection:
            return [event_in(record) for (record,) in connection.execute(f"SELECT record {_OF_USERS}", _names(users))]

    def users(self) -> Iterator[list[str]]:
        query, names = "SELECT DISTINCT user FROM distrec_events WHERE user > ? ORDER BY user LIMIT ?", [""]
        while True:
            with self._connection("read") as connection:
                names = [name for (name,) in connection.execute(query, (names[-1], USERS_AT_ONCE))]
            if not names:
                return
            yield [*map(json.loads, names)]

    def remove(self, events: Sequence[Event]) -> None:
        with self._connection("write to") as connection:
            keys = [(_name(event.user), key_of(event)) for event in events]
            connection.executemany("DELETE FROM distrec_events WHERE user = ? AND key = ?", keys)

    def erase(self, users: Sequence[str]) -> int:
        with self._connection("write to") as connection:
            count = connection.execute(f"DELETE {_OF_USERS}", _names(users)).rowcount
            connection.commit()
            connection.execute("VACUUM")  # a page that was once split may hold a stale copy of a row
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise InputError(f"Another program holds {self._file} open for reading. End it, and try again.")
        return count

    def caveat(self) -> None:
        return None

    @contextmanager
    def _connection(self, verb: str, may_create: bool = False) -> Iterator[sqlite3.Connection]:
        """The thread's own, in a transaction. One to a file that has since been removed would lose all it wrote."""
        with self._database.failing(verb, sqlite3.Error, OSError):
            inode = _inode(self._file)
            if getattr(self._own, "inode", -1) != inode or (may_create and inode is None):
                self._own.connection = self._connect() if may_create or inode else _connect(":memory:")
                self._own.inode = _inode(self._file) if may_create else inode
            with self._own.connection:
                yield self._own.connection

    def _connect(self) -> sqlite3.Connection:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self._file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # SQLite does not wait for a replica that is switching to WAL
            return _connect(self._file)
        finally:
            os.close(folder)


def _connect(file: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(file, _WAIT_SECONDS)
    connection.executescript(_SET_UP)
    return connection


def _inode(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except FileNotFoundError:
        return None


def _name(user: str) -> str:
    """Quoted, since SQLite's JSON functions would end an id at a NUL."""
    return json.dumps(user)


def _names(users: Sequence[str]) -> tuple[str]:
    return (json.dumps([*map(_name, users)]),)
