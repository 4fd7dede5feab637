"""How many workers a stage gets, and of what kind."""

import math
import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from distrec.runtime.cluster.settings import ClusterSettings, Workers
from distrec.runtime.errors import ClusterError, InputError
from distrec.runtime.hardware import usable_cores
from distrec.runtime.location import Location
from distrec.runtime.ray_session import ray_session

_SECONDS_TO_FREE_CORES = 3  # of a stage that has just ended
_BYTES_ANY_GPU_HOLDS = 2 << 30
_SHARE_OF_A_GPU = 0.5  # for the item vectors. The rest is for an index, scores and cached searches.


class Cluster(ExitStack):
    """Connects when workers are first asked for. From then until it closes, Ray's output goes to `log_file`."""

    def __init__(self, settings: ClusterSettings, log_file: Path, say: Callable[[str], None] = lambda _: None) -> None:
        super().__init__()
        self._settings, self.log_file, self._say = settings, log_file, say
        address = settings.address or os.environ.get("RAY_ADDRESS")
        self._address = None if address == "local" else address
        self._connected = False
        self._starter = ThreadPoolExecutor(1)  # its thread lives on, since Ray's processes die with their parent thread
        self._starting: Future[None] | None = None
        self._local_folder: Path | None = None
        self._shared: dict[str, tuple[Location, bool]] = {}
        self._nodes_seen: dict[str, dict[str, float]] = {}  # the resources of each, lost ones too
        self._nodes_checked: set[str] = set()
        self._nodes_given_up: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            wait([self._starting] if self._starting else [])
        finally:
            super().__exit__(*error)
            self._starter.shutdown(wait=False)

    @property
    def is_named(self) -> bool:
        return self._address is not None

    @property
    def is_one_machine(self) -> bool:
        """Whether every node runs where the driver does."""
        ray = self.connect()
        return {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]} == {socket.gethostname()}

    @property
    def was_asked_for(self) -> bool:
        """Whether the user named a cluster, GPUs or several workers, so that even small work goes there."""
        return self.is_named or bool(self._settings.gpu) or (self._settings.workers or 1) > 1

    def check(self) -> None:
        """Refuse, before any work, what this machine can never give. A cluster may still grow."""
        if self._address is None:
            there = _local_resources()
            wanted = self._plan([there], most_cpu_workers=1)
            if wanted.room_on([there]) < wanted.count:
                raise InputError(wanted.shortage(there, "this machine has"))

    def share(self, folder: Location, writing: bool) -> None:
        """No worker is handed out until every node has shown that it reaches this folder."""
        if writing and "/runtime_resources/working_dir_files/" in folder.path:
            raise InputError(
                f"{folder} is inside Ray's copy of the job's working directory, which Ray removes after the job. "
                "Give --out an absolute path that every node shares, or a URI such as s3://."
            )
        self._shared[str(folder)] = folder, writing
        self._nodes_checked.clear()

    def start(self) -> None:
        """Start a private Ray in the background, for work that comes later."""
        if not (self.is_named or self._connected or self._starting):
            self._starting = self._starter.submit(self._connect)

    def connect(self) -> Any:
        """The `ray` module, which must not be imported before this."""
        if self._starting:
            self._starting.result()
        elif not self._connected:
            self._connect()
        return sys.modules["ray"]

    def workers(
        self, most_cpu_workers: int = 1, *, gpu_bytes: int = 0, all_cores: bool = True, on_cpus: bool = False
    ) -> Workers:
        """Workers that the cluster has room for. `most_cpu_workers` bounds the default where there is no GPU.

        A worker with GPUs has enough of them to hold `gpu_bytes`. With `all_cores`, workers share out their nodes'
        cores, unless other jobs are using those.
        """
        nodes, gpus = list(self._nodes().values()), int(not on_cpus)
        least = self._plan(nodes, most_cpu_workers, gpus)
        if self.is_named and least.room_on(nodes) < least.count:  # an autoscaler's nodes show their size once placed
            placed, nodes = self.room_for(least), list(self._nodes().values())
            least = self._plan(nodes, most_cpu_workers, gpus) if placed == least else placed
        if least.use_gpu and gpu_bytes > _BYTES_ANY_GPU_HOLDS:
            least = self._plan(nodes, most_cpu_workers, self._gpus_holding(gpu_bytes))
        if self._settings.threads or not all_cores:
            return self.room_for(least)
        wanted = _with_all_cores(least, nodes, may_be_fewer=not (least.use_gpu or self._settings.workers))
        while wanted.threads > 1 and self.is_named and not self._is_free(wanted):
            wanted = replace(wanted, threads=wanted.threads // 2)
        return self.room_for(wanted)

    def task_slots(self, bytes_a_task: int) -> int:
        """How many CPU tasks to make of a step: as many as fit. Tasks queue, so room for one is enough."""
        ray, threads = self.connect(), self._settings.threads or 1
        self.room_for(Workers(1, threads))
        there = ray.cluster_resources()
        fitting = max(int(min(there["CPU"] // threads, there.get("memory", 0) // bytes_a_task)), 1)
        return max(self._settings.workers or 1, fitting)

    def room_for(self, wanted: Workers) -> Workers:
        """Those workers, after a bounded wait. Where nodes were lost and none have taken their place, fewer."""
        if not self.is_named:
            return wanted
        ray, seconds = self.connect(), self._settings.wait_seconds
        from distrec.runtime.cluster.on_ray import is_placed

        self._check_sharing()  # so that a bad folder is refused without the wait
        lost, left = self._shortfall(wanted)
        waited_before = lost and left and lost <= self._nodes_given_up
        if waited_before or not is_placed(wanted, seconds):
            lost, left = self._shortfall(wanted)
            if not (lost and left and is_placed(replace(wanted, count=left), seconds)):
                waited = f"after {seconds:g} seconds (cluster.wait_seconds) the cluster has free"
                message = wanted.shortage(ray.available_resources(), waited)
                raise ClusterError(f"The cluster has lost nodes. {message}") if lost else InputError(message)
            self._nodes_given_up |= lost
            wanted = replace(wanted, count=left)
            self._say(f"  The cluster has lost nodes, so the work goes on with {wanted}.")
        self._check_sharing()  # an autoscaler may have added nodes
        return wanted

    def _connect(self) -> None:
        self.check()
        cpus = int(_local_resources()["CPU"])
        self._local_folder = self.enter_context(ray_session(self._address, cpus, self.log_file))
        self._connected = True

    def _gpus_holding(self, size: int) -> int:
        from distrec.runtime.cluster.on_ray import gpu_memory

        self.room_for(Workers(1, 1, gpus=1))
        memory = gpu_memory()
        needed, most = (
            math.ceil(size / (_SHARE_OF_A_GPU * memory)) if memory else 1,
            max(n.get("GPU", 0) for n in self._nodes().values()),
        )
        if needed > most:
            raise InputError(
                f"The item vectors take {size / 1e9:,.0f} GB, and so need {needed} GPUs on one node, but the largest "
                f"node has {most:g}. Use a larger node, or set cluster.gpu=false."
            )
        return needed

    def _is_free(self, wanted: Workers) -> bool:
        from distrec.runtime.cluster.on_ray import is_placed

        return is_placed(wanted, min(_SECONDS_TO_FREE_CORES, self._settings.wait_seconds))

    def _nodes(self) -> dict[str, dict[str, float]]:
        """The live nodes' resources, by id."""
        live = {node["NodeID"]: node["Resources"] for node in self.connect().nodes() if node["Alive"]}
        self._nodes_seen |= live
        return live

    def _shortfall(self, wanted: Workers) -> tuple[set[str], int]:
        """The nodes whose loss, while this job ran, is why the workers do not fit; and how many still do."""
        live = self._nodes()
        left = wanted.room_on(live.values())
        is_for_loss = left < wanted.count <= wanted.room_on(self._nodes_seen.values())
        return set(self._nodes_seen) - set(live) if is_for_loss else set(), left

    def _check_sharing(self) -> None:
        from distrec.runtime.cluster.on_ray import require_shared

        new = {node for node, has in self._nodes().items() if has.get("CPU")} - self._nodes_checked
        for folder, writing in self._shared.values() if new else ():
            require_shared(folder, writing, new, self._settings.wait_seconds)
        self._nodes_checked |= new

    def _plan(self, nodes: list[dict[str, float]], most_cpu_workers: int, gpus: int = 1) -> Workers:
        settings = self._settings
        use_gpu = gpus > 0 and (any(node.get("GPU") for node in nodes) if settings.gpu is None else settings.gpu)
        one = Workers(1, settings.threads or 1, gpus * use_gpu, self._local_folder, settings)
        default = one.room_on(nodes) if use_gpu else min(most_cpu_workers, one.room_on(nodes))
        return replace(one, count=settings.workers or max(default, 1))


def _with_all_cores(least: Workers, nodes: list[dict[str, float]], may_be_fewer: bool) -> Workers:
    """The workers that use the most cores, and of those the fewest."""
    options = [least]
    for threads in range(2, int(max((node.get("CPU", 0) for node in nodes), default=0)) + 1):
        room = replace(least, threads=threads).room_on(nodes)
        if may_be_fewer or room >= least.count:
            options.append(replace(least, count=min(room, least.count), threads=threads))
    return max(options, key=lambda workers: (workers.count * workers.threads, workers.threads))


def _local_resources() -> dict[str, float]:
    return {"CPU": usable_cores(), "GPU": torch.cuda.device_count()}
