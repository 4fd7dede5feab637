"""The rules that are written as values. Settings, Python's arguments and a request's fields all come from here."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from distrec.runtime.errors import InputError
from distrec.runtime.settings import setting

MAX_STRENGTH, MAX_VALUE_WEIGHT = 20, 4
Several = str | tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RuleSettings:
    where: str | None = setting(None, "A condition in SQL on the catalog's columns, as in `price < 100`.", min_length=1)
    max_per: Several | dict[str, int] = setting(
        (), "The most items of a list that share a value, as in `brand=2,aisle=5`."
    )
    new_in: Several = setting((), "A column whose values in the cart, or else among the purchases, are not listed.")
    buyers_only: Several = setting((), "A condition in SQL. Items that meet it go only to those who have bought one.")
    reserve: Several = setting((), "Places for the best items that meet a condition, as in `2:brand = 'own'`.")
    new_slots: int = setting(0, "Places in each list that are reserved for items with no events.", ge=0)
    boost: str | None = setting(None, "A column of the catalog whose high values are favoured.", min_length=1)
    boost_strength: float = setting(
        1.0, "What the highest value adds to an item's log odds.", ge=-MAX_STRENGTH, le=MAX_STRENGTH
    )
    value: str | None = setting(
        None, "A number in SQL, as in `price - cost`, that multiplies the chance of a purchase.", min_length=1
    )
    value_weight: float = setting(
        1.0, "The power of that number: 0 ranks by the chance alone.", ge=0, le=MAX_VALUE_WEIGHT
    )
    variety: float | None = setting(None, "From 0, which is off, to 1. Unset: as validation data chose.", ge=0, le=1)

    def __post_init__(self) -> None:
        """Python's arguments have passed no other check."""
        for name in ("where", "boost", "value"):
            if not isinstance(given := getattr(self, name), str | None):
                raise InputError(f"{name} must be text, not {given!r}.")
        if not _is_count(self.new_slots, 0):
            raise InputError(f"new_slots must be a whole number, not {self.new_slots!r}.")
        check_number("boost_strength", self.boost_strength, -MAX_STRENGTH, MAX_STRENGTH)
        check_number("value_weight", self.value_weight, 0, MAX_VALUE_WEIGHT)
        check_number("variety", 0 if self.variety is None else self.variety, 0, 1)
        _ = self.caps, self.each("new_in"), self.each("buyers_only"), self.reservations

    @property
    def written(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RULE_NAMES}

    def each(self, name: str) -> tuple[str, ...]:
        """Of a rule that may be repeated."""
        given = getattr(self, name)
        texts = () if given is None else (given,) if isinstance(given, str) else given
        if not isinstance(texts, tuple | list) or not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError(f"{name} must be text that is not empty, or a list of such, not {given!r}.")
        return tuple(dict.fromkeys(texts))

    @property
    def caps(self) -> dict[str, int]:
        if isinstance(self.max_per, Mapping):
            if not all(isinstance(name, str) and _is_count(most, 1) for name, most in self.max_per.items()):
                raise InputError(
                    f"max_per must give columns whole numbers from 1, as in {{'brand': 2}}, not {self.max_per!r}."
                )
            return {name: int(most) for name, most in self.max_per.items()}
        given = ",".join(self.each("max_per")) if self.max_per != "" else ""
        pairs = [re.fullmatch(r"(.+)=\s*([1-9][0-9]{0,8})\s*", each) for each in given.split(",") if given]
        if not all(pairs):
            raise InputError(f"--max-per cannot be {given[:200]!r}. Write it as COLUMN=N, such as brand=2.")
        return {pair[1].strip(): int(pair[2]) for pair in pairs if pair}

    @property
    def reservations(self) -> list[tuple[int, str | None]]:
        """Places, and their condition. That of `new_slots` is None."""
        found = list[tuple[int, str | None]]()
        for text in self.each("reserve"):
            places, _, condition = (part.strip() for part in text.partition(":"))
            if not (re.fullmatch(r"[1-9][0-9]{0,8}", places) and condition):
                raise InputError(f"--reserve cannot be {text[:200]!r}. Write it as N:SQL, such as \"2:brand = 'own'\".")
            found.append((int(places), condition))
        return found + ([(int(self.new_slots), None)] if self.new_slots else [])


RULE_NAMES = tuple(each.name for each in fields(RuleSettings))


def require_room(reserved: int, k: int) -> None:
    if reserved > k:
        raise InputError(f"--reserve and --new-slots take {reserved}, which is more than the {k} places of a list.")


def check_number(name: str, given: object, least: float, most: float) -> None:
    if isinstance(given, bool) or not isinstance(given, Real) or math.isnan(given) or not least <= float(given) <= most:
        raise InputError(f"{name} must be a number from {least} to {most}, not {given!r}.")


def _is_count(given: object, least: int) -> bool:
    return isinstance(given, Integral) and not isinstance(given, bool) and int(given) >= least
