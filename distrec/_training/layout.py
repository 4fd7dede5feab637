"""Where a table's rows live, and how a step reaches them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from distrec._training.groups import UNUSED, Groups, grouped
from distrec._training.ranks import from_all, largest, world_size


class Route(Protocol):
    """One step's traffic for one table. Every size is known, so no GPU waits for its host. All ranks must call."""

    @property
    def groups(self) -> Groups:
        """Of the gradients that `deliver` returns, by this rank's rows."""

    def fetch(self, weights: Tensor) -> Tensor:
        """The rows that the step asked for, given this rank's."""

    def deliver(self, grads: Tensor) -> Tensor:
        """Every rank's gradients for this rank's rows, given those of the rows that it fetched."""


@dataclass(frozen=True)
class Layout(ABC):
    """All ranks must call each method."""

    device: torch.device

    @abstractmethod
    def routes(self, steps: Sequence[Tensor]) -> Sequence[Route]:
        """For each coming step's ids."""

    @abstractmethod
    def share(self, whole: Tensor) -> Tensor:
        """This rank's rows of a tensor that has a row an item."""

    @abstractmethod
    def whole(self, share: Tensor) -> Tensor:
        """The inverse of `share`, as a copy on the CPU."""

    @abstractmethod
    def places(self, ids: Tensor) -> Tensor:
        """Where this rank holds those of `ids` that it does."""


class Replicated(Layout):
    """Each rank holds every row, and applies every rank's gradients."""

    def routes(self, steps: Sequence[Tensor]) -> Sequence[Route]:
        own = grouped(steps)
        if world_size() == 1:
            return [_Local(*each) for each in zip(steps, own, strict=True)]
        everyones = from_all(padded([groups.ids for groups in own]))  # [ranks, steps, most]
        capacities = (everyones != UNUSED).sum(2).amax(0).tolist()
        merged = grouped([everyones[:, step, :capacity].flatten() for step, capacity in enumerate(capacities)])
        return [_ToAll(*each) for each in zip(steps, merged, own, capacities, strict=True)]

    def share(self, whole: Tensor) -> Tensor:
        return whole

    def whole(self, share: Tensor) -> Tensor:
        return share.to("cpu", copy=True)

    def places(self, ids: Tensor) -> Tensor:
        return ids


@dataclass(frozen=True)
class _Local:
    ids: Tensor
    groups: Groups

    def fetch(self, weights: Tensor) -> Tensor:
        return weights.index_select(0, self.ids)

    def deliver(self, grads: Tensor) -> Tensor:
        return grads


@dataclass(frozen=True)
class _ToAll(_Local):
    own: Groups
    capacity: int  # the most distinct rows that any rank has

    def deliver(self, grads: Tensor) -> Tensor:
        return from_all(self.own.sums(grads, self.capacity)).flatten(0, 1)


def padded(lists: Sequence[Tensor]) -> Tensor:
    """[lists, most]: filled up with UNUSED to the longest that any rank has."""
    ids = pad_sequence(list(lists), batch_first=True, padding_value=UNUSED)
    (most,) = largest(ids.new_tensor([max(ids.shape[1], 1)]))
    return pad(ids, (0, most - ids.shape[1]), value=UNUSED)
