"""A query's rows. One statement copies them to the disk, so that all that reads them sees one snapshot."""

import hashlib
import secrets
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from distrec.data.preparing.hashing import stable_hash
from distrec.data.reading.files import File
from distrec.data.reading.formats.table import CHUNK_ROWS
from distrec.data.reading.formats.warehouse import DAY, ROWS, Warehouse
from distrec.runtime.databases import POSTGRES, SQLITE, Database, identifier
from distrec.runtime.errors import InputError
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location

_POSTGRES_TYPE = b"ADBC:postgresql:typname"  # marks a type that Arrow lacks


def open_query(database: Database, sql: str | None, scratch: Path) -> "Query":
    """`sql` serves where the URI names no table and has no query of its own."""
    if database.system not in (POSTGRES, SQLITE):
        raise InputError(f"{database.name} cannot be read as a table. Give files, a lakehouse, PostgreSQL or SQLite.")
    if database.file and not database.file.is_file():
        raise InputError(f"{database.file} does not exist. Check the path.")
    query = database.sql or (database.table and f"SELECT * FROM {identifier(*database.table.split('.'))}") or sql
    if not query:
        raise InputError(f"{database.name} names no rows. Add ?table=NAME or ?sql=QUERY or, for a log, set log.sql.")
    return (Postgres if database.system == POSTGRES else Sqlite)(database, query, scratch)


class Query(Warehouse):
    def __init__(self, database: Database, query: str, scratch: Path) -> None:
        self.name, self.kind = database.name, f"a query in {database.system}"
        self._database, self._scratch = database, scratch
        self._from = f"FROM (\n{query.strip().rstrip(';')}\n) AS q"
        self._selected, schema = self._describe()
        self._set_schema(schema)

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._copy[0].size

    @property
    def snapshot(self) -> str:
        return f"digest {self.digest().hex()[:12]}"

    def digest(self) -> bytes:
        """Of the rows in any order, since a database keeps none."""
        return hashlib.sha256(repr((self._from, *self._copy[1:])).encode()).digest()

    def rows_by_day(self, header: str) -> pl.DataFrame:
        query = f"SELECT {self._day(header)}, count(*) {self._from}{self._where()} GROUP BY 1"
        schema = pl.Schema({DAY: pl.String, ROWS: pl.Int64})
        return pl.concat([schema.to_frame(), *self._fetch(query, schema)])

    def reading(self) -> AbstractContextManager[None]:
        return self._database.failing("read", pa.ArrowException, pl.exceptions.PolarsError, OSError)

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._copy[0].path, glob=False, hive_partitioning=False)

    @cached_property
    def _copy(self) -> tuple[File, int, int]:
        """With the number of its rows, and the sum of their hashes."""
        schema, path = pl.Schema(self._schema), self._scratch / f"query-{secrets.token_hex(4)}.parquet"
        limit, rows, hashes = f" LIMIT {self.most_rows}" * bool(self.most_rows), 0, 0
        with naming_full_disk(), pq.ParquetWriter(path, schema.to_frame().to_arrow().schema) as writer:
            for chunk in self._fetch(f"SELECT {', '.join(self._selected)} {self._from}{self._where()}{limit}", schema):
                writer.write_table(chunk.to_arrow())
                rows += len(chunk)
                hashes += int(stable_hash(chunk.to_struct().struct.json_encode()).sum(dtype=np.uint64))
        return File(Location.parse(path), "utf-8"), rows, hashes

    def _where(self) -> str:
        if not self.days:
            return ""
        header, start, stop = self.days
        midnight, column = " 00:00+00" * (self.dtype_of(header) == pl.Datetime), identifier(header)
        bounds = [f"{column} {sign} '{day}{midnight}'" for sign, day in ((">=", start), ("<", stop)) if day]
        return f" WHERE {' AND '.join(bounds)} OR {column} IS NULL"

    def _day(self, header: str) -> str:
        return f"substr({identifier(header)}, 1, 10)"

    @abstractmethod
    def _describe(self) -> tuple[list[str], pl.Schema]:
        """What selects each column in a type that Polars has, and those types."""

    @abstractmethod
    def _fetch(self, query: str, schema: pl.Schema) -> Iterator[pl.DataFrame]: ...


class Postgres(Query):
    def _describe(self) -> tuple[list[str], pl.Schema]:
        fields = self._fields("*")
        if repeated := [name for name in fields.names if fields.names.count(name) > 1]:
            raise InputError(f"The query on {self.name} has two columns named {repeated[0]!r}. Select only one.")
        selected = [identifier(each.name) + _plain_type(each) for each in fields]
        return selected, pl.DataFrame(self._fields(", ".join(selected)).empty_table()).schema

    def _fields(self, selected: str) -> pa.Schema:
        with self._database.connect() as connection, connection.cursor() as cursor:
            return cursor.adbc_execute_schema(f"SELECT {selected} {self._from}")

    def _fetch(self, query: str, schema: pl.Schema) -> Iterator[pl.DataFrame]:
        with self._database.connect() as connection, connection.cursor() as cursor, self.reading():
            cursor.execute("BEGIN READ ONLY")
            for batch in cursor.execute(query).fetch_record_batch():
                if batch.num_rows:
                    yield pl.DataFrame(batch.rename_columns(schema.names()))

    def _day(self, header: str) -> str:
        if (dtype := self.dtype_of(header)) == pl.String:
            return super()._day(header)
        zone = " AT TIME ZONE 'UTC'" * bool(isinstance(dtype, pl.Datetime) and dtype.time_zone)
        return f"to_char(({identifier(header)}{zone})::date, 'YYYY-MM-DD')"


def _plain_type(field: pa.Field) -> str:
    """A cast for what would arrive as bytes, such as a UUID or an enum. A decimal must not be read as text is."""
    if pa.types.is_list(field.type):
        return f"{cast}[]" if (cast := _plain_type(field.type.value_field)) else ""
    own_type = (field.metadata or {}).get(_POSTGRES_TYPE)
    if own_type == b"numeric":
        return "::float8"
    is_plain = pa.types.is_string(field.type) or (pa.types.is_primitive(field.type) and not _is_span(field.type))
    return "" if is_plain and not own_type else "::text"


def _is_span(dtype: pa.DataType) -> bool:
    return pa.types.is_interval(dtype) or pa.types.is_duration(dtype)


class Sqlite(Query):
    """Its values each have a type of their own, so a column's is the widest that it holds."""

    def _describe(self) -> tuple[list[str], pl.Schema]:
        with self._database.connect() as connection:
            names = [each[0] for each in connection.execute(f"SELECT * {self._from} LIMIT 0").description]
            widest = ", ".join(f"max(instr('integer real text blob', typeof({identifier(each)})))" for each in names)
            places = connection.execute(f"SELECT {widest} {self._from}").fetchone()
        kinds: dict[int, tuple[str, Any]] = {1: ("{}", pl.Int64), 9: ("{}", pl.Float64)}
        kinds[19] = "nullif(lower(hex({})), '')", pl.String
        chosen = [kinds.get(place, ("CAST({} AS TEXT)", pl.String)) for place in places]
        selected = [form.format(identifier(name)) for name, (form, _) in zip(names, chosen, strict=True)]
        return selected, pl.Schema({name: dtype for name, (_, dtype) in zip(names, chosen, strict=True)})

    def _fetch(self, query: str, schema: pl.Schema) -> Iterator[pl.DataFrame]:
        with self._database.connect() as connection, self.reading():
            cursor = connection.execute(query)
            while rows := cursor.fetchmany(CHUNK_ROWS // 5):
                yield pl.DataFrame(rows, schema, orient="row")
