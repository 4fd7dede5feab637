"""Batches of windows, cut from histories as they are read.

An instance reads the first events of a window. An encoder that looks only backwards serves several instances with
one pass over a window, so its windows can slide by more than one event and still make every event a target.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distrec._models.devices import to_device
from distrec._ragged import Ints, Ragged
from distrec._shards import Sequences


@dataclass(frozen=True)
class Pasts:
    """Windows, longest first, with their events in time-major order as a `PackedSequence` has them."""

    items: Tensor  # [events]
    active: Tensor  # [longest], on the CPU: how many windows reach each step
    slots: Tensor  # [windows, longest]: where each event is in `items`; 0 past a window's end
    mirror: Tensor  # [events]: the event as far from its window's end as this one is from the start
    window: Tensor  # [instances]
    length: Tensor  # [instances]: how many of its window's events an instance reads

    @classmethod
    def on(cls, device: torch.device, windows: Ragged, window: Ints, length: Ints) -> Self:
        order = np.argsort(-windows.lengths, kind="stable")
        windows = windows.take(order)
        active = np.bincount(windows.positions)
        step_starts = np.cumsum(active) - active
        slots = step_starts[windows.positions] + windows.rows
        items, mirror = np.empty_like(slots), np.empty_like(slots)
        items[slots] = windows.values
        mirror[slots] = step_starts[windows.lengths[windows.rows] - 1 - windows.positions] + windows.rows
        arrays = items, windows.with_values(slots).padded(0), mirror, np.argsort(order)[window], length
        on_device = [to_device(array, device) for array in arrays]
        return cls(on_device[0], torch.from_numpy(active), *on_device[1:])

    @classmethod
    def whole(cls, device: torch.device, windows: Ragged) -> Self:
        """One instance a window, reading all of it."""
        return cls.on(device, windows, np.arange(len(windows)), windows.lengths)

    def last(self, values: Tensor) -> Tensor:
        """[events, width] -> [instances, width]: the value at each instance's newest event."""
        return values.index_select(0, self.slots[self.window, self.length - 1])

    def sums(self, values: Tensor) -> Tensor:
        """[events, width] -> [instances, width]: the sum over each instance's events."""
        running = values.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape).cumsum(1)
        return running.flatten(0, 1).index_select(0, self.window * self.slots.shape[1] + self.length - 1)

    def padded(self, values: Tensor) -> Tensor:
        """[events, width] -> [instances, longest, width]. What lies past an instance's length is arbitrary."""
        return values.index_select(0, self.slots[self.window].flatten()).unflatten(0, (len(self.window), -1))

    def padding(self) -> Tensor:
        """[instances, longest]: true past each instance's length."""
        return torch.arange(self.slots.shape[1], device=self.slots.device) >= self.length[:, None]


@dataclass(frozen=True)
class Batch:
    pasts: Pasts
    futures: Tensor  # [instances, most]: the items to predict, filled up with the first of them
    weights: Tensor  # [instances, most]: 1 / (the future's length) as in Eq. 20, and 0 for filling
    instances: int


def shuffled_batches(
    histories: Sequences, size: int, share: bool, steps: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """`steps` batches of windows of at most `size` events.

    If instances may `share` windows, these slide by half their size. Otherwise each ends where its one future begins.
    """
    instances = histories.instances()
    rows, positions = instances.rows, instances.values
    stride = -(-size // 2) if share else 1
    window_starts = -(-np.maximum(positions - size, 0) // stride) * stride
    opens_window = (np.diff(rows, prepend=-1) != 0) | (np.diff(window_starts, prepend=-1) != 0)
    firsts = opens_window.nonzero()[0] if share else np.arange(len(rows))
    order = rng.permutation(len(firsts))
    members = Ragged.ranges(firsts[order], np.diff(firsts, append=len(rows))[order])  # each window's instances
    edges = np.searchsorted(members.offsets, np.arange(steps + 1) * len(rows) // steps)
    for start, stop in pairwise(edges):
        if start == stop:
            yield _weightless(device)
            continue
        chosen = members[start:stop]
        every, newest = chosen.values, chosen.values[chosen.offsets[1:] - 1]
        windows = histories.items.spans(rows[newest], window_starts[newest], positions[newest])
        pasts = Pasts.on(device, windows, chosen.rows, positions[every] - window_starts[every])
        futures = histories.futures(rows[every], positions[every])
        items = futures.padded(-1)
        weights = to_device(((items >= 0) / futures.lengths[:, None]).astype(np.float32), device)
        yield Batch(pasts, to_device(np.where(items >= 0, items, items[:, :1]), device), weights, len(every))


def _weightless(device: torch.device) -> Batch:
    """A rank with no instance for a step must still reach every parameter, or DDP would wait for it."""
    nothing = torch.zeros(1, 1, device=device)
    return Batch(Pasts.whole(device, Ragged.from_lists([[0]])), nothing.long(), nothing, instances=0)
