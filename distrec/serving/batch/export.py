"""Finished lists as one file, for a program or a spreadsheet. One part is in memory at a time."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from distrec.data.erasure.erased import Erased
from distrec.data.reading.files import reading
from distrec.data.schema import ARM, ITEM, ITEMS, QUERY, RANK, SCORE, SOURCE
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PART

_IDS, _LINE = (QUERY, ITEM), "line"
_FORMULA = r"^\s*[=+\-@]"
# A spreadsheet that expects another separator ignores our quotes, and may begin a cell after any of these.
_CELL_MAY_BEGIN = r"[;\t\r\n]"
_INNER_FORMULA = r'[ "]*[=+\-@]'
_NUMBER_OR_DATE = r"(?i)^\s*\.?\d[\d.,:/e+\-%\s]*$"
_KEPT_NUMBER = r"^(0|[1-9]\d{0,10})$"  # a spreadsheet shows a longer one as 1.23E+11, and saves it so
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"  # without it, Excel does not read UTF-8


def write_lists(lists: Manifest, out: Location, wide: bool, spreadsheet: bool) -> None:
    """The format is that of the file's ending."""
    ending = PurePosixPath(out.name).suffix.lower()
    if ending not in _WRITERS:
        raise InputError(f"Cannot tell a format from the name {out.name}. End it in {', '.join(_WRITERS)} or .delta.")
    if spreadsheet and ending != ".csv":
        raise InputError(f"--spreadsheet is for CSV. Leave it out, or end {out.name} in .csv.")
    parts: Iterable[pl.DataFrame] = parts_in(lists)
    if spreadsheet:
        parts = (part.with_columns(map(_as_spreadsheet_text, _IDS)) for part in parts)
    if wide:
        parts = map(row_a_query, parts)
    if wide and ending == ".csv":
        length = max(part[RANK].to_numpy().max(initial=1) for part in parts_in(lists, [RANK]))
        columns = [f"{ITEM}_{rank}" for rank in range(1, length + 1)]
        parts = (
            part.select(QUERY, *[ARM] * (ARM in part), pl.col(ITEMS).list.to_struct(fields=columns)).unnest(ITEMS)
            for part in parts
        )
    with out.replacing() as file, file.create() as sink:
        sink.write(_BYTE_ORDER_MARK * spreadsheet)
        _WRITERS[ending](iter(parts), sink)


def erase_from_file(file: Location, erased: Erased) -> int:
    """From one that `write_lists` wrote, if it is still there. Returns how many of them had a list."""
    if not file.exists():
        return 0
    ending, gone = PurePosixPath(file.name).suffix.lower(), set[str]()
    mark = _BYTE_ORDER_MARK * (file.open().read(len(_BYTE_ORDER_MARK)) == _BYTE_ORDER_MARK)

    def others(rows: pl.DataFrame) -> pl.DataFrame:
        ids = rows[_LINE].str.json_path_match(f"$.{QUERY}") if ending == ".jsonl" else rows[QUERY]
        if mark:
            ids = ids.str.strip_prefix("'").str.replace_all(f"({_CELL_MAY_BEGIN})'", "${1}")
        gone.update(ids.filter(theirs := erased.among(ids)))
        return rows.filter(~theirs)

    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        path, copy = file.on_disk(Path(scratch)), Location.parse(Path(scratch, "copy"))
        scan: Any = {".csv": partial(pl.scan_csv, infer_schema=False), ".jsonl": partial(pl.scan_lines, name=_LINE)}
        with reading(str(file), "Export it again, or remove it."), copy.create() as sink:
            rows = scan.get(ending, pl.scan_parquet)(path, glob=False)
            parts = map(others, chain([rows.collect_schema().to_frame()], rows.collect_batches()))
            sink.write(mark)
            (_write_lines if ending == ".jsonl" else _WRITERS[ending])(parts, sink)
        for info in file.parent.children():  # what a killed writer left
            if re.fullmatch(rf"\.{re.escape(file.name)}\.[0-9a-f]{{8}}", info.base_name):
                file.at(info.path).remove()
        if gone:
            with file.replacing() as target:
                copy.copy_to(target)
    return len(gone)


def formula_like_id(lists: Manifest) -> str | None:
    """An id that a spreadsheet would run, if there is one."""
    formula = f"{_FORMULA}|{_CELL_MAY_BEGIN}{_INNER_FORMULA}"
    ids = (column for part in parts_in(lists, list(_IDS)) for column in part if column.dtype == pl.String)
    at_risk = (each.filter(each.str.contains(formula) & ~each.str.contains(r"^-\d+$")) for each in ids)
    return next((found for column in at_risk for found in column), None)


def parts_in(lists: Manifest, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    for name in lists.names(PART):
        with lists.file(name).open() as source:
            yield pl.read_parquet(source.read(), columns=columns)


def row_a_query(part: pl.DataFrame, *constants: str) -> pl.DataFrame:
    return part.group_by(QUERY, *constants, *[ARM] * (ARM in part), maintain_order=True).agg(
        items=ITEM, scores=SCORE, sources=SOURCE
    )


def _as_spreadsheet_text(column: str) -> pl.Expr:
    """An apostrophe goes before what a spreadsheet would run or change, and before an id's own apostrophe."""
    text = pl.col(column).cast(pl.String)
    at_risk = text.str.contains(f"{_FORMULA}|^'|{_NUMBER_OR_DATE}") & ~text.str.contains(_KEPT_NUMBER)
    text = text.str.replace_all(f"({_CELL_MAY_BEGIN})({_INNER_FORMULA}|')", "${1}'${2}")
    return pl.when(at_risk).then("'" + text).otherwise(text).alias(column)


def _write_csv(parts: Iterator[pl.DataFrame], sink: Any) -> None:
    for number, part in enumerate(parts):
        sink.write(part.write_csv(include_header=number == 0).encode())


def _write_json_lines(parts: Iterator[pl.DataFrame], sink: Any) -> None:
    for part in parts:
        sink.write(part.write_ndjson().encode())


def _write_lines(parts: Iterator[pl.DataFrame], sink: Any) -> None:
    for part in parts:
        sink.write((part[_LINE] + "\n").str.join().item().encode())


def _write_parquet(parts: Iterator[pl.DataFrame], sink: Any) -> None:
    first = next(parts).to_arrow()
    with pq.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part.to_arrow())


_WRITERS: dict[str, Callable[[Iterator[pl.DataFrame], Any], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
