"""What the loop reports as it goes."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    phase: str
    epoch: int
    epochs: int
    done: float  # the share of this epoch
    instances: int  # so far in this epoch, on all ranks
    seconds: float  # that this share of the epoch takes
    loss: float  # the mean so far in this epoch
    validation: dict[str, float] | None = None  # set, if only to nothing, when the epoch has ended


@dataclass(frozen=True)
class Status:
    """Of a stage other than the retriever's epochs."""

    stage: str
    done: float = 0.0  # its share. At 1 the stage has ended.


Event = Progress | Status | str  # text is a line for the user
Report = Callable[[Event], None]
