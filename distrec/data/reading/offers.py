"""A shop's table of dated offers: past and planned prices and promotions."""

from collections.abc import Iterator

import polars as pl

from distrec.data.reading.amounts import AmountReader
from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.spellings import Spelling
from distrec.data.reading.times import DATETIME, choose_reader
from distrec.data.schema import END, ITEM, PRICE, START, STORE, USER
from distrec.runtime.errors import InputError

_NAMES = {
    START: ("start", "start_date", "valid_from", "from"),
    END: ("end", "end_date", "valid_to", "valid_until", "until", "to"),
    STORE: ("store", "store_id"),
}
_NO_END = 2**30


def store_column(table: Table) -> str | None:
    return _column(table, STORE)


def as_stores(values: pl.Series) -> pl.Series:
    """Text that is the same in the offers, in the users' table and in a request."""
    return Spelling(trimmed=True, whole=True).apply(values.cast(pl.String)).str.to_lowercase()


def offer_chunks(table: Table, log: LogSettings) -> Iterator[pl.DataFrame]:
    """ITEM, STORE, START and END in days since 1970, PRICE, and every other column as text, by its folded name.

    An offer with no store holds in all, and one with no end goes on.
    """
    roles = {ITEM: column_like_logs(table, ITEM, log), START: _column(table, START), END: _column(table, END)}
    for role in (role for role, header in roles.items() if not header):
        raise missing_column(table, role, "Offers need the columns item, start and end.")
    if header := column_like_logs(table, USER, log):
        raise InputError(f"{table.name} has offers by {header!r}, but an offer holds for a whole store. Remove those.")
    roles |= {STORE: store_column(table), PRICE: column_like_logs(table, PRICE, log)}
    columns = {role: Column(table, header) for role, header in roles.items() if header}
    others = [
        each
        for each in table.headers
        if each not in roles.values() and fold(each) and not table.dtype_of(each).is_nested()
    ]
    dated = [columns[START], columns[END]]
    samples = ((each, chunk[each.header]) for chunk in table.chunks([each.header for each in dated]) for each in dated)
    times, prices = choose_reader(samples, log.time_format, is_fallback=True), None
    if times.dtype != DATETIME:
        raise InputError(f"{columns[START]} holds numbers, not dates. Write them as 2025-03-31.")
    for header in others:
        table.allow_mixed_types(header)
    for chunk in table.chunks([*(each.header for each in columns.values()), *others]):
        raw = {role: chunk[each.header] for role, each in columns.items()}
        rows = {ITEM: clean_ids(raw[ITEM], columns[ITEM]).cast(pl.String)}
        rows |= {role: times.read(raw[role], columns[role]).dt.date().to_physical() for role in (START, END)}
        if (is_open := rows[START].is_null() & rows[ITEM].is_not_null()).any():
            raise InputError(f"{table.name} has an offer of {rows[ITEM].filter(is_open)[0]!r} with no start. Give one.")
        if (is_reversed := (rows[END] < rows[START]).fill_null(False)).any():
            item, start = rows[ITEM].filter(is_reversed)[0], rows[START].filter(is_reversed).cast(pl.Date)[0]
            raise InputError(f"In {table.name}, the offer of {item!r} from {start} ends before it starts. Correct it.")
        nothing = rows[ITEM].clear(len(chunk))
        rows[STORE] = as_stores(clean_ids(raw[STORE], columns[STORE])) if STORE in raw else nothing
        if PRICE in raw:
            prices = prices or AmountReader.find(raw[PRICE])
            rows[PRICE], unclear = prices.attempt(raw[PRICE])
            if unclear.count():
                raise columns[PRICE].refusal(unclear.drop_nulls(), "is not plainly a price. Write it as in 1200.50.")
        rows |= {END: rows[END].fill_null(_NO_END), PRICE: rows.get(PRICE, nothing).cast(pl.Float32)}
        details = {fold(each): _as_text(Column(table, each), chunk[each]) for each in others}
        yield pl.DataFrame(details | rows).drop_nulls(ITEM)


def _column(table: Table, role: str) -> str | None:
    return next(filter(None, (find_column(table, name) for name in _NAMES[role])), None)


def _as_text(column: Column, values: pl.Series) -> pl.Series:
    return as_stores(column.as_text(values.fill_nan(None) if values.dtype.is_float() else values)).replace("", None)
