"""Where a training job runs: on Ray where that is asked for or worth its start, and otherwise in this process."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from distrec.data.schema import TRAIN
from distrec.runtime.cluster import Workers
from distrec.runtime.errors import InputError
from distrec.runtime.hardware import usable_cores
from distrec.runtime.process_group import world_size
from distrec.runtime.ray_session import logged_cause
from distrec.runtime.run_layout import CHECKPOINTS, TENSORBOARD
from distrec.runtime.threads import torch_threads
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.display import show_progress
from distrec.training.job import Job
from distrec.training.progress import Event, Progress, Report
from distrec.training.runner import Execution
from distrec.training.tensorboard import job_folder, record_events
from distrec.workflows.parts import MOST_ROWS_HERE, stays_here
from distrec.workflows.run import Run

_RESTARTS_WITHOUT_PROGRESS = 3


def launch(run: Run, job: Job) -> None:
    job.prepared.manifest.verify()  # once here, rather than on every worker
    (_on_ray if trains_on_ray(run, job.prepared.manifest["log"]["rows"]) else _in_this_process)(run, job)


def trains_on_ray(run: Run, rows: int = 0) -> bool:
    """Ray's start is a large share of a small job. It shares out GPUs, and restarts a long job whose worker fails."""
    has_gpus = run.config.cluster.gpu is not False and torch.cuda.device_count() > 0
    return not stays_here(run, has_gpus or rows > MOST_ROWS_HERE)


def _on_ray(run: Run, job: Job) -> None:
    groups, wanted = job.prepared.manifest["slices"][TRAIN]["groups"], run.config.cluster.workers or 1
    if groups < wanted:
        raise InputError(
            f"The train slice's {groups} {job.prepared.unit} are too few for {wanted} workers. "
            "Lower --workers, or give a longer log."
        )
    workers = run.cluster.workers()
    run.console.say(f"Training {job.name} on {workers}", style="bold")
    checkpoints = _checkpoints(run, job)
    with _watching(run, job) as show:
        if workers.use_gpu and (first := job.gpu_part()):
            _train_with_restarts(run, first, workers, checkpoints, show)
            workers = run.cluster.workers(workers.count, on_cpus=True)
            show(f"  Going on with {workers}, since features need no GPU.")
        _train_with_restarts(run, job, workers, checkpoints, show)


def _train_with_restarts(run: Run, job: Job, workers: Workers, checkpoints: CheckpointStore, show: Report) -> None:
    from distrec.training.on_ray import WORKER_FAILURES, train_on_ray  # once the cluster has set Ray up

    fruitless = 0
    while True:
        before = checkpoints.progress()
        try:
            return train_on_ray(job, workers, checkpoints, show)
        except WORKER_FAILURES as error:
            fruitless = fruitless + 1 if checkpoints.progress() == before else 0
            if fruitless > _RESTARTS_WITHOUT_PROGRESS:
                raise
            show(f"  Starting again from the last checkpoint, because a worker failed: {logged_cause(error)}")
        workers = run.cluster.room_for(workers)


def _in_this_process(run: Run, job: Job) -> None:
    cluster = run.config.cluster
    if (cluster.workers or 1) > 1 or cluster.address not in (None, "local") or world_size() > 1:
        raise InputError("distrec.fit trains in one process. For several workers, use the `distrec train` command.")
    device = next(iter(run.own_gpus()), torch.device("cpu"))
    run.console.say(f"Training {job.name} in this process, on {device}", style="bold")
    checkpoints = _checkpoints(run, job)
    with (
        torch_threads(cluster.threads or min(torch.get_num_threads(), usable_cores())),
        _watching(run, job) as show,
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        job.run(checkpoints, Execution.on(device, cluster.cuda_graphs), show)


def _checkpoints(run: Run, job: Job) -> CheckpointStore:
    checkpoints = CheckpointStore(run.folder / CHECKPOINTS, job.fingerprint)
    if checkpoints.drop_if_damaged():
        run.console.say(f"  The checkpoint in {checkpoints.folder} is damaged, so training starts afresh.")
    elif checkpoints.latest() or checkpoints.stages():
        run.console.say("  Going on from the last checkpoint.")
    return checkpoints


@contextmanager
def _watching(run: Run, job: Job) -> Iterator[Report]:
    """Progress goes to the console, to TensorBoard and to the caller."""
    folder = job_folder(run.folder / TENSORBOARD, job.name, job.fingerprint)
    with show_progress(run.console) as show, record_events(folder, run.scratch, run.console.say) as record:

        def watch(event: Event) -> None:
            show(event)
            if isinstance(event, Progress):
                record(event)
                if run.on_epoch and event.validation is not None:
                    figures = {"model": job.name, "phase": event.phase, "epoch": event.epoch, "loss": event.loss}
                    run.on_epoch(figures | event.validation)

        yield watch
