"""Counting the items of tidy events, and giving them their codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from distrec.data.preparing.events import Events
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.groups import Groups
from distrec.data.preparing.numbering import Numbers
from distrec.data.preparing.ordering import Order, stable_order
from distrec.data.preparing.slices import Cuts
from distrec.data.ragged import Ints
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.runtime.location import Location

_FEWEST_BASKETS, _ITEMS_A_CARRIER = 50, 10


@dataclass(frozen=True)
class Items:
    train: Vocabulary
    full: Vocabulary
    codes: Numbers  # for each of the events' ids; UNKNOWN for a rare one
    carriers: dict[str, int]  # the rows of each item that was left out for being in nearly every basket


def code_items(events: Events, cuts: Cuts, min_count: int, executor: Executor, max_share: float = 1) -> Items:
    """The train slice's items come first, by falling count and then by id: no held-out row has a say in that."""
    counts, train_counts, train_groups = count_items(events, cuts, executor)
    places = _carriers(train_counts, train_groups, max_share)
    carriers = dict(zip(events.ids.gather(places).cast(pl.String), counts[places].tolist(), strict=True))
    counts[places] = train_counts[places] = 0
    train_counts[train_counts < min_count] = 0
    order = _order_of(events.ids)
    order = order[(counts >= min_count)[order]]
    order = order[stable_order((train_counts.max() - train_counts)[order])]
    codes = np.full(len(counts), UNKNOWN, dtype=np.int32)
    codes[order] = np.arange(len(order), dtype=np.int32)
    ids, known = events.ids.gather(order), np.count_nonzero(train_counts)
    return Items(Vocabulary(ids[:known], train_counts[order[:known]]), Vocabulary(ids, counts[order]), codes, carriers)


def _carriers(counts: Ints, baskets: int, max_share: float) -> Ints:
    """Such as a bag or a delivery fee, which any list would get right. A shop of a few items has none."""
    places = np.flatnonzero(counts > max_share * baskets) if max_share < 1 else np.arange(0)
    stand_out = baskets >= _FEWEST_BASKETS and np.count_nonzero(counts) >= _ITEMS_A_CARRIER * len(places)
    return places if stand_out else places[:0]


def count_items(events: Events, cuts: Cuts, executor: Executor) -> tuple[Ints, Ints, int]:
    """The rows of each of the events' ids: in all slices, and in the train slice. Then the train slice's groups."""
    counts, train_counts = np.zeros((2, len(events.ids)), dtype=np.int64)
    counted = executor.map(partial(_count, cuts), [(task.files, len(task.places)) for task in events.tasks])
    train_groups = 0
    for task, (all_rows, train_rows, groups) in zip(events.tasks, counted, strict=True):
        np.add.at(counts, task.places, all_rows.astype(np.int64))
        np.add.at(train_counts, task.places, train_rows.astype(np.int64))
        train_groups += groups
    return counts, train_counts, train_groups


def _order_of(ids: pl.Series) -> Order:
    if not ids.dtype.is_integer():
        return ids.arg_sort().to_numpy()
    return stable_order((ids if ids.dtype == pl.UInt64 else ids.cast(pl.Int64)).to_numpy())


def _count(cuts: Cuts, task: tuple[Sequence[Location], int]) -> tuple[NDArray[np.uint32], NDArray[np.uint32], int]:
    (files, size), train_groups = task, 0
    (counts, held_out), one = np.zeros((2, size), dtype=np.uint32), np.uint32(1)  # narrow, as more then stay in cache
    for groups in map(Groups.read, files):
        items, train_stops = groups.items, cuts.stops(groups)[0]
        train_groups += int(np.count_nonzero(train_stops))
        late = np.flatnonzero(train_stops < items.lengths)
        np.add.at(counts, items.values, one)
        np.add.at(held_out, items.spans(late, train_stops[late], items.lengths[late]).values, one)
    return counts, np.subtract(counts, held_out, out=held_out), train_groups
