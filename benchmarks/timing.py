"""Timing rivals fairly on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable

import torch


def median_seconds(
    rivals: dict[str, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """The rivals take turns. Each one's first call only warms it up."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, work in rivals.items():
            began = clock()
            work()
            seconds[name].append(clock() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
