"""The one rule for id columns."""

from collections.abc import Iterable

import polars as pl

from distrec.data.reading.formats.table import Column
from distrec.runtime.errors import InputError

MAX_ID_BYTES = 4096
ROUNDED = r"^-?[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2}$"  # as a spreadsheet shows a long number
# From here on, a float stands for more than one integer.
FLOAT_LIMITS = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 2**53}


def id_dtype(dtype: pl.DataType, column: Column) -> pl.DataType:
    """The type that `clean_ids` gives to a column of this type."""
    if dtype.is_nested() or dtype == pl.Object:
        if fields := [header for header in column.table.headers if header.startswith(f"{column.header}.")]:
            raise InputError(f"{column} holds objects. Name one of their fields instead: {', '.join(fields[:20])}.")
        raise InputError(f"{column} holds lists, objects or mixed types. Give ids as text or integers.")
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


def clean_ids(ids: pl.Series, column: Column) -> pl.Series:
    """Ids as integers or text, with null for a blank."""
    dtype = id_dtype(ids.dtype, column)
    if ids.dtype.is_float():
        limit = next(limit for kind, limit in FLOAT_LIMITS.items() if ids.dtype == kind)
        wide = ids.cast(pl.Float64).fill_nan(None)
        if len(inexact := ids.filter((wide != wide.floor()) | (wide.abs() >= limit))):
            raise column.refusal(
                inexact, "is a float that is not whole or may have lost digits. Export the ids as text or integers."
            )
        ids = wide
    if dtype.is_integer():
        return ids.cast(dtype)
    ids = column.as_text(ids)
    if (is_long := ids.str.len_bytes() > MAX_ID_BYTES).any():
        raise column.refusal(
            ids.filter(is_long), f"is over {MAX_ID_BYTES:,} bytes, the limit for an id. Check that this is the column."
        )
    if not (is_void := ids.str.contains(rf"^\s*$|{ROUNDED}")).any():
        return ids
    if len(rounded := ids.filter(ids.str.contains(ROUNDED))):
        raise column.refusal(
            rounded,
            "was rounded by a spreadsheet, so that different ids have become one. Export the ids as text, "
            "or name another column, as with --item-col or --user-col.",
        )
    return ids.set(is_void, None)


def joined_key(parts: Iterable[pl.Series]) -> pl.Series:
    """One id for several, or null if any is. Each follows its length, so that ("a:b", "c") and ("a", "b:c") differ."""
    texts = [part.cast(pl.String) for part in parts]
    pieces = [pl.lit(piece) for text in texts for piece in (text.str.len_bytes(), text)]
    return pl.select(pl.concat_str(pieces, separator=":")).to_series()
