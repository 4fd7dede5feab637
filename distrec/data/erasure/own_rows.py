"""Finding customers' baskets or histories in the shards, which name nobody. A row is known by its items and its time.

Where several rows could be a customer's and nothing tells them apart, all are taken.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.preparing.ordering import is_first_within
from distrec.data.purchases import SLICE, Purchases
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.schema import BASKETS, SLICES, TIME
from distrec.data.shards import Shard

_GROUP, _SIGNATURE, _SHARD, _ROW, _LENGTH, _GAP = "group", "signature", "shard", "row", "length", "gap"


class _Wanted(NamedTuple):
    groups: Ragged  # each has at most one row of its own
    times: Ints  # at which they end, or zero
    by_set: bool  # else a row must be a run of a group's items, repeats included


def own_rows(log: Prepared, events: Ragged, purchases: Purchases | None) -> list[Mask]:
    """For each shard of all slices. `events` has each customer's items, oldest first."""
    shards, data = log.shards(*SLICES), log.manifest["settings"]["data"]
    wanted, are_baskets = _wanted(log, events, purchases), log.unit == BASKETS
    cap = data["max_basket" if are_baskets else "max_history"]
    is_cut_unknown = are_baskets and not wanted.by_set and "basket" in log.manifest["log"]["columns"]
    found = []
    for number, shard in enumerate(shards):
        rows, times = shard.read().items, shard.times()
        signatures = _signatures(rows.distinct() if wanted.by_set and not are_baskets else rows)
        ends = {_ROW: np.arange(len(rows)), _LENGTH: rows.lengths, TIME: times.values[times.offsets[1:] - 1]}
        table = pl.DataFrame(ends | {_SIGNATURE: signatures}).filter(~shard.continued())
        probes = _runs(events, np.unique(rows.lengths)) if is_cut_unknown else _probes(wanted, are_baskets)
        pairs = [table.join(each, on=_SIGNATURE) for each in probes]
        pairs.append(table.join(_capped(rows, wanted.groups, cap), on=_ROW))
        found += [each.select(_GROUP, _ROW, _LENGTH, TIME, pl.lit(number).alias(_SHARD)) for each in pairs]
    pairs_found = pl.concat(found)
    if not is_cut_unknown:
        gaps = np.abs(pairs_found[TIME].to_numpy() - wanted.times[pairs_found[_GROUP].to_numpy()])
        nearness = pl.lit(gaps * wanted.times.any()) if wanted.by_set else -pl.col(_LENGTH)
        pairs_found = pairs_found.with_columns(nearness.alias(_GAP)).filter(pl.col(_GAP) == pl.min(_GAP).over(_GROUP))
    masks = [np.zeros(len(shard.continued()), dtype=bool) for shard in shards]
    for (number,), each in pairs_found.group_by(_SHARD):
        masks[number][each[_ROW].to_numpy()] = True
    return masks if are_baskets else _with_beginnings(shards, masks)


def _wanted(log: Prepared, events: Ragged, purchases: Purchases | None) -> _Wanted:
    timeline = log.timeline
    if purchases is None or not timeline or not (log.unit == BASKETS or timeline.has_clock):
        return _Wanted(events, np.zeros(len(events), dtype=np.int64), by_set=False)
    bought = purchases.bought
    groups = bought.items.keep(bought[SLICE] >= 0) if log.unit != BASKETS else bought.items
    if log.unit == BASKETS and log.manifest["purchases"]["has_basket_ids"]:
        groups = Ragged(groups.values, bought.baskets.offsets, groups.columns)
    elif log.unit == BASKETS:  # a customer is one basket, which ends with the last item that is new to it
        groups = groups.keep(is_first_within(groups.offsets, groups.values))
    groups = groups.take(np.flatnonzero(groups.keep(groups.columns[SLICE] >= 0).lengths))
    return _Wanted(groups, groups.columns[TIME][groups.offsets[1:] - 1] * timeline.has_clock, by_set=True)


def _probes(wanted: _Wanted, are_baskets: bool) -> list[pl.DataFrame]:
    """Without times, a history may be any ending of its customer's events."""
    groups = wanted.groups.distinct() if wanted.by_set or are_baskets else wanted.groups
    if wanted.by_set:
        return [pl.DataFrame({_GROUP: np.arange(len(groups)), _SIGNATURE: _signatures(groups)})]
    sums = _sums(groups.values)
    return [pl.DataFrame({_GROUP: groups.rows, _SIGNATURE: sums[groups.offsets[1:]][groups.rows] - sums[:-1]})]


def _runs(events: Ragged, lengths: Ints) -> Iterator[pl.DataFrame]:
    """Where no purchases say which events made a basket, any run of them may have."""
    sums, left = _sums(events.values), events.lengths[events.rows] - events.positions
    for length in lengths:
        starts = np.flatnonzero(left >= length)
        yield pl.DataFrame({_GROUP: events.rows[starts], _SIGNATURE: sums[starts + length] - sums[starts]})


def _capped(rows: Ragged, groups: Ragged, cap: int) -> pl.DataFrame:
    """A row that was cut short holds only some of its group's items."""
    full, pairs = np.flatnonzero(rows.lengths == cap), []
    held = [set(each) for each in rows.take(full).to_lists()]
    for group in np.flatnonzero(groups.lengths > cap // 2) if held else ():  # purchases hold no repeats in a basket
        own = set(groups[group : group + 1].values.tolist())
        pairs += [(int(group), int(row)) for row, each in zip(full, held, strict=True) if each <= own]
    return pl.DataFrame(pairs, {_GROUP: pl.Int64, _ROW: pl.Int64}, orient="row")


def _with_beginnings(shards: Sequence[Shard], masks: list[Mask]) -> list[Mask]:
    """A history that crosses a cut is also in the earlier slices, as far as it went there."""

    def timed(shard: Shard, rows: Mask) -> Ragged:
        items, times = (each.take(np.flatnonzero(rows)) for each in (shard.read().items, shard.times()))
        return Ragged(_mixed(items.values) + times.values, items.offsets)

    own = Ragged.stack([*map(timed, shards, masks)])
    sums = _sums(own.values)
    beginnings = sums[1:] - sums[own.offsets[:-1]][own.rows]
    for shard, mask in zip(shards, masks, strict=True):
        continued = shard.continued()
        mask[continued] = np.isin(_signatures(timed(shard, continued)), beginnings)
    return masks


def _signatures(rows: Ragged) -> Ints:
    """A hash of each row's values, in any order."""
    return np.diff(_sums(rows.values)[rows.offsets])


def _sums(values: Ints) -> Ints:
    return np.append(0, _mixed(values).cumsum())


def _mixed(values: Ints) -> Ints:
    mixed = (values + np.int64(1)) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x3C79AC492BA7B653
    return mixed ^ (mixed >> 32)
