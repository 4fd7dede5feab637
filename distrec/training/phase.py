"""One model's epochs, as steps. Their order and their noise follow from the seed and the position."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from distrec.data.shards import Shard
from distrec.models.base import Tensors
from distrec.models.learned import Hyperparameters
from distrec.runtime.process_group import rank, world_size
from distrec.runtime.run_layout import FINAL
from distrec.training.data import TrainingData
from distrec.training.epoch import Epoch
from distrec.training.loader import Loader, room_for_shards
from distrec.training.runner import STEPS_AT_ONCE, Execution, StepRunner
from distrec.training.step import StepInputs, TrainStep
from distrec.training.trainer import Phase, StepsDone


class RetrieverPhase(Phase):
    def __init__(
        self,
        name: str,
        step: TrainStep,
        shards: Sequence[Shard],
        data: TrainingData,
        hyperparameters: Hyperparameters,
        seed: int,
        execution: Execution,
        warn: Callable[[str], None],
    ) -> None:
        self.name, self.step, self.runner = name, step, StepRunner(step, execution, warn)
        self.epochs = hyperparameters.final_epochs if name == FINAL else hyperparameters.epochs
        self._shards, self._hyperparameters, self._seed, self._device = shards, hyperparameters, seed, execution.device
        self._events_a_step = hyperparameters.batch_size * sum(shard.events for shard in data.train) // data.instances
        self._loader = Loader(shards, data.items[name].codes, self._device, room_for_shards(self._device))

    def epoch(self, number: int, done: float = 0.0) -> Iterator[StepsDone]:
        position = [self._seed, self.name == FINAL, number]
        plan = Epoch(self._shards, self._events_a_step, world_size(), np.random.default_rng(position))
        first = taken = min(round(done * plan.steps), plan.steps - 1)
        loss, instances = torch.zeros((), dtype=torch.float64, device=self._device), 0
        with self.runner.running() as take:
            inputs = self._inputs(plan, number, first, [*position, rank() + 1])
            coming = next(inputs, None)
            while coming:
                steps, count = coming
                loss, instances, taken = loss + take(steps), instances + count, taken + len(steps.rate)
                coming = next(inputs, None)  # packed while a lone GPU works off its queue
                yield StepsDone(first / plan.steps, taken / plan.steps, loss, instances)

    def weights(self) -> Tensors:
        return self.step.model.weights()

    def snapshot(self) -> Tensors:
        return self.step.snapshot()

    def close(self) -> None:
        self.runner.close()

    def _inputs(self, plan: Epoch, epoch: int, first: int, position: list[int]) -> Iterator[tuple[StepInputs, int]]:
        """With the instances that they hold."""
        step, size, (skipped, within) = self.step, plan.steps_a_span, divmod(first, plan.steps_a_span)
        done = (epoch - 1 + torch.arange(plan.steps, device=self._device) / plan.steps) / self.epochs
        # A learning rate that falls to zero averages out the last steps' noise.
        rates = self._hyperparameters.learning_rate * (
            1 - done * (self.name == FINAL or self._hyperparameters.fixed_schedule)
        )
        for span, rows in enumerate(self._loader.rows(plan.spans(rank())[skipped:]), skipped):
            order = self._generator([*position, span, 0])
            batches = step.model.batches(rows, size * step.parts, self._hyperparameters.batch_size // step.parts, order)
            for start in range(within if span == skipped else 0, size, STEPS_AT_ONCE):
                stop, noise = min(start + STEPS_AT_ONCE, size), self._generator([*position, span, start + 1])
                steps = step.inputs(batches, start, rates[span * size :][start:stop], noise, self.runner.capacity)
                yield steps, batches.instances(start * step.parts, stop * step.parts)

    def _generator(self, position: list[int]) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(int(np.random.default_rng(position).integers(2**63)))
