"""Databases by their URIs: connecting to them, and errors that name the cause but never the password."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from distrec.runtime.errors import InputError, import_extra

POSTGRES, SQLITE, REDIS = "PostgreSQL", "SQLite", "Redis"
_SYSTEMS = {"postgresql": POSTGRES, "postgres": POSTGRES, "sqlite": SQLITE, "redis": REDIS, "rediss": REDIS}
_URI = re.compile(rf"(?s)({'|'.join(_SYSTEMS)})(?:\+\w+)?://(.*?)(?:[?&]sql=(.*))?")  # SQLAlchemy adds a driver
_WAIT_SECONDS = 20


@dataclass(frozen=True)
class Database:
    system: str
    name: str  # its URI with no password
    table: str | None  # from `?table=`, or `?key=` in Redis
    sql: str | None  # all that follows `?sql=`, as it is written
    _target: str = field(repr=False)  # what the driver opens
    _password: str = field(repr=False, default="")

    @classmethod
    def parse(cls, uri: str) -> Self | None:
        """None for a path, or another kind of URI."""
        if not (match := _URI.fullmatch(uri)):
            return None
        scheme, rest, sql = match.groups()
        has_login = scheme != "sqlite" and not re.match(r"[^@]*[?&]\w+=[^&]*@", rest)
        login, _, rest = rest.rpartition("@") if has_login else ("", "", rest)
        place, _, query = rest.partition("?")
        options = dict(each.partition("=")[::2] for each in query.split("&") if each)
        user, _, password = login.partition(":")
        password = options.pop("password", password)
        if re.search(r"\s", password):  # no message could tell where it ends
            raise InputError(f"The password in a {scheme}:// URI holds a space. Write that as %20.")
        if scheme == "sqlite":
            target = _sqlite_file(place)
            place = f"/{target}"
        name = f"{scheme}://{user}{'@' * bool(user)}{place}{_query(options)}"
        table = options.pop("table", None) or options.pop("key", None)
        if scheme != "sqlite":
            user, secret = (quote(unquote(each), safe="") for each in (user, password))
            login = f"{user}:{secret}@" if secret else f"{user}@" * bool(user)
            waiting = {"connect_timeout": str(_WAIT_SECONDS)} if _SYSTEMS[scheme] == POSTGRES else {}
            target = f"{scheme}://{login}{place}{_query(waiting | options)}"
        return cls(_SYSTEMS[scheme], name, table and unquote(table), sql, target, password)

    @contextmanager
    def connect(self, writing: bool = False) -> Iterator[Any]:
        """A DB-API connection that begins no transaction by itself, or a Redis client."""
        errors: type[Exception]
        if self.system == POSTGRES:
            driver = import_extra("adbc_driver_postgresql.dbapi", "postgres", self.name)
            errors, opening = driver.Error, lambda: driver.connect(self._target, autocommit=True)
        elif self.system == REDIS:
            errors, opening = import_extra("redis", "redis", self.name).RedisError, self.redis
        else:
            file = f"file:{quote(self._target)}?mode={'rwc' if writing else 'ro'}"
            errors, opening = sqlite3.Error, lambda: sqlite3.connect(file, _WAIT_SECONDS, 0, None, uri=True)
        with self.failing("write to" if writing else "read", errors):
            with self.failing("open", ValueError):
                connection = opening()
            with closing(connection):
                yield connection

    def redis(self, seconds: float = _WAIT_SECONDS) -> Any:
        """A client, which connects at its first command."""
        options = {"socket_timeout": seconds, "socket_connect_timeout": seconds}
        with self.failing("open", ValueError):
            driver = import_extra("redis", "redis", self.name)
            return driver.Redis.from_url(self._target, password=os.environ.get("REDISCLI_AUTH"), **options)

    @contextmanager
    def failing(self, verb: str, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            said = str(error)
            for secret in filter(None, (self._password, unquote(self._password))):
                said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", said)
            cause = re.split(r"ERROR: +|FATAL: +|Failed to connect: ", said.strip().partition("\n")[0])[-1]
            raise InputError(f"Cannot {verb} {self.name}: {cause.rstrip('.')[:300]}.") from None

    @property
    def file(self) -> Path | None:
        return Path(self._target) if self.system == SQLITE else None


def identifier(*parts: str) -> str:
    """A column's name, or a schema's and a table's, quoted so that it stays a name."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _sqlite_file(place: str) -> str:
    """SQLAlchemy wants four slashes before an absolute path, and many write three."""
    if not place.startswith("/") or not place.strip("/"):
        raise InputError(f"sqlite://{place} names no file. Write it as sqlite:///shop.db.")
    path = Path(place[1:])
    return str((path if path.parent.is_dir() or not Path(place).parent.is_dir() else Path(place)).resolve())


def _query(options: dict[str, str]) -> str:
    return "?" * bool(options) + "&".join(map("=".join, options.items()))
