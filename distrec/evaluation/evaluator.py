"""What one evaluating actor does: list for a block of test cases with every model, and measure the lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, cast

import numpy as np
import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.query import LIST_KINDS, QueryBatch
from distrec.data.ragged import Ints
from distrec.data.schema import QUERY, TEST
from distrec.data.shards import read_all
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.evaluation.backtest import CART, Backtest, CustomerCases
from distrec.evaluation.backtest_measures import BacktestSet
from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.cases import CASES_IN_A_BLOCK, Cases
from distrec.evaluation.content_baseline import ContentBaseline
from distrec.evaluation.list_measures import ItemFacts
from distrec.evaluation.measures import BlockSums, EvaluationSet, Outcome, gather
from distrec.evaluation.settings import EvaluateSettings
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.eligible import Eligible
from distrec.recommend.pipeline import RECENT_ITEMS, Pipeline
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import ItemRules, Rules
from distrec.retrieval.search import Gpus

ANONYMOUS = "anonymous"  # the task of the test slice's own cases. The others are a replay's lists, and its carts.
NEW_ITEMS = "new items"  # those of its cases whose target was first sold after the cut, among such items
_MOST_CUSTOMERS, _MOST_CARTS, _MOST_VALIDATION_CASES, _MOST_UNJUDGED = 4000, 6000, 15_000, 2500
Part = Literal["ranker", "customer", "learning"]


@dataclass(frozen=True)
class ModelSpec:
    source: BundleManifest | Bundle  # an actor loads a stored one itself
    without: Part | None = None
    novelty: float = 0.0
    rules: Rules | None = None

    @property
    def items(self) -> int:
        """That it may list. Only rules can bring in those with no events."""
        source = self.source
        if isinstance(source, Bundle):
            return len(source.vocabulary) if self.rules else source.trained_items
        return source["items"] - (0 if self.rules else source["new_items"])

    def applied_to(self, bundle: Bundle) -> Bundle:
        return replace(bundle, configurations={}) if self.without == "ranker" else bundle


@dataclass(frozen=True)
class EvaluationJob:
    prepared: Prepared
    tasks: dict[str, dict[str, ModelSpec]]  # the models of each, by name
    settings: EvaluateSettings
    keep_seen: bool
    recent_items: int = RECENT_ITEMS
    block_size: int = field(default_factory=lambda: CASES_IN_A_BLOCK)  # the driver's, on every node
    facts: ItemFacts | None = None  # for the measures beyond accuracy
    held_out: str = TEST  # or VALIDATION
    judged: str | None = None  # the task that the verdict is on. With one, the others get fewer cases.

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Of the cases' codes."""
        return self.prepared.full_vocabulary()

    @property
    def cut(self) -> int:
        """The latest time that customers' histories hold."""
        assert self.prepared.timeline
        return self.prepared.timeline.test if self.held_out == TEST else self.prepared.timeline.validation

    @cached_property
    def test_set(self) -> EvaluationSet:
        rows, counts = read_all(self.prepared.shards(self.held_out)), self.prepared.train_vocabulary().counts
        most = _MOST_VALIDATION_CASES if self.held_out != TEST else self._most(ANONYMOUS, None)
        cases = Cases.of(rows, most)
        return EvaluationSet(cases, counts, self.settings, self.keep_seen, self.block_size)

    @cached_property
    def new_item_set(self) -> EvaluationSet:
        rows = self.test_set.cases.sequences
        cases = Cases.of(replace(rows, windows=rows.windows and replace(rows.windows, future=1)))
        is_new = cases.truths().values >= len(self.test_set.train_counts)
        return replace(self.test_set, cases=cases[is_new.nonzero()[0]], keep_seen=False)

    @cached_property
    def backtest_sets(self) -> dict[str, BacktestSet]:
        if not (timeline := self.prepared.timeline):
            return {}
        night = self.prepared, self.cut, timeline.end if self.held_out == TEST else timeline.test, _MOST_CUSTOMERS
        backtest = Backtest.of(*night)
        cases: dict[str, CustomerCases] = {kind: backtest.cases(kind) for kind in LIST_KINDS}
        cases = {kind: each.take(np.arange(len(each))[: self._most(kind, None)]) for kind, each in cases.items()}
        cases[CART] = backtest.carts(self._most(CART, _MOST_CARTS))
        return {task: BacktestSet(each, self.settings) for task, each in cases.items()}

    def _most(self, task: str, cases: int | None) -> int | None:
        return cases if self.judged in (None, task) else _MOST_UNJUDGED

    def set_of(self, task: str) -> EvaluationSet | BacktestSet:
        return (
            self.test_set if task == ANONYMOUS else self.new_item_set if task == NEW_ITEMS else self.backtest_sets[task]
        )

    @property
    def blocks(self) -> list[tuple[str, int]]:
        return [(task, block) for task in self.tasks for block in range(self.set_of(task).blocks)]

    def stored_bundles(self) -> list[Bundle]:
        sources = {id(spec.source): spec.source for models in self.tasks.values() for spec in models.values()}
        return [Bundle.load(each) for each in sources.values() if isinstance(each, BundleManifest)]

    def outcomes(self, blocks: Iterable[tuple[str, dict[str, BlockSums]]]) -> dict[str, dict[str, Outcome]]:
        """From all of an evaluator's results, for each task that has cases."""
        sums = defaultdict(list)
        for task, block in blocks:
            sums[task].append(block)
        return {task: gather(each, self.set_of(task).clusters, self._catalogs(task)) for task, each in sums.items()}

    def bootstraps(self, blocks: Iterable[tuple[str, dict[str, BlockSums]]]) -> dict[str, Bootstrap]:
        return {task: Bootstrap(each) for task, each in self.outcomes(blocks).items()}

    def _catalogs(self, task: str) -> dict[str, int]:
        in_log = len(self.vocabulary)
        if task == NEW_ITEMS:
            return {name: cast(BundleManifest, spec.source)["items"] for name, spec in self.tasks[task].items()}
        return {name: spec.items if task == ANONYMOUS else in_log for name, spec in self.tasks[task].items()}


class Evaluator:
    def __init__(self, job: EvaluationJob, gpus: Gpus = ()) -> None:
        self._job, self._blocks, in_log = job, job.blocks, job.vocabulary
        loaded: dict[int, Pipeline] = {}  # models of one source share its item vectors
        self._models: dict[str, dict[str, _LoadedModel]] = {task: {} for task in job.tasks}
        for task, models in job.tasks.items():
            for name, spec in models.items():
                if id(spec.source) not in loaded:
                    loaded[id(spec.source)] = Pipeline(_as_of_cut(spec.source, job), gpus=gpus)
                shared = loaded[id(spec.source)]
                if task == NEW_ITEMS:
                    new = np.arange(shared.bundle.trained_items, len(shared.bundle.vocabulary))
                    shared = Pipeline(shared.bundle, Eligible(new), gpus=gpus)
                self._models[task][name] = _LoadedModel.of(shared, spec, in_log, job.recent_items)

    def __call__(self, part: int) -> tuple[str, dict[str, BlockSums]]:
        task, block = self._blocks[part]
        cases, models, facts = self._job.set_of(task), self._models[task].items(), self._job.facts
        if isinstance(cases, BacktestSet):
            return task, {name: cases.measure(block, each.replayed, facts) for name, each in models}
        return task, {
            name: cases.measure(block, each.top_k, each.codes, each.in_log, each.counts, facts) for name, each in models
        }


def _as_of_cut(source: BundleManifest | Bundle, job: EvaluationJob) -> Bundle:
    """The model may be another run's, whose sales end earlier. It still reads the histories' ages from this cut."""
    bundle = Bundle.load(source) if isinstance(source, BundleManifest) else source
    if not (job.prepared.timeline and (statistics := bundle.store.customers)):
        return bundle
    return replace(bundle, store=replace(bundle.store, customers=replace(statistics, cut=job.cut)))


@dataclass(frozen=True)
class _LoadedModel:
    ranker: RuledPipeline
    codes: Ints  # for each of the log's, the model's own
    in_log: Ints  # the way back from those, which keeps MISSING
    knows_customers: bool
    recent_items: int
    baseline: ContentBaseline | None  # that answers in the model's place

    @classmethod
    def of(cls, shared: Pipeline, spec: ModelSpec, in_log: Vocabulary, recent_items: int) -> Self:
        bundle = spec.applied_to(shared.bundle)
        codes = bundle.vocabulary.codes_of(in_log)
        rules = spec.rules.for_items_of(bundle) if spec.rules else ItemRules(shared.eligible)
        if rules.eligible.permitted is None:  # so that the same search serves
            ranker = RuledPipeline(shared.variant(bundle, spec.novelty, rules.preferences), rules)
        else:
            ranker = RuledPipeline.of(bundle, rules, novelty=spec.novelty)
        back = np.full(len(bundle.vocabulary) + 1, UNKNOWN)
        back[codes[codes != UNKNOWN]] = np.flatnonzero(codes != UNKNOWN)
        return cls(
            ranker,
            codes,
            back,
            spec.without != "customer",
            recent_items,
            ContentBaseline(bundle) if spec.without == "learning" else None,
        )

    @property
    def counts(self) -> Ints:
        return self.ranker.bundle.vocabulary.counts

    def top_k(self, requests: QueryBatch, k: int) -> Ints:
        requests = self.ranker.bound(requests, pl.DataFrame({QUERY: [None] * len(requests)}))
        return self.baseline.top_k(requests, k) if self.baseline else self.ranker.top_k(requests, k)[0].items

    def replayed(self, cases: CustomerCases, k: int) -> Ints:
        requests = cases.recoded(self.codes).batch
        requests = requests if self.knows_customers else QueryBatch.of(requests.context)
        requests = self.ranker.bound(requests, cases.described)
        return self.in_log[self.ranker.top_k(requests, k, cases.kind, self.recent_items)[0].items]
