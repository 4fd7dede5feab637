"""A run's folder, and what a command that works on it has at hand."""

import os
import tempfile
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from distrec.data.prepared import Prepared
from distrec.data.reading.log import LogSettings
from distrec.recommend.side_inputs import SideInputs
from distrec.runtime.artifacts import Manifest, locked
from distrec.runtime.cluster import Cluster, Workers
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PREPARED, RAY_LOG
from distrec.serving.batch.settings import ScoreSettings
from distrec.workflows.config import Config
from distrec.workflows.tracking import tracking


@dataclass(frozen=True)
class Run:
    folder: Location
    config: Config
    console: Console
    overwrite: bool
    scratch: Path
    cluster: Cluster
    may_use_ray: bool
    _locks: ExitStack
    on_epoch: Callable[[dict[str, Any]], object] | None = None
    begun: dict[Hashable, Future[Any]] = field(default_factory=dict)  # a later stage's work, by what it depends on
    _side_inputs: dict[str, SideInputs] = field(default_factory=dict)
    _claimed: list[Location] = field(default_factory=list)

    def claim(self) -> None:
        """Call before writing in the run. Until the command ends, no other job may."""
        if self._claimed:
            return
        self.cluster.share(self.folder, writing=True)
        try:
            self._locks.enter_context(locked(self.folder))
        except OSError as error:
            raise InputError(f"Cannot write in {self.folder}: {error}. Check the path and your right to it.") from None
        self._claimed.append(self.folder)
        if not self.folder.is_local:
            self._locks.callback(_keep_ray_log, self.cluster.log_file, self.folder / RAY_LOG)

    def share_output(self, out: Location) -> None:
        """Call before workers write a stage outside the run. On a disk its draft lies beside it."""
        self.cluster.share(out.parent if out.is_local else out, writing=True)

    def side_inputs(self, log: LogSettings, score: ScoreSettings | None = None) -> SideInputs:
        """Opened once a command, since that reads the whole of each file for its digest."""
        score = score or self.config.score
        given = score.users, score.offers, score.on, log
        if (key := repr(given)) not in self._side_inputs:
            self._side_inputs[key] = SideInputs.open(*given, self.scratch)
        return self._side_inputs[key]

    def tracked(self) -> AbstractContextManager[None]:
        return tracking(self.folder, self.config.mlflow, self.console.warn)

    def own_gpus(self) -> list[torch.device]:
        """This process's current GPU, if it has one that it may use."""
        cluster = self.config.cluster
        wanted = torch.cuda.device_count() > 0 if cluster.gpu is None else cluster.gpu
        gpus, warning = Workers(1, 1, int(wanted), settings=cluster).usable_gpus()
        if warning:
            self.console.say(warning)
        return [torch.device("cuda", torch.cuda.current_device()) for _ in gpus]

    def prepared_for(self, bundle: Manifest) -> Prepared:
        """The prepared log that a model was trained on."""
        prepared = Prepared.open(self.folder / PREPARED)
        if prepared.manifest.fingerprint != bundle["prepared"]:
            raise InputError(
                f"{self.folder} was prepared again after its model was trained. "
                "Run `distrec train --out RUN --overwrite` first."
            )
        return prepared


@contextmanager
def open_run(
    uri: str | os.PathLike[str] | Location,
    config: Config,
    console: Console,
    overwrite: bool = False,
    may_use_ray: bool = True,
) -> Iterator[Run]:
    folder = Location.parse(uri)
    folder.require_room_for_folder()
    with (
        naming_full_disk(folder),
        tempfile.TemporaryDirectory(prefix="distrec-") as scratch,
        ExitStack() as locks,  # held until the workers have ended
        Cluster(config.cluster, _ray_log(folder), console.say) as cluster,
        console.working(lambda: "still working"),
    ):
        cluster.share(folder, writing=False)
        yield Run(folder, config, console, overwrite, Path(scratch), cluster, may_use_ray, locks)


def _ray_log(folder: Location) -> Path:
    if folder.is_local and (not folder.exists() or os.access(folder.path, os.W_OK)):
        return Path(folder.path, RAY_LOG)
    return Path(tempfile.gettempdir(), f"distrec-ray-{os.getpid()}.log")


def _keep_ray_log(log_file: Path, copy: Location) -> None:
    """The driver's own disk may be gone by the morning."""
    with suppress(OSError):
        Location.parse(log_file).copy_to(copy)
