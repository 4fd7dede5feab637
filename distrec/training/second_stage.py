"""Learning a second stage from the ranker slice, and keeping it if held-out cases say that it helps."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn.functional import pad

from distrec.data.prepared import Prepared
from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Ints, Ragged
from distrec.data.schema import BASKETS, HISTORIES, RANKER, SLICES, TIME, TRAIN, VALIDATION
from distrec.data.shards import read_all
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.backtest import Backtest
from distrec.evaluation.cases import Cases
from distrec.evaluation.metrics import Hits, held
from distrec.models.base import VectorModel
from distrec.recommend.bundle import Bundle
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.second_stage.context import Context
from distrec.recommend.second_stage.corpus import TimedCorpus
from distrec.recommend.second_stage.features import CART_FEATURES, CONTENT_FEATURES, anonymous_features
from distrec.recommend.second_stage.model import SecondStage
from distrec.recommend.second_stage.network import Network
from distrec.recommend.second_stage.shortlist import Shortlist
from distrec.recommend.second_stage.statistics import ItemStatistics
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import Gpus, Subset, VectorSearch
from distrec.runtime.run_layout import FINAL
from distrec.runtime.threads import in_background, in_threads, torch_threads
from distrec.training.ranks import ProcessGroup
from distrec.training.settings import TrainSettings
from distrec.training.validation import K

_FEWEST_CASES = 50
_MOST_CASES, _VALIDATION_CASES = 30_000, 5000
# Each case is a search of the whole catalog, so a larger catalog gets fewer.
_MOST_CPU_SCORES, _CASES_AT_ANY_SIZE = 10**10, 600  # cases times items, for a worker: a few minutes on one core
_MOST_CARTS, _CARTS_AT_ONCE = 20_000, 512
_ROWS_A_HELD_OUT_ROW = 6  # of the ranker slice

Labelled = list[tuple[Shortlist, Ragged]]  # blocks of cases, with their truths


class StatisticsCounter:
    """Counts each model's statistics when they are asked for, or else ahead of that, on a core that would be idle."""

    def __init__(self, prepared: Prepared, vocabularies: dict[str, Vocabulary]) -> None:
        self._prepared, self._vocabularies = prepared, vocabularies
        self._begun: dict[str, Future[ItemStatistics]] = {}

    def begin(self, phase: str, threads: int | None = None) -> None:
        if phase not in self._begun:
            threads = threads or max(torch.get_num_threads() // 2, 1)
            self._begun[phase] = in_background(partial(self._count, phase), threads=threads)

    def __getitem__(self, phase: str) -> ItemStatistics:
        self.begin(phase, torch.get_num_threads())
        return self._begun[phase].result()

    def _count(self, phase: str) -> ItemStatistics:
        shards, vocabulary = self._prepared.shards(*(SLICES if phase == FINAL else [TRAIN])), self._vocabularies[phase]
        codes = vocabulary.codes_of(self._prepared.full_vocabulary())
        return ItemStatistics.count(TimedCorpus(shards, codes, vocabulary.counts, whole_log=phase == FINAL))


def affordable_cases(items: int, gpus: Gpus, team: ProcessGroup) -> int:
    return _MOST_CASES if gpus else min(_MOST_CASES, max(team.size * _MOST_CPU_SCORES // items, _CASES_AT_ANY_SIZE))


class Shortlister:
    """Makes the evaluated model's shortlists, for cases that neither it nor its statistics have seen."""

    def __init__(
        self, evaluated: Bundle, statistics: ItemStatistics, prepared: Prepared, gpus: Gpus, team: ProcessGroup
    ) -> None:
        assert isinstance(evaluated.model, VectorModel)
        items = len(evaluated.vocabulary)
        self.most_cases = affordable_cases(items, gpus, team)
        self.codes = evaluated.vocabulary.codes_of(prepared.full_vocabulary())
        self._first = VectorSearch(evaluated.model, Subset(np.arange(items), items), "exact", gpus)
        self.content = evaluated.content
        self._statistics, self._in_order, self._team = statistics, prepared.unit == HISTORIES, team

    def __call__(
        self,
        blocks: Sequence[tuple[QueryBatch, Ragged]],
        features: Sequence[str],
        customers: CustomerRanker | None = None,
    ) -> Labelled:
        """Every member of the team takes some of the blocks, and the first gets all the results."""

        def label(block: tuple[QueryBatch, Ragged]) -> tuple[Shortlist, Ragged]:
            readable = block[0].items.lengths.nonzero()[0]
            context = Context(self._statistics, block[0].take(readable), self._in_order, customers, self.content)
            return Shortlist.of(self._first, context, features), block[1].take(readable)

        return self._team.gather(
            in_threads(label, self._team.share([each for each in blocks if each[0].items.lengths.any()]))
        )


class Outcome(NamedTuple):
    stage: SecondStage | None
    record: dict[str, Any]  # for the manifest


def too_few_cases(name: str) -> Outcome:
    return Outcome(None, {"kept": False, "sentence": f"There is no {name}: the log is too small to learn one."})


@dataclass(frozen=True)
class RankerData:
    features: list[str]
    train: Labelled
    # Part of the ranker slice, as well as the validation slice. That one is later than the statistics, and so alone it
    # understates what they add to a final model, which is up to date.
    held_out: Labelled

    @classmethod
    def of(cls, shortlister: Shortlister, prepared: Prepared, settings: TrainSettings) -> Self:
        # A history can stem from any time, and its own items say which.
        recent = prepared.unit == BASKETS if settings.recent_popularity is None else settings.recent_popularity
        features, most = anonymous_features(prepared.unit == HISTORIES, recent), shortlister.most_cases
        features += CONTENT_FEATURES * bool(shortlister.content)
        features += ["selling then"] * bool(prepared.clock) + ["earlier events"] * bool(prepared.event_types)

        def labelled(*parts: Cases) -> Labelled:
            blocks = [block for cases in parts for block in cases.blocks()]
            asked = [block.requests(shortlister.codes, settings.keep_seen) for block in blocks]
            return shortlister([each for block in asked for each in _some_with_no_time(*block)], features)

        cases = Cases.of(read_all(prepared.shards(RANKER)), most)
        is_held_out = cases.rows % _ROWS_A_HELD_OUT_ROW == 0
        later = Cases.of(read_all(prepared.shards(VALIDATION)), min(most // 3, _VALIDATION_CASES))
        return cls(
            features, labelled(cases[(~is_held_out).nonzero()[0]]), labelled(cases[is_held_out.nonzero()[0]], later)
        )

    @classmethod
    def of_carts(
        cls, shortlister: Shortlister, prepared: Prepared, anonymous: list[str], customers: CustomerRanker
    ) -> tuple[Self, Self]:
        """Known customers' carts after the ranker's cut, and the held-out ones again with no customer."""
        assert prepared.timeline
        replay = Backtest.of(prepared, customers.shop.cut, prepared.timeline.test)
        cases = replay.carts(min(shortlister.most_cases, _MOST_CARTS), every_basket=True)
        cases = cases.recoded(shortlister.codes, np.arange(len(shortlister.codes)))
        is_held_out, features = cases.customers % _ROWS_A_HELD_OUT_ROW == 0, [*anonymous, *CART_FEATURES]
        train, held_out = (
            [(block.requests, block.truths) for block in cases.take(np.flatnonzero(rows)).blocks(_CARTS_AT_ONCE)]
            for rows in (~is_held_out, is_held_out)
        )
        known = cls(features, shortlister(train, features, customers), shortlister(held_out, features, customers))
        return known, cls(anonymous, [], shortlister(held_out, anonymous))

    def learn(self, seed: int, device: torch.device) -> SecondStage | None:
        """From the cases whose candidates hold a truth, if there are enough."""
        marked = [(shortlist, torch.from_numpy(held(shortlist.items, truths))) for shortlist, truths in self.train]
        knows_repeats = any((right & shortlist.seen).any() for shortlist, right in marked)
        parts, width = [], max((right.shape[1] for _, right in marked), default=0)
        for shortlist, right in marked:
            spared = shortlist.spared(knows_repeats)
            columns = shortlist.log_probabilities.masked_fill(spared, -torch.inf), shortlist.inputs, right & ~spared
            scores, inputs, wanted = (each[columns[2].any(1)] for each in columns)
            lack = 0, width - right.shape[1]  # among few eligible items, shortlists differ in width
            parts.append([pad(scores, lack, value=-torch.inf), pad(inputs, (0, 0, *lack)), pad(wanted, lack)])
        if sum(len(part[0]) for part in parts) < _FEWEST_CASES or not self.held_out:
            return None
        log_probabilities, inputs, right = (torch.cat(each).to(device) for each in zip(*parts, strict=True))
        with torch_threads(1):  # the network's steps are too small to share
            return SecondStage(Network.fit(log_probabilities, inputs, right, seed), self.features, knows_repeats)

    def ndcg(self, stage: SecondStage | None) -> float:
        values = [Hits(ordered(shortlist, stage), truths).ndcg(K) for shortlist, truths in self.held_out]
        return round(float(np.concatenate(values).mean()), 9)

    def decide(
        self, seed: int, device: torch.device, name: str = "second stage", rival: Callable[[], float] | None = None
    ) -> Outcome:
        """`rival` gives the figure to beat, which is otherwise the model's own."""
        if not (stage := self.learn(seed, device)):
            return too_few_cases(name)
        alone, both = rival() if rival else self.ndcg(None), self.ndcg(stage)
        sentence = (
            f"The {name} was {'kept' if both > alone else 'dropped'}: on held-out cases, "
            f"ndcg@{K} is {both:.4f} with it and {alone:.4f} without."
        )
        record = {"kept": both > alone, f"ndcg@{K}": {"without": alone, "with": both}, "sentence": sentence}
        return Outcome(stage.on(torch.device("cpu")) if both > alone else None, record)


def _some_with_no_time(requests: QueryBatch, truths: Ragged) -> list[tuple[QueryBatch, Ragged]]:
    """A query need not say when it was, so the network must know that case too."""
    if TIME not in requests.items.columns:
        return [(requests, truths)]
    timed, untimed = (np.flatnonzero((np.arange(len(requests)) % 4 == 0) == side) for side in (False, True))
    items = requests.items.take(untimed)
    items = replace(items, columns={name: each for name, each in items.columns.items() if name != TIME})
    return [
        (requests.take(timed), truths.take(timed)),
        (replace(requests.take(untimed), items=items), truths.take(untimed)),
    ]


def has_ranker_cases(prepared: Prepared) -> bool:
    return prepared.manifest["slices"][RANKER]["instances"] >= _FEWEST_CASES


def ordered(shortlist: Shortlist, stage: SecondStage | None) -> Ints:
    if stage is None:
        return shortlist.items
    return Candidates.best(shortlist.items, stage.scores(shortlist), shortlist.items != MISSING, K).items
