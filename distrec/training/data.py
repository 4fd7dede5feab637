"""What the loop learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from distrec.data.clock import Clock
from distrec.data.ragged import Ints
from distrec.data.shards import Shard
from distrec.training.carry_over import CarryOver

_WEIGHT_OF_OLD_ROWS = 0.15  # beside 1 more for the newest, so that an item which has not sold lately is still learned
_OLD_ROWS_A_NEW_ONE, _LARGEST_SAMPLE = 10, 0.2


@dataclass(frozen=True)
class ItemSet:
    """A model's items. The final model's begin with the evaluated model's."""

    counts: Ints
    codes: Ints  # for each code in the shards, the model's own, or -1 where it lacks the item
    vectors: Tensor | None = None


@dataclass(frozen=True)
class TrainingData:
    train: Sequence[Shard]
    validation: Sequence[Shard]
    held_out: Sequence[Shard]  # validation included
    instances: int  # that the model makes of the train shards
    items: dict[str, ItemSet]  # by phase
    carried: CarryOver | None = None
    content: Tensor | None = None  # [items, width], for an item encoder. It begins with each model's items.

    def train_sample(self) -> Sequence[Shard]:
        """Enough shards to keep a model from bending to the held-out rows. Empty, unless that saves most of a pass."""
        ends = np.cumsum([shard.events for shard in self.train])
        last = int(np.searchsorted(ends, _OLD_ROWS_A_NEW_ONE * sum(shard.events for shard in self.held_out)))
        return self.train[: last + 1] if last < len(ends) and ends[last] <= _LARGEST_SAMPLE * ends[-1] else []


def weighed_by_age(shards: Sequence[Shard], half_life: float | None) -> Sequence[Shard]:
    if not half_life:
        return shards
    weigh = Clock.of(shards).decay(half_life, _WEIGHT_OF_OLD_ROWS)
    return [replace(shard, weigh=weigh) for shard in shards]
