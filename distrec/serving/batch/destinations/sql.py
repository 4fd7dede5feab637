"""Lists as a table, whose rows one transaction replaces. The table stays, and so do its grants, views and indexes."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import polars as pl

from distrec.data.schema import QUERY
from distrec.runtime.databases import Database, identifier
from distrec.runtime.errors import InputError
from distrec.serving.batch.destinations.base import Destination

DEFAULT_TABLE = "distrec_lists"
_TEXT = "text"
_TYPES: dict[str, Any] = {"bigint": pl.Int64, "real": pl.Float32, "date": pl.Date, _TEXT: pl.String}


class SqlLists(Destination):
    def __init__(self, database: Database) -> None:
        self.name, self._database = database.name, database
        self._path = (database.table or DEFAULT_TABLE).split(".", 1)  # any schema, and the table
        self._table = identifier(*self._path)

    def check(self) -> None:
        with self._cursor() as cursor:
            self._columns_of_lists(cursor)

    def replace(self, parts: Iterator[pl.DataFrame]) -> None:
        first = next(parts)
        wanted = {name: _type_for(dtype) for name, dtype in first.schema.items()}
        with self._cursor() as cursor, self._transaction(cursor) as columns:
            if not columns:
                listed = ", ".join(f"{identifier(name)} {kind}" for name, kind in wanted.items())
                cursor.execute(f"CREATE TABLE {self._table} ({listed})")
                cursor.execute(f"CREATE INDEX {identifier(f'{self._path[-1]}_by_query')} ON {self._table} ({QUERY})")
            for name, kind in wanted.items() if columns else ():
                if name not in columns:
                    cursor.execute(f"ALTER TABLE {self._table} ADD COLUMN {identifier(name)} {kind}")
                elif columns[name] not in (kind, _TEXT):
                    raise InputError(f"{self.name} has {name} as {columns[name]}, but the lists need {kind}. Alter it.")
            cursor.execute(f"DELETE FROM {self._table}")
            for part in chain([first], parts):
                self._insert(cursor, part.cast({name: _TYPES[columns.get(name, wanted[name])] for name in wanted}))

    def erase(self, queries: list[str]) -> int:
        with self._cursor() as cursor:
            with self._transaction(cursor) as columns:
                if not columns:
                    return 0
                rows = f"FROM {self._table} WHERE CAST({QUERY} AS text) IN ({self._each_of_json})"
                (found,) = cursor.execute(f"SELECT count(DISTINCT {QUERY}) {rows}", [json.dumps(queries)]).fetchone()
                cursor.execute(f"DELETE {rows}", [json.dumps(queries)])
            self._clear_old_rows(cursor)
        return found

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with self._database.connect(writing=True) as connection, closing(connection.cursor()) as cursor:
            yield cursor

    @contextmanager
    def _transaction(self, cursor: Any) -> Iterator[dict[str, str]]:
        """It bars other writers, but no reader. If it fails, closing the connection rolls it back."""
        self._begin(cursor)
        yield self._columns_of_lists(cursor)
        cursor.execute("COMMIT")

    def _columns_of_lists(self, cursor: Any) -> dict[str, str]:
        """Their types, by name. Empty where there is no table."""
        if columns := {name: kind.lower() for name, kind in self._columns(cursor)}:
            self.require_lists(columns)
        return columns

    _each_of_json: str  # a query for the values in its one parameter

    @abstractmethod
    def _columns(self, cursor: Any) -> list[tuple[str, str]]: ...

    @abstractmethod
    def _begin(self, cursor: Any) -> None: ...

    @abstractmethod
    def _insert(self, cursor: Any, rows: pl.DataFrame) -> None: ...

    @abstractmethod
    def _clear_old_rows(self, cursor: Any) -> None: ...


class PostgresLists(SqlLists):
    _each_of_json = "SELECT json_array_elements_text($1::text::json)"

    def _columns(self, cursor: Any) -> list[tuple[str, str]]:
        query = "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = to_regclass($1)"
        return cursor.execute(query, [self._table]).fetchall()

    def _begin(self, cursor: Any) -> None:
        cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        if self._columns(cursor):
            cursor.execute(f"LOCK TABLE {self._table} IN EXCLUSIVE MODE")

    def _insert(self, cursor: Any, rows: pl.DataFrame) -> None:
        cursor.adbc_ingest(self._path[-1], rows.to_arrow(), "append", db_schema_name=[None, *self._path][-2])

    def _clear_old_rows(self, cursor: Any) -> None:
        cursor.execute(f"VACUUM {self._table}")


class SqliteLists(SqlLists):
    _each_of_json = "SELECT value FROM json_each(?)"

    def check(self) -> None:
        """Without making the file."""
        file = self._database.file
        assert file
        if not file.parent.is_dir():
            raise InputError(f"Cannot write to {self.name}: {file.parent} is no folder.")
        if file.exists():
            super().check()

    def _columns(self, cursor: Any) -> list[tuple[str, str]]:
        return cursor.execute("SELECT name, type FROM pragma_table_info(?)", self._path[-1:]).fetchall()

    def _begin(self, cursor: Any) -> None:
        if not cursor.execute("PRAGMA page_count").fetchone()[0]:  # in a new file, readers never wait for a writer
            cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA secure_delete = ON")  # or replaced lists stay in free pages, where none can erase them
        cursor.execute("BEGIN IMMEDIATE")

    def _insert(self, cursor: Any, rows: pl.DataFrame) -> None:
        names, marks = ", ".join(map(identifier, rows.columns)), ", ".join("?" * rows.width)
        values = rows.with_columns(pl.selectors.date().cast(pl.String)).iter_rows()
        cursor.executemany(f"INSERT INTO {self._table} ({names}) VALUES ({marks})", values)

    def _clear_old_rows(self, cursor: Any) -> None:
        if cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise InputError(f"A reader of {self.name} keeps its old rows in use. Run this again once that has ended.")


def _type_for(dtype: pl.DataType) -> str:
    if dtype.is_integer() and dtype != pl.UInt64:
        return "bigint"
    return "real" if dtype.is_float() else "date" if dtype == pl.Date else _TEXT
