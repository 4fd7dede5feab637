"""`distrec doctor`: a line for each check of a cluster."""

import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from distrec.runtime.artifacts import Manifest
from distrec.runtime.cluster import Cluster, ClusterSettings, Workers
from distrec.runtime.console import Console
from distrec.runtime.errors import ClusterError, InputError, TrainingError
from distrec.runtime.location import Location
from distrec.runtime.ray_session import failures_named
from distrec.runtime.run_layout import LISTS
from distrec.workflows.config import Config
from distrec.workflows.doctor import job
from distrec.workflows.run import Run
from distrec.workflows.whole_job import whole_job

if TYPE_CHECKING:
    from distrec.workflows.doctor.on_ray import Agents

_WAIT_SECONDS = 45


class _Findings:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.failed: list[str] = []

    def check(self, name: str, probe: Callable[[], str]) -> None:
        try:
            self.note(name, probe())
        except ClusterError as error:
            self.fail(name, error)

    def note(self, name: str, found: str) -> None:
        self._say("ok", name, found)

    def fail(self, name: str, error: Exception) -> None:
        self.failed.append(name)
        self._say("FAILED", name, " ".join(str(error).split()), style="bold red")

    def warn(self, name: str, found: str) -> None:
        self._say("warning", name, found.strip(), style="yellow")

    def skip(self, name: str, reason: str) -> None:
        self._say("skipped", name, reason, style="dim")

    def _say(self, verdict: str, name: str, text: str, style: str | None = None) -> None:
        self._console.say(f"{verdict:<8} {name:<11} {text}", style=style)


def doctor(config: Config, out: Location | None, console: Console) -> None:
    """Raises ClusterError once all checks have run, if any failed."""
    settings = config.cluster
    if "cluster.wait_seconds" not in config.given:
        settings = replace(settings, wait_seconds=_WAIT_SECONDS)
    if out:
        out.require_room_for_folder()
    log_file, findings = Path(tempfile.gettempdir(), f"distrec-doctor-{os.getpid()}.log"), _Findings(console)
    try:
        with Cluster(settings, log_file) as cluster:
            cluster.connect()
            _examine(cluster, out, settings.wait_seconds, findings)
            if findings.failed:
                findings.skip("job", "it needs all of the above")
            elif out or cluster.is_one_machine:
                findings.check("job", partial(_check_job, cluster, settings, out))
            else:
                findings.skip("job", "name a folder or URI that every node shares with --out")
    except InputError:
        log_file.unlink(missing_ok=True)
        raise
    if findings.failed:
        raise ClusterError(f"Failed: {', '.join(findings.failed)}. Ray's own output is in {log_file}.")
    log_file.unlink()


def _examine(cluster: Cluster, out: Location | None, seconds: float, findings: _Findings) -> None:
    # Ray is imported only once the cluster has set it up.
    from distrec.workflows.doctor.compute import check_collective, check_search
    from distrec.workflows.doctor.on_ray import node_count, on_nodes, on_workers
    from distrec.workflows.doctor.storage import check_storage
    from distrec.workflows.doctor.versions import check_versions

    on_each_worker = {"search": check_search, "collective": check_collective}
    with ExitStack() as stack:
        try:  # first, so that the nodes which an autoscaler adds for them are checked too
            workers = cluster.workers(most_cpu_workers=max(2, node_count()), all_cores=False)
            agents = stack.enter_context(on_workers(workers, seconds))
        except (InputError, ClusterError) as error:
            findings.fail("workers", error)
            agents = None
        else:
            findings.note("workers", f"room for {workers}")
        nodes = stack.enter_context(on_nodes(seconds))
        findings.check("versions", lambda: check_versions(nodes))
        if agents:
            workers = _check_gpus(agents, workers, findings)
        else:
            findings.skip("GPUs", "there are no workers to try it on")
        for name, check in on_each_worker.items():
            if agents:
                findings.check(name, partial(check, agents, workers))
            else:
                findings.skip(name, "there are no workers to try it on")
        if out:
            findings.check("storage", lambda: check_storage(nodes, out))
        else:
            findings.skip("storage", "name a folder or URI with --out")


def _check_gpus(agents: "Agents", workers: Workers, findings: _Findings) -> Workers:
    """The workers as they will work: on their CPUs, if torch cannot use their GPUs."""
    from distrec.workflows.doctor.compute import check_gpus, gpu_warning

    try:
        warning = gpu_warning(agents, workers)
    except (InputError, ClusterError) as error:
        findings.fail("GPUs", error)
        return replace(workers, gpus=0)
    if warning:
        findings.warn("GPUs", warning)
        return replace(workers, gpus=0)
    findings.check("GPUs", partial(check_gpus, agents, workers))
    return workers


def _check_job(cluster: Cluster, settings: ClusterSettings, out: Location | None) -> str:
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch, ExitStack() as cleanup:
        folder = (out or Location.parse(scratch)) / f"doctor-{secrets.token_hex(4)}"
        cleanup.callback(_remove, folder, folder.parent.missing_folders())
        job.write_log(log := Path(scratch, "log.parquet"))
        config = replace(Config.read(overrides=job.SETTINGS), cluster=settings)
        run = Run(folder, config, Console.for_library(verbose=False), False, Path(scratch), cluster, True, cleanup)
        try:
            with failures_named(cluster.log_file):
                whole_job(run, [str(log)])
        except (InputError, TrainingError) as error:
            raise ClusterError(str(error)) from error
        lists = Manifest.find(folder / LISTS, "lists")
        assert lists is not None
        return job.check_lists(pl.concat(pl.read_parquet(lists.file(name).open().read()) for name in lists.names()))


def _remove(folder: Location, new_parents: list[Path]) -> None:
    with suppress(OSError):
        folder.remove()
        for parent in new_parents:
            parent.rmdir()
