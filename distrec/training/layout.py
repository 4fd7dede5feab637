"""Where a table's rows live, and how a step reaches them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from distrec.models.batches import PADDING, Capacity, entry
from distrec.runtime.process_group import Pending, all_gather, world_size
from distrec.training.row_groups import RowGroups


class Route(Protocol):
    """One step's traffic for one table, in buffers of fixed size. All ranks must call, and in the same order."""

    @property
    def groups(self) -> RowGroups:
        """Of what `deliver` returns for each micro-batch in turn, by this rank's rows."""

    def fetch(self, weights: Tensor, part: int) -> Pending:
        """The rows that a micro-batch asked for, given this rank's."""

    def deliver(self, grads: Tensor, part: int) -> Pending:
        """Every rank's gradients for this rank's rows, given those of the rows that a micro-batch fetched."""


@dataclass(frozen=True)
class Layout(ABC):
    """All ranks must call each method."""

    device: torch.device

    @abstractmethod
    def routes(self, ids: Tensor, capacity: Capacity, name: str) -> Route:
        """For `ids`, [steps, micro-batches, rows], with a leading axis of steps. `name` is the table's."""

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

    def routes(self, ids: Tensor, capacity: Capacity, name: str) -> Route:
        if world_size() == 1:
            return _Local(ids.clamp(min=0), RowGroups.of(ids.flatten(1)))
        own = RowGroups.of(ids)
        sent = min(capacity(f"rows of {name}", int((own.ids != PADDING).sum(2).max().clamp(min=1))), ids.shape[2])
        everyones = all_gather(own.ids[..., :sent])().permute(1, 2, 0, 3)  # [steps, micro-batches, ranks, sent]
        return _ToAll(ids.clamp(min=0), RowGroups.of(everyones.flatten(1)), own, sent)

    def share(self, whole: Tensor) -> Tensor:
        return whole

    def whole(self, share: Tensor) -> Tensor:
        return share.to("cpu", copy=True)

    def places(self, ids: Tensor) -> Tensor:
        return ids


@dataclass(frozen=True)
class _Local:
    ids: Tensor
    groups: RowGroups

    def fetch(self, weights: Tensor, part: int) -> Pending:
        return lambda: weights.index_select(0, self.ids[part])

    def deliver(self, grads: Tensor, part: int) -> Pending:
        return lambda: grads


@dataclass(frozen=True)
class _ToAll(_Local):
    own: RowGroups
    sent: int  # no micro-batch of any rank has more distinct rows

    def deliver(self, grads: Tensor, part: int) -> Pending:
        everyones = all_gather(entry(self.own, part).sums(grads)[: self.sent])
        return lambda: everyones().flatten(0, 1)
