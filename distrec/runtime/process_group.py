"""What ranks say to each other. In a train step only dense tensors travel, so gloo and NCCL run the same code."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from distrec.runtime.threads import in_threads

Pending = Callable[[], Tensor]  # waits for a tensor that is on its way. On a GPU it is the stream that waits.
T = TypeVar("T")
R = TypeVar("R")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def let_gloo_wait_its_turn() -> None:
    """Under Linux's batch policy, a thread that wakes does not take a core from one that is running.

    Gloo's network thread polls for a lock that its other threads hold, so taking their core wastes a time slice.
    """
    with suppress(OSError):
        for name in Path("/proc/self/task").glob("*/comm"):
            if "gloo" in name.read_text():
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))


def total(values: Tensor) -> list[float]:
    """The sums over all ranks."""
    return all_reduce(values.clone())().tolist()


def largest(values: Tensor) -> list[int]:
    """The maxima over all ranks."""
    return all_reduce(values.clone(), dist.ReduceOp.MAX)().tolist()


def all_reduce(values: Tensor, operation: Any = dist.ReduceOp.SUM) -> Pending:
    """In place."""
    return _pending(values, dist.all_reduce(values, operation, async_op=True)) if world_size() > 1 else lambda: values


def all_gather(values: Tensor) -> Pending:
    """[ranks, ...]: every rank's `values`, which have one shape."""
    received = values.new_empty(world_size(), *values.shape)
    return _pending(received, dist.all_gather(list(received.unbind()), values.contiguous(), async_op=True))


def all_to_all(rows: Tensor, sent: list[int] | None = None, received: list[int] | None = None) -> Pending:
    """Sends `rows` to the ranks in turn: so many to each, or else equal shares."""
    result = rows.new_empty(sum(received) if received else len(rows), *rows.shape[1:])
    return _pending(result, dist.all_to_all_single(result, rows.contiguous(), received, sent, async_op=True))


def _pending(result: Tensor, work: Any) -> Pending:
    def wait() -> Tensor:
        work.wait()
        return result

    return wait


@dataclass(frozen=True)
class ProcessGroup:
    """The ranks that share some work outside the train step: all of them, or this one alone. All members must call."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of_all(cls) -> Self:
        return cls(rank(), world_size())

    @property
    def cores(self) -> int:
        """Of all members together."""
        return sum(self.gather([torch.get_num_threads()]))

    def map(self, function: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
        """Each piece is worked on by one thread of one member, and every member gets all results, in order."""
        return self.gather(in_threads(function, self._own(pieces)))

    def reduce(self, function: Callable[[T], R], pieces: Sequence[T], merge: Callable[[R, R], R], nothing: R) -> R:
        """For large results. Each member merges its own, and then hears from the others, one at a time."""
        own, total = reduce(merge, in_threads(function, self._own(pieces)), nothing), nothing
        for member in range(self.size):
            total = merge(total, *self.gather([own] * (member == self.rank)))
        return total

    def _own(self, pieces: Sequence[T]) -> Sequence[T]:
        return pieces[self.rank * len(pieces) // self.size : (self.rank + 1) * len(pieces) // self.size]

    def each(self, *functions: Callable[[], Any]) -> list[Any]:
        return self.map(lambda function: function(), functions)

    def gather(self, results: Sequence[T]) -> list[T]:
        """Every member's, for every member."""
        received: list[Any] = [results] * self.size
        if self.size > 1:
            dist.all_gather_object(received, results)
        return list(chain.from_iterable(received))

    def from_first(self, function: Callable[[], T]) -> T:
        """What the first member gets from the call. The others wait for it."""
        return self.gather([] if self.rank else [function()])[0]
