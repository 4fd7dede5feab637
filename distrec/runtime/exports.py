"""The record of where a store's or a run's lists were exported to, by which `rollback` and `forget` reach them."""

from typing import Self

from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EXPORTS, LISTS, PREPARED
from distrec.runtime.store.version import is_version


class Exports:
    """Plain JSON, so that a user can strike out a place that has gone. It holds no password."""

    def __init__(self, file: Location) -> None:
        self.file = file

    @classmethod
    def of(cls, folder: Location) -> Self:
        """Of a store or a run."""
        return cls(folder / EXPORTS)

    @classmethod
    def of_lists(cls, lists: Location) -> Self:
        """Their store's or run's. Other lists have it beside their folder, which is replaced whole."""
        if is_version(lists.parent):
            return cls.of(lists.parent.parent.parent)
        if lists.name == LISTS and (lists.parent / PREPARED).exists():
            return cls.of(lists.parent)
        return cls(lists.parent / f".{lists.name}.{EXPORTS}")

    def read(self) -> dict[str, str]:
        """For each place, what its lists are per: user, item or query."""
        try:
            return dict(self.file.read_json()["places"]) if self.file.exists() else {}
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self.file} is damaged or is not distrec's. Restore or remove it.") from None

    def add(self, place: str, per: str) -> None:
        if (places := self.read()).get(place) != per:
            self.file.write_json({"places": places | {place: per}})
