"""Whether a row of a stock table says that its item is in stock."""

import polars as pl

from distrec.data.reading.amounts import AmountReader
from distrec.data.reading.columns import PLAIN_NAMES
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, Table
from distrec.data.schema import QUANTITY

_NAMES = (
    f"{QUANTITY} {PLAIN_NAMES[QUANTITY]} stock in_stock is_in_stock stock_level stock_qty stock_quantity stock_status "
    "stock_on_hand units_in_stock on_hand qty_on_hand quantity_on_hand available is_available availability "
    "available_qty available_quantity qty_available quantity_available inventory inventory_qty inventory_quantity"
)
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_STATES = dict.fromkeys(["instock", "available", "lowstock"], "1")
_STATES |= dict.fromkeys(["outofstock", "soldout", "unavailable", "notavailable"], "0")


def truth_of(words: pl.Series) -> pl.Series:
    """Null for a word that says neither."""
    return words.str.strip_chars().str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)


def stock_columns(table: Table) -> list[str]:
    return [header for header in table.headers if fold(header) in map(fold, _NAMES.split())]


def in_stock(values: pl.Series, column: Column) -> pl.Series:
    """A blank is none."""
    if not values.dtype.is_numeric():
        text = values.cast(pl.String)
        words = truth_of(text.str.to_lowercase().str.replace_all(r"[\s_]", "").replace(_STATES))
        values = words.cast(pl.Int8).cast(pl.String).fill_null(text)
    return (AmountReader.find(values).read(values, column) > 0).fill_null(False)
