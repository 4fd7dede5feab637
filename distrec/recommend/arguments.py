"""Queries and ids as a Python caller gives them: lists, or a Polars, pandas or Arrow frame."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from distrec.data.query_files import queries_at_once
from distrec.data.reading.columns import column_like_logs, missing_column
from distrec.data.reading.formats.columnar import frame_table, is_frame
from distrec.data.reading.formats.table import Column
from distrec.data.reading.id_tables import KEY, IdTable, read_id_table
from distrec.data.reading.id_values import clean_ids
from distrec.data.reading.log import LogSettings, open_queries
from distrec.data.schema import ITEM, ITEMS, QUERY, USER
from distrec.runtime.errors import InputError

Ids = Iterable[str | int]


def as_queries(queries: Any, settings: LogSettings) -> pl.DataFrame:
    """QUERY and ITEMS. A frame is read as a file of queries is, and lists are numbered."""
    if is_frame(queries):
        return queries_at_once(open_queries(queries, settings, Path()))  # a frame needs no scratch folder
    if isinstance(queries, Mapping):
        raise InputError("queries cannot be a dict. Give a list of lists, or a frame with columns query and item.")
    lists = pa.array([as_text(query, "A query") for query in queries], pa.large_list(pa.large_string()))
    return pl.DataFrame([pl.Series(ITEMS, lists), pl.Series(QUERY, np.arange(len(lists)))])


def as_users(users: Any, settings: LogSettings) -> pl.Series:
    if is_frame(users):
        if not (header := column_like_logs(table := frame_table(users), USER, settings)):
            raise missing_column(table, USER, "Name one of them user, or give a list of ids.")
        users = [id_ for chunk in table.chunks([header]) for id_ in clean_ids(chunk[header], Column(table, header))]
    if isinstance(users, str | bytes) or not isinstance(users, Iterable):
        raise InputError("users must be a list of user ids, with one for each query.")
    given = [None if isinstance(id_, float) and math.isnan(id_) else id_ for id_ in users]  # as pandas has a gap
    if strays := [id_ for id_ in given if not isinstance(id_, str | Integral | None)]:
        raise InputError(f"users holds {strays[0]!r}, but a user id is text or an integer.")
    return id_column(USER, given)


def id_column(name: str, ids: Sequence[Any]) -> pl.Series:
    """Of integers where all were given so, and else of text."""
    given = [id_ for id_ in ids if id_ is not None]
    if given and all(isinstance(id_, Integral) and abs(int(id_)) < 1 << 63 for id_ in given):
        return pl.Series(name, [None if id_ is None else int(id_) for id_ in ids], dtype=pl.Int64)
    return pl.Series(name, [None if id_ is None else str(id_) for id_ in ids], dtype=pl.String)


def as_filter(
    ids: Any, name: str, settings: LogSettings, described: Mapping[str, Any], lists: pl.DataFrame
) -> IdTable | None:
    """What is given as `allow` or `deny`. `described` has the call's queries and users, which may be frames."""
    if isinstance(ids, Mapping):
        if strays := set(map(str, ids)).difference(lists[QUERY].cast(pl.String)):
            raise InputError(
                f"{name} has the key {min(strays)!r}, which is no query. Key it as the result's query column is, "
                "or give a frame with the columns user and item."
            )
        rows = [(id_, str(query)) for query, own in ids.items() for id_ in [None, *as_text(own, name)]]
        return IdTable(pl.DataFrame(rows, {ITEM: pl.String, KEY: pl.String}, orient="row"), QUERY if rows else None)
    if not is_frame(ids):
        return None if ids is None else IdTable.of(pl.Series(as_text(ids, name), dtype=pl.String))
    notes, tables = list[str](), {role: [frame_table(each)] for role, each in described.items() if is_frame(each)}
    found = read_id_table(ids, name, settings, Path(), notes, tables)
    if found.key == USER and USER not in lists:
        raise InputError("A table with a user column binds known customers' lists. Give users too.")
    if found.key == QUERY and not found.binds(lists).any():
        raise InputError(
            f"No query of the {name} table is one of this call's, such as {lists[QUERY].first()!r}, so its rows would "
            "bind nothing. Key it as the result's query column is, or by user."
        )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return found


def as_text(ids: Ids, what: str) -> list[str]:
    return [str(id_) for id_ in as_given(ids, what)]


def as_given(ids: Ids, what: str) -> list[str | int]:
    if is_frame(ids):  # iterating a frame gives its headers or columns, not its ids
        raise InputError(f"{what} must be a list of item ids, not a table. Pass the table's item column.")
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of item ids, such as [{ids!r}], not the bare id.")
    given = [id_ for id_ in ids if id_ is not None]
    for id_ in given:
        if not isinstance(id_, str | Integral):
            raise InputError(f"{what} holds {id_!r}, but an item id is text or an integer.")
    return given
