"""Train steps replayed as a CUDA graph, so that the host launches one thing a step."""

from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any

import torch
from torch import Tensor

from distrec.models.base import Tensors
from distrec.models.batches import PADDING, entry, map_tensors
from distrec.runtime.process_group import largest
from distrec.training.step import StepInputs, TrainStep

_WARM_UP_STEPS = 3
_TOLERANCE = 0.05  # of a step's size. A GPU adds up in no fixed order, and Adam enlarges the least of gradients.


def capture(work: Callable[[], None], warm_up: Callable[[], None]) -> Callable[[], None]:
    """A function that does again on the GPU what `work` does. Libraries set themselves up during `warm_up`."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # also gives the caller's stream back after a failed capture
        warm_up()
        # Other threads go on calling CUDA meanwhile: NCCL's watchdog, for one.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    return partial(_replay, graph, work)


def _replay(graph: torch.cuda.CUDAGraph, in_use: object) -> None:
    """The graph reads tensors that only `in_use` may keep from being freed."""
    graph.replay()


class GraphedSteps:
    """The graph reads its inputs from buffers that hold many steps' worth, at a cursor which it moves on itself.

    It is captured again if the inputs' shapes change. All ranks must call.
    """

    def __init__(self, step: TrainStep, most_steps: int, warn: Callable[[str], None]) -> None:
        self._step, self._most_steps, self._warn = step, most_steps, warn
        self._cursor = torch.zeros(1, dtype=torch.int64, device=step.layout.device)
        self._loss = torch.zeros((), dtype=torch.float64, device=step.layout.device)
        self._shapes: Any = None
        self._replay: Callable[[], None] | None = None
        self._buffers: StepInputs
        self.failed = False

    def ready_for(self, steps: StepInputs) -> bool:
        """False once a capture has failed, or its replay has differed from an eager step."""
        shapes = map_tensors(lambda tensor: tensor.shape[1:], steps)
        if shapes != self._shapes and not self.failed:
            self._shapes, self._replay = shapes, None
            if fault := self._capture(steps):
                self.failed, self._replay = True, None
                self._warn(f"  Steps run one operation at a time, which is slower, because their CUDA graph {fault}.")
        return not self.failed

    def __call__(self, steps: StepInputs) -> Tensor:
        """Takes the steps, and returns their summed loss."""
        assert self._replay
        self._load(steps)
        for _ in range(len(steps.rate)):
            self._replay()
        return self._loss.clone()

    def close(self) -> None:
        """NCCL cannot shut down while a graph holds its collectives."""
        self._shapes = self._replay = None

    def _load(self, steps: StepInputs) -> None:
        for buffer, tensor in zip(_tensors_of(self._buffers), _tensors_of(steps), strict=True):
            buffer[: len(tensor)] = tensor
        self._cursor.zero_()
        self._loss.zero_()

    def _next(self) -> None:
        self._loss += self._step(map_tensors(lambda buffer: buffer.index_select(0, self._cursor)[0], self._buffers))
        self._cursor += 1

    def _capture(self, steps: StepInputs) -> str | None:
        """Leaves the model as it was. The result says what went wrong on any rank."""
        self._buffers = map_tensors(lambda each: each.new_zeros(self._most_steps, *each.shape[1:]), steps)
        # Captured on one step and checked on another, so that a value which was read only once shows.
        first, last = map_tensors(lambda each: each[:1], steps), map_tensors(lambda each: each[-1:], steps)

        def warm_up() -> None:
            for _ in range(_WARM_UP_STEPS):
                self._trial(last, self._next)
            self._load(last)
            warm.set()

        fault, warm = None, Event()
        try:
            self._replay = capture(self._next, warm_up)
        except RuntimeError as error:
            if not warm.is_set():  # an eager step failed, and the other ranks wait in its collectives
                raise
            fault = f"could not be captured: {str(error).strip().splitlines()[0].rstrip('.')}"
        if self._on_any_rank(fault is not None):
            return fault or "could not be captured on another worker"
        assert self._replay
        eager, replayed = self._trial(first, self._next), self._trial(first, self._replay)
        agrees = all(
            (replayed[name] - change).norm() <= _TOLERANCE * change.norm() or not change.isfinite().all()
            for name, change in eager.items()
        )
        return "gave another result than they do" if self._on_any_rank(not agrees) else None

    def _trial(self, one_step: StepInputs, take: Callable[[], None]) -> Tensors:
        """A step's loss and what it adds to the dense weights and to each table, after which it is undone."""
        routes, step = entry(one_step, 0).routes, self._step
        ids = {table: routes[table].groups.ids[routes[table].groups.ids != PADDING] for table in step.tables}
        touched: list[tuple[Tensor, Any]] = [(values, ...) for values in step.dense_state().values()]
        touched += [(values, ids[table]) for table in ids for values in step.table_state(table).values()]
        kept = [(values, rows, values[rows].clone()) for values, rows in touched]

        def weights() -> Tensors:
            dense = torch.cat([self._loss.new_zeros(1), *(each.detach().flatten() for each in step.model.parameters())])
            return {"dense": dense} | {table: step.model.tables[table][rows] for table, rows in ids.items()}

        self._load(one_step)
        before = weights()
        try:
            take()
            return {"loss": self._loss.clone()} | {name: after - before[name] for name, after in weights().items()}
        finally:
            for values, rows, old in kept:
                values[rows] = old

    def _on_any_rank(self, holds: bool) -> bool:
        return bool(largest(self._cursor.new_tensor([holds]))[0])


def _tensors_of(steps: StepInputs) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, steps)
    return found
