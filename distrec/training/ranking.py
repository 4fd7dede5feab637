"""All that is learned after the retriever: the feature store, the rankers, and which of them make lists.

Each ranker goes the same way. All ranks write its examples, the trainer fits it, and validation data judges it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import torch

from distrec.data.prepared import Prepared
from distrec.data.query import LIST_KINDS, ListKind
from distrec.data.schema import BASKETS, HISTORIES, RANKER
from distrec.features.basket_statistics import BasketStatistics
from distrec.features.customer_statistics import CustomerStatistics
from distrec.features.offers import Offers, first_day_read
from distrec.features.registry import OFFERS
from distrec.features.segments import Attributes
from distrec.features.store import FeatureStore
from distrec.models.ranker import Ranker
from distrec.recommend.bundle import Bundle
from distrec.recommend.configurations import ANONYMOUS, CART, CUSTOMER, NEW_ITEMS, POPULAR, Configuration
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval.retriever import Approximation
from distrec.retrieval.search import Gpus
from distrec.retrieval.tuning import AUTO_ITEMS
from distrec.runtime.artifacts import Draft, Manifest
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training import selection
from distrec.training.examples import Labelled, examples_of, write_examples
from distrec.training.feature_store import count_baskets, count_customers, count_segments
from distrec.training.labels import Labels
from distrec.training.new_item_cases import Copies
from distrec.training.ranker_task import RankerTask
from distrec.training.recipes import COUNTED, ON_TRIAL, Recipe, customers_buy_baskets, recipes
from distrec.training.settings import CustomerSettings, TrainSettings
from distrec.training.stages import Stages

Bundles = dict[str, Bundle]  # by phase
_FEWEST_QUERIES, _FEWEST_PURCHASES = 50, 200
_WEIGHT_DECAY = 0.01  # of a ranker of contexts
_JUDGED: dict[ListKind, str] = {"next": "the next basket", "new": "items new to the customer"}  # `again` follows `next`
_PROBES = 32  # IVF lists, in a large catalog on CPUs


@dataclass
class Ranking:
    """Every rank makes the same calls, and ends with the same `bundles`."""

    bundles: Bundles
    log: Prepared
    settings: TrainSettings
    customers: CustomerSettings
    stages: Stages
    device: torch.device  # of the rankers' training
    gpus: Gpus  # for retrieval
    attributes: Attributes | None = None
    offers: Offers | None = None
    decisions: dict[str, Any] = field(default_factory=dict)  # by kind of query, for the manifest
    _validation: FeatureStore | None = None  # as of that cut, where a kind of list reads customers' purchases

    @property
    def validated(self) -> Bundle:
        """The evaluated bundle, as of the validation cut."""
        bundle, then = self.bundles[EVALUATED], self._validation
        return replace(bundle, store=replace(then, baskets=bundle.store.baskets)) if then else bundle

    def learn_for_customers(self, cutoffs: Sequence[int], retrievers: Mapping[int, Callable[[], Bundle]]) -> None:
        """`retrievers` are by the cutoff after which each has seen nothing."""
        timeline, whole, labels = self.log.timeline, self._recipes[CUSTOMER], self._labels
        assert timeline
        most = -(-(self.customers.examples or labels.affordable_customers) // max(len(cutoffs), 1))
        pipelines = lru_cache(1)(lambda cut: self._pipeline(retrievers[cut]()))

        def cases(cut: int, until: int) -> list[Labelled]:
            own = (
                self._own if cut >= timeline.validation else pipelines(max(each for each in retrievers if each <= cut))
            )
            bundle = self._as_of(own.bundle, cut, self._count_customers(own.bundle, cut))
            return labels.next_baskets(own.variant(bundle), cut, until, most)

        def shards(recipe: Recipe, cut: int, until: int) -> Manifest:
            stage = f"Examples for customers' lists, {cutoffs.index(cut) + 1} of {len(cutoffs)}"
            return self._examples(stage, recipe, partial(cases, cut, until))

        early = [shards(whole, cut, timeline.validation) for cut in cutoffs if timeline.precedes_validation(cut)]
        if not any(cut < timeline.validation for cut in cutoffs[len(early) :]):
            pipelines.cache_clear()
        pipeline = self._own.variant(self._with_customers(EVALUATED, "validation", timeline.validation, {}))
        recipe, ranker = self._with_what_helps(whole, early, pipeline)
        rankers = {CUSTOMER: ranker} if ranker else {}
        methods: dict[str, Configuration | None] = {selection.RANKER: recipe.configuration} if ranker else {}
        is_rival = self.log.unit == HISTORIES or not customers_buy_baskets(self.log)
        methods |= COUNTED | ({selection.MODEL_ALONE: None} if is_rival else {})
        peer = None if customers_buy_baskets(self.log) else selection.MODEL_ALONE
        chosen = {
            kind: self._select(title, kind, methods, rankers, partial(labels.held_out_customers, pipeline, kind), peer)
            for kind, title in _JUDGED.items()
        }
        if not (
            configurations := {str(kind): each for kind in LIST_KINDS if (each := chosen.get(kind, chosen["next"]))}
        ):
            return
        self._validation = replace(pipeline.bundle.store, offers=self.offers and pipeline.bundle.store.offers)
        self.bundles[EVALUATED] = self._with_customers(EVALUATED, "test", timeline.test, rankers)
        if FINAL in self.bundles:
            late = [cut for cut in cutoffs if ranker and not timeline.precedes_validation(cut)]
            every = early + [shards(recipe, cut, timeline.end) for cut in late]
            if late and (again := self._fitted(recipe, every, self.customers.weight_decay, "final ranker")):
                rankers = {CUSTOMER: again}
            self.bundles[FINAL] = self._with_customers(FINAL, "last", timeline.end, rankers)
        self._add(configurations, {})

    def _with_what_helps(
        self, recipe: Recipe, shards: list[Manifest], pipeline: Pipeline
    ) -> tuple[Recipe, Ranker | None]:
        """The customer ranker, less each feature on trial without which it does as well on validation data."""
        ranker = self._fitted(recipe, shards, self.customers.weight_decay)
        held_out = partial(self._labels.held_out_customers, pipeline, "next")
        for feature in [each for each in ON_TRIAL if each in recipe.spec.features]:
            lesser, names = recipe.without(feature), [f"the ranker {each} {feature}" for each in ("with", "without")]
            other = self._fitted(lesser, shards, self.customers.weight_decay, names[1].removeprefix("the "))
            if not (ranker and other):
                continue
            methods = {
                name: replace(each.configuration, ranker=name)
                for name, each in zip(names, (recipe, lesser), strict=True)
            }
            rankers = dict(zip(names, (ranker, other), strict=True))
            chosen = self._select(f"the trial of {feature}", "next", methods, rankers, held_out, names[1], feature)
            if chosen and chosen.ranker == names[1]:
                recipe, ranker = lesser, other
        self.offers = self.offers if ranker and OFFERS in recipe.spec.features else None
        return recipe, ranker

    def count_segments(self) -> None:
        """For newcomers' lists, where no ranker has had them counted."""
        for phase, bundle in self.bundles.items():
            if self.attributes and (timeline := self.log.timeline) and not bundle.store.segments:
                self.bundles[phase] = self._as_of(bundle, timeline.end if phase == FINAL else timeline.test, None)

    def learn_for_contexts(self) -> None:
        """Anonymous queries, known customers' carts, and new items."""
        labels, bundles, before = self._labels, self.bundles, dict(self.bundles)
        if self.log.manifest["slices"][RANKER]["instances"] < _FEWEST_QUERIES:
            return self._too_small(ANONYMOUS)
        bundles[EVALUATED] = self._with_baskets(EVALUATED)
        pipeline = self._own.variant(bundles[EVALUATED])
        train, held_out = labels.contexts(pipeline, self.settings.keep_seen)
        kept = [self._learn(ANONYMOUS, train, held_out, {"popularity": POPULAR})]
        if CUSTOMER in bundles[EVALUATED].rankers and self.log.unit == BASKETS:
            kept.append(self._learn(CART, *labels.carts(self._own.variant(self.validated))))
        if bundles[EVALUATED].item_encoder:
            copies = Copies(bundles[EVALUATED].without(ANONYMOUS), train + held_out, self.gpus, self.settings.seed)
            kept.append(self._learn(NEW_ITEMS, copies.of(train), copies.of(held_out)))
        if not any(kept):
            bundles[EVALUATED] = replace(bundles[EVALUATED], store=before[EVALUATED].store)
        elif FINAL in bundles:
            bundles[FINAL] = self._with_baskets(FINAL)
        return None

    def _learn(
        self, name: str, train: list[Labelled], held_out: list[Labelled], others: Mapping[str, Configuration] = {}
    ) -> bool:
        """Whether that ranker of contexts was kept."""
        recipe, group = self._recipes[name], self.stages.group
        shards = self._examples(f"Examples for {recipe.title}", recipe, lambda: train[group.rank :: group.size])
        if not (ranker := self._fitted(recipe, [shards], _WEIGHT_DECAY)):
            self._too_small(name)
            return False
        usual = "the anonymous list" if name == CART else selection.MODEL_ALONE
        methods = {selection.RANKER: recipe.configuration, usual: None, **others}
        if chosen := self._select(recipe.title, name, methods, {name: ranker}, lambda: held_out, usual):
            self._add({name: chosen}, {name: ranker} if chosen.ranker else {})
        return bool(chosen and chosen.ranker)

    def _examples(self, stage: str, recipe: Recipe, own_cases: Callable[[], list[Labelled]]) -> Manifest:
        def write(draft: Draft) -> None:
            rank, (_, configuration, spec) = self.stages.group.rank, recipe

            def label(block: tuple[int, Labelled]) -> Any:
                seed = self.settings.seed, rank, block[0]
                return examples_of(block[1], configuration, spec, self.customers.size_power, seed)

            parts = self.stages.tracked(stage, label, list(enumerate(own_cases())))
            write_examples(draft.file(f"{rank:05}.arrow"), parts)

        return self.stages.files(stage, write)

    def _fitted(
        self, recipe: Recipe, shards: list[Manifest], weight_decay: float, name: str = "ranker"
    ) -> Ranker | None:
        task = RankerTask(recipe.spec, shards, weight_decay, self.settings.seed, self.device, self.stages.group)
        if task.positives < (_FEWEST_PURCHASES if recipe.spec.link == "sigmoid" else _FEWEST_QUERIES):
            return None
        return task.ranker(
            self.stages.train(task, f"Fitting the {name} for {recipe.title} to {task.queries:,} examples")
        )

    def _select(
        self,
        title: str,
        kind: str,
        methods: Mapping[str, Configuration | None],
        rankers: Mapping[str, Ranker],
        cases: Callable[[], list[Labelled]],
        peer: str | None,
        trial: str | None = None,
    ) -> Configuration | None:
        """The best of the `methods`, with the variety that it can afford. A `trial` of a feature chooses no variety."""

        def decide(_: Draft) -> dict[str, Any]:
            group = self.stages.group
            return {"decision": selection.select(title, kind, methods, rankers, cases(), group, peer, not trial)}

        decision = self.stages.files(f"Choosing the method for {title}", decide)["decision"]
        self.decisions[trial or kind] = decision
        self.stages.report(f"  {decision['sentence']}")
        return (chosen := methods[decision["chosen"]]) and replace(chosen, variety=decision["variety"])

    def _too_small(self, name: str) -> None:
        sentence = f"There is no ranker for {self._recipes[name].title}: the log is too small to learn one."
        self.decisions[name] = {"chosen": selection.MODEL_ALONE, "sentence": sentence}
        self.stages.report(f"  {sentence}")

    def _add(self, configurations: Mapping[str, Configuration], rankers: Mapping[str, Ranker]) -> None:
        for phase, each in self.bundles.items():
            self.bundles[phase] = replace(
                each, configurations={**each.configurations, **configurations}, rankers={**each.rankers, **rankers}
            )

    def _with_customers(self, phase: str, cut_name: str, cut: int, rankers: Mapping[str, Ranker]) -> Bundle:
        bundle, stage = self.bundles[phase], f"Counting customers' purchases up to the {cut_name} cut"
        weights = self.stages.tensors(stage, lambda: self._count_customers(bundle, cut).weights())
        return replace(self._as_of(bundle, cut, CustomerStatistics.from_weights(weights)), rankers=rankers)

    def _as_of(self, bundle: Bundle, cut: int, statistics: CustomerStatistics | None) -> Bundle:
        segments, offers = count_segments(bundle, self.attributes, self.log, cut, self.stages.group), self.offers
        offers = offers.since(first_day_read(cut, statistics.period)) if offers and statistics else None
        return replace(bundle, store=replace(bundle.store, customers=statistics, segments=segments, offers=offers))

    def _count_customers(self, bundle: Bundle, cut: int) -> CustomerStatistics:
        """An earlier retriever's bundle has no content of its own."""
        return count_customers(replace(bundle, store=self.bundles[EVALUATED].store), self.log, cut, self.stages.group)

    def _with_baskets(self, phase: str) -> Bundle:
        bundle = self.bundles[phase]
        weights = self.stages.tensors(
            f"Counting what goes together, for the {phase} model",
            lambda: count_baskets(bundle, self.log, phase, self.stages.group).weights(),
        )
        return replace(bundle, store=replace(bundle.store, baskets=BasketStatistics.from_weights(weights)))

    def _pipeline(self, bundle: Bundle) -> Pipeline:
        if self.gpus or bundle.trained_items < AUTO_ITEMS:
            return Pipeline(bundle, gpus=self.gpus)
        pipeline = Pipeline(bundle.indexed(), index="ann")
        pipeline.indexes.vectors().retriever.approximation = Approximation(_PROBES)
        return pipeline

    @cached_property
    def _own(self) -> Pipeline:
        """Over the evaluated model."""
        return self._pipeline(self.bundles[EVALUATED])

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.log, self.stages.group, self.settings.seed)

    @cached_property
    def _recipes(self) -> dict[str, Recipe]:
        content = self.bundles[EVALUATED].store.content
        return recipes(self.log, self.settings, content, bool(self.offers), bool(self.attributes))
