"""A user's event log or queries, as batches with our column names and one type for each."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import polars as pl

from distrec._data.columns import Columns, LogSettings, log_columns, query_columns
from distrec._data.headers import Layout
from distrec._data.ids import clean_ids, common_id_dtype, id_dtype
from distrec._data.sources import File, find_files
from distrec._data.spread import Map
from distrec._data.tables import Table, frame_table, open_table
from distrec._data.times import choose_reader
from distrec._errors import InputError
from distrec._schema import ITEM, QUERY, RATING, TIME

__all__ = ["Log", "LogSettings", "open_log", "open_queries"]

BATCH_ROWS = 1_000_000


class Log:
    """Tables read as one. `notes` is complete once `batches` is exhausted."""

    def __init__(
        self,
        tables: list[Table],
        files: list[File],
        notes: list[str],
        settings: LogSettings,
        choose: Callable[[Sequence[str], str, LogSettings], Columns],
    ) -> None:
        self.files = [table.name for table in tables]
        self.notes = notes + [f"{table.name} is empty." for table in tables if not table.headers]
        self._files = files
        self._parts = [(table, choose(table.headers, table.name, settings)) for table in tables if table.headers]
        if not self._parts:
            raise self.no_rows()
        self._check_roles()
        self.columns = {role: [header.strip() for header in headers] for role, headers in self._parts[0][1].items()}
        self.schema = pl.Schema(
            {role: pl.Float64() if role == RATING else self._id_dtype(role) for role in self.columns if role != TIME}
        )
        if TIME in self.columns:
            times = (
                (table.name, chunk.to_series())
                for table, columns in self._parts
                for chunk in table.chunks(columns[TIME])
            )
            self._times = choose_reader(times, settings.time_format, is_fallback=QUERY in self.columns)
            self.schema[TIME] = self._times.dtype
            self.notes.append(f"Times were read as {self._times.description}.")

    def fingerprint(self, map_: Map = map) -> str:
        """A digest of the files' bytes in reading order, or of the frame's columns that are in use."""
        digest = hashlib.sha256(b"".join(map_(File.digest, self._files)))
        if not self._files:
            digest.update(str(self.schema).encode())
            for batch in self.batches():
                digest.update(batch.write_csv(include_header=False).encode())
        return digest.hexdigest()

    def split(self, shares: Callable[[Sequence[Any]], Sequence[Sequence[Any]]]) -> list[Self]:
        """Logs that each read one of the `shares` of the tables, by the same rules."""
        logs = []
        for parts in shares(self._parts):
            logs.append(log := copy.copy(self))
            log._parts, log._files, log.notes = list(parts), [], list(self.notes)
        return logs

    def batches(self, *, may_be_empty: bool = False) -> Iterator[pl.DataFrame]:
        """Every row, in file order. A missing id or time is null."""
        pending: list[pl.DataFrame] = []
        rows = 0
        for chunk in self._chunks():
            if pending and rows + chunk.height > BATCH_ROWS:
                yield pl.concat(pending)
                pending, rows = [], 0
            pending.append(chunk)
            rows += chunk.height
        if pending:
            yield pl.concat(pending)
        elif not may_be_empty:
            raise self.no_rows()

    def _chunks(self) -> Iterator[pl.DataFrame]:
        for table, columns in self._parts:
            has_rows = False
            for chunk in table.chunks([header for headers in columns.values() for header in headers]):
                has_rows = True
                yield pl.DataFrame({role: self._column(role, chunk, columns, table) for role in self.schema})
            if not has_rows and (note := f"{table.name} has a header but no rows.") not in self.notes:
                self.notes.append(note)

    def _column(self, role: str, chunk: pl.DataFrame, columns: Columns, table: Table) -> pl.Series:
        headers = columns[role]
        if role == TIME:
            return self._times.read(chunk[headers[0]], table.name)
        if role == RATING:
            return _ratings(chunk[headers[0]], _describe(headers[0], table))
        if len(headers) == 1:
            return clean_ids(chunk[headers[0]], _describe(headers[0], table)).cast(self.schema[role])
        # A day is the same part of a key however it is spelled.
        parts = [
            self._times.read(chunk[header], table.name).to_physical()
            if [header] == columns.get(TIME)
            else clean_ids(chunk[header], _describe(header, table))
            for header in headers
        ]
        # Each part follows its length, so that ("a:b", "c") and ("a", "b:c") differ.
        texts = [part.cast(pl.String) for part in parts]
        pieces = [pl.lit(piece) for text in texts for piece in (text.str.len_bytes(), text)]
        return pl.select(pl.concat_str(pieces, separator=":")).to_series()

    def _id_dtype(self, role: str) -> pl.DataType:
        dtypes = [
            id_dtype(table.dtype_of(header), _describe(header, table))
            for table, columns in self._parts
            for header in columns[role]
            if table.dtype_of(header) != pl.Null
        ]
        return common_id_dtype(dtypes) if len(self.columns[role]) == 1 else pl.String()

    def _check_roles(self) -> None:
        holders = {role: table for table, columns in self._parts for role in columns}
        for table, columns in self._parts:
            for role in holders:
                if role not in columns:
                    raise InputError(
                        f"{table.name} has no {role} column, but {holders[role].name} has one. "
                        "Add it, or leave that file out."
                    )

    def no_rows(self) -> InputError:
        others = f", nor have the other {len(self.files) - 1} files" if len(self.files) > 1 else ""
        return InputError(f"{self.files[0]} is empty: it has no rows{others}. Give a table with a row for each event.")


def open_log(source: Sequence[str] | pl.DataFrame | pl.LazyFrame | Any, settings: LogSettings, scratch: Path) -> Log:
    """Open files, or a Polars, pandas or Arrow frame, with items and baskets or users. `scratch` takes copies."""
    if not isinstance(source, Sequence | os.PathLike):
        return Log([frame_table(source)], [], [], settings, log_columns)
    names = [named or role for role, named in settings.named_columns().items()]
    expected = names + [part for name in names for part in name.split(",")]
    layout = Layout(settings.separator, settings.column_names, settings.skip_lines)
    return Log(*_open_tables(source, expected, layout, settings.encoding, scratch), settings, log_columns)


def open_queries(source: Sequence[str], settings: LogSettings, scratch: Path) -> Log:
    """Open files of queries and their items. `settings` are the run's, and serve only as fallbacks."""
    expected = [QUERY, ITEM, TIME, settings.item_col or ITEM, settings.time_col or TIME]
    return Log(*_open_tables(source, expected, Layout(), settings.encoding, scratch), settings, query_columns)


def _open_tables(
    source: Sequence[Any] | os.PathLike[str], expected: list[str], layout: Layout, encoding: str, scratch: Path
) -> tuple[list[Table], list[File], list[str]]:
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("A log cannot be a list of rows. Give paths, or a Polars, pandas or Arrow frame.")
    files, notes = find_files([os.fspath(path) for path in paths], encoding, scratch)
    return [open_table(file, expected, layout) for file in files], files, notes


def _ratings(values: pl.Series, what: str) -> pl.Series:
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    text = values.cast(pl.String).str.strip_chars().replace("", None)
    numbers = text.str.replace(r"^(\d+),(\d\d?)$", "${1}.${2}").cast(pl.Float64, strict=False)  # a decimal comma
    if len(unreadable := text.filter(numbers.is_null()).drop_nulls()):
        raise InputError(f"{what} holds {unreadable[0]!r}, which is not a number. Mend it, or set log.rating_col.")
    return numbers.fill_nan(None)


def _describe(header: str, table: Table) -> str:
    return f"{table.name}'s column {header.strip()!r}"
