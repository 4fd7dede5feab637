"""Where a table's rows begin, what separates their fields, and what those are called."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distrec.runtime.errors import InputError

SEPARATORS = (",", ";", "\t", "|", "::")
STAND_IN = "\x1f"  # takes a separator's place, since CSV readers split at one byte
WHOLE_LINES = "\x1e"  # the separator of a table with one column, whose values may hold any other
BASKET_A_LINE = "If each line is one basket's items, add --set log.columns=items."
HEADER_LINES = 50  # how far down a file its header may be


@dataclass(frozen=True)
class Layout:
    """What the user says of a log's files. It does not describe their queries or lists."""

    separator: str | None = None
    names: Sequence[str] = ()
    skip_lines: int | None = None
    sheets: str | None = None
    quotes: bool = True
    every_key: bool = False  # whether all of a JSON file's keys are wanted, and not only the expected ones


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    end: int  # the number of lines above the first row
    is_padded: bool = False  # whether spaces around a value are layout, and no part of it


def fold(header: str) -> str:
    """What `Order ID`, `orderId` and `order_id` have in common."""
    return re.sub(r'[\s_"\ufeff-]', "", header).casefold()


def count_known(names: Iterable[str], expected: Collection[str]) -> int:
    return len({fold(name) for name in names} & {fold(name) for name in expected} - {""})


def best_header(candidates: Iterable[Header], expected: Collection[str]) -> Header:
    """The one with the most `expected` names; with none, the first of those that have several fields."""
    wanted = {fold(name) for name in expected}

    def merit(header: Header) -> tuple[int, int, int]:
        names = {fold(name) for name in header.names} - {""}
        known = len(names & wanted)
        return known, len(names) if known else min(len(names), 2), -header.end

    return max(candidates, key=merit, default=Header([], ",", 0))


def find_header(lines: Sequence[str], expected: Collection[str], separator: str | None) -> Header:
    """The best of the first lines, each split by each separator."""
    rows = list(_candidates(lines, separator))
    header = best_header(rows, expected)
    # Some exports end the header with a separator, and not the rows, or the other way round.
    below = [
        row.names for row in rows if row.end > header.end and row.separator == header.separator and _has_values(row)
    ]
    if len(widths := set(map(len, below))) == 1 and abs((width := widths.pop()) - len(header.names)) == 1:
        longer = below if width > len(header.names) else [header.names]
        if not any(fields[-1].strip() for fields in longer):
            return replace(header, names=[*header.names, ""][:width])
    return header


def given_header(lines: Sequence[str], layout: Layout, table: str) -> Header:
    """The header that `layout.names` stand for, unless the file has one with those very names."""
    names, wanted = list(layout.names), {fold(name) for name in layout.names}
    own = find_header(lines, names, layout.separator)
    if wanted <= {fold(name) for name in own.names}:
        return own
    separator = layout.separator or (WHOLE_LINES if len(names) == 1 else None)
    rows = [row for row in _candidates(lines, separator) if _has_values(row)]
    if not rows:
        return Header(names, own.separator, 0)
    first = [row for row in rows if row.end == rows[0].end]
    shown = rows[0].separator.join(rows[0].names)[:80]
    if layout.skip_lines is None and _is_heading(first, rows, wanted):
        raise InputError(
            f"{table} begins with {shown!r}, which looks like a header or a title, but log.columns is for files with "
            "none. Give the number of lines above the first row, as in --set log.skip_lines=1, or 0 if this is a row."
        )
    # Empty fields at the end of a row need no names.
    fitting = [row for row in first if len(row.names) >= len(names) and not "".join(row.names[len(names) :]).strip()]
    if not fitting:
        raise InputError(
            f"log.columns names {len(names)} columns, but {table}'s first row {shown!r} has "
            f"{max(len(row.names) for row in first)}. Name every column, or set log.separator or log.skip_lines. "
            f"{BASKET_A_LINE}"
        )
    shapes = Counter((row.separator, len(row.names)) for row in rows)
    fits = [shapes[row.separator, len(row.names)] for row in fitting]
    best, *others = (row for row, count in zip(fitting, fits, strict=True) if count == max(fits))
    if others:
        raise InputError(
            f"{table}'s rows split at {best.separator!r} as well as at {others[0].separator!r}. Set log.separator."
        )
    return Header(names + [""] * (len(best.names) - len(names)), best.separator, 0, is_padded=True)


def split_lines(lines: Iterable[str], separator: str, **dialect: Any) -> Any:
    """Python's CSV reader, which counts lines, with a separator of any length."""
    return csv.reader((line.replace(separator, STAND_IN) for line in lines), delimiter=STAND_IN, **dialect)


def _candidates(lines: Sequence[str], separator: str | None) -> Iterator[Header]:
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator and set(separator) & set('"\r\n'):
        raise InputError(f"log.separator cannot be {separator!r}. Give what stands between fields, or the word tab.")
    top = lines[:HEADER_LINES]
    for start in range(len(top)):
        for sign in [separator] if separator else SEPARATORS:
            reader = split_lines(top[start:], sign)
            with suppress(csv.Error):
                names = [name.replace(STAND_IN, sign) for name in next(reader)]
                is_padded = any(name.strip() and name != name.strip() for name in names)
                yield Header(names, sign, start + reader.line_num, is_padded)


def _has_values(row: Header) -> bool:
    return bool("".join(row.names).strip("".join(SEPARATORS) + ' "'))


def _is_heading(first: list[Header], rows: list[Header], names: set[str]) -> bool:
    """Whether the first line holds one of the names, or is alone in holding no digit."""
    has_digit = {row.end: any(map(str.isdigit, "".join(row.names))) for row in rows}
    stands_out = not has_digit.pop(first[0].end) and bool(has_digit) and all(has_digit.values())
    return stands_out or any(fold(field) in names - {""} for row in first for field in row.names)
