"""The one rule for id columns, and lists of ids."""

import io
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from distrec._data.columns import LogSettings, first_column, missing_column
from distrec._data.delimited import unquote
from distrec._data.headers import Header, Layout
from distrec._data.sources import TABLE_NAME, File, find_files, reading
from distrec._data.tables import open_table
from distrec._errors import InputError
from distrec._schema import ITEM

# From here on, a float stands for more than one integer.
FLOAT_LIMITS = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 2**53}
NO_SEPARATOR = "\x1f"  # lets the ids of a one-column table hold bare commas


def id_dtype(dtype: pl.DataType, what: str) -> pl.DataType:
    """The type that `clean_ids` gives to a column of this type."""
    if dtype.is_nested() or dtype == pl.Object:
        raise InputError(f"{what} holds lists, objects or mixed types. Give one id a row, as text or an integer.")
    if dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128):  # which Arrow cannot hold
        return dtype
    return pl.Int64() if dtype.is_float() else pl.String()


def common_id_dtype(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """A type that holds the clean ids of all these types exactly."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    for wide, narrow in (
        (pl.Int64, (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)),
        (pl.UInt64, (pl.UInt8, pl.UInt16, pl.UInt32)),
    ):
        if distinct and all(dtype in (wide, *narrow) for dtype in distinct):
            return wide()
    return pl.String()


def clean_ids(ids: pl.Series, what: str) -> pl.Series:
    """Ids as integers or text, with null for a blank. `what` opens any message, as in "The item column"."""
    dtype = id_dtype(ids.dtype, what)
    if ids.dtype.is_float():
        limit = next(limit for kind, limit in FLOAT_LIMITS.items() if ids.dtype == kind)
        ids = ids.cast(pl.Float64).fill_nan(None)
        inexact = ids.filter((ids != ids.floor()) | (ids.abs() >= limit))
        if len(inexact):
            raise InputError(
                f"{what} holds the float {inexact[0]!r}, which is not a whole number or may have lost digits. "
                "Export the ids as text or integers."
            )
    if dtype.is_integer():
        return ids.cast(dtype)
    try:
        ids = ids.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{what} holds {ids.dtype} values that are not text. Give ids as text or integers.") from None
    is_blank = ids.str.strip_chars_start() == ""
    return ids.set(is_blank, None) if is_blank.any() else ids


def read_ids(source: str, settings: LogSettings, scratch: Path) -> pl.Series:
    """The ids, as text and without blanks, in a file with one id a line or a table with an item column."""
    files, _ = find_files([source], settings.encoding, scratch)
    names = [ITEM, settings.item_col or ITEM]
    parts = [clean_ids(ids, file.name).cast(pl.String) for file in files for ids in _listed_ids(file, names)]
    return pl.concat([pl.Series(dtype=pl.String), *parts]).drop_nulls().alias(ITEM)


def _listed_ids(file: File, names: list[str]) -> list[pl.Series]:
    table = open_table(file, names)
    column = first_column(table.headers, names, file.name)
    if column and table.header and len(table.headers) == 1:
        if table.header.end > 1 and not TABLE_NAME.search(file.name):
            column = None  # an id that happens to read "item"
        else:
            table = open_table(file, names, Layout(NO_SEPARATOR))
    if column:
        return [chunk[column] for chunk in table.chunks([column])]
    if table.header:
        with reading(file.name), io.TextIOWrapper(file.open_utf8(), "utf-8") as text:
            lines = [line.removesuffix("\n") for line in text if line.strip()]
        if not _is_table(file, table.header, lines):
            return [pl.select(unquote(pl.lit(pl.Series(lines, dtype=pl.String)))).to_series()]
    raise missing_column(file.name, table.headers, ITEM, "Name one of them item, or give a .txt file of one id a line.")


def _is_table(file: File, header: Header, lines: list[str]) -> bool:
    """Whether these are rows of several fields. Taken for ids they would match nothing, and deny nothing."""
    is_split = len(header.names) > 1 and len(lines) > 1 and all(header.separator in line for line in lines)
    return is_split and TABLE_NAME.search(file.name) is not None
