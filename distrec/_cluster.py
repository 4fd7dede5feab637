"""How many workers a stage gets, and of what kind."""

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from distrec._errors import InputError
from distrec._ray_session import ray_session
from distrec._schema import setting


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = setting(None, "A Ray cluster to use. Unset: `RAY_ADDRESS`, or else a private local one.")
    workers: int | None = setting(None, "Unset: one a GPU. With no GPU, one to train and one a CPU to score.", ge=1)
    gpu: bool | None = setting(None, "Whether each worker takes a GPU. Unset: it does where there are any.")
    threads: int = setting(1, "CPU threads in a worker. More are faster only where those cores are idle.", ge=1)
    wait_seconds: float = setting(300, "How long to wait for a cluster to have room for the workers.", gt=0, le=86_400)


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    use_gpu: bool
    local_folder: Path | None = None  # a private folder that all of them see, when they run on this machine

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": 1} if self.use_gpu else {})

    def __str__(self) -> str:
        return f"{self.count} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.count > 1)}"


class Cluster(ExitStack):
    """Connects when workers are first asked for. From then until it closes, Ray's output goes to `log_file`."""

    def __init__(self, settings: ClusterSettings, log_file: Path) -> None:
        super().__init__()
        self._settings, self._log_file = settings, log_file
        address = settings.address or os.environ.get("RAY_ADDRESS")
        self._address = None if address == "local" else address
        self._connected = False
        self._local_folder: Path | None = None

    def __enter__(self) -> Self:
        return self

    @property
    def is_named(self) -> bool:
        return self._address is not None

    @property
    def was_asked_for(self) -> bool:
        """Whether the user named a cluster, GPUs or several workers, so that even small work goes there."""
        return self.is_named or bool(self._settings.gpu) or (self._settings.workers or 1) > 1

    def check(self) -> None:
        """Refuse, before any work, what this machine can never give. A cluster may still grow."""
        if self._address is None:
            there = _local_resources()
            wanted = self._plan(there, most_cpu_workers=1)
            if any(wanted.count * amount > there[name] for name, amount in wanted.resources.items()):
                raise InputError(_shortage(wanted, there, "this machine has"))

    def connect(self) -> Any:
        """The `ray` module, which must not be imported before this."""
        if not self._connected:
            self.check()
            cpus = int(_local_resources()["CPU"])
            self._local_folder = self.enter_context(ray_session(self._address, cpus, self._log_file))
            self._connected = True
        return sys.modules["ray"]

    def workers(self, most_cpu_workers: int = 1) -> Workers:
        """Workers that the cluster has room for. `most_cpu_workers` bounds the default where there is no GPU."""
        ray = self.connect()
        wanted = self._plan(ray.cluster_resources(), most_cpu_workers)
        if self.is_named:
            self._wait_for_room(ray, wanted)
        return wanted

    def task_slots(self, bytes_a_task: int) -> int:
        """How many CPU tasks to make of a step. Tasks queue, so room for one is enough."""
        ray, threads = self.connect(), self._settings.threads
        self._wait_for_room(ray, Workers(1, threads, use_gpu=False))
        there = ray.cluster_resources()
        fitting = max(int(min(there["CPU"] // threads, there.get("memory", 0) // bytes_a_task)), 1)
        return self._settings.workers or fitting

    def _wait_for_room(self, ray: Any, wanted: Workers) -> None:
        group = ray.util.placement_group([wanted.resources] * wanted.count)  # an autoscaler sees this demand
        placed = group.wait(self._settings.wait_seconds)
        ray.util.remove_placement_group(group)
        if not placed:
            waited = f"after {self._settings.wait_seconds:g} seconds (cluster.wait_seconds) the cluster has free"
            raise InputError(_shortage(wanted, ray.available_resources(), waited))

    def _plan(self, there: dict[str, float], most_cpu_workers: int) -> Workers:
        gpus, threads = int(there.get("GPU", 0)), self._settings.threads
        use_gpu = gpus > 0 if self._settings.gpu is None else self._settings.gpu
        default = gpus if use_gpu else min(most_cpu_workers, int(there.get("CPU", 0)) // threads)
        return Workers(self._settings.workers or max(default, 1), threads, use_gpu, self._local_folder)


def _local_resources() -> dict[str, float]:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return {"CPU": cpus, "GPU": torch.cuda.device_count()}


def _shortage(wanted: Workers, there: dict[str, float], holder: str) -> str:
    asked, has = (
        f"{amounts.get('CPU', 0) * times:g} CPUs and {amounts.get('GPU', 0) * times:g} GPUs"
        for amounts, times in ((wanted.resources, wanted.count), (there, 1))
    )
    return f"Asked for {wanted} ({asked}), but {holder} {has}. Lower --workers, or use a larger cluster."
