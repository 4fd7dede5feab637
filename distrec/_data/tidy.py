"""Turning one partition of a log into tidy baskets or histories, counting what is dropped on the way."""

from collections import Counter
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from distrec._data.groups import Groups
from distrec._data.hashing import HASH, run_offsets, stable_hash
from distrec._data.limits import check_catalog
from distrec._data.numbering import Numbers
from distrec._data.ordering import is_first_delivery, is_first_within, times_of
from distrec._data.settings import DataSettings
from distrec._ragged import Ints, Mask, Ragged
from distrec._schema import ITEM, TIME


def tidy_baskets(
    rows: pl.DataFrame, key: str, numbers: Numbers, settings: DataSettings, dropped: Counter[str]
) -> Groups:
    """Distinct items, capped in number. Every row takes its basket's last time, so no basket straddles a cut."""
    groups = _grouped(rows, key, numbers, settings.max_items)
    is_distinct = is_first_within(groups.items.offsets, numbers)
    baskets = keep_rows(groups, is_distinct, "repeat an item within a basket", dropped)
    fits = np.ones(baskets.rows, dtype=bool)
    if baskets.items.lengths.max() > settings.max_basket:
        fits = _within_cap(baskets, rows[ITEM].filter(is_distinct), settings.max_basket)
    baskets = keep_rows(baskets, fits, f"go past {settings.max_basket:,} items in a basket (data.max_basket)", dropped)
    return replace(baskets, times=baskets.for_each_row(baskets.last_times))


def tidy_histories(
    rows: pl.DataFrame, key: str, numbers: Numbers, settings: DataSettings, dropped: Counter[str]
) -> Groups:
    """The latest events, repeats of an item included."""
    groups = _grouped(rows, key, numbers, settings.max_items)
    if TIME in rows:
        is_first = is_first_delivery(groups.items.offsets, groups.times, lambda: numbers)
        groups = keep_rows(groups, is_first, "repeat an earlier row's item and time", dropped)
    most, setting = settings.max_history, "data.max_history"
    if settings.follows_mdn:
        most, setting = settings.last_events, "data.last_events"
        is_long = groups.for_each_row(groups.items.lengths >= most)
        groups = keep_rows(groups, is_long, f"belong to a history of fewer than {most:,} events ({setting})", dropped)
    longer = np.flatnonzero(groups.items.lengths > most)
    is_late = np.ones(groups.rows, dtype=bool)
    is_late[Ragged.ranges(groups.items.offsets[longer], groups.items.lengths[longer] - most).values] = False
    return keep_rows(groups, is_late, f"come before a history's last {most:,} events ({setting})", dropped)


def keep_rows(groups: Groups, mask: Mask, reason: str, dropped: Counter[str]) -> Groups:
    kept = groups.keep(mask)
    dropped[reason] += groups.rows - kept.rows
    return kept


def _grouped(rows: pl.DataFrame, key: str, numbers: Numbers, most_items: int) -> Groups:
    """From rows that are in order, and their items' numbers, which count on from one partition to the next."""
    check_catalog(int(numbers.max()) + 1, most_items)
    offsets = run_offsets(rows[key])
    times = times_of(rows) if TIME in rows else np.arange(len(rows))
    return Groups(Ragged(cast(Ints, numbers), offsets), times, rows[HASH].to_numpy()[offsets[:-1]])


def _within_cap(baskets: Groups, ids: pl.Series, most: int) -> Mask:
    large = np.flatnonzero(baskets.items.lengths > most)
    rows = Ragged.ranges(baskets.items.offsets[large], baskets.items.lengths[large])
    items = ids.gather(rows.values)
    # Among items of one instant the hash chooses, so that the file's row order cannot.
    ranks = pl.DataFrame({TIME: baskets.times[rows.values], "tie": stable_hash(items), ITEM: items})
    ranked = ranks.with_columns(basket=-rows.rows, row=rows.values).sort("basket", *ranks.columns, descending=True)
    fits = np.ones(baskets.rows, dtype=bool)
    fits[ranked["row"].to_numpy()[rows.positions >= most]] = False
    return fits
