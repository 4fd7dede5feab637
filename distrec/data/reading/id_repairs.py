"""What `prepare` has learned of a whole log's ids, as it is applied to each chunk."""

from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from distrec.data.reading.spellings import Spelling
from distrec.data.schema import BASKET, TIME

JOINT = "\x1f"  # follows an order's number in a key of several parts


@dataclass(frozen=True)
class IdRepairs:
    spellings: dict[str, Spelling] = field(default_factory=dict)  # by role
    placeholders: dict[str, list[Any]] = field(default_factory=dict)  # by role, as respelled
    basket_parts: list[str] = field(default_factory=list)  # TIME or USER, where order numbers are used again

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """From what `asdict` made."""
        spellings = {role: Spelling(**each) for role, each in record.get("spellings", {}).items()}
        return cls(spellings, record.get("placeholders", {}), record.get("basket_parts", []))

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        for role, spelling in self.spellings.items():
            if rows.schema.get(role) == pl.String:
                rows = rows.with_columns(spelling.apply(rows[role]).alias(role))
        for role, ids in self.placeholders.items():
            if role in rows:
                is_placeholder = pl.col(role).is_in(pl.Series(ids).cast(rows.schema[role], strict=False).implode())
                rows = rows.with_columns(pl.when(~is_placeholder).then(pl.col(role)))
        if self.basket_parts and BASKET in rows:
            parts = [
                pl.col(role).dt.date() if role == TIME else pl.col(role) for role in self.basket_parts if role in rows
            ]
            key = pl.concat_str(BASKET, *(part.cast(pl.String).fill_null("") for part in parts), separator=JOINT)
            rows = rows.with_columns(key)
        return rows
