"""How a setting is declared and read."""

from dataclasses import field
from datetime import date
from typing import Any, TypeVar

from distrec.runtime.errors import InputError

T = TypeVar("T")


def setting(default: T, description: str, **bounds: Any) -> T:
    """A field of a settings dataclass. `bounds` are pydantic's (`ge`, `lt`, ...), checked when a config is read."""
    return field(default=default, metadata={"description": description, **bounds})


def as_date(value: object, flag: str) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise InputError(f"{flag} cannot be {str(value)[:40]!r}. Write a date such as 2025-03-31.") from None
