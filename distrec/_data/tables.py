"""CSV, Parquet, JSON Lines and frames, each as named columns that are read a chunk at a time."""

import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from distrec._data.delimited import BLANKS, CHUNK_BYTES, Delimited
from distrec._data.headers import Header, Layout, find_header, given_header
from distrec._data.sources import File, reading
from distrec._errors import InputError

CHUNK_ROWS = 250_000
HEAD_BYTES = 1 << 20
PARQUET = b"PAR1"  # begins and ends such a file
FORMATS = "Save the table as CSV, Parquet or JSON Lines."
NOT_A_NUMBER = re.compile(rb'"(?<!\\"):\s*(NaN|-?Infinity)(?=\s*[,}])')  # not JSON, but Python writes them


@dataclass(frozen=True)
class Table:
    name: str
    headers: list[str]
    dtype_of: Callable[[str], pl.DataType]
    read: Callable[[list[str]], Iterator[pl.DataFrame]]
    header: Header | None = None  # of delimited text only

    def chunks(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        """These columns in row order. No chunk is empty."""
        with reading(self.name):
            yield from (chunk for chunk in self.read(list(dict.fromkeys(headers))) if chunk.height)


def open_table(file: File, expected: Collection[str], layout: Layout | None = None) -> Table:
    """Tell a file's format from its content. The `expected` names tell a header from a title above it."""
    with reading(file.name):
        if file.starts_with(b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{file.name} is an Excel workbook or a zip archive, which cannot be read. {FORMATS}")
        if file.starts_with(PARQUET) or file.name.lower().endswith(".parquet"):
            return _parquet_table(file)
        with file.open_utf8() as stream:
            head = stream.read(HEAD_BYTES)
        if re.match(rb"\s*\[\s*\{", head):
            raise InputError(f"{file.name} is one JSON array. Save it as JSON Lines, with one object a line.")
        lines = head.splitlines(keepends=True)
        if len(head) == HEAD_BYTES and len(lines) > 1:
            lines.pop()  # it may end in the middle of a character
        if head.count(0) > len(head) // 4:  # UTF-16 with no byte-order mark passes for UTF-8
            raise UnicodeError
        if re.match(rb'\s*\{\s*["}]', head):
            return _json_table(file, [line.decode() for line in lines])
        return _delimited_table(file, lines, expected, layout or Layout())


def frame_table(frame: Any) -> Table:
    """A Polars, pandas or Arrow frame."""
    name = "The frame"
    with reading(name, "Check its columns."):
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            return _lazy_table(name, frame.collect_schema(), frame.lazy)
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            return _pandas_table(name, frame)
        if hasattr(frame, "__arrow_c_stream__"):
            return frame_table(pl.DataFrame(frame))
    raise InputError(f"A log cannot be a {type(frame).__name__}. Give paths, or a Polars, pandas or Arrow frame.")


def _delimited_table(file: File, head: list[bytes], expected: Collection[str], layout: Layout) -> Table:
    skipped = layout.skip_lines or 0
    text = [line.decode() for line in head[skipped:]]  # a skipped header may be in any encoding
    header = given_header(text, layout, file.name) if layout.names else find_header(text, expected, layout.separator)
    rows = Delimited(file, header, sum(map(len, head[: skipped + header.end])))
    has_text = any(line.strip(BLANKS) for line in head[skipped:])
    return Table(file.name, header.names if has_text else [], lambda _: pl.String(), rows.chunks, header)


def _parquet_table(file: File) -> Table:
    """The columns come from the footer alone, so that a remote file is fetched only by the node that reads it."""
    with file.open() as source:
        end = source.read_at(8, max(source.size() - 8, 0))
        length = int.from_bytes(end[:4], "little") + 8 if end.endswith(PARQUET) else 8
        footer = source.read_at(length, max(source.size() - length, 0))
    schema = pl.scan_parquet(PARQUET + footer).collect_schema()
    return _lazy_table(file.name, schema, lambda: pl.scan_parquet(file.path, glob=False, hive_partitioning=False))


def _lazy_table(name: str, schema: pl.Schema, scan: Callable[[], pl.LazyFrame]) -> Table:
    def read(headers: list[str]) -> Iterator[pl.DataFrame]:
        return scan().select(pl.selectors.by_name(headers)).collect_batches(chunk_size=CHUNK_ROWS, engine="streaming")

    return Table(name, schema.names(), schema.__getitem__, read)


def _pandas_table(name: str, frame: Any) -> Table:
    """Only the columns in use are converted, since the others may hold any Python object."""
    headers = [str(header) for header in frame.columns]
    converted: dict[str, pl.Series] = {}

    def column(header: str) -> pl.Series:
        if header not in converted:
            with reading(f"the frame's column {header!r}", "Give it one type, as with astype('string')."):
                converted[header] = pl.Series(header, pa.array(frame.iloc[:, headers.index(header)]))
        return converted[header]

    def read(chosen: list[str]) -> Iterator[pl.DataFrame]:
        return pl.DataFrame([column(header) for header in chosen]).iter_slices(CHUNK_ROWS)

    return Table(name, headers, lambda header: column(header).dtype, read)


def _json_table(file: File, head: list[str]) -> Table:
    cure = "JSON Lines has one whole object on each line."
    kinds: dict[str, set[type]] = {}
    with reading(file.name, cure):
        for row in (json.loads(line, parse_constant=lambda _: None) for line in head if line.strip()):
            for key, value in row.items() if isinstance(row, dict) else ():
                kinds.setdefault(key, set()).add(type(value))

    def dtype_of(key: str) -> pl.DataType:
        # Integers are read as text, which is exact at any size and lets 85123A follow them.
        if kinds[key] & {list, dict}:
            return pl.List(pl.String)
        return pl.Float64() if float in kinds[key] and str not in kinds[key] else pl.String()

    def read(keys: list[str]) -> Iterator[pl.DataFrame]:
        with reading(file.name, cure), io.BufferedReader(file.open_utf8()) as stream:
            while block := stream.read(CHUNK_BYTES) + stream.readline():
                if b"NaN" in block or b"Infinity" in block:
                    block = NOT_A_NUMBER.sub(b'":null', block)
                yield pl.scan_ndjson(block, schema={key: dtype_of(key) for key in keys}).collect(engine="streaming")

    return Table(file.name, list(kinds), dtype_of, read)
