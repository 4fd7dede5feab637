"""A process on each node, or in each worker's place, that runs what it is sent within a time limit."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from distrec.runtime.cluster import Workers
from distrec.runtime.errors import ClusterError

T = TypeVar("T")

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Agents:
    actors: dict[str, Any]  # by the name that a user knows each by
    addresses: list[str]  # of each one's node
    seconds: float  # that a call may take

    def __len__(self) -> int:
        return len(self.actors)

    def run(self, calls: Callable[[], T] | Sequence[Callable[[], T]], remedy: str) -> dict[str, T]:
        """One call for all, or one for each, at the same time. `remedy` ends the error, should a call raise."""
        calls = [calls] * len(self) if callable(calls) else calls
        asked = {actor.run.remote(call): name for (name, actor), call in zip(self.actors.items(), calls, strict=True)}
        answers, pending, deadline = {}, list(asked), time.monotonic() + self.seconds
        while pending:
            ready, pending = ray.wait(pending, timeout=max(0, deadline - time.monotonic()))
            if not ready:
                raise ClusterError(
                    f"no answer in {self.seconds:g} seconds from {listed([asked[each] for each in pending])}. "
                    f"{remedy} If it is only slow, raise cluster.wait_seconds."
                )
            try:
                answers[asked[ready[0]]] = ray.get(ready[0])
            except ray.exceptions.RayError as error:  # at once, since the others may be waiting for this one
                raise ClusterError(f"{asked[ready[0]]}: {_cause(error)}. {remedy}") from error
        return {name: answers[name] for name in self.actors}

    def send_source_of(self, module: ModuleType) -> None:
        """So that its functions run even where distrec is missing, or is another version."""
        ray.cloudpickle.register_pickle_by_value(module)


def node_count() -> int:
    return len(_live_nodes())


@contextmanager
def on_nodes(seconds: float) -> Iterator[Agents]:
    """They ask for no CPU, and so start on a busy node too."""
    nodes = _live_nodes()
    shared = Counter(nodes.values())
    options = {
        f"node {address}" + f" ({node[:6]})" * (shared[address] > 1): {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
        }
        for node, address in nodes.items()
    }
    with _started(options) as actors:
        yield Agents(actors, list(nodes.values()), seconds)


@contextmanager
def on_workers(workers: Workers, seconds: float) -> Iterator[Agents]:
    """Spread over as many nodes as they can be, so that they meet the network."""
    group = ray.util.placement_group([workers.resources] * workers.count, strategy="SPREAD")
    try:
        if not group.wait(seconds):
            raise ClusterError(f"no room for {workers} in {seconds:g} seconds. Try again when the cluster is idle.")
        nodes, homes = _live_nodes(), ray.util.placement_group_table(group)["bundles_to_node_id"]
        addresses = [nodes[homes[rank]] for rank in range(workers.count)]
        options = {
            f"worker {rank} on {address}": {
                "num_cpus": workers.threads,
                "num_gpus": workers.gpus,
                "scheduling_strategy": PlacementGroupSchedulingStrategy(group, rank),
            }
            for rank, address in enumerate(addresses)
        }
        with _started(options) as actors:
            yield Agents(actors, addresses, seconds)
    finally:
        ray.util.remove_placement_group(group)


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {rest} more" * (rest > 0)


def by_fault(faults: Mapping[str, str]) -> str:
    """From each one's fault, if it has any, to a clause for each different fault."""
    names = defaultdict(list)
    for name, fault in faults.items():
        if fault:
            names[fault].append(name)
    return "; ".join(f"{listed(sharing)}: {fault}" for fault, sharing in names.items())


def _live_nodes() -> dict[str, str]:
    """Their addresses, by id."""
    return {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


@contextmanager
def _started(options: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    class Agent:  # a local class is sent whole, so a node needs no distrec to start it
        def run(self, call: Callable[[], T]) -> T:
            return call()

    agent = ray.remote(Agent)
    actors = {name: agent.options(**own).remote() for name, own in options.items()}
    try:
        yield actors
    finally:
        for actor in actors.values():
            ray.kill(actor)


def _cause(error: Exception) -> str:
    cause = getattr(error, "cause", None)
    lines = str(cause or error).strip().splitlines() or [type(cause or error).__name__]
    return lines[0 if cause else -1].rstrip(".")
