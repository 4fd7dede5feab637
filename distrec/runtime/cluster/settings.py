"""What a user asks of a cluster, and the workers that a stage gets."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from distrec.runtime.errors import InputError
from distrec.runtime.hardware import gpu_fault
from distrec.runtime.settings import setting


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = setting(None, "A Ray cluster to use. Unset: `RAY_ADDRESS`, or else a private local one.")
    workers: int | None = setting(None, "Unset: one a GPU. With no GPU, one to train and one a node to score.", ge=1)
    gpu: bool | None = setting(None, "Whether each worker takes a GPU. Unset: it does where torch can use one.")
    threads: int | None = setting(None, "CPU threads in a worker. Unset: its share of its node's cores.", ge=1)
    wait_seconds: float = setting(300, "How long to wait for room for workers, or for a lost node.", gt=0, le=86_400)
    collective_seconds: float = setting(
        3600, "How long a training worker waits for the others, as while the first saves.", gt=0, le=604_800
    )
    cuda_graphs: bool = setting(True, "Replay the train step on a GPU as a CUDA graph.")


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    gpus: int = 0  # each
    local_folder: Path | None = None  # a private folder that all of them see, when they run on this machine
    settings: ClusterSettings = field(default_factory=ClusterSettings)

    @property
    def use_gpu(self) -> bool:
        return self.gpus > 0

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": self.gpus} if self.gpus else {})

    def __str__(self) -> str:
        workers = f"{self.count} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.count > 1)}"
        has = f"{self.gpus} GPUs" if self.gpus > 1 else f"{self.threads} threads" * (self.threads > 1 and not self.gpus)
        return f"{workers} with {has}{' each' * (self.count > 1)}" if has else workers

    def usable_gpus(self) -> tuple[list[torch.device], str | None]:
        """Asked in a worker: its own GPUs, or else none and what to say of that."""
        if fault := next(filter(None, map(gpu_fault, range(self.gpus))), None):
            return [], self.without_gpu(fault)
        return [torch.device("cuda", index) for index in range(self.gpus)], None

    def without_gpu(self, fault: str) -> str:
        """What a worker says before it works on its CPU, unless the user has asked for GPUs."""
        remedy = "Install a CUDA build of torch that suits the node's NVIDIA driver"
        if self.settings.gpu:
            raise InputError(
                f"cluster.gpu is set, but torch cannot use a worker's GPU: {fault}. {remedy}, or unset it."
            )
        return f"  Torch cannot use a worker's GPU, so the work is done on the CPU: {fault}. {remedy}."

    def shortage(self, there: dict[str, float], holder: str) -> str:
        asked, has = (
            f"{amounts.get('CPU', 0) * times:g} CPUs and {amounts.get('GPU', 0) * times:g} GPUs"
            for amounts, times in ((self.resources, self.count), (there, 1))
        )
        return f"Asked for {self} ({asked}), but {holder} {has}. Lower --workers, or use a larger cluster."

    def room_on(self, nodes: Iterable[dict[str, float]]) -> int:
        """How many such workers nodes of these sizes hold."""
        return sum(int(min(node.get(name, 0) // need for name, need in self.resources.items())) for node in nodes)
