"""What a server has shown, as Parquet files by date: a row for each item, or one with no item for an empty list."""

import re
import secrets
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.schema import ARM, ITEM, RANK, TIME, USER
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location

WRITE_SECONDS = 10
_MOST_ROWS = 2_000_000  # that wait in memory while nothing can be written
_FILE = re.compile(r"date=[\d-]+/(?P<draft>\.)?\d{6}-[0-9a-f]{16}\.parquet(?(draft)\.[0-9a-f]{8})$")


class Shown(NamedTuple):
    request_id: str
    time: int  # in microseconds since 1970
    user: str | None
    arm: str | None
    version: str
    route: str
    items: list[Any]


_SCHEMA = {
    "request_id": pl.String,
    TIME: pl.Int64,
    USER: pl.String,
    ARM: pl.String,
    "version": pl.String,
    "route": pl.String,
}


class Impressions:
    """`record` only appends to a list. `write` is for another thread, and never raises."""

    def __init__(self, folder: Location, source: Location) -> None:
        self._source = source  # a run or a store, from which a customer may be erased while their rows wait here
        self._folder, self._adding, self._writing = folder, threading.Lock(), threading.Lock()
        self._shown, self._frames, self._rows = list[Shown](), list[pl.DataFrame](), 0
        self.problem, self.lost = "", 0

    def record(self, shown: Shown) -> None:
        with self._adding:
            if self._rows >= _MOST_ROWS:
                self.lost += 1
            else:
                self._shown.append(shown)
                self._rows += max(len(shown.items), 1)

    def write(self) -> None:
        """What cannot be written waits for the next call."""
        with self._writing:
            with self._adding:
                shown, self._shown = self._shown, []
            self._frames += _by_date(shown)
            try:
                while self._frames:
                    self._write(self._frames[0])
                    with self._adding:
                        self._rows -= len(self._frames.pop(0))
                self.problem = ""
            except (OSError, InputError, pl.exceptions.PolarsError) as error:
                self.problem = f"Impressions cannot be written, and wait in memory while there is room. {error}"

    def _write(self, rows: pl.DataFrame) -> None:
        first, rows = rows[TIME][0], Erased.of(self._source).removed_from(rows, USER)
        _replace(self._folder / f"date={first:%Y-%m-%d}" / f"{first:%H%M%S}-{secrets.token_hex(8)}.parquet", rows)


def erase(folder: Location, users: Sequence[str]) -> int:
    """Rewrites the files that hold those customers. Returns how many rows they had."""
    count, wanted = 0, pl.Series(users, dtype=pl.String).implode()
    for match in filter(None, (_FILE.search(info.path) for info in folder.children(recursive=True))):
        file = folder.at(match.string)
        if match["draft"]:  # a killed writer left it, or a live one will try again
            file.remove()
            continue
        with file.open() as source:
            content = source.read()
        if len(theirs := pl.read_parquet(content, columns=[USER])[USER].is_in(wanted).arg_true()):
            _replace(file, pl.read_parquet(content).remove(pl.col(USER).is_in(wanted)))
            count += len(theirs)
    return count


def _by_date(shown: list[Shown]) -> list[pl.DataFrame]:
    if not shown:
        return []
    answers = pl.DataFrame([each[:-1] for each in shown], _SCHEMA, orient="row")
    lengths = pl.Series([max(len(each.items), 1) for each in shown])
    ids = [None if id_ is None else str(id_) for each in shown for id_ in each.items or [None]]
    rows = answers.with_columns(pl.col(TIME).cast(pl.Datetime("us", "UTC")), pl.int_ranges(1, lengths + 1).alias(RANK))
    rows = rows.explode(RANK).with_columns(pl.Series(ITEM, ids, pl.String))
    rows = rows.with_columns(pl.when(pl.col(ITEM).is_not_null()).then(pl.col(RANK).cast(pl.Int32)))
    return [each for _, each in rows.group_by(pl.col(TIME).dt.date(), maintain_order=True)]


def _replace(file: Location, rows: pl.DataFrame) -> None:
    with file.replacing() as draft, draft.create() as sink:
        rows.write_parquet(sink)
