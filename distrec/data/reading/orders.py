"""What belongs to a whole order, such as its user and time, where the order's lines do not all repeat it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import polars as pl

from distrec.data.reading.columns import LogSettings, find_column, missing_column, plain_candidates
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, Table, shortened
from distrec.data.reading.id_values import clean_ids, joined_key
from distrec.data.schema import BASKET, TIME, USER
from distrec.runtime.errors import InputError

ORDER_SPAN = timedelta(hours=12)  # rows further apart may be of two orders
_KEY = "\0key"  # which no header is


def basket_fields(schema: pl.Schema) -> list[str]:
    return [role for role in (USER, TIME) if role in schema and BASKET in schema]


def partly_given(rows: pl.DataFrame) -> pl.DataFrame:
    """The user and time of each basket that has one of them on only some rows. Where its rows disagree it has none."""
    fields = pl.col(basket_fields(rows.schema))
    is_partly_given = fields.has_nulls() & (fields.n_unique() == 2)
    if rows.schema.get(TIME) == pl.Datetime:  # a guest's order may have the number that a customer's had before
        is_partly_given &= (pl.max(TIME) - pl.min(TIME) < ORDER_SPAN).fill_null(True)
    with_gaps = rows.filter(pl.any_horizontal(fields.is_null()))[BASKET].unique()
    rows = rows.filter(pl.col(BASKET).is_in(with_gaps.implode()))
    baskets = rows.group_by(BASKET).agg(pl.when(is_partly_given).then(fields.drop_nulls().first()))
    return baskets.filter(pl.any_horizontal(fields.is_not_null()))


def filled_in(rows: pl.DataFrame, baskets: pl.DataFrame) -> pl.DataFrame:
    """`baskets` is what `partly_given` found."""
    given = rows.select(BASKET).join(baskets, on=BASKET, how="left", maintain_order="left")
    return rows.with_columns(pl.col(role).fill_null(given[role]) for role in basket_fields(rows.schema))


class Orders:
    """The tables of `log.orders`. The columns in use are held in memory."""

    def __init__(self, tables: Sequence[Table], name: str) -> None:
        self._tables = [table for table in tables if table.headers]
        if not self._tables:
            raise InputError(f"{name} is empty. Give log.orders a table with a row for each order.")
        self.first = self._tables[0]
        self._held: dict[tuple[str, ...], pl.DataFrame] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}}

    def rows(self, keys: list[str], headers: list[str]) -> pl.DataFrame:
        if (wanted := (*keys, *headers)) not in self._held:
            self._held = {wanted: self.read(keys, headers, pl.col(_KEY).is_not_null())}
        return self._held[wanted]

    def read(self, keys: list[str], headers: list[str], is_wanted: pl.Expr) -> pl.DataFrame:
        chunks = [chunk.filter(is_wanted) for table in self._tables for chunk in _keyed(table, keys, headers)]
        if not chunks:
            raise InputError(f"{self.first.name} has no rows. Give log.orders a table with a row for each order.")
        rows = pl.concat(chunks, how="vertical_relaxed").unique()
        if len(repeated := rows[_KEY].filter(rows[_KEY].is_duplicated())):
            raise InputError(
                f"{self.first.name} has rows that disagree on the order {shortened(str(repeated.min()))!r}. "
                "Give log.orders one row for each order."
            )
        return rows


class OrderLines(Table):
    """A table of order lines, with the columns of their orders after its own."""

    def __init__(self, lines: Table, orders: Orders, settings: LogSettings) -> None:
        self._lines, self._orders = lines, orders
        self.name, self.own_headers, self.partition = lines.name, lines.own_headers, lines.partition
        self.kind = f"{lines.kind}, joined to {orders.first.name}"
        self._keys, self._order_keys = _keys(lines, orders.first, settings)
        taken = set(map(fold, lines.headers + self._order_keys))
        self._joined = [header for header in orders.first.headers if fold(header) not in taken]

    @property
    def headers(self) -> list[str]:
        return self._lines.headers + self._joined

    def holder_of(self, header: str) -> Table:
        return self._orders.first if header in self._joined else self._lines

    def dtype_of(self, header: str) -> pl.DataType:
        return self.holder_of(header).dtype_of(header)

    def allow_mixed_types(self, header: str) -> None:
        self.holder_of(header).allow_mixed_types(header)

    def chunks(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        return self._read(headers)

    def _first_chunks(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        """With no need to hold every column of every order."""
        own, joined = self._parted(headers)
        for chunk in _keyed(self._lines, self._keys, own):
            orders = self._orders.read(self._order_keys, joined, pl.col(_KEY).is_in(chunk[_KEY][:rows].implode()))
            yield chunk[:rows].join(orders, on=_KEY, how="left", maintain_order="left").drop(_KEY)

    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        own, joined = self._parted(headers)
        orders, unmatched, lines = self._orders.rows(self._order_keys, joined), 0, 0
        for chunk in _keyed(self._lines, self._keys, own):
            rows = chunk.join(orders, on=_KEY, how="left", maintain_order="left", coalesce=False)
            unmatched += rows[f"{_KEY}_right"].null_count()
            lines += rows[_KEY].count()
            yield rows.drop(_KEY, f"{_KEY}_right")
        name = self._orders.first.name
        if unmatched == lines > 0:
            raise InputError(f"No row of {self.name} has an order in {name}. Check log.orders, and how it spells ids.")
        self.notes = [f"Warning: {unmatched:,} rows of {self.name} have no order in {name}."] * bool(unmatched)
        if not joined:
            self.notes.append(f"Warning: no column of {name} is read. Name one with --user-col or --time-col.")

    def _parted(self, headers: list[str]) -> tuple[list[str], list[str]]:
        own = [header for header in dict.fromkeys(headers) if header not in self._joined]
        return own, [header for header in self._joined if header in headers]


def _keys(lines: Table, orders: Table, settings: LogSettings) -> tuple[list[str], list[str]]:
    """The columns that identify an order, in its lines and in the table of orders."""
    named = [find_column(lines, name) or "" for name in (settings.basket_col or BASKET).split(",")]
    candidates = [named] * all(named) + [[header] for header in plain_candidates(lines, BASKET)]
    if not candidates:
        raise missing_column(lines, BASKET, "Name the one that it shares with log.orders in --basket-col.")
    for keys in candidates:
        if len(shared := [found for key in keys if (found := find_column(orders, key))]) == len(keys):
            return keys, shared
    if len(keys := candidates[0]) == 1 and (found := find_column(orders, "id")):
        return keys, [found]
    raise missing_column(orders, repr(",".join(keys)), "Give the order's id the name that it has in the lines, or id.")


def _keyed(table: Table, keys: list[str], headers: list[str]) -> Iterator[pl.DataFrame]:
    """Ids are compared as text, since the tables may be in different formats, and pandas may have written 7 as 7.0."""
    for header in set(keys + headers) - set(table.headers):
        raise missing_column(table, repr(header), "Give every file of log.orders the same columns.")
    for chunk in table.chunks(keys + headers):
        ids = [
            clean_ids(chunk[key].alias(""), Column(table, key)).cast(pl.String).str.strip_suffix(".0") for key in keys
        ]
        key = ids[0] if len(ids) == 1 else joined_key(ids)
        yield pl.DataFrame([key.alias(_KEY), *(chunk[header] for header in headers)])
