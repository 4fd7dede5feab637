"""Text with one JSON object a line."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from distrec.data.reading.files import EXPORT_AGAIN, File, reading
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.nested import Nested
from distrec.data.reading.formats.table import shortened
from distrec.runtime.errors import InputError

_BEYOND_POLARS = re.compile(rb'(?P<text>"(?:[^"\\]|\\.)*")|(?<![\d.])(?P<integer>-?\d{39,})(?![\d.eE])|NaN|-?Infinity')
_LINES_A_KEY = 100  # that show its type
_DEEPEST = 8  # levels of lists and objects that are looked into


class JsonLines(Nested):
    kind, row_word = "JSON Lines", "record"

    def __init__(self, file: File, head: list[bytes], expected: Collection[str] | None) -> None:
        """Its keys are those of the first lines, and any `expected` one that comes later. With None, every one."""
        self._file, self.name = file, file.name
        records = list(self._records(head))
        records += self._with_later_keys({key for record in records for key in record}, expected)
        self._set_schema(_schema(records, _DEEPEST))

    def _with_later_keys(self, known: set[str], expected: Collection[str] | None) -> Iterator[dict[str, Any]]:
        """Writers leave a null's key out, so guests' orders may come first. A search is far quicker than parsing."""
        names = {fold(part) for name in expected or () for part in name.split(".")} - set(map(fold, known)) - {""}
        if expected is not None and not names:
            return
        wanted = "|".join("[ _-]?".join(map(pl.escape_regex, name)) for name in sorted(names)) or r'[^"\\\n]+'
        for block in self._file.blocks():
            text = pl.Series([block]).cast(pl.String, strict=False)  # a fault is named when the rows are read
            for written in text.str.extract_all(rf'(?i)"(?:{wanted})"\s*:').explode().drop_nulls().unique().sort():
                if (key := written[1 : written.rindex('"')]) not in known:
                    known.add(key)
                    lines = [line for line in block.splitlines() if written.encode() in line]
                    with suppress(InputError):
                        yield from self._records(lines[:_LINES_A_KEY])

    def allow_mixed_types(self, header: str) -> None:
        if header in self._schema:
            self._schema[header] = self._dtypes[header] = pl.String()

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        def rows_of(block: bytes) -> pl.DataFrame:
            frame = pl.scan_ndjson(block, schema=self._schema_for(headers))
            return self._select(frame, headers).collect(engine="streaming")

        lines_above = 0
        for block in self._file.blocks():
            try:
                yield rows_of(block)
            except pl.exceptions.PolarsError:
                try:
                    yield rows_of(_within_reach(block))
                except pl.exceptions.PolarsError:
                    list(self._records(block.splitlines(), lines_above))  # which names the line, if one is at fault
                    with reading(self.name, "Give each key values of one type in every line."):
                        raise
            lines_above += block.count(b"\n")

    def _records(self, lines: Iterable[bytes], lines_above: int = 0) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(lines, lines_above + 1):
            if text := line.decode().strip():
                try:
                    record = json.loads(text, parse_constant=lambda _: None)
                except (json.JSONDecodeError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise InputError(
                        f"{self.name} has {shortened(text)!r} in line {number:,}, but JSON Lines has one whole "
                        f"object on each line. {EXPORT_AGAIN}"
                    )
                yield record


def _schema(objects: list[dict[str, Any]], depth: int) -> dict[str, pl.DataType]:
    values: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            values.setdefault(key, []).append(value)
    return {key: _dtype(values[key], depth) for key in values}


def _dtype(values: list[Any], depth: int) -> pl.DataType:
    """Integers are read as text, which is exact at any size and lets 85123A follow them."""
    kinds = set(map(type, values))
    if list in kinds and depth:
        return pl.List(_dtype([each for value in values if isinstance(value, list) for each in value], depth - 1))
    if kinds & {list, dict}:
        return pl.Struct(_schema([value for value in values if isinstance(value, dict) and depth], depth - 1))
    return pl.Float64() if float in kinds and str not in kinds else pl.String()


def _within_reach(block: bytes) -> bytes:
    """Without what Python reads and Polars does not: NaN, integers beyond 128 bits, and lines that end in CR."""

    def respell(match: re.Match[bytes]) -> bytes:
        return b'"%s"' % match["integer"] if match["integer"] else match["text"] or b"null"

    return _BEYOND_POLARS.sub(respell, b"\n".join(block.splitlines()))
