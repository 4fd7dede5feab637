"""Ray Train launches the trainer on each worker, and ends them all when one fails."""

import math
import pickle
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import ray.train
import torch
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch import distributed
from torch.distributed import FileStore, Store, TCPStore  # type: ignore[attr-defined]

from distrec.runtime.cluster import Workers
from distrec.runtime.errors import InputError, NoRoomError, TrainingError
from distrec.runtime.hardware import gpu_fault
from distrec.runtime.process_group import rank
from distrec.runtime.ray_session import call_in_background
from distrec.runtime.threads import set_threads
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.job import Job
from distrec.training.progress import Event, Report
from distrec.training.runner import Execution

WORKER_FAILURES = (ray.train.TrainingFailedError, ray.exceptions.RayError)
_SECONDS_BETWEEN_REPORTS = 0.5  # within an epoch. A GPU would wait while each is sent.


def train_on_ray(job: Job, workers: Workers, checkpoints: CheckpointStore, show: Report) -> None:
    """One try, from the latest checkpoint. Another may get past any of WORKER_FAILURES."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    events = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    meeting = workers.local_folder and workers.local_folder / f"rendezvous-{secrets.token_hex(4)}"
    trainer = TorchTrainer(
        lambda: _work(job, workers, meeting, checkpoints, events),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count, use_gpu=workers.use_gpu, resources_per_worker=workers.resources
        ),
        torch_config=_no_process_group(),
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
    # Off the main thread Ray Train leaves Ctrl-C to us; its own handler would exit with status 0.
    outcome, errors = call_in_background(trainer.fit), list[Exception]()
    with suppress(ray.exceptions.RayActorError):  # without their queue the workers fail too
        while not (outcome.done() and events.empty()):
            with suppress(Empty):
                event = pickle.loads(events.get(timeout=0.2))
                (errors.append if isinstance(event, Exception) else show)(event)
    if errors:
        raise errors[0]
    outcome.result()


def _no_process_group() -> BackendConfig:
    """Workers form their group themselves. Local classes are sent whole, so Ray's controller need not import torch."""

    class SharedGpus(Backend):  # type: ignore[misc]
        share_cuda_visible_devices = True  # for NCCL's direct transfers

    class Config(BackendConfig):  # type: ignore[misc]
        backend, backend_cls = "own", SharedGpus

    return Config()


def _work(job: Job, workers: Workers, meeting: Path | None, store: CheckpointStore, events: Queue) -> None:
    last_report = -math.inf

    def tell(event: Event) -> None:
        nonlocal last_report
        is_routine = not isinstance(event, str) and 0 < event.done < 1
        if rank() == 0 and not (is_routine and time.monotonic() - last_report < _SECONDS_BETWEEN_REPORTS):
            events.put(pickle.dumps(event))  # as bytes, or the queue's actor would import torch to read it
            last_report = time.monotonic()

    set_threads(workers.threads)
    try:
        execution = Execution.on(_join_group(workers, meeting, tell), workers.settings.cuda_graphs)
        job.run(store, execution, tell)
    except (InputError, TrainingError, NoRoomError) as error:  # a restart would meet it too
        events.put(pickle.dumps(error))
        raise
    except torch.OutOfMemoryError:  # and this
        remedy = "Lower train.batch_size or model.dim, add --workers to share the tables, or set cluster.gpu=false."
        events.put(pickle.dumps(TrainingError(f"A worker's GPU ran out of memory. {remedy}")))
        raise


def _join_group(workers: Workers, meeting: Path | None, tell: Report) -> torch.device:
    """This rank's device. Ranks use their GPUs, and NCCL, only if all of them can."""
    context, timeout = ray.train.get_context(), timedelta(seconds=workers.settings.collective_seconds)
    own, ranks = context.get_world_rank(), context.get_world_size()
    device = get_device() if workers.use_gpu else torch.device("cpu")
    faults = [gpu_fault(device.index) if workers.use_gpu else None]
    if ranks > 1:
        store = _meeting_place(meeting, own, ranks, timeout)
        store.set(f"fault-{own}", faults[0] or "")
        faults = [store.get(f"fault-{each}").decode() for each in range(ranks)]
    if fault := next(filter(None, faults), None):
        device, sentence = torch.device("cpu"), workers.without_gpu(fault)
    elif workers.use_gpu:
        torch.cuda.set_device(device)
    if ranks > 1:
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=own, world_size=ranks, timeout=timeout)
    if fault:
        tell(sentence)
    return device


def _meeting_place(file: Path | None, own: int, ranks: int, timeout: timedelta) -> Store:
    """On one machine a file, since torch's TCP store would listen on every interface, and query DNS."""
    if file:
        return FileStore(str(file), ranks)
    host = ray.util.get_node_ip_address()
    server = TCPStore(host, 0, ranks, True, timeout, wait_for_workers=False) if own == 0 else None
    host, port = broadcast_from_rank_zero(None if server is None else (host, server.port))
    return TCPStore(host, port, ranks, False, timeout) if server is None else server
