"""Test cases from a user's own rows, which came after the whole of a run's log."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from distrec.data.event_types import event_columns
from distrec.data.preparing.hashing import run_offsets
from distrec.data.purchases import Purchases
from distrec.data.query import LIST_KINDS
from distrec.data.ragged import Ragged
from distrec.data.schema import BASKET, BASKETS, IS_TARGET, ITEM, TIME, USER
from distrec.data.shards import Sequences, Windows
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.evaluation.backtest import CART, Backtest
from distrec.evaluation.backtest_measures import BacktestSet
from distrec.evaluation.cases import Cases
from distrec.evaluation.evaluator import EvaluationJob
from distrec.evaluation.measures import EvaluationSet


@dataclass(frozen=True)
class LaterRowsJob(EvaluationJob):
    rows: pl.DataFrame = field(kw_only=True)  # as a log is read

    @cached_property
    def vocabulary(self) -> Vocabulary:
        known, ids = self.prepared.full_vocabulary(), self.rows[ITEM].cast(pl.String).unique(maintain_order=True)
        return known.with_items(ids.filter(known.encode(ids) == UNKNOWN))

    @property
    def cut(self) -> int:
        assert self.prepared.timeline
        return self.prepared.timeline.end

    @cached_property
    def test_set(self) -> EvaluationSet:
        """Each item of a basket given the rest, or each user's next events given their earlier ones in these rows."""
        log, roles = self.prepared, (BASKET, USER) if self.prepared.unit == BASKETS else (USER, BASKET)
        key = next((role for role in roles if role in self.rows), None)
        items = self._grouped(self.rows, key)[1] if key else Ragged.empty(0)
        windows = Windows(**log.manifest["windows"]) if log.manifest["windows"] else None
        cases = Cases.of(Sequences.whole(items if windows else items.distinct(), windows))
        return EvaluationSet(cases, log.train_vocabulary().counts, self.settings, self.keep_seen, self.block_size)

    @cached_property
    def backtest_sets(self) -> dict[str, BacktestSet]:
        """For known customers, all of whose rows are wanted. A cart is one of their baskets."""
        if not (customers := self.prepared.customers()) or USER not in self.rows:
            return {}

        def replay(key: str) -> Backtest:
            firsts, later = self._grouped(self.rows.drop_nulls(USER), key)
            histories, places = customers.find(firsts[USER])
            later = later.where(IS_TARGET)
            known = np.flatnonzero((places != UNKNOWN) & (later.lengths > 0))
            return Backtest(histories.take(places[known]), Purchases.of(later.take(known)), firsts[USER].gather(known))

        own, carts = replay(USER), replay(BASKET if BASKET in self.rows else USER)
        sets = {str(kind): own.cases(kind) for kind in LIST_KINDS} | {CART: carts.carts(len(self.rows))}
        return {task: BacktestSet(cases, self.settings) for task, cases in sets.items()}

    def _grouped(self, rows: pl.DataFrame, key: str) -> tuple[pl.DataFrame, Ragged]:
        """Each group's first row, and its items in time order."""
        rows = rows.drop_nulls(key).sort([key, *[TIME] * (TIME in rows)], maintain_order=True)
        offsets, columns = run_offsets(rows[key]), event_columns(rows, self.prepared.event_types)
        if TIME in rows and self.prepared.clock:
            columns[TIME] = rows[TIME].to_physical().to_numpy()
        return rows[offsets[:-1]], Ragged(self.vocabulary.encode(rows[ITEM]), offsets, columns)
