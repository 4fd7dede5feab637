"""All that training needs in order to go on, after an epoch or partway through one.

Data order and noise follow from the seed and the position, so the position is the random state. Nothing here
depends on the number of ranks.
"""

from dataclasses import dataclass, field
from typing import Any

from distrec.models.base import Tensors


@dataclass(frozen=True)
class Partway:
    """How far an unfinished epoch has come."""

    phase: str
    done: float = 0.0  # the share of its steps
    loss: float = 0.0  # summed over all ranks
    instances: int = 0


@dataclass
class Checkpoint:
    history: list[dict[str, Any]] = field(default_factory=list)  # a record for each finished epoch
    best_epoch: int = 0  # of the evaluated model
    best: Tensors = field(default_factory=dict)  # a train step's snapshot at that epoch
    latest: Tensors = field(default_factory=dict)  # the newest snapshot, which may be `best` itself
    partway: Partway | None = None
    replays_sample: bool = False  # whether the final model goes over only a sample of the train slice

    def epochs(self, phase: str) -> int:
        return sum(record["phase"] == phase for record in self.history)

    def has_begun(self, phase: str) -> bool:
        return self.epochs(phase) > 0 or (self.partway is not None and self.partway.phase == phase)
