"""What each assigned customer bought, before an experiment and during it."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self

import numpy as np
import polars as pl

from distrec.data.preparing.executor import Executor
from distrec.data.preparing.id_checks import IdChecks
from distrec.data.preparing.intake import take_in
from distrec.data.preparing.purchase_rules import PurchaseRules
from distrec.data.preparing.returns import without_returned
from distrec.data.preparing.settings import DataSettings
from distrec.data.preparing.spill import partitions
from distrec.data.reading.log import Log
from distrec.data.schema import BASKET, PRICE, QUANTITY, TIME, USABLE, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.runtime.errors import InputError

BUYERS, ORDERS, REVENUE = "buyers", "orders", "revenue"
BEFORE, EARLY, LATE = range(3)  # the experiment's days are cut in two
_PERIOD, _UNPRICED, _ROWS_AT_ONCE = "period", "unpriced", 1_000_000


@dataclass(frozen=True)
class Outcomes:
    sums: dict[str, np.ndarray]  # ORDERS and, with prices, REVENUE: [period, customer]
    since: date
    until: date
    notes: list[str]

    @property
    def days(self) -> int:
        return (self.until - self.since).days + 1

    def of(self, *periods: int) -> dict[str, np.ndarray]:
        sums = {metric: each[list(periods)].sum(0) for metric, each in self.sums.items()}
        return {BUYERS: (sums[ORDERS] > 0).astype(np.float64)} | sums

    @classmethod
    def read(cls, log: Log, users: pl.Series, since: date, settings: DataSettings, executor: Executor) -> Self:
        """By the rules of `prepare`, but with no customer or item left out. The log need not fit in memory."""
        if USER not in log.schema or log.schema.get(TIME) != pl.Datetime:
            raise InputError(
                "lift needs a log with users and dates. Name their columns with --user-col and --time-col."
            )
        settings = replace(settings, events=settings.predicted_events or settings.events, min_rating=None)
        checks, rules = IdChecks(log.settings), PurchaseRules.for_log(log, settings, reads_context=False)
        while True:
            log = log.repaired(repairs := checks.repairs)
            intake = take_in(log, USER, rules, executor)
            checks.check_users(parts := partitions(intake.spills[USER], _ROWS_AT_ONCE), executor)
            if checks.repairs == repairs:
                break
        ends = [each.read([TIME, USABLE]).filter(USABLE)[TIME].dt.date().max() for each in parts]
        until = max((each for each in ends if isinstance(each, date)), default=None)
        if until is None or until < since:
            last = f" Its last is on {until}." if until else ""
            raise InputError(f"The log has no customer's purchase from {since} on.{last} Check --since.")
        middle = since + timedelta(((until - since).days + 1) // 2)
        totals = pl.concat(_totals(each.read(), since, middle) for each in parts)
        assigned = Vocabulary(users, np.zeros(len(users), np.int64))
        rows, periods = assigned.encode_exactly(assigned.respelled(totals[USER])), totals[_PERIOD].to_numpy()
        is_known, is_during = rows != UNKNOWN, periods != BEFORE
        if not (is_known & is_during).any():
            raise InputError(
                f"None of the assigned customers, such as {users[0]!r}, has bought since {since}. "
                f"The log has ids such as {totals[USER][0]!r}."
            )
        sums = {metric: np.zeros((3, len(users))) for metric in (ORDERS, REVENUE) if metric in totals}
        for metric, each in sums.items():
            np.add.at(each, (periods[is_known], rows[is_known]), totals[metric].to_numpy()[is_known])
        notes = [*intake.notes, *checks.notes]
        notes += [f"Left out {count:,} rows that {reason}." for reason, count in (+intake.dropped).items()]
        if others := totals[USER].filter(~is_known & is_during).n_unique():
            notes.append(f"Left out {others:,} buyers who are in no arm.")
        if REVENUE not in sums:
            notes.append("There is no revenue, since the log has no prices. Name their column in log.price_col.")
        elif unpriced := totals[_UNPRICED].filter(is_known & is_during).sum():
            notes.append(f"Warning: {unpriced:,} purchases have no price, and add nothing to revenue.")
        return cls(sums, since, until, notes)


def _totals(rows: pl.DataFrame, since: date, middle: date) -> pl.DataFrame:
    day = pl.col(TIME).dt.date()
    rows = rows.with_columns(((day >= since).cast(pl.Int8) + (day >= middle)).alias(_PERIOD)).drop_nulls(TIME)
    # A later return must not change what came before, or the arm could move its own covariates.
    sides = rows.filter(day < since), rows.filter(day >= since)
    rows = pl.concat(without_returned(each, USER) for each in sides).filter(USABLE)
    order = pl.col(BASKET if BASKET in rows else TIME)
    if BASKET in rows:  # an order counts once, in the period of its last row. Without its id, an instant is one.
        rows = rows.with_columns(pl.when(order.is_null()).then(TIME).alias(TIME))
        is_whole = order.is_null() | (pl.col(_PERIOD) == BEFORE)
        last = pl.max(_PERIOD).over(USER, BASKET)
        rows = rows.with_columns(pl.when(is_whole).then(_PERIOD).otherwise(last))
        order = pl.struct(BASKET, TIME)
    sums = {ORDERS: order.n_unique()}
    if PRICE in rows:
        units = pl.col(QUANTITY).fill_null(1) if QUANTITY in rows else 1
        sums |= {REVENUE: (pl.col(PRICE).cast(pl.Float64) * units).sum(), _UNPRICED: pl.col(PRICE).null_count()}
    return rows.group_by(USER, _PERIOD).agg(**sums)
