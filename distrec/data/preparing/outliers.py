"""Customers who outweigh all the others: bots, test accounts, and ids that stand for every guest."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from distrec.data.preparing.executor import Executor
from distrec.data.preparing.settings import DataSettings
from distrec.data.preparing.spill import Partition, Spill
from distrec.data.ragged import Ints
from distrec.data.schema import TIME, USABLE, USER

_FEWEST_ROWS = 300  # more than a large order
_FEWEST_USERS = 30  # among fewer, a large share is no surprise
_MOST_OUTLIERS = 5  # past that, large customers are what the log is made of


class Period(NamedTuple):
    start: int | None
    stop: int | None
    rows: int  # with those of guests

    def holds(self) -> pl.Expr:
        time = pl.col(TIME).to_physical()
        after = [] if self.start is None else [time >= self.start]
        return pl.all_horizontal(USABLE, *after, *([] if self.stop is None else [time < self.stop])).fill_null(False)


def outlying_users(
    spills: Sequence[Spill], periods: list[Period], known: list[Any], settings: DataSettings, executor: Executor
) -> list[Any]:
    """The users with over `data.max_user_share` of some period's rows, once the `known` ones are set aside."""
    users_at_least = np.count_nonzero(sum(np.diff(spill.bounds) for spill in spills))
    if not periods or settings.protocol != "time" or users_at_least < _FEWEST_USERS or len(known) >= _MOST_OUTLIERS:
        return []
    masks = [period.holds() & ~pl.col(USER).is_in(known) if known else period.holds() for period in periods]
    counts = np.sum(list(executor.map(partial(_rows_by_bucket, masks), executor.shares(spills))), axis=0)
    found = set[Any]()
    for period, mask, in_buckets in zip(periods, masks, counts, strict=True):
        most = max(settings.max_user_share * max(period.rows, in_buckets.sum()), _FEWEST_ROWS)
        for bucket in np.flatnonzero(in_buckets > most).tolist():  # so users are counted only where one may stand out
            rows = Partition.of(spills, bucket, bucket + 1).read().filter(mask)
            found.update(rows.group_by(USER).len().filter(pl.col("len") > most)[USER])
    return sorted(found)


def without_users(rows: pl.DataFrame, users: Sequence[Any], dropped: Counter[str]) -> pl.DataFrame:
    for user in users:
        rows, before = rows.filter(pl.col(USER).ne_missing(user)), len(rows)
        reason = (
            f"belong to the customer {str(user)[:60]!r}, who outweighs the rest "
            "(data.max_user_share; if that id stands for guests, name it in log.missing)"
        )
        dropped[reason] += before - len(rows)
    return rows


def _rows_by_bucket(masks: list[pl.Expr], spills: Sequence[Spill]) -> Ints:
    """[masks, buckets]"""
    counts = np.zeros((len(masks), len(spills[0].bounds) - 1), dtype=np.int64)
    for spill in spills:
        rows = Partition.of([spill], 0, counts.shape[1]).read()
        for in_buckets, mask in zip(counts, masks, strict=True):
            in_buckets += np.diff(np.searchsorted(rows.select(mask.arg_true()).to_numpy()[:, 0], spill.bounds))
    return counts
