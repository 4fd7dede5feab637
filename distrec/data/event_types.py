"""What each type of event means to a model: its weight, whether it is predicted, and whether it shows ownership."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from distrec.data.preparing.settings import DataSettings
from distrec.data.reading.plain_words import Meaning, meaning_of_event
from distrec.data.schema import EVENT, IS_OWNED, IS_TARGET, WEIGHT
from distrec.runtime.errors import InputError, did_you_mean

MOST_TYPES = 100
_UNPREDICTED_WEIGHT = 0.1  # so that the model still learns from them what goes with what


def type_names(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_chars().str.to_lowercase()


@dataclass(frozen=True)
class EventTypes:
    """A type's code is one more than its place. Zero stands for an unknown type."""

    names: list[str]
    weights: list[float]
    predicted: list[str]
    owned: list[str]

    @classmethod
    def of(cls, found: Collection[str], settings: DataSettings) -> Self:
        names, weights = sorted(found), settings.weights_by_type
        if len(names) > MOST_TYPES:
            raise InputError(f"The log has over {MOST_TYPES} types of event. Check log.event_col, or set data.events.")
        chosen = {"event_weights": list(weights)} | {
            key: settings.types_in(getattr(settings, key)) for key in ("predicted_events", "owned_events")
        }
        for key, given in chosen.items():
            if strays := [name for name in given if name not in names and (key, name) != ("owned_events", "none")]:
                raise InputError(
                    f"data.{key} names {strays[0]!r}, which no usable row has.{did_you_mean(strays[0], names)} "
                    f"The log's types are {', '.join(names)}."
                )
        weighty = [name for name in names if weights.get(name) != 0]
        purchases = [name for name in weighty if meaning_of_event(name) == Meaning.PURCHASE and not settings.events]
        predicted = chosen["predicted_events"] or purchases or weighty
        each = [weights.get(name, 1.0 if name in predicted else _UNPREDICTED_WEIGHT) for name in names]
        return cls(names, each, predicted, chosen["owned_events"] or predicted)

    def columns(self, types: pl.Series) -> dict[str, NDArray[Any]]:
        """An event of an unknown type counts as owned, and is not predicted."""
        codes = type_names(types).replace_strict(
            self.names, range(1, len(self.names) + 1), default=0, return_dtype=pl.Int8
        )
        at = codes.fill_null(0).to_numpy()
        return {
            EVENT: at,
            WEIGHT: np.array([_UNPREDICTED_WEIGHT, *self.weights], dtype=np.float32)[at],
            IS_TARGET: np.array([False, *(name in self.predicted for name in self.names)])[at],
            IS_OWNED: np.array([True, *(name in self.owned for name in self.names)])[at],
        }


def event_columns(rows: pl.DataFrame, types: EventTypes | None) -> dict[str, NDArray[Any]]:
    """Of a log's rows. A column of weights multiplies those of the types."""
    columns = types.columns(rows[EVENT]) if types else {}
    if WEIGHT in rows:
        columns[WEIGHT] = columns.get(WEIGHT, 1) * rows[WEIGHT].fill_null(1).cast(pl.Float32).to_numpy()
    return columns
