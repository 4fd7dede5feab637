"""The retriever's training, in two phases.

The evaluated model learns from the train slice until validation stops improving. The final model continues from
its best epoch, or starts afresh, over the whole log and with the items that only held-out rows have. Where those rows
are a sliver of the log, a model on a fixed schedule continues over them and a sample of the others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.models.item_encoder import ItemEncoder
from distrec.models.learned import Hyperparameters, LearnedModel
from distrec.runtime.process_group import rank, world_size
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.checkpoint import Checkpoint
from distrec.training.data import TrainingData, weighed_by_age
from distrec.training.layout import Replicated
from distrec.training.memory import needs_sharding
from distrec.training.phase import RetrieverPhase
from distrec.training.runner import Execution
from distrec.training.settings import TrainSettings
from distrec.training.sharded import Sharded
from distrec.training.step import TrainStep, settled
from distrec.training.trainer import Phase, TrainTask
from distrec.training.validation import FEWEST_CASES, validate

_FEWEST_STEPS_AN_EPOCH = 50  # as patience counts them
_VALIDATION_SCORES, _FEWEST_BY_DEFAULT = 3 * 10**9, 300  # cases times items, where there is no GPU
_SCORES_AN_INSTANCE = 15


@dataclass
class RetrieverTask(TrainTask):
    """In the trainer's state, `best` is the evaluated model and, in the end, `latest` the final one."""

    model_class: type[LearnedModel]
    model_settings: Any
    settings: TrainSettings
    data: TrainingData
    execution: Execution
    warn: Callable[[str], None] = lambda sentence: None
    trains_final: bool = True

    def next_phase(self, state: Checkpoint) -> str | None:
        done = state.epochs(EVALUATED)
        has_stalled = 0 < self._patience <= done - state.best_epoch
        if not (state.has_begun(FINAL) or done >= self.hyperparameters.epochs or has_stalled):
            return EVALUATED
        return FINAL if self.trains_final and state.epochs(FINAL) < self.hyperparameters.final_epochs else None

    def validate(self, phase: Phase) -> dict[str, float]:
        assert isinstance(phase, RetrieverPhase)
        if phase.name != EVALUATED or not self._cases:
            return {}
        codes, step = self.data.items[EVALUATED].codes, phase.step
        return validate(step.encoded_model(), self._cases, codes, self.settings.keep_seen, step.layout)

    def is_best(self, state: Checkpoint, phase: str, scores: dict[str, float]) -> bool:
        if phase != EVALUATED or not self._patience or not state.best_epoch:
            return phase == EVALUATED
        return list(scores.values()) > [state.history[state.best_epoch - 1][metric] for metric in scores]

    @cached_property
    def hyperparameters(self) -> Hyperparameters:
        items = len(self.data.items[EVALUATED].counts)
        hyperparameters = self.model_class.hyperparameters(self.data.instances, items)
        # More workers make a larger step already.
        usual = self.model_class.hyperparameters(self.data.instances // world_size(), items).batch_size
        hyperparameters = replace(
            hyperparameters, batch_size=max(usual, min(hyperparameters.batch_size, self.model_class.usual_batch_size))
        )
        if self.execution.device.type == "cpu":
            scores = _VALIDATION_SCORES
            if hyperparameters.fixed_schedule:  # they choose no epoch, and so are worth only a fraction of one
                scores = min(scores, _SCORES_AN_INSTANCE * max(self.data.instances, 10**6))
            affordable = max(scores // items, _FEWEST_BY_DEFAULT)
            hyperparameters = replace(
                hyperparameters, validation_cases=min(hyperparameters.validation_cases, affordable)
            )
        return self.settings.applied_to(
            self.data.carried.shortened(hyperparameters) if self.data.carried else hyperparameters
        )

    @cached_property
    def shards_tables(self) -> bool:
        """All ranks must ask."""
        if not 1 < world_size() <= len(self.data.items[EVALUATED].counts):
            return False
        if self.settings.shard_tables is not None:
            return self.settings.shard_tables
        items = len(self.data.items[FINAL].counts)
        sample, content = self._untrained(FINAL, slice(1)), self.data.content
        encoded = 0 if content is None else content[0].nbytes + sum(each[0].nbytes for each in sample.tables.values())
        return needs_sharding(sample, items, self.hyperparameters.optimizer, self.execution.device, encoded)

    @cached_property
    def _cases(self) -> Cases | None:
        cases = Cases.of(read_all(self.data.validation), self.hyperparameters.validation_cases)
        return cases if len(cases) >= FEWEST_CASES else None

    @property
    def _patience(self) -> int:
        """On a small log, a few epochs are too few steps to leave the plateau that training starts on."""
        steps = self.data.instances / (self.hyperparameters.batch_size * world_size())
        stops_early = self._cases and not self.hyperparameters.fixed_schedule
        return math.ceil(self.settings.patience * max(1, _FEWEST_STEPS_AN_EPOCH / steps)) if stops_early else 0

    def begin(self, name: str, state: Checkpoint) -> Phase:
        hyperparameters, data = self.hyperparameters, self.data
        begins_final = name == FINAL and not state.has_begun(FINAL)
        if begins_final:
            is_fixed, by_adagrad = hyperparameters.fixed_schedule, hyperparameters.optimizer == "adagrad"
            state.replays_sample = is_fixed and by_adagrad and bool(data.train_sample())
            state.latest = settled(state.best) if state.replays_sample else {} if is_fixed else state.best
        model = self._untrained(name, slice(1) if self.shards_tables and rank() else slice(None))  # rank 0 has the rows
        warm = data.carried.onto(model, name, hyperparameters.optimizer) if data.carried and not state.latest else None
        layout = (Sharded if self.shards_tables else Replicated)(self.execution.device)
        parts = self.execution.micro_batches(model, hyperparameters.batch_size)
        content = None if data.content is None else data.content[: len(next(iter(model.tables.values())))]
        encoder = None if content is None else ItemEncoder.untrained(model, content.shape[1], self.settings.seed)
        step = TrainStep(model, data.items[name].counts, hyperparameters.optimizer, layout, parts, encoder, content)
        # An item that had a vector but no events until now starts afresh, from its new count.
        untrained = (data.items[EVALUATED].counts == 0).nonzero()[0] if begins_final and not warm else []
        if snapshot := warm or state.latest:
            step.restore(snapshot, except_items=torch.tensor(untrained, dtype=torch.int64))
        # Held-out rows are the most recent. In a continued model they repeat until seen as often as the rest.
        repeats = (
            1 if hyperparameters.fixed_schedule else 1 + math.ceil(state.best_epoch / hyperparameters.final_epochs)
        )
        train = data.train_sample() if state.replays_sample else data.train
        shards = weighed_by_age([*train, *list(data.held_out) * repeats * (name == FINAL)], model.half_life)
        return RetrieverPhase(name, step, shards, data, hyperparameters, self.settings.seed, self.execution, self.warn)

    def _untrained(self, phase: str, items: slice) -> LearnedModel:
        own = self.data.items[phase]
        vectors = None if own.vectors is None else own.vectors[items]
        return self.model_class.untrained(self.model_settings, own.counts[items], self.settings.seed, vectors)
