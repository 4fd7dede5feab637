"""Ray Train launches the loop on each worker, stores its checkpoints and restarts it from them."""

import pickle
import secrets
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from distrec._cluster import Workers
from distrec._errors import InputError, TrainingError
from distrec._storage import Location
from distrec._training.checkpoint import Checkpoint
from distrec._training.checkpoint_files import read_checkpoint, write_checkpoint
from distrec._training.job import Job, Report
from distrec._training.loop import Progress
from distrec._training.ranks import rank

_RESTARTS = 3


def train_on_ray(job: Job, workers: Workers, checkpoints: Location, show: Report) -> None:
    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        lambda: _work(job, workers.threads, events),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count, use_gpu=workers.use_gpu, resources_per_worker=workers.resources
        ),
        torch_config=_OneMachineConfig(folder=workers.local_folder) if workers.local_folder else None,
        run_config=ray.train.RunConfig(
            # Ray resumes any run of the same name, so the name is the fingerprint of data and settings.
            name=job.fingerprint,
            storage_path=checkpoints.path,
            storage_filesystem=checkpoints.filesystem,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
        ),
    )
    outcome = _in_background(trainer.fit)
    while not (outcome.done() and events.empty()):
        with suppress(Empty):
            event = pickle.loads(events.get(timeout=0.2))
            if isinstance(event, Exception):
                outcome.result()
                raise event
            show(event)
    outcome.result()


@dataclass
class _OneMachineConfig(TorchConfig):  # type: ignore[misc]
    """Ranks meet through a file. Torch's TCP store would listen on every interface, and query DNS."""

    folder: Path = Path()

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend


class _OneMachineBackend(Backend):  # type: ignore[misc]
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _OneMachineConfig) -> None:
        worker_group.execute(_join_group, backend_config.folder / f"rendezvous-{secrets.token_hex(4)}")


def _join_group(file: Path) -> None:
    context = ray.train.get_context()
    backend = "nccl" if get_device().type == "cuda" else "gloo"
    torch.distributed.init_process_group(
        backend, file.as_uri(), rank=context.get_world_rank(), world_size=context.get_world_size()
    )


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """Off the main thread Ray Train leaves Ctrl-C to us; its own handler would exit with status 0."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _work(job: Job, threads: int, events: Queue) -> None:
    def tell(event: Progress | str | Exception) -> None:
        if rank() == 0:
            events.put(pickle.dumps(event))  # as bytes, or the queue's actor would import torch to read it

    torch.set_num_threads(threads)
    try:
        job.run(_restore(), get_device(), tell, _save)
    except (InputError, TrainingError) as error:  # every rank meets it, and a restart would too
        tell(error)


def _restore() -> Checkpoint:
    if (stored := ray.train.get_checkpoint()) is None:
        return Checkpoint()
    with stored.as_directory() as folder:
        return read_checkpoint(Path(folder))


def _save(state: Checkpoint) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if rank() == 0:
            write_checkpoint(state, Path(folder))
        ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if rank() == 0 else None)
