"""What ranks say to each other. In a train step only dense tensors travel, so gloo and NCCL run the same code."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

Pending = Callable[[], Tensor]  # waits for a tensor that is on its way. On a GPU it is the stream that waits.
T = TypeVar("T")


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
    """The ranks that share some work outside the train step: all of them, or this one alone."""

    rank: int = 0
    size: int = 1

    def share(self, work: Sequence[T]) -> Sequence[T]:
        """A run of it, so that `gather` gives the results in the work's order."""
        return work[self.rank * len(work) // self.size : (self.rank + 1) * len(work) // self.size]

    def gather(self, results: Sequence[T]) -> list[T]:
        """Everyone's for the first member, and none for the others."""
        if self.size == 1:
            return list(results)
        received: list[Any] = [[]] * self.size
        dist.gather_object(results, None if self.rank else received)
        return list(chain.from_iterable(received))

    def broadcast(self, value: T) -> T:
        """The first member's."""
        held = [value]
        if self.size > 1:
            dist.broadcast_object_list(held)
        return held[0]
