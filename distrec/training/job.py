"""Training jobs: the stages between a prepared log and what it leaves on disk."""

import math
from abc import ABC, abstractmethod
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
from distrec.features.offers import Offers
from distrec.features.segments import Attributes
from distrec.features.store import FeatureStore
from distrec.models.learned import LearnedModel
from distrec.models.mdn.cbow import Cbow, CbowSettings
from distrec.recommend.bundle import Bundle
from distrec.recommend.new_items import with_content
from distrec.retrieval.tuning import AUTO_ITEMS
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.cutoffs import EarlierRetrievers
from distrec.training.data import ItemSet, TrainingData
from distrec.training.progress import Report
from distrec.training.ranking import Bundles, Ranking
from distrec.training.recipes import wants_context_ranker, wants_customer_ranker
from distrec.training.retriever_task import RetrieverTask
from distrec.training.runner import Execution
from distrec.training.saving import bundle_of, save_bundles
from distrec.training.settings import CustomerSettings, TrainSettings
from distrec.training.stages import Stages
from distrec.training.step import optimizer_state_in
from distrec.training.warm_start import WarmStart

_MOST_CUTOFFS, _CUTOFFS_OF_A_LARGE_LOG, _LARGE_LOG = 8, 4, 5_000_000  # events


@dataclass(frozen=True)
class Job(ABC):
    name: str
    fingerprint: str
    prepared: Prepared
    model_settings: Any
    settings: TrainSettings

    @abstractmethod
    def run(self, checkpoints: CheckpointStore, execution: Execution, report: Report) -> None:
        """Call on every rank. Rank 0 writes the result."""

    def gpu_part(self) -> Self | None:
        """The first stages alone, where the rest would leave a GPU idle."""
        return None

    def _stages(self, checkpoints: CheckpointStore, report: Report) -> Stages:
        return Stages(checkpoints, ProcessGroup.of_all(), report, self.settings.checkpoint_seconds)

    def _counted(self) -> dict[str, Vocabulary]:
        return {EVALUATED: self.prepared.train_vocabulary(), FINAL: self.prepared.full_vocabulary()}


class Trained(NamedTuple):
    bundles: Bundles
    details: dict[str, Any]  # for their manifests
    validated: Bundle  # the evaluated one, as of the validation cut


@dataclass(frozen=True)
class ModelJob(Job):
    """Leaves the evaluated bundle and, if it has an artifact for it, the final one."""

    model_class: type[LearnedModel]
    customers: CustomerSettings
    artifacts: dict[str, Artifact]
    vectors: Manifest | None
    cbow: tuple[CbowSettings, TrainSettings] | None = None  # where the vectors were learned from the log
    warm: WarmStart | None = None
    catalog: Catalog | None = None
    attributes: Attributes | None = None
    offers: Offers | None = None
    stops_after_retriever: bool = False

    def fitted(self) -> Self:
        """With the model's settings that its vectors and the log decide."""
        if not self.vectors:
            return self
        log, types = self.prepared, self.prepared.event_types
        settings = self.model_settings.fitted_to(self.vectors["dim"], bool(self.cbow), log.longest_past)
        return replace(self, model_settings=settings.for_log(len(types.names) if types else 0, log.clock is not None))

    @property
    def learns_from_catalog(self) -> bool:
        return self.vectors is None or bool(self.cbow and self.model_settings.tune_vectors)

    @property
    def ranks_contexts(self) -> bool:
        return wants_context_ranker(self.settings, self.model_class.wants_second_stage(self.model_settings))

    @property
    def ranks_for_customers(self) -> bool:
        by_default = self.model_class.wants_second_stage(self.model_settings)
        return wants_customer_ranker(self.prepared, self.settings, by_default)

    def gpu_part(self) -> Self | None:
        """Features are counted on CPUs. Only in a large catalog is retrieval most of the rankers' work."""
        is_small = self.prepared.manifest["items"]["all"] < AUTO_ITEMS
        has_rankers = self.ranks_contexts or self.ranks_for_customers
        return replace(self, stops_after_retriever=True) if has_rankers and is_small else None

    def run(self, checkpoints: CheckpointStore, execution: Execution, report: Report) -> None:
        trained, stages = self.train(checkpoints, execution, report), self._stages(checkpoints, report)
        if trained and not stages.group.rank:
            earlier = self.warm.earlier if self.warm else None
            save_bundles(trained.bundles, self.artifacts, self.prepared, self.settings, earlier, **trained.details)
            stages.clear()

    def train(self, checkpoints: CheckpointStore, execution: Execution, report: Report) -> Trained | None:
        stages, (vocabularies, data) = self._stages(checkpoints, report), self._data()
        content = self.catalog.content() if self.catalog and self.learns_from_catalog else None
        data = replace(data, content=torch.from_numpy(content.vectors) if content else None)
        task = RetrieverTask(
            self.model_class, self.model_settings, self.settings, data, execution, report, FINAL in self.artifacts
        )
        stages.train(task)
        state, cutoffs = stages.whole(), self.cutoffs()
        earlier = EarlierRetrievers(self.name, self.prepared, cutoffs, task, vocabularies[EVALUATED], self.cbow, stages)
        # They start cold, and would learn little in a warm start's few epochs.
        retrievers = earlier.trained(round(state.best_epoch / (data.carried.renewal if data.carried else 1)))
        if self.stops_after_retriever:
            return None
        snapshots = {EVALUATED: state.best} | ({FINAL: state.latest} if task.trains_final else {})
        bundles = {
            phase: self._with_catalog(bundle_of(self.name, task, snapshot, vocabularies[phase]), content)
            for phase, snapshot in snapshots.items()
        }
        # Sharded tables fit on no one GPU.
        gpus = [execution.device] * (execution.device.type == "cuda" and not task.shards_tables)
        ranking = Ranking(
            bundles,
            self.prepared,
            self.settings,
            self.customers,
            stages,
            execution.device,
            gpus,
            self.attributes,
            self.offers,
        )
        if self.ranks_for_customers:
            ranking.learn_for_customers(
                [cut for cut in cutoffs if cut >= min(retrievers, default=math.inf)], retrievers
            )
        if self.ranks_contexts:
            ranking.learn_for_contexts()
        ranking.count_segments()
        details = {
            "optimizer": task.hyperparameters.optimizer,
            "hyperparameters": asdict(task.hyperparameters),
            "customer_settings": asdict(self.customers),
            "workers": stages.group.size,
            "warnings": self.vectors["warnings"] if self.vectors else [],
            "best_epoch": state.best_epoch,
            "history": state.history,
            "decisions": ranking.decisions,
        }
        validated = ranking.validated
        bundles[EVALUATED] = replace(bundles[EVALUATED], optimizer_state=optimizer_state_in(state.best))
        return Trained(bundles, details, validated)

    def cutoffs(self) -> list[int]:
        if not (self.ranks_for_customers and (timeline := self.prepared.timeline)):
            return []
        is_large = self.prepared.manifest["purchases"]["events"] > _LARGE_LOG
        return timeline.cutoffs(self.customers.cuts or (_CUTOFFS_OF_A_LARGE_LOG if is_large else _MOST_CUTOFFS))

    def _with_catalog(self, bundle: Bundle, content: Content | None) -> Bundle:
        """With its further items."""
        bundle = replace(bundle, catalog=self.catalog, store=FeatureStore(content=content))
        if not (bundle.item_encoder and self.catalog and content):
            return bundle
        return with_content(bundle, content, self.catalog.ids[len(bundle.vocabulary) :])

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
        return vocabulary, self.warm.aligned(matrix, vocabulary) if self.warm and self.cbow else matrix


@dataclass(frozen=True)
class CbowJob(Job):
    """Leaves item vectors that have seen only the train slice, and their continuation over the whole log."""

    artifact: Artifact

    def run(self, checkpoints: CheckpointStore, execution: Execution, report: Report) -> None:
        vocabularies, train, stages = self._counted(), self.prepared.shards(TRAIN), self._stages(checkpoints, report)
        items = {
            phase: ItemSet(each.counts, each.codes_of(vocabularies[FINAL])) for phase, each in vocabularies.items()
        }
        data = TrainingData(train, [], self.prepared.shards(*HELD_OUT), sum(shard.events for shard in train), items)
        state = stages.train(task := RetrieverTask(Cbow, self.model_settings, self.settings, data, execution, report))
        if not stages.group.rank:
            snapshots = {EVALUATED: state.best, FINAL: state.latest}
            bundles = {
                phase: bundle_of(self.name, task, each, vocabularies[phase]) for phase, each in snapshots.items()
            }
            write_vectors(self.artifact, {phase: bundle.vectors().normalised() for phase, bundle in bundles.items()})
