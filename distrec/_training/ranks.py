"""What ranks say to each other. Only dense tensors travel, so gloo and NCCL run the same code."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor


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
    return _reduced(values, dist.ReduceOp.SUM).tolist()


def largest(values: Tensor) -> list[int]:
    """The maxima over all ranks."""
    return _reduced(values, dist.ReduceOp.MAX).tolist()


def _reduced(values: Tensor, operation: Any) -> Tensor:
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values, operation)
    return values


def from_all(values: Tensor) -> Tensor:
    """[ranks, ...]: every rank's `values`, which have one shape."""
    received = values.new_empty(world_size(), *values.shape)
    dist.all_gather(list(received.unbind()), values.contiguous())
    return received


def dealt(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Deals `rows` out, so many to each rank in turn, and returns those that this rank is dealt."""
    result = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(result, rows.contiguous(), received, sent)
    return result
