"""The cores, memory and GPUs that this process may use. A container's limits count."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [
        *_cgroup_values(root, "", "cpu.max"),
        *_cgroup_values(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return max(min([cores, *(math.floor(quota / period) for quota, period in quotas if quota > 0)]), 1)


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. Cached files count as free."""
    import psutil

    limits = [*_cgroup_values(root, "", "memory.max"), *_cgroup_values(root, "memory", "memory.limit_in_bytes")]
    own = psutil.Process().memory_info().rss
    return max(min([psutil.virtual_memory().available, *(limit - own for (limit,) in limits)]), 0)


def release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, and each stage has new ones."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def gpu_fault(index: int | None = None) -> str | None:
    """Why torch cannot compute on that GPU. A GPU is counted even where its driver is too old, so this tries it."""
    import torch

    try:
        (torch.ones(1, device="cuda" if index is None else f"cuda:{index}") + 1).item()
    except (AssertionError, RuntimeError) as error:  # the first from a build of torch with no CUDA
        return str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")
    return None


def _cgroup_values(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in those files, for this process's control group and each above it. Version 2 has no controller."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller not in controllers.split(","):
                continue
            for group in (own := Path(path.lstrip("/")), *own.parents):
                folder = root / "sys/fs/cgroup" / controller / group
                with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                    yield [int(word) for file in files for word in (folder / file).read_text().split()]
