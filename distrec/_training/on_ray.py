"""Ray Train launches the loop on each worker, and ends them all when one fails."""

import pickle
import secrets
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
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrec._cluster import Workers
from distrec._errors import InputError, TrainingError
from distrec._stage import Manifest, NoRoomError
from distrec._training.checkpoint_store import CheckpointStore, restore
from distrec._training.job import Job, Report
from distrec._training.progress import Progress
from distrec._training.ranks import rank

WORKER_FAILURES = (ray.train.TrainingFailedError, ray.exceptions.RayError)


def train_on_ray(job: Job, workers: Workers, checkpoints: CheckpointStore, show: Report) -> None:
    """One try, from the latest checkpoint. Another may get past any of WORKER_FAILURES."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    events, latest = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here}), checkpoints.latest()
    trainer = TorchTrainer(
        lambda: _work(job, workers.threads, latest, checkpoints, events),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count, use_gpu=workers.use_gpu, resources_per_worker=workers.resources
        ),
        torch_config=_OneMachineConfig(folder=workers.local_folder) if workers.local_folder else None,
        run_config=ray.train.RunConfig(
            name=checkpoints.folder.name,
            storage_path=checkpoints.folder.parent.path,
            storage_filesystem=checkpoints.folder.filesystem,
            # Ray's own restarts would wait for ever for a node that is gone.
            failure_config=ray.train.FailureConfig(
                max_failures=0, controller_failure_limit=0, max_preemption_failures=0
            ),
        ),
    )
    outcome, errors = _in_background(trainer.fit), list[Exception]()
    with suppress(ray.exceptions.RayActorError):  # without their queue the workers fail too
        while not (outcome.done() and events.empty()):
            with suppress(Empty):
                event = pickle.loads(events.get(timeout=0.2))
                (errors.append if isinstance(event, Exception) else show)(event)
    if errors:
        raise errors[0]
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


def _work(job: Job, threads: int, latest: Manifest | None, checkpoints: CheckpointStore, events: Queue) -> None:
    def tell(event: Progress | str) -> None:
        if rank() == 0:
            events.put(pickle.dumps(event))  # as bytes, or the queue's actor would import torch to read it

    torch.set_num_threads(threads)
    try:
        job.run(restore(latest), get_device(), tell, checkpoints.save)
    except (InputError, TrainingError, NoRoomError) as error:  # a restart would meet it too
        events.put(pickle.dumps(error))
        raise
