"""The retriever as of earlier cutoffs, so that no example's label has reached the score that it is a feature of.

It starts cold on what came before the first cutoff, and is continued up to each later one as a warm start is.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from distrec.data.prepared import Prepared
from distrec.data.ragged import Ints
from distrec.data.vocabulary import Vocabulary
from distrec.models.mdn.cbow import Cbow, CbowSettings
from distrec.recommend.bundle import Bundle
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.carry_over import CarryOver, share_of_new_events
from distrec.training.data import TrainingData
from distrec.training.log_as_of import LogAsOf, log_as_of
from distrec.training.retriever_task import RetrieverTask
from distrec.training.saving import bundle_of
from distrec.training.settings import TrainSettings
from distrec.training.stages import Stages

_MOST_RETRIEVERS, _FEWEST_INSTANCES = 3, 20
_MOST_INSTANCES_IN_ALL = 15_000_000  # times retrievers. A large log gets one, as each costs a pass and an index.


class _Trained(NamedTuple):
    task: RetrieverTask
    stage: str
    counts: Ints  # of the model's items, as of its cutoff


class EarlierRetrievers:
    """Some of the cutoffs get one. Each other cutoff reads the latest before it."""

    def __init__(
        self,
        name: str,
        log: Prepared,
        cutoffs: Sequence[int],
        task: RetrieverTask,
        vocabulary: Vocabulary,
        cbow: tuple[CbowSettings, TrainSettings] | None,
        stages: Stages,
    ) -> None:
        """`task` trains the evaluated model, whose `vocabulary` these have too."""
        self._name, self._log, self._task, self._vocabulary = name, log, task, vocabulary
        self._cbow, self._stages, self._found = cbow, stages, dict[int, _Trained]()
        early = [cut for cut in cutoffs if log.timeline and log.timeline.precedes_validation(cut)]
        most = min(max(_MOST_INSTANCES_IN_ALL // task.data.instances, 1), _MOST_RETRIEVERS)
        self._cutoffs = early[:: max(-(-len(early) // most), 1)]

    def trained(self, epochs: int) -> dict[int, Callable[[], Bundle]]:
        """By cutoff. The first takes so many `epochs`. Each waits in its checkpoint until it is called for."""
        for place, cut in enumerate(self._cutoffs):
            done, left = len(self._found), len(self._cutoffs) - place
            stage = f"Training the retriever up to cutoff {done + 1} of {done + left}"
            log = log_as_of(self._log, cut, self._stages, f"Cutting the log {left} cutoff{'s' * (left > 1)} back")
            if log.instances >= self._stages.group.size * _FEWEST_INSTANCES:
                self._found[cut] = self._train(log, epochs, stage)
        return {cut: partial(self._bundle, each) for cut, each in self._found.items()}

    def _train(self, log: LogAsOf, epochs: int, stage: str) -> _Trained:
        own = self._task.data.items[EVALUATED]
        counts = np.bincount(own.codes[own.codes >= 0], log.counts[own.codes >= 0], len(own.counts)).astype(np.int64)
        items = replace(own, counts=counts.clip(min=1))
        data = TrainingData(log.shards, [], [], log.instances, dict.fromkeys((EVALUATED, FINAL), items))
        if self._found:
            items = replace(items, vectors=[*self._found.values()][-1].task.data.items[EVALUATED].vectors)
        elif self._cbow:  # the evaluated model's vectors have seen the labels
            cbow = RetrieverTask(
                Cbow, *self._cbow, replace(data, instances=int(counts.sum())), self._task.execution, trains_final=False
            )
            self._stages.train(cbow, of_vectors := "Learning item vectors up to the first cutoff")
            vectors = self._bundle(_Trained(cbow, of_vectors, counts)).vectors().normalised().matrix
            items = replace(items, vectors=torch.from_numpy(vectors))
        by_phase = dict.fromkeys((EVALUATED, FINAL), items)
        carried = self._carried(counts)
        data = replace(data, items=by_phase, carried=carried, content=self._task.data.content)
        settings = replace(self._task.settings, epochs=max(round(epochs * (carried.renewal if carried else 1)), 1))
        self._stages.train(task := replace(self._task, settings=settings, data=data, trains_final=False), stage)
        return _Trained(task, stage, counts)

    def _carried(self, counts: Ints) -> CarryOver | None:
        if not self._found:
            return None
        task, stage, earlier = [*self._found.values()][-1]
        rows = np.where(earlier > 0, np.arange(len(earlier)), -1)
        snapshot, new_share = self._stages.whole(stage).best, share_of_new_events(counts, earlier, rows)
        return CarryOver(snapshot, task.hyperparameters.optimizer, {EVALUATED: rows}, new_share)

    def _bundle(self, trained: _Trained) -> Bundle:
        vocabulary = Vocabulary(self._vocabulary.ids, trained.counts)
        return bundle_of(self._name, trained.task, self._stages.whole(trained.stage).best, vocabulary)
