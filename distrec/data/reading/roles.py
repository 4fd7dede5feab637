"""From a chunk of a user's columns to ours: the one place that decides how a log's values are read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from distrec.data.reading.amounts import AmountReader, negatives
from distrec.data.reading.columns import UNDONE_FLAGS, Columns, LogSettings, is_line_total, missing_column
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, Table, is_list
from distrec.data.reading.id_repairs import JOINT
from distrec.data.reading.id_values import clean_ids, common_id_dtype, id_dtype, joined_key
from distrec.data.reading.item_lists import ItemLists, refuse_padding
from distrec.data.reading.times import choose_reader, with_time_of_day
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, QUERY, RATING, STATUS, TIME, USER, WEIGHT
from distrec.runtime.errors import InputError

_AMOUNTS = (RATING, QUANTITY, PRICE, WEIGHT)
_NO = r"(?i)^\s*(?:|0+(?:[.,]0*)?|f|false|n|no|null|none|nan|nat|n/?a|\\n|-|0000-00-00.*)\s*$"
_ROW = "\0row"  # which no header is
_ROWS_OF_LISTS = 10_000  # that show whether they are padded
_ROWS_A_TABLE = 1 << 40  # keeps apart the row numbers of different tables


@dataclass(frozen=True)
class Part:
    """One of a log's tables, and which of its columns are read."""

    number: int
    table: Table
    columns: Columns
    fills_down: bool = False

    def chunks(self, *roles: str) -> Iterator[pl.DataFrame]:
        """With each row's number in _ROW. Lists become rows, and those of other roles keep step with the items'."""
        rows_above, above = 0, pl.DataFrame()
        keys = self.columns.get(BASKET, []) if self.fills_down and not roles else []
        for chunk in self.table.chunks([header for role in roles or self.columns for header in self.columns[role]]):
            numbers = pl.int_range(rows_above + 1, rows_above + chunk.height + 1, eager=True).alias(_ROW)
            rows_above += chunk.height
            if keys:
                filled = pl.concat([above, _blanks_as_null(chunk.select(pl.selectors.by_name(keys)))], how="diagonal")
                chunk = chunk.with_columns(above := filled.fill_null(strategy="forward").tail(chunk.height))
            yield self._exploded(chunk.with_columns(numbers))

    def _exploded(self, chunk: pl.DataFrame) -> pl.DataFrame:
        for _ in range(_depth(self.column(ITEM).dtype)):
            if not (lists := [name for name, dtype in chunk.schema.items() if is_list(dtype)]):
                break
            try:
                chunk = chunk.explode(pl.selectors.by_name(lists), empty_as_null=True, keep_nulls=True)
            except pl.exceptions.ShapeError:
                raise InputError(
                    f"In {self.table.name}, a row's lists {' and '.join(map(repr, lists))} differ in length. "
                    "Name columns that hold one value for each item, or one for the whole row."
                ) from None
        return chunk

    def is_beside_item(self, role: str) -> bool:
        """As `lines.qty` is beside `lines.sku`."""
        ours, items = (self.columns[each][0].rpartition(".")[0] for each in (role, ITEM))
        return bool(ours) and ours == items

    def column(self, role: str) -> Column:
        return Column(self.table, self.columns[role][0])


class RoleReader:
    """Settled by the first rows of a log, so that every file is read alike, on whichever node."""

    def __init__(self, parts: Sequence[Part], settings: LogSettings, optional: Collection[str]) -> None:
        self._missing, self._optional = settings.missing_values, optional
        for part in parts:
            if is_list(part.column(ITEM).dtype):  # a row's amount is not that of each of its items
                for role in {QUANTITY, PRICE} & set(optional) & set(part.columns):
                    if not part.is_beside_item(role):
                        del part.columns[role]
        roles = {role: headers for role, headers in parts[0].columns.items() if all(role in p.columns for p in parts)}
        if counted := [part for part in parts if QUANTITY in part.columns]:  # any file may hold returns
            roles[QUANTITY] = counted[0].columns[QUANTITY]
        first, sample = next(((part, chunk) for part in parts for chunk in part.chunks()), (parts[0], None))
        self.notes: list[str] = []
        self._lists = None
        if sample is not None and not is_list(first.column(ITEM).dtype):
            items = first.column(ITEM)
            self._lists = ItemLists.find(self._values(sample, items), items, settings.item_separator)
        if self._lists:
            self.notes.append(f"Each row holds a list of items, {self._lists.description}.")
        has_lists = self._lists or is_list(first.column(ITEM).dtype)
        if self._lists:
            roles = {role: headers for role, headers in roles.items() if role not in optional or role in (USER, EVENT)}
        is_of_one = QUANTITY not in roles and settings.price_col  # the user's word that each row is one unit
        self._is_total = PRICE in roles and is_line_total(roles[PRICE][0]) and not is_of_one
        if self._is_total and QUANTITY not in roles:
            del roles[PRICE]
        self._amounts = {
            role: AmountReader() if sample is None else AmountReader.find(self._raw_amounts(role, first, sample))
            for role in roles
            if role in _AMOUNTS
        }
        self.columns = {role: [header.strip() for header in headers] for role, headers in roles.items()}
        if PRICE in roles and self._is_total:
            self.columns[PRICE] = [" / ".join(self.columns[PRICE] + self.columns[QUANTITY])]
        self.schema = pl.Schema({role: _dtype(role, parts) for role in roles if role != TIME})
        self.rows_are_baskets = not roles.keys() & {BASKET, USER, QUERY}
        if self.rows_are_baskets:
            if not has_lists:
                raise missing_column(first.table, "basket or user", "Name one with --basket-col or --user-col.")
            self.schema[BASKET], self.columns[BASKET] = pl.Int64(), ["each row"]
        if TIME in roles:
            times = ((part.column(TIME), self._raw_times(part, chunk)) for part in parts for chunk in part.chunks(TIME))
            self._times = choose_reader(times, settings.time_format, is_fallback=QUERY in roles)
            self.schema[TIME] = self._times.dtype
            self.notes.append(f"Times were read as {self._times.description}.")
        if sample is not None and has_lists:
            items = first.column(ITEM)
            lists = self._values(first.table.head([items.header], _ROWS_OF_LISTS), items)
            lists = self._lists.split(lists, items) if self._lists else lists
            if isinstance(lists.dtype, pl.List) and not lists.dtype.inner.is_nested():
                refuse_padding(lists, items, but=self._missing + settings.real_values)

    def read(self, part: Part, chunk: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
        """A row for each event. A missing value is null. Adds to `notes`."""
        columns = {role: self._role(role, part, chunk) for role in part.columns if role not in (ITEM, *_AMOUNTS)}
        columns |= {role: self._amount(role, part, chunk, notes) for role in self._amounts}
        if PRICE in columns and self._is_total:
            columns[PRICE] /= columns[QUANTITY].replace(0, None)
        if self.rows_are_baskets:
            columns[BASKET] = chunk[_ROW] + part.number * _ROWS_A_TABLE
        column = part.column(ITEM)
        items = self._values(chunk, column)
        if self._lists and items.dtype == pl.String and not is_list(column.dtype):
            items = self._lists.split(items, column)
        rows = pl.DataFrame(columns | {ITEM: items})
        if is_list(items.dtype):
            rows = rows.explode(ITEM, empty_as_null=True, keep_nulls=True)
            rows = rows.with_columns(self._without_markers(rows[ITEM], column).alias(ITEM))
        return rows.with_columns(clean_ids(rows[ITEM], column).cast(self.schema[ITEM])).select(self.schema.names())

    def _role(self, role: str, part: Part, chunk: pl.DataFrame) -> pl.Series:
        if role == TIME:
            return self._times.read(self._raw_times(part, chunk), part.column(TIME))
        columns = [Column(part.table, header) for header in part.columns[role]]
        if role == STATUS:
            words = [pl.lit(self._status(chunk, column)) for column in columns]
            return pl.select(pl.concat_str(words, separator=JOINT, ignore_nulls=True)).to_series()
        if len(columns) == 1:
            return clean_ids(self._values(chunk, columns[0]), columns[0]).cast(self.schema[role])
        # A day is the same part of a key however it is spelled.
        return joined_key(
            self._role(TIME, part, chunk).to_physical()
            if [column.header] == part.columns.get(TIME)
            else clean_ids(self._values(chunk, column), column)
            for column in columns
        )

    def _status(self, chunk: pl.DataFrame, column: Column) -> pl.Series:
        text = column.as_text(self._values(chunk, column, keep_numbers=True))
        if fold(column.header) not in map(fold, UNDONE_FLAGS):
            return text
        return pl.select(pl.when(pl.lit(~text.str.contains(_NO))).then(pl.lit("cancelled"))).to_series()

    def _amount(self, role: str, part: Part, chunk: pl.DataFrame, notes: list[str]) -> pl.Series:
        values = self._raw_amounts(role, part, chunk)
        if role not in self._optional:
            return self._amounts[role].read(values, part.column(role))
        numbers, unclear = self._amounts[role].attempt(values)
        note = f"Some values of {self.columns[role][0]!r} are not clearly numbers, and are read as no {role}."
        if unclear.count() and note not in notes:
            notes.append(note)
        return numbers.fill_null(negatives(unclear)) if role == QUANTITY and unclear.count() else numbers

    def _raw_amounts(self, role: str, part: Part, chunk: pl.DataFrame) -> pl.Series:
        if role not in part.columns:
            return pl.repeat(None, len(chunk), dtype=pl.Float64, eager=True)
        values = chunk[part.columns[role][0]]
        is_readable = values.dtype.is_numeric() or values.dtype in (pl.String, pl.Categorical, pl.Enum)
        return self._values(chunk, part.column(role), keep_numbers=True) if is_readable else values

    def _raw_times(self, part: Part, chunk: pl.DataFrame) -> pl.Series:
        columns = [Column(part.table, header) for header in part.columns[TIME]]
        values = [self._values(chunk, column, keep_numbers=True) for column in columns]
        return values[0] if len(values) == 1 else with_time_of_day(*map(Column.as_text, columns, values))

    def _values(self, chunk: pl.DataFrame, column: Column, *, keep_numbers: bool = False) -> pl.Series:
        values = chunk[column.header].alias("")  # Polars would take a name such as ^a$ for a pattern
        if values.dtype in (pl.Categorical, pl.Enum):
            values = values.cast(pl.String)
        return self._without_markers(values, column, keep_numbers=keep_numbers)

    def _without_markers(self, values: pl.Series, column: Column, *, keep_numbers: bool = False) -> pl.Series:
        """With null for `log.missing`. A 0 that stands for no user is still a time or a quantity."""
        markers = [text for text in self._missing if not (keep_numbers and text.lstrip("-").isdigit())]
        if not markers or values.dtype.is_nested():
            return values
        text = column.as_text(values).str.strip_chars()
        if values.dtype.is_float():
            text = text.str.strip_suffix(".0")
        return pl.select(pl.when(pl.lit(~text.is_in(markers))).then(pl.lit(values))).to_series()


def _blanks_as_null(rows: pl.DataFrame) -> pl.DataFrame:
    text = pl.selectors.string()
    return rows.with_columns(pl.when(text.str.strip_chars() != "").then(text), pl.selectors.float().fill_nan(None))


def _depth(dtype: Any) -> int:
    """Of lists within lists."""
    return 1 + _depth(dtype.inner) if is_list(dtype) else 0


def _dtype(role: str, parts: Sequence[Part]) -> pl.DataType:
    if role in _AMOUNTS:
        return pl.Float64()
    if role == STATUS:
        return pl.String()
    dtypes = []
    for column, items in ((Column(p.table, header), p.column(ITEM)) for p in parts for header in p.columns[role]):
        dtype: Any = column.dtype
        for _ in range(min(_depth(dtype), _depth(items.dtype))):
            dtype = dtype.inner
        if dtype != pl.Null:
            dtypes.append(id_dtype(dtype, column))
    return common_id_dtype(dtypes) if len(parts[0].columns[role]) == 1 else pl.String()
