"""What lakehouse tables and databases share: one snapshot, of which only some days may be fetched."""

from abc import abstractmethod
from datetime import date
from typing import NamedTuple

import polars as pl

from distrec.data.reading.files import File
from distrec.data.reading.formats.columnar import Scanned

DAY, ROWS = "day", "rows"


class Days(NamedTuple):
    """The rows whose time is in `[start, stop)`, and those with none."""

    header: str  # of dates, timestamps or ISO text
    start: date | None
    stop: date | None


class Warehouse(Scanned):
    """A table that is its own source, as a `File` is for the others."""

    days: Days | None = None  # both are set before any row is read
    most_rows: int | None = None  # that will be asked for
    size: int  # about, in bytes

    @property
    @abstractmethod
    def snapshot(self) -> str:
        """As in "version 7"."""

    @abstractmethod
    def digest(self) -> bytes:
        """It changes with the rows."""

    @abstractmethod
    def rows_by_day(self, header: str) -> pl.DataFrame:
        """ROWS for each DAY, which is the first ten letters of a time as text."""

    def stamp(self) -> object:
        return self.digest()


Input = File | Warehouse
