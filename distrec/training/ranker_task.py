"""Fitting a ranker to its examples' shards, under torch's DistributedDataParallel."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from distrec.data.ragged import Ragged
from distrec.models.base import Tensors, prefixed
from distrec.models.optimizers import DenseOptimizer
from distrec.models.ranker import Ranker, RankerSpec, ranking_loss
from distrec.runtime.artifacts import Manifest
from distrec.runtime.process_group import ProcessGroup, let_gloo_wait_its_turn
from distrec.runtime.threads import slices, torch_threads
from distrec.training.checkpoint import Checkpoint
from distrec.training.examples import INPUTS, PRIOR, SHIFT, WEIGHT, read_examples
from distrec.training.trainer import Phase, StepsDone, TrainTask

_PHASE, _OPTIMIZER = "ranker", "optimizer."
_EPOCHS, _FEWEST_STEPS, _STEPS_AT_ONCE, _WARM_UP = 2, 200, 50, 20
_CANDIDATES_A_STEP, _FEWEST_A_RANK = 4096, 512
_LEARNING_RATE = 0.005
_SAMPLED_CANDIDATES = 50_000  # of a rank, for the inputs' means and deviations


class RankerTask(TrainTask):
    """Each rank reads its own share of the shards."""

    def __init__(
        self,
        spec: RankerSpec,
        shards: Sequence[Manifest],
        weight_decay: float,
        seed: int,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.spec, self.weight_decay, self.seed, self.device, self.group = spec, weight_decay, seed, device, group
        files = [(manifest, name) for manifest in shards for name in sorted(manifest.names())]
        own = files[group.rank :: group.size] if len(files) >= group.size else files
        parts = [part for manifest, name in own for part in read_examples(manifest.file(name), spec.features)]
        self.examples = Ragged.stack(parts) if parts else Ragged.empty(0)
        self.copies = 1 if len(files) >= group.size else group.size  # of each example, over all ranks
        counts = len(self.examples), self.examples.values.sum()
        self.queries, self.positives = (int(each) // self.copies for each in np.sum(group.gather([counts]), 0))

    def next_phase(self, state: Checkpoint) -> str | None:
        return _PHASE if state.epochs(_PHASE) < _EPOCHS else None

    def begin(self, name: str, state: Checkpoint) -> Phase:
        return _RankerPhase(self, state.latest)

    def ranker(self, state: Checkpoint) -> Ranker:
        return Ranker.from_weights(self.spec, {k: v for k, v in state.best.items() if not k.startswith(_OPTIMIZER)})


class _RankerPhase(Phase):
    name, epochs = _PHASE, _EPOCHS

    def __init__(self, task: RankerTask, snapshot: Tensors) -> None:
        self._task, examples, group = task, task.examples, task.group
        values, weights = examples.columns[INPUTS], examples.columns[WEIGHT]
        sample = values[:: 1 + len(values) // _SAMPLED_CANDIDATES]
        samples, sizes, totals = zip(*group.gather([(sample, len(values), weights.sum(dtype=float))]), strict=True)
        self._ranker = ranker = Ranker(task.spec, values.shape[1], task.seed)
        deviations, ranker.means = torch.std_mean(torch.from_numpy(np.concatenate(samples)).float(), 0)
        ranker.scales = torch.where(deviations > 1e-3, 1 / deviations, 0)  # an input that never varied is ignored
        self._optimizer = DenseOptimizer(list(ranker.to(task.device).parameters()), "adam", task.device)
        for name, value in self._state().items():
            value.copy_(snapshot.get(name, value))
        self._module: torch.nn.Module = ranker
        if group.size > 1:
            let_gloo_wait_its_turn()
            self._module = DistributedDataParallel(ranker, broadcast_buffers=False)
        a_step = max(_CANDIDATES_A_STEP, _FEWEST_A_RANK * group.size)
        self._steps = max(sum(sizes) // task.copies // a_step, _FEWEST_STEPS // _EPOCHS)
        self._queries_a_step = min(-(-task.queries // (self._steps * group.size)), len(examples))
        self._queries_a_step = max(self._queries_a_step, min(16, len(examples)))
        self._scale = len(examples) * group.size / (sum(totals) * self._queries_a_step)

    def epoch(self, number: int, done: float = 0.0) -> Iterator[StepsDone]:
        task, first = self._task, min(round(done * self._steps), self._steps - 1)
        random, count = np.random.default_rng([task.seed, number, task.group.rank]), len(task.examples)
        passes = -(-self._steps * self._queries_a_step // count)
        order = np.concatenate([random.permutation(count) for _ in range(passes)])
        batches = order[: self._steps * self._queries_a_step].reshape(self._steps, -1)
        taken = (number - 1) * self._steps + torch.arange(self._steps, device=task.device)
        rates = _LEARNING_RATE * (1 - taken / (_EPOCHS * self._steps)).minimum((taken + 1) / _WARM_UP)
        loss = torch.zeros((), dtype=torch.float64, device=task.device)
        for steps in slices(self._steps - first, _STEPS_AT_ONCE):
            with torch_threads(1):  # a step is too small to share
                for step in range(first + steps.start, first + steps.stop):
                    loss = loss + self._step(task.examples.take(batches[step]), rates[step])
            yield StepsDone(
                first / self._steps, (first + steps.stop) / self._steps, loss, steps.stop * batches.shape[1]
            )

    def weights(self) -> Tensors:
        return self._ranker.state_dict()

    def snapshot(self) -> Tensors:
        return {name: value.to("cpu", copy=True) for name, value in self._state().items()}

    def _state(self) -> Tensors:
        return self.weights() | prefixed(_OPTIMIZER, self._optimizer.state)

    def _step(self, batch: Ragged, rate: Tensor) -> Tensor:
        arrays = batch.values, batch.rows, *(batch.columns[name] for name in (INPUTS, PRIOR, SHIFT, WEIGHT))
        labels, queries, inputs, prior, shift, weights = (torch.from_numpy(each).to(rate.device) for each in arrays)
        logits = self._module(prior + shift, inputs.float())
        loss = ranking_loss(self._task.spec.link, logits, labels, weights, queries, len(batch))
        (loss * self._scale).backward()
        self._optimizer.descend(rate, self._task.weight_decay)
        return loss.detach()
