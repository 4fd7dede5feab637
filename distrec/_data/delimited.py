"""The rows of delimited text, a chunk at a time."""

import io
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import csv

from distrec._data.headers import SEPARATORS, STAND_IN, Header
from distrec._data.sources import File
from distrec._errors import InputError

CHUNK_BYTES = 4 << 20  # also the longest row of a CSV file
BLANKS = "".join(SEPARATORS).encode() + b" \r\n"


@dataclass(frozen=True)
class Delimited:
    """Arrow splits the rows: Polars fills a short row with nulls, and cannot take an inch mark in a bare field."""

    file: File
    header: Header
    offset: int  # the bytes above the first row

    def __reduce__(self) -> tuple[Any, ...]:
        return Delimited, (self.file, self.header, self.offset)  # a copy on this disk is no use to another node

    def chunks(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        names, separator = self.header.names, self.header.separator
        places = [str(place) for place in range(len(names))]
        chosen = {name: places[names.index(name)] for name in headers}
        values = pl.all()
        if self._delimiter != separator:  # inside quotes it separated nothing
            values = values.str.replace_all(self._delimiter, separator, literal=True)
        if self.header.is_padded:
            values = unquote(values.str.strip_chars())
        is_empty = pl.all_horizontal(pl.all().str.strip_chars() == "")
        # Exports joined end to end repeat their header, and its byte-order mark.
        is_header = pl.all_horizontal(
            pl.col(place).str.strip_chars('\ufeff"') == name for place, name in zip(places, names, strict=True)
        )
        last_field = ""
        for batch in self._split_rows(places):
            rows = pl.DataFrame(batch)
            last_field = rows.item(-1, -1) if rows.height else last_field
            # One column shows whether the others need a look.
            if (rows[:, 0].str.strip_chars_start() == "").any():
                rows = rows.filter(~is_empty)
            if len(places) > 1 and (rows[:, -1] == names[-1]).any():
                rows = rows.filter(~is_header)
            yield rows.select(pl.col(place).alias(name) for name, place in chosen.items()).select(values)
        if "\n" in last_field and not _ends_with_quote(self.file):
            raise InputError(
                f"{self.file.name} never closes the quote before {last_field[:40]!r}. Close it or remove it."
            )

    @property
    def _delimiter(self) -> str:
        return self.header.separator if len(self.header.separator.encode()) == 1 else STAND_IN

    @cached_property
    def _copy_with_stand_in(self) -> str:
        with (
            io.BufferedReader(self._open_rows()) as stream,
            tempfile.NamedTemporaryFile(dir=self.file.folder_for_copies, delete=False) as copy,
        ):
            while block := stream.read(CHUNK_BYTES) + stream.readline():
                copy.write(block.replace(self.header.separator.encode(), STAND_IN.encode()))
        return copy.name

    def _open_rows(self) -> pa.NativeFile:
        stream = self.file.open_utf8()
        stream.read(self.offset)
        return stream

    def _split_rows(self, places: list[str]) -> Iterator[pa.RecordBatch]:
        name, separator = self.file.name, self.header.separator
        # Arrow closes the stream, since its own thread may still be reading ahead.
        stream = self._open_rows() if self._delimiter == separator else pa.OSFile(self._copy_with_stand_in)
        try:
            yield from csv.open_csv(
                stream,
                csv.ReadOptions(column_names=places, block_size=CHUNK_BYTES, use_threads=False),
                _parse_options(self._delimiter),
                csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if ragged := re.search(r"columns, got (\d+): (.*)", str(error)):
                raise InputError(
                    f"{name} has {len(places)} columns, but the row {ragged[2].replace(self._delimiter, separator)!r} "
                    f"has {ragged[1]}. Mend or remove that row, and put quotes around values that hold "
                    f"{separator!r}. If the file was cut short, export it again."
                ) from None
            if "straddl" in str(error):
                raise InputError(
                    f"{name} has a row of over {CHUNK_BYTES >> 20} MB. Look for a quote that is never closed."
                ) from None
            if "Empty CSV" not in str(error):
                raise


@cache  # were an Arrow thread the last to hold the handler, freeing it could abort an exiting interpreter
def _parse_options(separator: str) -> csv.ParseOptions:
    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    return csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank)


def _ends_with_quote(file: File) -> bool:
    tail = b""
    with file.open_utf8() as stream:
        while block := stream.read(CHUNK_BYTES):
            tail = block.rstrip(BLANKS) or tail
    return tail.endswith(b'"')


def unquote(text: pl.Expr) -> pl.Expr:
    """The value inside CSV's quotes, where there are any."""
    return text.str.extract(r'^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True).fill_null(text)
