"""The one training loop. It runs on every rank, for the retriever and for each ranker alike."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distrec.models.base import Tensors
from distrec.runtime.errors import InputError, TrainingError
from distrec.runtime.process_group import total
from distrec.training.checkpoint import Checkpoint, Partway
from distrec.training.progress import Progress


class StepsDone(NamedTuple):
    """This rank's steps since the epoch began or was resumed."""

    first: float  # the share of the epoch that was done by then
    done: float  # and by now
    loss: Tensor
    instances: int


class Phase(ABC):
    """A module on its device, with its batches, its loss and its optimizer."""

    name: str
    epochs: int

    @abstractmethod
    def epoch(self, number: int, done: float = 0.0) -> Iterator[StepsDone]:
        """Takes the steps after the share that is `done`, some at a time. Every rank takes equally many."""

    @abstractmethod
    def weights(self) -> Tensors: ...

    @abstractmethod
    def snapshot(self) -> Tensors:
        """A copy, on the CPU, of the weights and the optimizer's state."""

    def close(self) -> None:  # noqa: B027
        """Frees the device."""


class TrainTask(ABC):
    @abstractmethod
    def next_phase(self, state: Checkpoint) -> str | None:
        """That of the next epoch, or None when all are done."""

    @abstractmethod
    def begin(self, name: str, state: Checkpoint) -> Phase:
        """From the state's latest snapshot, if it has one."""

    def validate(self, phase: Phase) -> dict[str, float]:
        return {}

    def is_best(self, state: Checkpoint, phase: str, scores: dict[str, float]) -> bool:
        """Whether the epoch that has just ended is the one to keep."""
        return True


@dataclass
class Trainer:
    """Goes on from `state`."""

    task: TrainTask
    state: Checkpoint = field(default_factory=Checkpoint)
    report: Callable[[Progress], None] = lambda progress: None
    save: Callable[[Checkpoint], None] = lambda checkpoint: None
    checkpoint_seconds: float = math.inf
    _phase: Phase | None = field(default=None, init=False, repr=False)

    def fit(self) -> Checkpoint:
        try:
            while self.task.next_phase(self.state):
                self.train_epoch()
        finally:
            self.close()
        return self.state

    def train_epoch(self) -> dict[str, Any]:
        """The next epoch, or what is left of it. Returns its record: its phase, number, loss and validation scores."""
        state, name = self.state, self.task.next_phase(self.state)
        assert name is not None
        if self._phase is None or self._phase.name != name:
            self.close()
            self._phase = self.task.begin(name, state)
        progress = self._pass(self._phase)
        scores = self.task.validate(self._phase)
        state.latest, state.partway = self._phase.snapshot(), None
        if self.task.is_best(state, name, scores):
            state.best, state.best_epoch = state.latest, progress.epoch
        state.history.append({"phase": name, "epoch": progress.epoch, "loss": progress.loss} | scores)
        self.save(state)  # first, since a caller's callback may raise
        self.report(replace(progress, validation=scores))
        return state.history[-1]

    def close(self) -> None:
        if self._phase:
            self._phase.close()
        self._phase = None

    def _pass(self, phase: Phase) -> Progress:
        began = saved = time.monotonic()
        epoch, before = self.state.epochs(phase.name) + 1, self.state.partway or Partway(phase.name)
        timed_from = None
        for first, done, own_loss, own_instances in phase.epoch(epoch, before.done):
            overdue = time.monotonic() - saved >= self.checkpoint_seconds
            loss, count, due = total(torch.cat([own_loss[None], own_loss.new_tensor([own_instances, overdue])]))
            loss, instances = loss + before.loss, int(count) + before.instances
            _require_finite(loss, epoch)
            seconds = (time.monotonic() - began) * done / (done - (timed_from or first))
            if timed_from is None:  # the first steps compile kernels or capture a graph, which the rate leaves out
                began, timed_from = time.monotonic(), done
            progress = Progress(phase.name, epoch, phase.epochs, done, instances, seconds, loss / max(1, instances))
            self.report(progress)
            if due and done < 1:
                _require_finite_weights(phase, epoch)
                self.state.latest, self.state.partway = (
                    phase.snapshot(),
                    Partway(phase.name, done, loss, instances),
                )
                self.save(self.state)
                saved = time.monotonic()
        if not progress.instances:
            raise InputError(
                "No basket or history in the train slice has two items that the model can use, so there is nothing "
                "to learn from. Supply vectors for more of the log's items, or lower data.min_count."
            )
        _require_finite_weights(phase, epoch)
        return progress


def _require_finite_weights(phase: Phase, epoch: int) -> None:
    _require_finite(sum(total(torch.stack([weights.sum() for weights in phase.weights().values()]))), epoch)


def _require_finite(value: float, epoch: int) -> None:
    """Every rank sees the same value, so they all stop together."""
    if not math.isfinite(value):
        raise TrainingError(
            f"Training diverged in epoch {epoch}: the loss or the weights are not finite. No model was saved. "
            "Try a lower train.learning_rate."
        )
