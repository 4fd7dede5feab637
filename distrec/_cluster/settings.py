"""What a user asks of a cluster, and the workers that a stage gets."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from distrec._schema import setting


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = setting(None, "A Ray cluster to use. Unset: `RAY_ADDRESS`, or else a private local one.")
    workers: int | None = setting(None, "Unset: one a GPU. With no GPU, one to train and one a CPU to score.", ge=1)
    gpu: bool | None = setting(None, "Whether each worker takes a GPU. Unset: it does where there are any.")
    threads: int = setting(1, "CPU threads in a worker. More are faster only where those cores are idle.", ge=1)
    wait_seconds: float = setting(300, "How long to wait for room for workers, or for a lost node.", gt=0, le=86_400)


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    use_gpu: bool
    local_folder: Path | None = None  # a private folder that all of them see, when they run on this machine
    wait_seconds: float = ClusterSettings.wait_seconds  # for room, should their nodes be lost

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": 1} if self.use_gpu else {})

    def __str__(self) -> str:
        return f"{self.count} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.count > 1)}"

    def shortage(self, there: dict[str, float], holder: str) -> str:
        asked, has = (
            f"{amounts.get('CPU', 0) * times:g} CPUs and {amounts.get('GPU', 0) * times:g} GPUs"
            for amounts, times in ((self.resources, self.count), (there, 1))
        )
        return f"Asked for {self} ({asked}), but {holder} {has}. Lower --workers, or use a larger cluster."

    def room_on(self, nodes: Iterable[dict[str, float]]) -> int:
        """How many such workers nodes of these sizes hold."""
        return sum(int(min(node.get(name, 0) // need for name, need in self.resources.items())) for node in nodes)
