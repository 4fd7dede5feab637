"""How a setting is declared."""

from dataclasses import field
from typing import Any, TypeVar

T = TypeVar("T")


def setting(default: T, description: str, **bounds: Any) -> T:
    """A field of a settings dataclass. `bounds` are pydantic's (`ge`, `lt`, ...), checked when a config is read."""
    return field(default=default, metadata={"description": description, **bounds})
