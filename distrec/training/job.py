"""Training jobs: the trainer, between a prepared log and what it leaves on disk."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from distrec.data.prepared import Prepared
from distrec.data.schema import HELD_OUT, TRAIN, VALIDATION
from distrec.data.vectors import read_vectors, write_vectors
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.content.catalog import Catalog
from distrec.features.content.content import Content
from distrec.models.base import Tensors
from distrec.models.item_encoder import ItemEncoder
from distrec.models.learned import TABLE_PREFIX, LearnedModel
from distrec.models.mdn.cbow import Cbow
from distrec.recommend.bundle import Bundle
from distrec.recommend.customers.model import CustomerRanker
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.checkpoint import Checkpoint
from distrec.training.data import ItemSet, TrainingData
from distrec.training.later_stages import LaterStages
from distrec.training.progress import Report
from distrec.training.ranks import ProcessGroup, rank, world_size
from distrec.training.runner import Execution
from distrec.training.saving import save_bundles
from distrec.training.settings import CustomerSettings, TrainSettings
from distrec.training.step import optimizer_state_in, weights_in
from distrec.training.trainer import Trainer
from distrec.training.warm_start import WarmStart

Save = Callable[[Checkpoint], None]


@dataclass(frozen=True)
class Job(ABC):
    name: str
    fingerprint: str
    prepared: Prepared
    model_settings: Any
    settings: TrainSettings

    @abstractmethod
    def run(self, state: Checkpoint, execution: Execution, report: Report, save: Save = lambda _: None) -> None:
        """Call on every rank. Rank 0 writes the result, once both phases are done."""

    def _counted(self) -> dict[str, Vocabulary]:
        return {EVALUATED: self.prepared.train_vocabulary(), FINAL: self.prepared.full_vocabulary()}

    def _bundles(self, trainer: Trainer, vocabularies: dict[str, Vocabulary]) -> dict[str, Bundle]:
        def bundle(phase: str, snapshot: Tensors) -> Bundle:
            weights, encoder = weights_in(snapshot), ItemEncoder.from_weights(trainer.model_class, snapshot)
            if encoder and trainer.data.content is not None:
                weights = encoder.summed(weights, trainer.data.content, TABLE_PREFIX)
            model = trainer.model_class.from_weights(self.model_settings, weights)
            return Bundle(self.name, model, vocabularies[phase], item_encoder=encoder)

        snapshots = {EVALUATED: trainer.state.best} | ({FINAL: trainer.state.latest} if trainer.trains_final else {})
        return {phase: bundle(phase, snapshot) for phase, snapshot in snapshots.items()}


class Trained(NamedTuple):
    bundles: dict[str, Bundle]  # by phase
    details: dict[str, Any]  # for their manifests
    validated_ranker: CustomerRanker | None  # as of the validation cut


@dataclass(frozen=True)
class ModelJob(Job):
    """Leaves the evaluated bundle and, if it has an artifact for it, the final one."""

    model_class: type[LearnedModel]
    customers: CustomerSettings
    artifacts: dict[str, Artifact]
    vectors: Manifest | None
    vectors_are_learned: bool = False
    warm: WarmStart | None = None
    catalog: Catalog | None = None

    def fitted(self) -> Self:
        """With the model's settings that its vectors and the log decide."""
        if not self.vectors:
            return self
        log, types = self.prepared, self.prepared.event_types
        settings = self.model_settings.fitted_to(self.vectors["dim"], self.vectors_are_learned, log.longest_past)
        return replace(self, model_settings=settings.for_log(len(types.names) if types else 0, log.clock is not None))

    @property
    def learns_from_catalog(self) -> bool:
        return self.vectors is None or (self.vectors_are_learned and self.model_settings.tune_vectors)

    def content(self) -> Content | None:
        return self.catalog.content() if self.catalog and self.learns_from_catalog else None

    def run(self, state: Checkpoint, execution: Execution, report: Report, save: Save = lambda _: None) -> None:
        if trained := self.train(state, execution, report, save):
            evaluated = replace(trained.bundles[EVALUATED], optimizer_state=optimizer_state_in(state.best))
            bundles, earlier = trained.bundles | {EVALUATED: evaluated}, self.warm.earlier if self.warm else None
            save_bundles(bundles, self.artifacts, self.prepared, self.settings, earlier, **trained.details)

    def train(
        self, state: Checkpoint, execution: Execution, report: Report, save: Save = lambda _: None
    ) -> Trained | None:
        """Only rank 0 has a result."""
        (vocabularies, data), content, phases = self._data(), self.content(), list(self.artifacts)
        data = replace(data, content=torch.from_numpy(content.vectors) if content else None)
        trainer = Trainer(
            self.model_class, self.model_settings, self.settings, data, execution, state, report, save, FINAL in phases
        )
        # Only rank 0 has the whole of sharded tables, which no GPU can hold.
        team = ProcessGroup() if trainer.shards_tables else ProcessGroup(rank(), world_size())
        if trainer.shards_tables and rank():
            trainer.fit()
            return None
        execution = Execution.on(torch.device("cpu")) if trainer.shards_tables else execution
        by_default = self.model_class.wants_second_stage(self.model_settings)
        later = LaterStages(
            self.prepared, vocabularies, phases, self.settings, self.customers, by_default, execution, team, report
        )
        trainer.fit()
        bundles = self._bundles(trainer, vocabularies)
        bundles = {phase: replace(each, catalog=self.catalog, content=content) for phase, each in bundles.items()}
        bundles, decisions = later.added_to(bundles)
        details = {
            "optimizer": trainer.hyperparameters.optimizer,
            "hyperparameters": asdict(trainer.hyperparameters),
            "customer_settings": asdict(self.customers),
            "workers": world_size(),
            "warnings": self.vectors["warnings"] if self.vectors else [],
            "best_epoch": state.best_epoch,
            "history": state.history,
        }
        return None if rank() else Trained(bundles, details | decisions, later.validated_ranker)

    def _data(self) -> tuple[dict[str, Vocabulary], TrainingData]:
        counted, vocabularies, items = self._counted(), {}, {}
        for phase, each in counted.items():
            vocabularies[phase], vectors = self._with_vectors(phase, each) if self.vectors else (each, None)
            items[phase] = ItemSet(vocabularies[phase].counts, vocabularies[phase].codes_of(counted[FINAL]), vectors)
        shards, instances = self.prepared.shards, self.prepared.manifest["slices"][TRAIN]["instances"]
        carried = self.warm.carried_to(vocabularies) if self.warm else None
        return vocabularies, TrainingData(
            shards(TRAIN), shards(VALIDATION), shards(*HELD_OUT), instances, items, carried
        )

    def _with_vectors(self, phase: str, counted: Vocabulary) -> tuple[Vocabulary, torch.Tensor]:
        """The model's items are those that have a vector, whether or not they have events."""
        assert self.vectors
        vectors = read_vectors(self.vectors, phase)
        codes = counted.encode(vectors.ids)
        counts = np.where(codes == UNKNOWN, 0, counted.counts[codes])
        vocabulary, matrix = Vocabulary(vectors.ids, counts), torch.from_numpy(vectors.matrix)
        return vocabulary, self.warm.aligned(matrix, vocabulary) if self.warm and self.vectors_are_learned else matrix


@dataclass(frozen=True)
class CbowJob(Job):
    """Leaves item vectors that have seen only the train slice, and their continuation over the whole log."""

    artifact: Artifact

    def run(self, state: Checkpoint, execution: Execution, report: Report, save: Save = lambda _: None) -> None:
        vocabularies, train = self._counted(), self.prepared.shards(TRAIN)
        items = {
            phase: ItemSet(each.counts, each.codes_of(vocabularies[FINAL])) for phase, each in vocabularies.items()
        }
        data = TrainingData(train, [], self.prepared.shards(*HELD_OUT), sum(shard.events for shard in train), items)
        trainer = Trainer(Cbow, self.model_settings, self.settings, data, execution, state, report, save)
        trainer.fit()
        if rank() == 0:
            bundles = self._bundles(trainer, vocabularies)
            write_vectors(self.artifact, {phase: bundle.vectors().normalised() for phase, bundle in bundles.items()})
