"""Time as the share of a log's events that came later, which stray dates and quiet weeks do not disturb."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.data.ragged import Floats, Ints
from distrec.data.shards import Shard

_SAMPLED_EVENTS = 100_000


def decayed(ages: np.ndarray, half_life: float) -> np.ndarray:
    """Never zero, however old."""
    return np.exp2(np.maximum(-ages / half_life, -60))


@dataclass(frozen=True)
class Clock:
    sample: Ints  # of the events' times, in order

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> Self:
        stride = 1 + sum(shard.events for shard in shards) // _SAMPLED_EVENTS
        return cls(np.sort(np.concatenate([shard.own_times()[::stride].copy() for shard in shards])))

    def ticks(self, times: Ints) -> Ints:
        """How many of the sampled events came no later. In a log with no times, that is all of them."""
        return np.searchsorted(self.sample, times, side="right")

    def weights(self, half_life: float, floor: float = 0.0) -> Floats:
        """For each tick, `floor + 2^(-age / half_life)`, scaled so that the mean event's is 1.

        An age runs from 0 for the latest events to 1 for the first.
        """
        ages = (1 - np.arange(len(self.sample) + 1) / len(self.sample)).astype(np.float32)
        unscaled = floor + np.exp2(-ages / half_life)
        return unscaled / unscaled[self.ticks(self.sample)].mean()

    def decay(self, half_life: float, floor: float = 0.0) -> Callable[[Ints], Floats]:
        """From times to their `weights`."""
        weights = self.weights(half_life, floor)
        return lambda times: weights[self.ticks(times)]
