"""A step of `prepare` as Ray tasks, one for each share of its work."""

import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray

from distrec.data.reading.files import OutOfReachError
from distrec.runtime.cluster import ClusterSettings, Workers
from distrec.runtime.cluster.on_ray import while_nodes_remain
from distrec.runtime.errors import InputError


def map_tasks(settings: ClusterSettings, work: Callable[[Any], Any], shares: Iterable[Any]) -> Iterator[Any]:
    """The results in order, fetched one at a time. Ray runs a task again if its worker dies."""
    threads = settings.threads or 1
    task = _attempt.options(num_cpus=threads, runtime_env={"env_vars": {"POLARS_MAX_THREADS": str(threads)}})
    pending = deque((share, task.remote(work, share)) for share in shares)
    try:
        while pending:
            with while_nodes_remain(Workers(1, threads, settings=settings)):
                result = ray.get(pending[0][1])
            share, _ = pending.popleft()
            if isinstance(result, InputError):
                raise result
            yield work(share) if isinstance(result, OutOfReachError) else result
    finally:
        # What they still wrote would outlive the removal of a failed stage's files.
        for _, running in pending:
            ray.cancel(running, force=True)
        ray.wait([running for _, running in pending], num_returns=len(pending), timeout=10, fetch_local=False)


@ray.remote
def _attempt(work: Callable[[Any], Any], share: Any) -> Any:
    try:
        return work(share)
    except (InputError, OutOfReachError) as error:  # Ray would bury the message in a traceback
        return error
    except FileNotFoundError as error:  # one of ours, since a log's own faults are InputErrors
        return InputError(
            f"The node {socket.gethostname()} cannot reach the run's folder ({error}). "
            "Give --out a URI, or a path that every node shares."
        )
