"""A job's numbered parts: on Ray's actors where that is asked for or worth their start, and otherwise in threads."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from distrec.recommend.bundle import Bundle
from distrec.retrieval.search import Gpus
from distrec.runtime.cluster import Workers
from distrec.runtime.threads import thread_pool
from distrec.workflows.run import Run

Job = TypeVar("Job")
Result = TypeVar("Result")
Start = Callable[[Job, Gpus], Callable[[int], Result]]  # is called once in each process
Searched = Callable[[], Sequence[Bundle]]  # those whose vectors a job searches
MOST_ROWS_HERE = 5_000_000  # of a log that this process learns from, unless it is asked otherwise


def in_parts(
    run: Run, start: Start[Job, Result], job: Job, parts: int, is_large: bool, bundles: Searched = tuple
) -> Iterator[Result]:
    """Each part's result, in any order."""
    if workers := workers_for(run, parts, is_large, bundles):
        run.console.say(f"  Working on {workers}.")
    gpus = run.own_gpus() if is_large and not workers and not all(each.needs_no_gpu for each in bundles()) else ()
    yield from on_workers(run, workers, start, job, parts, gpus)


def stays_here(run: Run, is_large: bool) -> bool:
    return not (run.may_use_ray and (run.cluster.was_asked_for or is_large))


def workers_for(run: Run, parts: int, is_large: bool, bundles: Searched) -> Workers | None:
    """None stands for this process."""
    if stays_here(run, is_large):
        return None
    searched = bundles()
    size, on_cpus = sum(each.vector_bytes for each in searched), all(each.needs_no_gpu for each in searched)
    return run.cluster.workers(parts, gpu_bytes=size, on_cpus=on_cpus)


def on_workers(
    run: Run, workers: Workers | None, start: Start[Job, Result], job: Job, parts: int, own_gpus: Gpus = ()
) -> Iterator[Result]:
    if workers:
        from distrec.serving.batch.on_ray import map_parts  # Ray is imported only once the cluster has set it up

        yield from map_parts(start, job, parts, workers, run.console.say)
    elif parts < torch.get_num_threads():  # each part then has all threads
        yield from map(start(job, own_gpus), range(parts))
    else:
        work = start(job, own_gpus)
        with thread_pool(torch.get_num_threads()) as map_:
            yield from map_(work, range(parts))
