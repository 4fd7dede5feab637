"""A Ray Data actor pool works through the numbered parts of a job. An actor takes a part for each of its threads."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
import torch

from distrec.retrieval.search import Gpus
from distrec.runtime.cluster import Workers
from distrec.runtime.cluster.on_ray import while_nodes_remain
from distrec.runtime.errors import InputError
from distrec.runtime.threads import set_threads

Job = TypeVar("Job")
Result = TypeVar("Result")
_PART, _RESULT = "part", "result"
_RESTARTS = 3  # of an actor. Ray's default is for ever, and a CUDA error in FAISS ends the process every time.


def map_parts(
    start: Callable[[Job, Gpus], Callable[[int], Result]],
    job: Job,
    parts: int,
    workers: Workers,
    say: Callable[[str], None],
) -> Iterator[Result]:
    """Each part's result, in any order. An actor calls `start` once, with the job and the GPUs that it can use."""
    ray.data.DataContext.get_current().enable_progress_bars = False
    actors = min(workers.count, parts)
    at_once = min(workers.threads, -(-parts // actors))
    results = ray.data.from_items([{_PART: part} for part in range(parts)], override_num_blocks=parts).map_batches(
        _Actor,
        fn_constructor_args=(start, [_share(job)], workers, at_once),  # in a list, so that Ray passes the reference on
        compute=ray.data.ActorPoolStrategy(
            size=actors, max_concurrent_calls_per_actor=at_once, enable_true_multi_threading=True
        ),
        batch_size=1,
        batch_format="pyarrow",
        num_cpus=workers.threads - 0.25,  # Ray Data hangs when a pool holds every CPU
        num_gpus=workers.gpus,
        max_restarts=_RESTARTS,
        max_task_retries=-1,  # until its actor is dead for good. Any few would be spent before Ray misses a lost node.
    )
    said = {None}
    with while_nodes_remain(workers):
        for row in results.iter_rows():
            warning, result = pickle.loads(row[_RESULT])
            if isinstance(result, InputError):
                raise result
            if warning not in said:
                said.add(warning)
                say(warning)
            yield result


def _share(job: Any) -> Any:
    """Actors read an array in place in their node's object store, but would each unpickle a copy of a tensor."""
    ray.util.register_serializer(torch.Tensor, serializer=torch.Tensor.numpy, deserializer=torch.from_numpy)
    try:
        return ray.put(job)
    finally:
        ray.util.deregister_serializer(torch.Tensor)


class _Actor:
    """It hands an InputError on as a result, since Ray would bury the message in a traceback."""

    def __init__(self, start: Callable[..., Any], job: list[Any], workers: Workers, at_once: int) -> None:
        set_threads(workers.threads)
        self._threads, self._warning = workers.threads // at_once, None
        try:
            gpus, self._warning = workers.usable_gpus()
            self._work = start(ray.get(job[0]), gpus)
        except InputError as error:
            self._work = error

    def __call__(self, batch: pa.Table) -> pa.Table:
        set_threads(self._threads)
        return pa.table(
            {_RESULT: [pickle.dumps((self._warning, self._result(part))) for part in batch[_PART].to_pylist()]}
        )

    def _result(self, part: int) -> Any:
        try:
            return self._work if isinstance(self._work, InputError) else self._work(part)
        except InputError as error:
            return error
