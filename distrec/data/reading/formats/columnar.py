"""Parquet files, and Polars, pandas and Arrow frames."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from distrec.data.reading.files import EXPORT_AGAIN, File, reading
from distrec.data.reading.formats.nested import Nested
from distrec.data.reading.formats.table import CHUNK_ROWS, Table
from distrec.runtime.errors import InputError

PARQUET = b"PAR1"  # begins and ends such a file
_FRAME = "The frame"
_ROWS_TYPED = 1000


class Scanned(Nested):
    """What Polars reads lazily."""

    _first_rows: int | None = None

    def _first_chunks(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        (first := copy(self))._first_rows = rows
        return first.chunks(headers)

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        for first, count in self._spans() if self._first_rows is None else [(0, self._first_rows)]:
            rows = self._select(self._scan().slice(first, count), headers)
            yield from rows.collect_batches(chunk_size=CHUNK_ROWS, engine="streaming")

    def _spans(self) -> Iterable[tuple[int, int | None]]:
        """The first row and the length of each scan."""
        return [(0, None)]

    @abstractmethod
    def _scan(self) -> pl.LazyFrame: ...


class Parquet(Scanned):
    """The columns come from the footer alone, so that a remote file is fetched only by the node that reads it."""

    kind = "Parquet"

    def __init__(self, file: File) -> None:
        with file.open() as source:
            end = source.read_at(8, max(source.size() - 8, 0))
            if not end.endswith(PARQUET):
                raise InputError(f"{file.name} does not end as Parquet does. {EXPORT_AGAIN}")
            length = int.from_bytes(end[:4], "little") + 8
            footer = PARQUET + source.read_at(length, max(source.size() - length, 0))
        self._file, self.name = file, file.name
        self._set_schema(pl.scan_parquet(footer).collect_schema())
        self._group_sizes = list[int]()
        with suppress(pa.ArrowException, OSError):  # Polars reads a few types that Arrow refuses
            metadata = pq.read_metadata(pa.BufferReader(footer))
            self._group_sizes = [metadata.row_group(each).num_rows for each in range(metadata.num_row_groups)]
        # Polars gives a UUID as its 16 bytes.
        may_be_uuids = [name for name, dtype in self._schema.items() if dtype in (pl.Binary, pl.Extension)]
        leaves = pq.read_metadata(pa.BufferReader(footer)).schema if may_be_uuids else []
        self._uuids = {leaf.path for leaf in leaves if leaf.logical_type.type == "UUID"}

    def _dtype_of(self, header: str) -> pl.DataType:
        return pl.String() if header in self._uuids else super()._dtype_of(header)

    def _spans(self) -> Iterator[tuple[int, int | None]]:
        """Whole row groups. In one scan Polars would decode many ahead, which takes gigabytes where they are large."""
        first = count = 0
        for size in self._group_sizes:
            if count and count + size > 4 * CHUNK_ROWS:
                yield first, count
                first, count = first + count, 0
            count += size
        yield first, None

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._file.path, glob=False, hive_partitioning=False)

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        for chunk in super()._read(headers):
            yield chunk.with_columns(uuid_text(pl.lit(chunk[each].ext.storage())) for each in self._uuids & {*headers})


class PolarsFrame(Scanned):
    name, kind = _FRAME, "a frame"

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame.lazy()
        self._set_schema(frame.collect_schema())

    def _scan(self) -> pl.LazyFrame:
        return self._frame


class PandasFrame(Nested):
    """Only the columns in use are converted, since the others may hold any Python object."""

    name, kind = _FRAME, "a frame"

    def __init__(self, frame: Any) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = frame.reset_index(levels) if levels else frame
        self._names = [str(header) for header in self._frame.columns]
        self._converted: dict[str, pl.Series] = {}
        schema: dict[str, pl.DataType] = dict.fromkeys(self._names, pl.Null())
        for name in self._names:
            with suppress(InputError):  # the first rows show which columns have fields
                schema[name] = _converted(name, self._values(name).head(_ROWS_TYPED)).dtype
        self._set_schema(schema)
        self.own_headers[: len(schema)] = self._names  # among which a name may be repeated

    def _first_chunks(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        return PandasFrame(self._frame.head(rows)).chunks(headers)

    def allow_mixed_types(self, header: str) -> None:
        try:
            self._column(self._paths[header][0])
        except InputError:
            self._converted[header] = pl.Series(header, pa.array(self._values(header).astype("string")))

    def _values(self, header: str) -> Any:
        return self._frame.iloc[:, self._names.index(header)]

    def _dtype_of(self, header: str) -> pl.DataType:
        return self._column(header).dtype if header in self._names else super()._dtype_of(header)

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        columns = pl.LazyFrame([self._column(name) for name in self._schema_for(headers)])
        return self._select(columns, headers).collect().iter_slices(CHUNK_ROWS)

    def _column(self, name: str) -> pl.Series:
        if name not in self._converted:
            self._converted[name] = _converted(name, self._values(name))
        return self._converted[name]


def _converted(name: str, values: Any) -> pl.Series:
    with reading(f"the frame's column {name!r}", "Give it one type, as with astype('string').", [TypeError]):
        try:
            return pl.Series(name, pa.array(values))
        except OverflowError:  # Python's integers, beyond 64 bits
            return pl.Series(name, pa.array(values.astype("string")))


def is_frame(given: object) -> bool:
    """A series is none, though it too is an Arrow stream."""
    return isinstance(given, pl.LazyFrame) or hasattr(given, "columns") or hasattr(given, "read_next_batch")


def frame_table(frame: Any) -> Table:
    with reading("the frame", "Check its columns."):
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            return PolarsFrame(frame)
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            return PandasFrame(frame)
        if hasattr(frame, "__arrow_c_stream__"):
            return PolarsFrame(pl.DataFrame(frame))
    raise InputError(f"A table cannot be a {type(frame).__name__}. Give paths, or a Polars, pandas or Arrow frame.")


def uuid_text(values: pl.Expr) -> pl.Expr:
    return values.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
