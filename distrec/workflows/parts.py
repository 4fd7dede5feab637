"""A job's numbered parts: on Ray's actors where that is asked for or worth their start, and otherwise in threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch

from distrec.data.prepared import Prepared
from distrec.recommend.bundle import Bundle
from distrec.retrieval.search import Gpus
from distrec.runtime.threads import thread_pool
from distrec.workflows.run import Run

Job = TypeVar("Job")
Result = TypeVar("Result")
_FEWEST_ROWS_FOR_RAY, _MOST_ROWS_HERE = 100_000, 5_000_000


def in_parts(
    run: Run,
    start: Callable[[Job, Gpus], Callable[[int], Result]],
    job: Job,
    parts: int,
    is_large: bool,
    bundles: Callable[[], Sequence[Bundle]] = tuple,
) -> Iterator[Result]:
    """Each part's result, in any order. `bundles` gives those whose vectors the job searches."""
    if not (run.may_use_ray and (run.cluster.was_asked_for or is_large)):
        work = start(job, run.own_gpus() if is_large and not all(each.needs_no_gpu for each in bundles()) else ())
        with thread_pool(torch.get_num_threads()) as map_:
            yield from map_(work, range(parts))
        return
    searched = bundles()
    size, on_cpus = sum(each.vector_bytes for each in searched), all(each.needs_no_gpu for each in searched)
    workers = run.cluster.workers(parts, gpu_bytes=size, on_cpus=on_cpus)
    from distrec.serving.batch.on_ray import map_parts  # Ray is imported only once the cluster has set it up

    run.console.say(f"  Working on {workers}.")
    yield from map_parts(start, job, parts, workers, run.console.say)


def fitted_side_by_side(run: Run, log: Prepared, fits: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
    """Baselines, by name. A small log's are fitted before an actor would have started."""
    rows, job = log.manifest["log"]["rows"], list(fits.items())
    if not job or rows < _FEWEST_ROWS_FOR_RAY:
        return {name: fit() for name, fit in job}
    with run.console.working(lambda: f"Fitting {', '.join(fits)}"):
        found = dict(in_parts(run, _Fitter, job, len(job), rows > _MOST_ROWS_HERE))
    return {name: found[name] for name in fits}


class _Fitter:
    def __init__(self, fits: Sequence[tuple[str, Callable[[], Any]]], _: Gpus) -> None:
        self._fits = fits

    def __call__(self, part: int) -> tuple[str, Any]:
        name, fit = self._fits[-1 - part]  # the slowest come last in a list of baselines, and should start first
        return name, fit()
