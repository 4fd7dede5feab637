"""The second step of `prepare`: from spilled rows to tidy baskets or histories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from distrec.data.event_types import EventTypes
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.id_checks import BasketCounts
from distrec.data.preparing.intake import Intake
from distrec.data.preparing.numbering import Numbers, new_numbering
from distrec.data.preparing.ordering import in_order
from distrec.data.preparing.outliers import without_users
from distrec.data.preparing.positions import basket_by_basket, times_are_positions
from distrec.data.preparing.settings import DataSettings
from distrec.data.preparing.spill import Partition, partitions
from distrec.data.preparing.tidy import tidy_baskets, tidy_histories
from distrec.data.schema import BASKET, BASKETS, ITEM, TIME, USABLE, USER
from distrec.runtime.artifacts import Draft
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location


@dataclass(frozen=True)
class TaskFiles:
    """The files of `Groups` that one task wrote, in the order of their hashes. It numbered their items by itself."""

    files: list[Location]
    places: Numbers  # of each number's id among the ids of all tasks


@dataclass(frozen=True)
class Events:
    tasks: list[TaskFiles]
    ids: pl.Series
    rows: int
    cut_by_time: bool  # if not, a time is no time: it is zero, or one where a protocol may hold a row out
    positions_in_baskets: bool  # are what the time column holds
    baskets: BasketCounts


@dataclass(frozen=True)
class _Plan:
    key: str
    unit: str
    settings: DataSettings
    item_dtype: pl.DataType
    scratch: Draft
    outliers: Sequence[Any]
    types: EventTypes | None
    positions_in_baskets: bool = False
    cut_by_time: bool = False

    def read(self, partition: Partition, role: str) -> pl.DataFrame:
        rows = partition.read()
        return basket_by_basket(rows) if role == USER and self.positions_in_baskets else rows


def tidy_events(
    intake: Intake,
    key: str,
    unit: str,
    settings: DataSettings,
    item_dtype: pl.DataType,
    executor: Executor,
    outliers: Sequence[Any] = (),
    types: EventTypes | None = None,
) -> Events:
    """Adds to `intake.dropped`. The users in `outliers` are left out."""
    parts = {role: partitions(spills, settings.shard_rows) for role, spills in intake.spills.items()}
    plan = _with_kind_of_time(_Plan(key, unit, settings, item_dtype, executor.scratch, outliers, types), parts)
    shares = executor.shares(list(enumerate(parts[key])))
    tasks, rows, all_tasks, ids = [], 0, new_numbering(item_dtype), pl.Series()
    baskets = BasketCounts()
    for files, ids, kept, dropped, counted in executor.map(partial(_tidy, plan), shares):
        tasks.append(
            TaskFiles(files, all_tasks.number(ids) if len(shares) > 1 else np.arange(len(ids), dtype=np.int32))
        )
        rows += kept
        baskets.add(counted)
        intake.dropped.update(dropped)
    if not rows:
        raise nothing_left(intake.rows, intake.dropped)
    ids = all_tasks.ids() if len(shares) > 1 else ids
    return Events(tasks, ids, rows, plan.cut_by_time, plan.positions_in_baskets, baskets)


def nothing_left(rows_read: int, dropped: Counter[str]) -> InputError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+dropped).items())
    return InputError(f"None of the log's {rows_read:,} rows can be used: {reasons}. Check the columns and settings.")


def _with_kind_of_time(plan: _Plan, parts: dict[str, list[Partition]]) -> _Plan:
    """A partition is a random sample of whole groups, so the first one can speak for all."""
    for partition in parts.get(USER, [])[:1]:
        users = partition.read()
        plan = replace(plan, positions_in_baskets=BASKET in users and times_are_positions(users, USER, BASKET))
    for partition in parts[plan.key]:
        if len(rows := plan.read(partition, plan.key).filter(USABLE)):
            has_times = TIME in rows and not times_are_positions(rows, plan.key)
            return replace(plan, cut_by_time=has_times and not plan.settings.follows_mdn)
    return plan


def _tidy(
    plan: _Plan, share: Sequence[tuple[int, Partition]]
) -> tuple[list[Location], pl.Series, int, Counter[str], BasketCounts]:
    files, kept, numbering = [], 0, new_numbering(plan.item_dtype)
    dropped, baskets = Counter[str](), BasketCounts()
    tidy = tidy_baskets if plan.unit == BASKETS else partial(tidy_histories, types=plan.types)
    for index, partition in share:
        rows = in_order(plan.read(partition, plan.key), plan.key).filter(USABLE)
        if len(rows := without_users(rows, plan.outliers, dropped)):
            if plan.key == BASKET:
                baskets.add(BasketCounts.of(rows))
            groups = tidy(rows, plan.key, numbering.number(rows[ITEM]), plan.settings, dropped)
            files.append(plan.scratch.file(f"groups-{index}.arrow"))
            (groups if plan.cut_by_time else replace(groups, times=np.zeros_like(groups.times))).write(files[-1])
            kept += groups.rows
    return files, numbering.ids(), kept, dropped, baskets
