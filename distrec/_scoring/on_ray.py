"""A Ray Data actor pool works through the numbered parts of a job."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
import torch

from distrec._cluster import Workers
from distrec._cluster.on_ray import while_nodes_remain
from distrec._errors import InputError
from distrec._retrieval.faiss_index import set_threads

Job = TypeVar("Job")
Result = TypeVar("Result")
_PART, _RESULT = "part", "result"


def map_parts(
    start: Callable[[Job, bool], Callable[[int], Result]], job: Job, parts: int, workers: Workers
) -> Iterator[Result]:
    """Each part's result, in any order. An actor calls `start` once, with the job and whether it has a GPU."""
    ray.data.DataContext.get_current().enable_progress_bars = False
    results = ray.data.from_items([{_PART: part} for part in range(parts)], override_num_blocks=parts).map_batches(
        _Actor,
        fn_constructor_args=(start, [_share(job)], workers),  # in a list, so that Ray passes the reference on
        compute=ray.data.ActorPoolStrategy(size=min(workers.count, parts)),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=workers.threads - 0.25,  # Ray Data hangs when a pool holds every CPU
        num_gpus=int(workers.use_gpu),
    )
    with while_nodes_remain(workers):
        for row in results.iter_rows():
            if isinstance(result := pickle.loads(row[_RESULT]), InputError):
                raise result
            yield result


def _share(job: Any) -> Any:
    """Actors read an array in place in their node's object store, but would each unpickle a copy of a tensor."""
    ray.util.register_serializer(torch.Tensor, serializer=torch.Tensor.numpy, deserializer=torch.from_numpy)
    try:
        return ray.put(job)
    finally:
        ray.util.deregister_serializer(torch.Tensor)


class _Actor:
    def __init__(self, start: Callable[..., Any], job: list[Any], workers: Workers) -> None:
        torch.set_num_threads(workers.threads)
        set_threads(workers.threads)
        self._work = start(ray.get(job[0]), workers.use_gpu)

    def __call__(self, batch: pa.Table) -> pa.Table:
        return pa.table({_RESULT: [pickle.dumps(self._result(part)) for part in batch[_PART].to_pylist()]})

    def _result(self, part: int) -> Any:
        try:
            return self._work(part)
        except InputError as error:  # Ray would bury the message in a traceback
            return error
