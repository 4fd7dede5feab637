"""Column names, slice names, and the way a setting is declared."""

from dataclasses import field
from typing import Any, TypeVar

# An event log, once read.
ITEM = "item"
BASKET = "basket"
USER = "user"
TIME = "time"
EVENT = "event"
RATING = "rating"
QUANTITY = "quantity"

# Recommendation lists.
QUERY = "query"
RANK = "rank"
SCORE = "score"
SOURCE = "source"

# Shards, vocabularies and item vectors.
ITEMS = "items"
SEEN = "seen"
COUNT = "count"
VECTOR = "vector"

# What a row of the shards is.
BASKETS = "baskets"
HISTORIES = "histories"

# Slices of a log, from the earliest to the latest.
TRAIN = "train"
RANKER = "ranker"
VALIDATION = "validation"
TEST = "test"
HELD_OUT = (RANKER, VALIDATION, TEST)
SLICES = (TRAIN, *HELD_OUT)

# A run's two models: one that has seen only the train slice, and one that has seen everything.
EVALUATED = "evaluated"
FINAL = "final"

# What else a run's folder holds.
PREPARED = "prepared"
VECTORS = "vectors"
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
LISTS = "lists"
METRICS = "metrics.json"
REPORT = "report.html"
RAY_LOG = "ray.log"
RUN_ENTRIES = (PREPARED, VECTORS, CHECKPOINTS, TENSORBOARD, EVALUATED, FINAL, LISTS, METRICS, REPORT, RAY_LOG)

T = TypeVar("T")


def setting(default: T, description: str, **bounds: Any) -> T:
    """A field of a settings dataclass. `bounds` are pydantic's (`ge`, `lt`, ...), checked when a config is read."""
    return field(default=default, metadata={"description": description, **bounds})
