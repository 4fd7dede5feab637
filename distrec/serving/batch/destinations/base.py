"""What every destination promises."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

import polars as pl

from distrec.data.schema import ITEM, QUERY, RANK
from distrec.runtime.errors import InputError

VERSION, DATE = "version", "date"


class Destination(ABC):
    name: str  # its URI with no password

    @abstractmethod
    def check(self) -> None:
        """Raises InputError unless it answers, and holds nothing or distrec's lists."""

    @abstractmethod
    def replace(self, parts: Iterator[pl.DataFrame]) -> None:
        """In one step, so that a reader gets the old lists or the new ones. No part is empty or splits a list."""

    @abstractmethod
    def erase(self, queries: list[str]) -> int:
        """Returns how many of them had a list."""

    def require_lists(self, columns: Collection[str]) -> None:
        if not {QUERY, RANK, ITEM, VERSION, DATE} <= set(columns):
            raise self.not_ours()

    def not_ours(self) -> InputError:
        return InputError(f"{self.name} holds what distrec did not write, and is left alone. Name another place.")
