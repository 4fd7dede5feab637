"""How steps are taken on a device: by threads on a CPU, and as a replayed graph on a GPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from distrec.models.batches import entry
from distrec.models.learned import LearnedModel
from distrec.runtime.jit import one_blas_thread
from distrec.runtime.process_group import largest, world_size
from distrec.runtime.threads import thread_pool
from distrec.training.capacity import Capacities
from distrec.training.cuda_graph import GraphedSteps
from distrec.training.step import StepInputs, TrainStep

STEPS_AT_ONCE = 50  # between the moments at which ranks confer, which make a GPU wait for the host
_MOST_PARTS_OF_A_USUAL_BATCH = 4  # a thread with less spends its time waiting for Python's lock


@dataclass(frozen=True)
class Execution:
    device: torch.device
    threads: int = 1
    graphs: bool = False

    @classmethod
    def on(cls, device: torch.device, cuda_graphs: bool = True) -> Self:
        is_gpu = device.type == "cuda"
        return cls(device, 1 if is_gpu else torch.get_num_threads(), is_gpu and cuda_graphs)

    def micro_batches(self, model: LearnedModel, batch_size: int) -> int:
        """All ranks must ask."""
        wanted = 2 if self.device.type == "cuda" and world_size() > 1 else self.threads
        own = max(min(wanted, _MOST_PARTS_OF_A_USUAL_BATCH * batch_size // model.usual_batch_size), 1)
        return largest(torch.tensor([own], device=self.device))[0]


class StepRunner:
    def __init__(self, step: TrainStep, execution: Execution, warn: Callable[[str], None]) -> None:
        self._step, self._execution = step, execution
        self.capacity = Capacities(execution.device, steady=execution.graphs)
        self._graph = GraphedSteps(step, STEPS_AT_ONCE, warn) if execution.graphs else None

    @contextmanager
    def running(self) -> Iterator[Callable[[StepInputs], Tensor]]:
        """A function that takes up to STEPS_AT_ONCE steps, and returns this rank's summed loss."""

        def take(steps: StepInputs) -> Tensor:
            if self._graph and self._graph.ready_for(steps):
                return self._graph(steps)
            return torch.stack([self._step(entry(steps, at), map_) for at in range(len(steps.rate))]).double().sum()

        with ExitStack() as stack:
            if self._execution.device.type == "cpu":
                stack.enter_context(one_blas_thread())
            else:  # or a busy thread keeps the one that feeds the GPU waiting 5 ms at every call
                stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(1e-4)
            map_ = stack.enter_context(thread_pool(min(self._execution.threads, self._step.parts)))
            yield take

    def close(self) -> None:
        if self._graph:
            self._graph.close()
