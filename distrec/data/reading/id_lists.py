"""Lists of ids: items to allow or deny, and customers to erase."""

from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.reading.columns import LogSettings, column_like_logs, missing_column
from distrec.data.reading.files import File
from distrec.data.reading.formats.columnar import frame_table
from distrec.data.reading.formats.delimited import Delimited, unquote
from distrec.data.reading.formats.headers import SEPARATORS, Layout
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.formats.warehouse import Input
from distrec.data.reading.formats.workbook import Sheet
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.sources import TABLE_NAME, find_files
from distrec.data.reading.tables import open_tables
from distrec.data.schema import ITEM


def read_ids(
    source: str, settings: LogSettings, scratch: Path, notes: list[str] | None = None, role: str = ITEM
) -> pl.Series:
    """The ids, as text and without blanks, in a file with one id a line or a table with a column of that role."""
    notes = [] if notes is None else notes
    files, skipped = find_files([source], settings.encoding, scratch)
    notes += skipped
    return _as_one([ids for file in files for ids in _ids_in(file, settings, notes, role)])


def ids_in_frame(frame: Any, settings: LogSettings, notes: list[str]) -> pl.Series:
    table = frame_table(frame)
    if not (header := column_like_logs(table, ITEM, settings)):
        raise missing_column(table, ITEM, "Name one of them item, or give a list of ids.")
    return _as_one(_item_column(table, header, settings, notes))


def _as_one(parts: list[pl.Series]) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.String), *(ids.cast(pl.String) for ids in parts)]).drop_nulls().alias(ITEM)


def _ids_in(file: Input, settings: LogSettings, notes: list[str], role: str) -> list[pl.Series]:
    (table,) = open_tables(file, settings.expected_names([role]))
    header = column_like_logs(table, role, settings)
    if not table.headers:
        return []
    if isinstance(table, Delimited) and isinstance(file, File) and (header is None or len(table.own_headers) == 1):
        # In a .txt file, a name below the first line is an id that happens to read "item".
        has_header = header and (table.header.end == 1 or TABLE_NAME.search(file.name))
        whole_lines = Delimited.of_lines(file, role, table.lines_above if has_header else 0)
        lines = [chunk[role] for chunk in whole_lines.chunks([role])]
        if has_header or not (lines and _are_rows(pl.concat(lines), file)):
            return [
                clean_ids(pl.select(unquote(pl.lit(part))).to_series(), Column(whole_lines, role)) for part in lines
            ]
    elif isinstance(table, Sheet) and header is None and len(table.own_headers) == 1:
        (table,), header = open_tables(file, [], Layout(names=[role], sheets=table.sheet_name)), role
    if header is None:
        raise missing_column(table, role, f"Name one of them {role}, or give a .txt file of one id a line.")
    return _item_column(table, header, settings, notes)


def _item_column(table: Table, header: str, settings: LogSettings, notes: list[str]) -> list[pl.Series]:
    ids = [clean_ids(chunk[header], Column(table, header)) for chunk in table.chunks([header])]
    if others := [each for each in table.headers if each != header]:  # as in a table of each store's stock
        notes.append(
            f"Of {table.name}, only {header!r} is read, and holds for every list, whatever its {others[0]!r}. "
            "To bind lists by another of its columns, give that column in --users or --queries too."
        )
    return ids


def _are_rows(lines: pl.Series, file: File) -> bool:
    """Whether these are rows of several fields. Taken for ids they would match nothing, and deny nothing."""
    bare = lines.str.replace_all(r'"[^"]*"', "")
    signs = SEPARATORS if TABLE_NAME.search(file.name) else ["\t"]
    return any(bare.str.contains(sign, literal=True).sum() * 2 > len(lines) for sign in signs)
