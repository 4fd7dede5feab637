"""Allow and deny tables, whose rows may each bind only some lists: by user, query, or a column such as store."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from distrec.data.reading.columns import LogSettings, column_like_logs, find_column, missing_column
from distrec.data.reading.formats.columnar import frame_table, is_frame
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.formats.table import Column, Table
from distrec.data.reading.id_lists import ids_in_frame, read_ids
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.sources import find_files, name_of
from distrec.data.reading.spellings import Spelling, loose
from distrec.data.reading.stock import in_stock, stock_columns
from distrec.data.reading.tables import open_tables
from distrec.data.schema import EVENT, ITEM, PRICE, QUANTITY, QUERY, TIME, USER
from distrec.data.vocabulary import Vocabulary
from distrec.runtime.errors import InputError

KEY = "key"
_PLACE = re.compile(r"(store|shop|branch|outlet|region|zone|market|site|location|warehouse|depot)(id|code|no|name)?")


@dataclass(frozen=True)
class IdTable:
    rows: pl.DataFrame  # ITEM and KEY, as text. A row with no key binds every list.
    key: str | None = None  # USER, QUERY or another column's name
    owners: tuple[pl.DataFrame, ...] = ()  # for another column: QUERY or USER, with its KEY
    source: str | None = None  # the path that it was read from

    @classmethod
    def of(cls, ids: pl.Series) -> Self:
        return cls(ids.cast(pl.String).to_frame(ITEM).with_columns(pl.lit(None, pl.String).alias(KEY)))

    @property
    def for_all(self) -> pl.Series:
        return self.rows.filter(pl.col(KEY).is_null())[ITEM].drop_nulls()

    def keys_of(self, lists: pl.DataFrame) -> pl.Series:
        """A list's own value comes first, then its query's, then its user's."""
        keys = (
            lists[self.key].cast(pl.String)
            if self.key in lists.columns
            else pl.Series([None] * len(lists), dtype=pl.String)
        )
        for owners, ids in zip(self.owners, self._owner_ids, strict=True):
            if owners.columns[0] in lists:
                rows = pl.Series(ids.encode(lists[owners.columns[0]]))
                keys = keys.fill_null(owners[KEY].gather(rows.replace(-1, None)))
        return _as_keys(keys, self.key)

    def binds(self, lists: pl.DataFrame) -> pl.Series:
        """Whether each list has rows of its own."""
        return self.keys_of(lists).is_in(self.rows[KEY].unique().implode()).fill_null(False)

    def require_no_twin(self, keys: pl.Series) -> None:
        """Of a key that it lacks, such as `South` beside its own `south`, whose rows would then bind nothing."""
        own = self.rows[KEY].drop_nulls().unique()
        lacking = _as_keys(keys.drop_nulls().unique(maintain_order=True).cast(pl.String), self.key)
        lacking = lacking.filter(~lacking.is_in(own.implode()))
        if len(twins := lacking.filter(loose(lacking).is_in(loose(own).implode()))):
            raise InputError(
                f"The {self.key} {twins[0][:60]!r} is written {own.filter(loose(own) == loose(twins)[0])[0]!r} in the "
                "allow or deny table, whose rows would not bind it. Write the two alike."
            )

    def fingerprinted(self) -> Any:
        if not self.key:
            return self.for_all.unique().sort().to_list()
        return [self.key, *(each.sort(each.columns).write_csv() for each in (self.rows.unique(), *self.owners))]

    @cached_property
    def _owner_ids(self) -> list[Vocabulary]:
        return [Vocabulary(each.to_series(), np.zeros(len(each), dtype=np.int64)) for each in self.owners]


def tables_in(given: Any, settings: LogSettings, scratch: Path) -> list[Table]:
    """Of a path or a frame."""
    return [table for table in _all_tables(given, settings, scratch) if table.headers]


def _all_tables(given: Any, settings: LogSettings, scratch: Path) -> list[Table]:
    if is_frame(given):
        return [frame_table(given)]
    files, _ = find_files([given], settings.encoding, scratch)
    expected = settings.expected_names([ITEM, USER, QUERY])
    return [table for file in files for table in open_tables(file, expected)]


def read_id_table(
    given: Any,
    rule: str,
    settings: LogSettings,
    scratch: Path,
    notes: list[str],
    lists: Mapping[str, Sequence[Table]],
    further_keys: Collection[str] = (),
) -> IdTable:
    """`rule` is allow or deny. `lists` has the tables that describe the lists, by QUERY and USER.

    A column that one of those shares is a key.
    """
    tables = _all_tables(given, settings, scratch)
    if empty := next((table for table in tables if not table.headers), None):  # as an export that failed leaves it
        remedy = "To deny nothing, give it the header `item` alone." if rule == "deny" else "List the items to allow."
        raise InputError(f"{empty.name} is empty. {remedy}")
    keys = {_key_of(table, settings, lists, further_keys) for table in tables}
    if len(keys) > 1:
        raise InputError(f"The files beside {tables[0].name} are not all keyed by one column. Make them alike.")
    key, source = next(iter(keys), None), None if is_frame(given) else name_of(given)
    named = [table for table in tables if rule == "allow" and column_like_logs(table, ITEM, settings)]
    for table in () if key else named:
        _require_no_key(table, settings)
    if not (key or any(map(stock_columns, named))):
        ids = ids_in_frame(given, settings, notes) if is_frame(given) else read_ids(given, settings, scratch, notes)
        return replace(IdTable.of(ids), source=source)
    rows = pl.concat([_pairs(table, ITEM, key, settings, only_stocked=rule == "allow") for table in tables])
    rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()))
    if not (key and rows[KEY].count()):
        return IdTable(rows, source=source)
    owners = [] if key in (USER, QUERY) else [_owners(role, key, each, settings) for role, each in lists.items()]
    found = IdTable(rows, key, tuple(each for each in owners if len(each)), source)
    for each in found.owners:
        found.require_no_twin(each[KEY])
    return found


def _require_no_key(table: Table, settings: LogSettings) -> None:
    """Read as one list, a table of each store's stock would allow everywhere what any store has."""
    item = column_like_logs(table, ITEM, settings)
    others = [header for header in _attributes(table, settings) if header not in stock_columns(table)]
    if not (item and others and (chunks := list(table.chunks([item, *others])))):
        return
    rows = pl.concat(chunks, how="vertical_relaxed").drop_nulls(item)
    for header in sorted(others, key=lambda each: not _PLACE.fullmatch(fold(each))):
        if rows.select(item, header).n_unique() > rows[item].n_unique() or (
            _PLACE.fullmatch(fold(header)) and rows[header].n_unique() > 1
        ):
            raise InputError(
                f"{table.name} allows items by {header!r}, but nothing says which {header} a list has. Give that "
                "column in --users or --queries too. To allow its items in every list, remove the column."
            )


def _key_of(
    table: Table, settings: LogSettings, lists: Mapping[str, Sequence[Table]], further: Collection[str]
) -> str | None:
    if not (item := column_like_logs(table, ITEM, settings)):
        return None
    known = {fold(header) for each in lists.values() for other in each for header in _attributes(other, settings)}
    keys = [role for role in (QUERY, USER) if column_like_logs(table, role, settings)]
    keys += [
        fold(header) for header in _attributes(table, settings) if header != item and fold(header) in {*known, *further}
    ]
    if len(keys) > 1:
        raise InputError(f"{table.name} could bind lists by {keys[0]} or by {keys[1]}. Keep only one of those columns.")
    return next(iter(keys), None)


def _attributes(table: Table, settings: LogSettings) -> list[str]:
    """The columns that play no role of their own."""
    roles = [column_like_logs(table, role, settings) for role in (ITEM, QUERY, USER, TIME, EVENT, QUANTITY, PRICE)]
    return [header for header in table.headers if header not in roles and fold(header)]


def _pairs(table: Table, role: str, key: str | None, settings: LogSettings, only_stocked: bool = False) -> pl.DataFrame:
    """A row whose item is out of stock keeps its key, so that a store with nothing left is still known."""
    if not (header := column_like_logs(table, role, settings)):
        raise missing_column(table, role, f"Name one of them {role}.")
    of_key = key and (column_like_logs(table, key, settings) if key in (USER, QUERY) else find_column(table, key))
    headers, stock = {role: header} | ({KEY: of_key} if of_key else {}), stock_columns(table) * only_stocked
    parts = [pl.DataFrame(schema={role: pl.String, KEY: pl.String})]
    for chunk in table.chunks([*headers.values(), *stock]):
        ids = {name: clean_ids(chunk[each], Column(table, each)).cast(pl.String) for name, each in headers.items()}
        for each in stock:
            ids[role] = ids[role].set(~in_stock(chunk[each], Column(table, each)), None)
        parts.append(pl.DataFrame(ids))
    pairs = pl.concat(parts, how="diagonal")
    return pairs.with_columns(_as_keys(pairs[KEY], key))


def _as_keys(values: pl.Series, key: str | None) -> pl.Series:
    """pandas writes a column that has a blank as floats. Spaces may tell a log's ids apart, but never two stores."""
    return Spelling(trimmed=key not in (USER, QUERY), whole=True).apply(values)


def _owners(role: str, key: str, tables: Sequence[Table], settings: LogSettings) -> pl.DataFrame:
    parts = [_pairs(table, role, key, settings) for table in tables if find_column(table, key)]
    owners = pl.concat(parts).drop_nulls().unique(maintain_order=True) if parts else pl.DataFrame()
    if parts and len(twice := owners.filter(pl.col(role).is_duplicated())):
        raise InputError(f"The {role} {twice[role][0]!r} has more than one {key}. Give each {role} one.")
    return owners
