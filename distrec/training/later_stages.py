"""All that is learned after the model itself, in order."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from distrec.data.prepared import Prepared
from distrec.data.schema import BASKETS
from distrec.data.vocabulary import Vocabulary
from distrec.features.content.content import Content
from distrec.recommend.bundle import Bundle
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.new_items import with_content
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.customers import CustomerTrainer, is_worth_keeping, wants_customer_ranker
from distrec.training.new_item_stage import new_item_data
from distrec.training.progress import Report
from distrec.training.ranks import ProcessGroup
from distrec.training.runner import Execution
from distrec.training.second_stage import (
    RankerData,
    Shortlister,
    StatisticsCounter,
    affordable_cases,
    has_ranker_cases,
    too_few_cases,
)
from distrec.training.settings import CustomerSettings, TrainSettings

Bundles = dict[str, Bundle]  # by phase


@dataclass
class LaterStages:
    """Make it before the model trains, on every member of the team. Beside a GPU, idle cores count ahead."""

    prepared: Prepared
    vocabularies: dict[str, Vocabulary]
    phases: Collection[str]  # that get a model
    settings: TrainSettings
    customers: CustomerSettings
    second_stage_by_default: bool
    execution: Execution
    team: ProcessGroup
    report: Report
    validated_ranker: CustomerRanker | None = None  # one that was kept, as of the validation cut

    def __post_init__(self) -> None:
        chosen, device = self.settings.second_stage, self.execution.device
        self._wants_second_stage = self.second_stage_by_default if chosen is None else chosen
        self._statistics = StatisticsCounter(self.prepared, self.vocabularies)
        self._gpus = [device] * (device.type == "cuda")
        if self._gpus and self._wants_second_stage and has_ranker_cases(self.prepared):
            for phase in [EVALUATED] if self.team.rank else self.phases:
                self._statistics.begin(phase)

    def added_to(self, bundles: Bundles) -> tuple[Bundles, dict[str, Any]]:
        """With a record of what was decided, for the manifest. Only the first member's result is whole."""
        bundles, records = self._learned(bundles)
        return bundles if self.team.rank else {phase: _with_catalog(each) for phase, each in bundles.items()}, records

    def _learned(self, bundles: Bundles) -> tuple[Bundles, dict[str, Any]]:
        trainer = self._customer_trainer(bundles[EVALUATED].content)
        ranker, records = trainer and trainer.fit(), dict[str, Any]()
        data = carts = new_items = None
        most_cases = affordable_cases(len(bundles[EVALUATED].vocabulary), self._gpus, self.team)
        if self._wants_second_stage:
            self.report("  Learning a second stage from the ranker slice.")
        if self._wants_second_stage and has_ranker_cases(self.prepared):
            statistics = self._statistics[EVALUATED]  # before the search takes its own memory
            shortlister = Shortlister(bundles[EVALUATED], statistics, self.prepared, self._gpus, self.team)
            data = RankerData.of(shortlister, self.prepared, self.settings)
            if ranker and self.prepared.unit == BASKETS:
                carts = RankerData.of_carts(shortlister, self.prepared, data.features, ranker.on(self.execution.device))
            if bundles[EVALUATED].item_encoder:
                whole = _with_catalog(replace(bundles[EVALUATED], statistics=statistics))
                new_items = new_item_data(whole, self.prepared, self._gpus, self.team, self.settings.seed)
        if self.team.rank:
            return bundles, {}
        if data and FINAL in self.phases and torch.get_num_threads() > 1:
            self._statistics.begin(FINAL)

        def decided(name: str, record: dict[str, Any]) -> bool:
            records[name] = record
            self.report(f"  {record['sentence']}")
            return record["kept"]

        def given(**stages: Any) -> Bundles:
            """The final model has the same networks over its own statistics."""
            return {
                phase: replace(each, statistics=self._statistics[phase], **stages) for phase, each in bundles.items()
            }

        seed, device = self.settings.seed, self.execution.device
        outcome = data.decide(seed, device) if data else too_few_cases("second stage")
        if self._wants_second_stage and decided("second_stage", outcome.record):
            bundles = given(second_stage=outcome.stage)
        if new_items:
            for_new = new_items.decide(seed, device, "stage for new items")
            bundles = given(new_item_stage=for_new.stage) if decided("new_item_stage", for_new.record) else bundles
        if not (trainer and ranker):
            return bundles, records
        comparison = is_worth_keeping(ranker, bundles[EVALUATED], self.prepared, self._gpus, most_cases)
        if not decided("customer_ranker", trainer.record | comparison):
            return bundles, records
        if carts:
            for_carts = carts[0].decide(
                seed, device, "stage for known customers' carts", partial(carts[1].ndcg, outcome.stage)
            )
            bundles = given(cart_stage=for_carts.stage) if decided("cart_stage", for_carts.record) else bundles
        self.validated_ranker, cuts = ranker, {EVALUATED: trainer.timeline.test, FINAL: trainer.timeline.end}
        rankers = {phase: replace(ranker, shop=trainer.shop_at(cuts[phase])) for phase in bundles}
        return {phase: replace(each, customer_ranker=rankers[phase]) for phase, each in bundles.items()}, records

    def _customer_trainer(self, content: Content | None) -> CustomerTrainer | None:
        log = self.prepared
        if not wants_customer_ranker(log, self.settings, self.second_stage_by_default):
            return None
        if not self.vocabularies[FINAL].ids.equals(log.full_vocabulary().ids):
            self.report(
                "  Customers' lists come from the model: the supplied vectors give it other items than the log's."
            )
            return None
        return CustomerTrainer(
            log, self.customers, self.settings.seed, self.execution.device, self.team, self.report, content
        )


def _with_catalog(bundle: Bundle) -> Bundle:
    """With the catalog's further items."""
    if not (bundle.item_encoder and bundle.catalog and bundle.content):
        return bundle
    return with_content(bundle, bundle.content, bundle.catalog.ids[len(bundle.vocabulary) :])
