"""What every format offers: named columns, read a chunk at a time, and the place of a value that is at fault."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from types import MappingProxyType

import polars as pl

from distrec.data.reading.files import reading
from distrec.runtime.errors import InputError

CHUNK_ROWS = 250_000
_COLUMNS_SAMPLED = 100


class Table(ABC):
    name: str
    kind: str  # as in "Parquet"
    own_headers: list[str]  # none if the file is empty
    partition: Mapping[str, str | None] = MappingProxyType({})  # columns that the file's folders give
    notes: Sequence[str] = ()  # known once its rows have been read
    row_word = "row"

    @property
    def headers(self) -> list[str]:
        return self.own_headers and self.own_headers + [key for key in self.partition if key not in self.own_headers]

    def dtype_of(self, header: str) -> pl.DataType:
        return self._dtype_of(header) if header in self.own_headers else pl.String()

    def holder_of(self, header: str) -> "Table":
        """Another table, if the column was joined to this one."""
        return self

    def allow_mixed_types(self, header: str) -> None:  # noqa: B027
        """Give this column as text, rather than refuse it, if its values may be of several types."""

    def reading(self) -> AbstractContextManager[None]:
        """Turns a library's errors into one message."""
        return reading(self.name)

    def chunks(self, headers: list[str]) -> Iterator[pl.DataFrame]:
        """These columns in row order. No chunk is empty."""
        own = [header for header in dict.fromkeys(headers) if header in self.own_headers]
        constants = {key: pl.lit(self.partition[key], pl.String) for key in headers if key not in own}
        with self.reading():
            for chunk in self._read(own or self.own_headers[:1]):
                if chunk.height:
                    yield chunk.with_columns(**constants) if constants else chunk

    def head(self, headers: list[str], rows: int) -> pl.DataFrame:
        """The first rows, of those of these columns that can be read."""
        headers = [header for header in dict.fromkeys(headers) if header.strip()][:_COLUMNS_SAMPLED]
        try:
            return next(self._first_chunks(headers, rows) if headers else iter(()), pl.DataFrame(schema=headers))[:rows]
        except InputError:
            alone = (self.head([header], rows) for header in headers if len(headers) > 1)
            return pl.DataFrame([column for frame in alone for column in frame])

    def place_of(self, header: str, value: str) -> int | None:
        """The first row, counted from 1, that holds this text, give or take spaces."""
        passed = 0
        for chunk in self.chunks([header]):
            if chunk[header].dtype.is_nested():
                break
            if len(found := (chunk[header].cast(pl.String).str.strip_chars() == value).arg_true()):
                return passed + found[0] + 1
            passed += chunk.height
        return None

    def _first_chunks(self, headers: list[str], rows: int) -> Iterator[pl.DataFrame]:
        """Of which the first has these `rows`, or a chunk's worth."""
        return self.chunks(headers)

    def _dtype_of(self, header: str) -> pl.DataType:
        return pl.String()

    @abstractmethod
    def _read(self, headers: list[str]) -> Iterator[pl.DataFrame]: ...


@dataclass(frozen=True)
class Column:
    """Where values came from, for messages about them."""

    table: Table
    header: str

    def __str__(self) -> str:
        return f"{self.table.holder_of(self.header).name}'s column {self.header.strip()!r}"

    @property
    def dtype(self) -> pl.DataType:
        return self.table.dtype_of(self.header)

    def as_text(self, values: pl.Series) -> pl.Series:
        with suppress(pl.exceptions.PolarsError):
            if not values.dtype.is_nested() and values.dtype != pl.Object:
                return values.cast(pl.String)
        raise InputError(f"{self} holds {values.dtype} values, which are not text or numbers. Export it as text.")

    def refusal(self, values: pl.Series, complaint: str) -> InputError:
        """About the first of `values`. `complaint` follows "which". The file is read again to find the line."""
        value = values.head(1).cast(pl.String)[0]
        table = self.table.holder_of(self.header)
        place = table.place_of(self.header, value.strip()) if self.header in table.own_headers else None
        where = f" in {table.row_word} {place:,}" if place else ""
        return InputError(f"{self} holds {shortened(value)!r}{where}, which {complaint}")


def is_list(dtype: object) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
