"""A user's event log or queries, as batches with our column names and one type for each."""

import copy
import hashlib
import json
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.preparing.executor import Map
from distrec.data.reading.columns import (
    Columns,
    LogSettings,
    column_like_logs,
    flag_for,
    has_item_column,
    log_columns,
    missing_column,
    optional_column,
    plain_candidates,
    query_columns,
)
from distrec.data.reading.formats.columnar import frame_table
from distrec.data.reading.formats.headers import Layout, fold
from distrec.data.reading.formats.sql import Query
from distrec.data.reading.formats.table import Table
from distrec.data.reading.formats.warehouse import Input, Warehouse
from distrec.data.reading.id_repairs import IdRepairs
from distrec.data.reading.orders import OrderLines, Orders
from distrec.data.reading.roles import Part, RoleReader
from distrec.data.reading.sources import find_files
from distrec.data.reading.tables import open_tables
from distrec.data.reading.telling_columns import with_telling_columns
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, QUERY, RATING, STATUS, TIME, USER, WEIGHT
from distrec.runtime.errors import InputError

__all__ = ["Log", "LogSettings", "Source", "open_log", "open_queries"]

BATCH_ROWS = 1_000_000


@dataclass(frozen=True)
class Source:
    """Tables whose columns have no roles yet."""

    tables: list[Table]
    files: list[Input] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_frame: bool = False

    @classmethod
    def open(
        cls,
        given: Any,
        expected: Collection[str],
        layout: Layout,
        encoding: str,
        scratch: Path,
        but: Sequence[Input] = (),
        sql: str | None = None,
    ) -> Self:
        """Paths, or a Polars, pandas or Arrow frame. `scratch` takes copies. The files in `but` are passed over."""
        if not isinstance(given, Sequence | os.PathLike):
            return cls([frame_table(given)], is_frame=True)
        paths = [given] if isinstance(given, str | os.PathLike) else given
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError("A log cannot be a list of rows. Give paths, or a Polars, pandas or Arrow frame.")
        files, notes = find_files([os.fspath(path) for path in paths], encoding, scratch, sql)
        if sql and not any(isinstance(file, Query) for file in files):
            raise InputError("log.sql is a query for a database, but the log is none. Remove it, or give its URI.")
        files = [file for file in files if file.name not in {other.name for other in but}] or files
        return cls([table for file in files for table in open_tables(file, expected, layout)], files, notes)

    @classmethod
    def of_log(cls, given: Any, settings: LogSettings, scratch: Path) -> Self:
        expected = settings.expected_names([ITEM, BASKET, USER, TIME, EVENT, STATUS, RATING, QUANTITY, PRICE])
        if not settings.orders:
            source = cls.open(given, expected, settings.layout, settings.encoding, scratch, sql=settings.sql)
            source._refuse_other_tables(settings)
            return source
        layout = Layout(settings.separator, quotes=settings.quotes)
        other = cls.open(settings.orders, expected, layout, settings.encoding, scratch)
        lines = cls.open(given, expected, settings.layout, settings.encoding, scratch, other.files, settings.sql)
        orders = Orders(other.tables, settings.orders)
        tables = [OrderLines(table, orders, settings) if table.headers else table for table in lines.tables]
        return cls(tables, lines.files + other.files, lines.notes + other.notes, lines.is_frame)

    def _refuse_other_tables(self, settings: LogSettings) -> None:
        """A folder may hold a whole database's tables."""
        filled = [table for table in self.tables if table.headers]
        others = [table for table in filled if not has_item_column(table, settings)]
        if 0 < len(others) < len(filled):
            orders = next((table for table in others if plain_candidates(table, BASKET)), others[0])
            remedy = f"join it to their lines with --set {shlex.quote(f'log.orders={orders.name}')}"
            raise missing_column(orders, ITEM, f"If it is a table of orders, {remedy}. Otherwise leave it out.")


class Log:
    """Tables read as one. `notes` is complete once `batches` is exhausted."""

    def __init__(
        self, source: Source, settings: LogSettings, choose: Callable[[Table], Columns], optional: Collection[str]
    ) -> None:
        """The `optional` roles are read if every table plainly has them, and are no reason to refuse a log."""
        self.settings, self._repairs, self.erased = settings, IdRepairs(), Erased()  # whom `prepare` leaves out
        self._last_day: date | None = None
        self.files = [table.name for table in source.tables]
        self._files, self._is_frame = source.files, source.is_frame
        filled = [table for table in source.tables if table.headers]
        self._parts = [Part(number, table, choose(table), settings.fill_down) for number, table in enumerate(filled)]
        if not self._parts:
            raise self.no_rows()
        _require_same_columns(self._parts)
        self._optional = optional
        left_out = [note for role in optional if (note := _add_optional(role, self._parts, settings))]
        self._reader = RoleReader(self._parts, settings, optional)
        self.schema, self.columns = self._reader.schema, self._reader.columns
        empty = [f"{table.name} is empty." for table in source.tables if not table.headers]
        self.notes = source.notes + empty + left_out + self._reader.notes

    @classmethod
    def of_events(cls, source: Source, settings: LogSettings, filter_roles: Collection[str]) -> Self:
        filter_roles = [*filter_roles, *[WEIGHT] * bool(settings.weight_col)]
        optional = [role for role in (QUANTITY, PRICE) if role not in filter_roles]
        if tables := [table for table in source.tables if table.headers]:
            columns = log_columns(tables[0], settings, set(filter_roles) - {EVENT})
            taken = [headers[0] for headers in columns.values() if len(headers) == 1]
            settings = with_telling_columns(tables, taken, settings, has_time=TIME in columns)
        return cls(source, settings, lambda table: log_columns(table, settings, filter_roles), optional)

    @property
    def size(self) -> int:
        """Of its files, in bytes."""
        return sum(file.size for file in self._files)

    @property
    def snapshots(self) -> dict[str, str]:
        """At which its warehouses' tables are read."""
        return {each.name: each.snapshot for each in self._files if isinstance(each, Warehouse)}

    def fingerprint(self, map_: Map = map, *, amounts: bool = True) -> str:
        """A digest of the files' bytes in reading order, or of the frame's columns that are in use.

        Without `amounts` it is that of format version 1, which read no price, and only a quantity's sign for a filter.
        """
        unread = () if amounts else self._optional
        digest = hashlib.sha256(b"".join(map_(methodcaller("digest"), self._files)))
        for part in self._parts:
            for header in (
                header for role, headers in part.columns.items() if role not in unread for header in headers
            ):
                if header in part.table.partition and header not in part.table.own_headers:
                    digest.update(json.dumps(part.table.partition[header]).encode())
        if self._is_frame:
            schema = pl.Schema({role: dtype for role, dtype in self.schema.items() if role not in unread})
            columns = [pl.col(role).sign() if role == QUANTITY and not amounts else role for role in schema]
            digest.update(str(schema).encode())
            for batch in self.batches():
                digest.update(batch.select(columns).write_csv(include_header=False).encode())
        return digest.hexdigest()

    def repaired(self, repairs: IdRepairs) -> Self:
        (log := copy.copy(self))._repairs = repairs
        log.schema = repairs.apply(pl.DataFrame(schema=self._reader.schema)).schema
        return log

    def until(self, day: date | None) -> Self:
        """With no row of a later day."""
        if day and self.schema.get(TIME) != pl.Datetime:
            raise InputError("data.until is a date, but the log has none. Name their column with --time-col.")
        (log := copy.copy(self))._last_day = day
        return log

    def split(self, shares: Callable[[Sequence[Any]], Sequence[Sequence[Any]]]) -> list[Self]:
        """Logs that each read one of the `shares` of the tables, by the same rules."""
        logs = []
        for parts in shares(self._parts):
            logs.append(log := copy.copy(self))
            log._parts, log._files, log.notes = list(parts), [], list(self.notes)
        return logs

    def batches(self, *, may_be_empty: bool = False) -> Iterator[pl.DataFrame]:
        """Every event, in file order. A missing id or time is null."""
        pending: list[pl.DataFrame] = []
        rows = 0
        for chunk in self.chunks():
            if pending and rows + chunk.height > BATCH_ROWS:
                yield pl.concat(pending)
                pending, rows = [], 0
            pending.append(chunk)
            rows += chunk.height
        if pending:
            yield pl.concat(pending)
        elif not may_be_empty:
            raise self.no_rows()

    def chunks(self) -> Iterator[pl.DataFrame]:
        """As `batches`, but in the sizes in which the files are read."""
        for part in self._parts:
            rows = 0
            for chunk in part.chunks():
                events, rows = self._reader.read(part, chunk, self.notes), rows + chunk.height
                if self._last_day:
                    events = events.remove(pl.col(TIME).dt.date() > self._last_day)
                if len(events):
                    yield self._repairs.apply(events)
            notes = part.table.notes if rows else [f"{part.table.name} has a header but no rows."]
            self.notes += [note for note in notes if note not in self.notes]

    def no_rows(self) -> InputError:
        if self._last_day:
            return InputError(f"The log has no row up to {self._last_day}. Check data.until.")
        others = f", nor have the other {len(self.files) - 1} files" if len(self.files) > 1 else ""
        return InputError(f"{self.files[0]} is empty: it has no rows{others}. Give a table with a row for each event.")


def open_log(given: Any, settings: LogSettings, scratch: Path, filter_roles: Collection[str] = ()) -> Log:
    """Paths or a frame. It must have the `filter_roles`, and ratings are read only if they are among those."""
    return Log.of_events(Source.of_log(given, settings, scratch), settings, filter_roles)


def open_queries(given: Any, settings: LogSettings, scratch: Path) -> Log:
    """Paths or a frame of queries, their items and perhaps users. The run's `settings` serve only as fallbacks."""
    source = Source.open(given, settings.expected_names([QUERY, ITEM, TIME]), Layout(), settings.encoding, scratch)
    return Log(source, replace(settings, missing=None), lambda table: query_columns(table, settings), [USER, EVENT])


def open_recent_events(given: Any, settings: LogSettings, scratch: Path) -> Log:
    """Paths or a frame of users and items, whose columns have plain names or those of the run's log."""

    def columns(table: Table) -> Columns:
        roles = [USER, ITEM, TIME, BASKET, EVENT, STATUS, QUANTITY, PRICE]
        found = {role: [header] for role in roles if (header := column_like_logs(table, role, settings))}
        for role in {USER, ITEM} - found.keys():
            raise missing_column(table, role, "Recent events need columns named user and item.")
        return found

    source = Source.open(given, settings.expected_names([USER, ITEM, TIME]), Layout(), settings.encoding, scratch)
    return Log(source, settings, columns, [])


def _add_optional(role: str, parts: Sequence[Part], settings: LogSettings) -> str | None:
    """Give every part its column for `role`, or else say why not."""
    try:
        found = [optional_column(part.table, role, settings) for part in parts]
    except InputError as error:
        if role == QUANTITY or (role == PRICE and settings.price_col):  # with no quantity, returns would be purchases
            raise
        return f"Warning: no {role} is read. {error}"
    if role != QUANTITY and len({header and fold(header) for header in found}) > 1:
        return f"Warning: no {role} is read, since the files do not all have the same column for it."
    for part, header in zip(parts, found, strict=True):
        if header:
            if role not in (USER, EVENT):
                part.table.allow_mixed_types(header)
            part.columns[role] = [header]
    return None


def _require_same_columns(parts: Sequence[Part]) -> None:
    holders = {role: part for part in parts for role in part.columns}
    for part in parts:
        for role, holder in holders.items():
            if role not in part.columns:
                raise InputError(
                    f"{part.table.name} has no {role} column, but {holder.table.name} has one. "
                    "Add it, or leave that file out."
                )
            ours, theirs = part.columns[role][0], holder.columns[role][0]
            if fold(ours) != fold(theirs):
                raise InputError(
                    f"The {role} is {ours!r} in {part.table.name}, but {theirs!r} in {holder.table.name}. "
                    f"Give them one name, or choose a column that both have with {flag_for(role)}."
                )
