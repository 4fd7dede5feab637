"""Training in two phases, on each rank.

The evaluated model learns from the train slice until validation stops improving. The final model continues from
its best epoch, or starts afresh, over the whole log and with the items that only held-out rows have.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from distrec._errors import InputError, TrainingError
from distrec._evaluation.cases import Cases
from distrec._models.learned import LearnedModel, Recipe
from distrec._models.noise import Noise, NoiseSampler
from distrec._schema import EVALUATED, FINAL
from distrec._shards import Shard, read_all
from distrec._training.checkpoint import Checkpoint, Partway
from distrec._training.data import Catalog, TrainingData, weighed_by_age
from distrec._training.epoch import Epoch
from distrec._training.layout import Replicated
from distrec._training.learner import Learner
from distrec._training.progress import Progress
from distrec._training.ranks import largest, rank, total, world_size
from distrec._training.settings import TrainSettings
from distrec._training.sharded import Sharded
from distrec._training.validation import FEWEST_CASES, validate

STEPS_AT_ONCE = 50  # between the moments at which ranks confer, which make a GPU wait for the host
_FEWEST_STEPS_AN_EPOCH = 50  # as patience counts them
_COPIES_OF_A_ROW = {"adagrad": 2, "adam": 4}  # itself, the optimizer's, and the one that validation scans
_MOST_OF_A_GPU = 0.75
_VALIDATION_SCORES, _FEWEST_BY_DEFAULT = 3 * 10**9, 300  # cases times items, where there is no GPU


@dataclass
class Loop:
    model_class: type[LearnedModel]
    model_settings: Any
    settings: TrainSettings
    data: TrainingData
    device: torch.device
    report: Callable[[Progress], None] = lambda progress: None
    save: Callable[[Checkpoint], None] = lambda checkpoint: None

    def run(self, state: Checkpoint) -> Checkpoint:
        """Go on from `state`. In the result, `best` is the evaluated model and `latest` the final one."""
        if not state.has_begun(FINAL):
            self._fit_evaluated(state)
            state.latest = {} if self.recipe.fixed_course else state.best
        self._fit_final(state)
        return state

    def shards_tables(self) -> bool:
        """All ranks must ask."""
        if world_size() == 1 or self.settings.shard_tables is not None or self.device.type != "cuda":
            return world_size() > 1 and bool(self.settings.shard_tables)
        catalog = self.data.catalogs[FINAL]
        row = sum(table.nbytes for table in self._untrained(catalog, slice(1)).tables.values())
        needed = len(catalog.counts) * row * _COPIES_OF_A_ROW[self.recipe.optimizer]
        too_large = needed > _MOST_OF_A_GPU * torch.cuda.get_device_properties(self.device).total_memory
        return bool(largest(torch.tensor([int(too_large)], device=self.device))[0])

    @property
    def recipe(self) -> Recipe:
        items = len(self.data.catalogs[EVALUATED].counts)
        recipe = self.model_class.recipe(self.data.instances, items)
        if self.device.type == "cpu":
            affordable = max(_VALIDATION_SCORES // items, _FEWEST_BY_DEFAULT)
            recipe = replace(recipe, validation_cases=min(recipe.validation_cases, affordable))
        return self.settings.applied_to(self.data.carried.shortened(recipe) if self.data.carried else recipe)

    def _fit_evaluated(self, state: Checkpoint) -> None:
        learner, epochs = self._start(EVALUATED, state), self.recipe.epochs
        cases = Cases.of(read_all(self.data.validation), self.recipe.validation_cases)
        codes = self.data.catalogs[EVALUATED].codes
        validating = len(cases) >= FEWEST_CASES
        # On a small log, a few epochs are too few steps to leave the plateau that training starts on.
        steps = self.data.instances / (self.recipe.batch_size * world_size())
        patience = math.ceil(self.settings.patience * max(1, _FEWEST_STEPS_AN_EPOCH / steps)) if validating else 0
        patience *= not self.recipe.fixed_course
        shards = weighed_by_age(self.data.train, learner.model.half_life)
        for epoch in range(state.epochs(EVALUATED) + 1, epochs + 1):
            if patience and epoch - state.best_epoch > patience:
                break
            progress = self._pass(learner, shards, state, EVALUATED, epochs)
            scores = (
                validate(learner.model, cases, codes, self.settings.keep_seen, learner.layout) if validating else {}
            )
            state.latest = learner.snapshot()
            if not patience or epoch == 1 or _beats(scores, state.history[state.best_epoch - 1]):
                state.best, state.best_epoch = state.latest, epoch
            self._end_epoch(state, progress, scores)

    def _fit_final(self, state: Checkpoint) -> None:
        learner, epochs = self._start(FINAL, state), self.recipe.final_epochs
        # Held-out rows are the most recent. In a continued model they repeat until seen as often as the rest.
        repeats = 1 if self.recipe.fixed_course else 1 + math.ceil(state.best_epoch / epochs)
        shards = weighed_by_age([*self.data.train, *list(self.data.held_out) * repeats], learner.model.half_life)
        while state.epochs(FINAL) < epochs:
            progress = self._pass(learner, shards, state, FINAL, epochs)
            state.latest = learner.snapshot()
            self._end_epoch(state, progress, {})

    def _start(self, phase: str, state: Checkpoint) -> Learner:
        catalog = self.data.catalogs[phase]
        sharded = self.shards_tables()
        model = self._untrained(catalog, slice(1) if sharded and rank() else slice(None))  # rank 0 deals the rows out
        carried = None if state.latest else self.data.carried
        warm = carried and carried.onto(model, phase, self.recipe.optimizer)
        learner = Learner(model, self.recipe, (Sharded if sharded else Replicated)(self.device))
        if warm:
            learner.restore(warm, except_items=torch.zeros(0, dtype=torch.int64))
        elif state.latest:
            # An item that had a vector but no events until now starts afresh, from its new count.
            first_final = phase == FINAL and not state.has_begun(FINAL)
            untrained = (self.data.catalogs[EVALUATED].counts == 0).nonzero()[0] if first_final else []
            learner.restore(state.latest, except_items=torch.tensor(untrained, dtype=torch.int64))
        return learner

    def _untrained(self, catalog: Catalog, items: slice) -> LearnedModel:
        vectors = None if catalog.vectors is None else catalog.vectors[items]
        return self.model_class.untrained(self.model_settings, catalog.counts[items], self.settings.seed, vectors)

    def _pass(self, learner: Learner, shards: Sequence[Shard], state: Checkpoint, phase: str, epochs: int) -> Progress:
        """The phase's next epoch, or what is left of it."""
        began = saved = time.monotonic()
        epoch, before = state.epochs(phase) + 1, state.partway or Partway(phase)
        position = [self.settings.seed, phase == FINAL, epoch]
        events_a_step = self.recipe.batch_size * sum(shard.events for shard in self.data.train) // self.data.instances
        plan = Epoch(shards, events_a_step, world_size(), np.random.default_rng(position))
        steps = self._steps(
            learner.model, plan, self.data.catalogs[phase], np.random.default_rng([*position, rank() + 1])
        )
        taken = taken_before = min(round(before.done * plan.steps), plan.steps - 1)
        steps = islice(steps, taken, None)  # those are drawn again, so that the rest come out the same
        loss, instances = (before.loss, before.instances) if rank() == 0 else (0.0, 0)
        losses = torch.tensor(loss, dtype=torch.float64, device=self.device)
        annealing = phase == FINAL or self.recipe.fixed_course
        coming = list(islice(steps, STEPS_AT_ONCE))
        while coming:
            for step in learner.plan(coming):
                # A learning rate that falls to zero averages out the last steps' noise.
                rate_factor = 1 - (epoch - 1 + taken / plan.steps) / epochs if annealing else 1.0
                losses += learner.take(step, rate_factor)
                instances, taken = instances + step.batch.instances, taken + 1
            coming = list(islice(steps, STEPS_AT_ONCE))  # built and sent while a GPU works off its queue
            overdue = time.monotonic() - saved >= self.settings.checkpoint_seconds
            all_loss, all_instances, due = total(torch.cat([losses[None], losses.new_tensor([instances, overdue])]))
            _require_finite(all_loss, epoch)
            done, mean_loss = taken / plan.steps, all_loss / max(1, all_instances)
            seconds = (time.monotonic() - began) * done / (done - (taken_before / plan.steps))
            progress = Progress(phase, epoch, epochs, done, int(all_instances), seconds, mean_loss)
            self.report(progress)
            if due and coming:
                _require_finite_weights(learner.model, epoch)
                state.latest, state.partway = learner.snapshot(), Partway(phase, done, all_loss, int(all_instances))
                self.save(state)
                saved = time.monotonic()
        if not progress.instances:
            raise InputError(
                "No basket or history in the train slice has two items that the model can use, so there is nothing "
                "to learn from. Supply vectors for more of the log's items, or lower data.min_count."
            )
        _require_finite_weights(learner.model, epoch)
        return progress

    def _steps(
        self, model: LearnedModel, plan: Epoch, catalog: Catalog, rng: np.random.Generator
    ) -> Iterator[tuple[Any, Noise]]:
        counts = torch.from_numpy(catalog.counts).to(self.device)
        sampler = NoiseSampler(counts, model.noise_shape(self.recipe.batch_size), seed=int(rng.integers(2**63)))
        for span in plan.spans(rank()):
            for batch in model.batches(span.recoded(catalog.codes), plan.steps_a_span, rng):
                yield batch, sampler.draw()

    def _end_epoch(self, state: Checkpoint, progress: Progress, scores: dict[str, float]) -> None:
        state.history.append({"phase": progress.phase, "epoch": progress.epoch, "loss": progress.loss} | scores)
        state.partway = None
        self.report(replace(progress, validation=scores))
        self.save(state)


def _beats(scores: dict[str, float], record: dict[str, Any]) -> bool:
    return list(scores.values()) > [record[metric] for metric in scores]


def _require_finite_weights(model: LearnedModel, epoch: int) -> None:
    _require_finite(sum(total(torch.stack([weights.sum() for weights in model.weights().values()]))), epoch)


def _require_finite(value: float, epoch: int) -> None:
    """Every rank sees the same value, so they all stop together."""
    if not math.isfinite(value):
        raise TrainingError(
            f"Training diverged in epoch {epoch}: the loss or the weights are not finite. No model was saved. "
            "Try a lower train.learning_rate."
        )
