"""The queries and truths that rankers learn from and are judged by, in blocks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.query import ListKind
from distrec.data.ragged import Ints
from distrec.data.schema import HISTORIES, RANKER, TIME, VALIDATION
from distrec.data.shards import read_all
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.backtest import Backtest, CustomerCases
from distrec.evaluation.cases import Cases
from distrec.recommend.bundle import Bundle
from distrec.recommend.pipeline import Pipeline
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.threads import slices
from distrec.training.examples import Labelled
from distrec.training.feature_store import trained_codes

_WINDOW = 2  # periods after a cutoff, in which a next basket counts
_CUSTOMERS_A_CORE, _CONTEXTS_A_CORE, _CARTS_A_CORE = 20_000, 10_000, 6000
_HELD_OUT_CUSTOMERS, _HELD_OUT_CONTEXTS, _HELD_OUT_CARTS = 1500, 2000, 2000
_ROWS_A_HELD_OUT_ROW, _AT_ONCE = 6, 256


@dataclass(frozen=True)
class Labels:
    """More workers take more of them in the same time."""

    log: Prepared
    group: ProcessGroup
    seed: int

    @property
    def affordable_customers(self) -> int:
        return _CUSTOMERS_A_CORE * self._cores

    def codes_of(self, bundle: Bundle) -> Ints:
        return trained_codes(bundle, self._vocabulary)

    def next_baskets(self, pipeline: Pipeline, cut: int, until: int, most: int) -> list[Labelled]:
        """This rank's share of the customers who came back after the cut."""
        assert self.log.timeline
        group, random = self.group, np.random.default_rng([self.seed, abs(cut)])
        until, own = min(cut + _WINDOW * self.log.timeline.period, until), -(-most // group.size)
        backtest = Backtest.of(
            self.log, cut, until, own, False, lambda rows: random.permutation(rows)[group.rank :: group.size]
        )
        return self._blocks(pipeline, backtest.cases("next"))

    def held_out_customers(self, pipeline: Pipeline, kind: ListKind) -> list[Labelled]:
        return self._blocks(pipeline, self._validation(_HELD_OUT_CUSTOMERS).cases(kind))

    def contexts(self, pipeline: Pipeline, keep_seen: bool) -> tuple[list[Labelled], list[Labelled]]:
        """To learn from, and to judge by.

        Part of the ranker slice judges, as well as the validation slice. That one is later than the feature store, and
        so alone it understates what the features add to a final model, which is up to date.
        """
        sequences, codes = read_all(self.log.shards(RANKER)), self.codes_of(pipeline.bundle)
        cases = Cases.of(sequences, _CONTEXTS_A_CORE * self._cores + _HELD_OUT_CONTEXTS)
        is_held_out = cases.rows % _ROWS_A_HELD_OUT_ROW == 0
        later = Cases.of(read_all(self.log.shards(VALIDATION)), _HELD_OUT_CONTEXTS)

        def blocks(own: Cases) -> list[Labelled]:
            found = []
            for number, rows in enumerate(slices(len(own), min(_AT_ONCE, -(-len(own) // 4)))):
                batch, truths = own[rows].requests(codes, keep_seen and self.log.unit == HISTORIES)
                if number % 4 == 3:  # a query need not say when it was, so the ranker must know that case too
                    columns = {name: each for name, each in batch.context.columns.items() if name != TIME}
                    batch = replace(batch, context=replace(batch.context, columns=columns))
                found.append(Labelled(pipeline, batch, truths))
            return found

        judging = cases[np.flatnonzero(is_held_out)[:_HELD_OUT_CONTEXTS]]
        return blocks(cases[np.flatnonzero(~is_held_out)]), blocks(judging) + blocks(later)

    def carts(self, pipeline: Pipeline) -> tuple[list[Labelled], list[Labelled]]:
        """Of known customers in the validation slice: to learn from, and to judge by."""
        cases = self._validation(None).carts(_CARTS_A_CORE * self._cores + _HELD_OUT_CARTS, every_basket=True)
        is_held_out = cases.customers % _ROWS_A_HELD_OUT_ROW == 0
        train, held_out = (cases.take(np.flatnonzero(rows)) for rows in (~is_held_out, is_held_out))
        return self._blocks(pipeline, train), self._blocks(pipeline, held_out)

    def _validation(self, most: int | None) -> Backtest:
        assert self.log.timeline
        return Backtest.of(self.log, self.log.timeline.validation, self.log.timeline.test, most)

    def _blocks(self, pipeline: Pipeline, cases: CustomerCases) -> list[Labelled]:
        own = cases.recoded(self.codes_of(pipeline.bundle))
        if len(cases.batch.context.values):  # a cart with no known item would pass for the customer's own list
            own = own.take(np.flatnonzero(own.batch.context.lengths))
        own = replace(own, batch=pipeline.bundle.store.described(own.batch, own.described))
        return [Labelled(pipeline, each.batch, each.truths, each.kind) for each in own.blocks(_AT_ONCE)]

    @cached_property
    def _cores(self) -> int:
        return self.group.cores

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return self.log.full_vocabulary()
