"""The step of `prepare` that writes, for each partition of the users, their queries and their purchases."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from distrec.data.event_types import EventTypes, event_columns
from distrec.data.prepared import ALL_ITEMS, PURCHASES_PREFIX, USERS_PREFIX
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.hashing import HASH, run_begins, run_offsets, stable_hash
from distrec.data.preparing.numbering import Numbering, new_numbering
from distrec.data.preparing.ordering import in_order, is_first_within, times_of
from distrec.data.preparing.positions import basket_by_basket, times_are_positions
from distrec.data.preparing.slices import Cuts
from distrec.data.preparing.spill import Partition
from distrec.data.preparing.window import DAY
from distrec.data.purchase_shards import PurchaseShard
from distrec.data.purchases import SLICE, Purchases, Timeline
from distrec.data.query_files import queries_by, write_query_file
from distrec.data.ragged import Ints, Ragged
from distrec.data.reading.id_repairs import JOINT
from distrec.data.schema import (
    BASKET,
    BASKETS,
    EVENT,
    ITEM,
    PRICE,
    QUANTITY,
    TEST,
    TIME,
    USABLE,
    USER,
    VALIDATION,
    WEIGHT,
)
from distrec.data.vocabulary import Vocabulary
from distrec.runtime.artifacts import Draft

_PERIODS_IN_A_LOG = 12  # at least
_CUSTOMER, _START, _LENGTH, _LOOSE, _FIRST_TIME = "customer", "start", "length", "loose", "first time"


@dataclass(frozen=True)
class CustomerPlan:
    key: str
    unit: str
    draft: Draft
    cuts: Cuts | None  # None under a paper's protocol, which has no night to replay
    cut_by_time: bool
    positions_in_baskets: bool
    span: tuple[int, int] | None  # the times that are learned from
    outliers: Sequence[Any]
    types: EventTypes | None
    maybe_guests: Any  # a user whose history may be many people's, and so is kept from every list

    def read(self, partition: Partition) -> pl.DataFrame:
        rows = partition.read()
        return in_order(basket_by_basket(rows) if self.positions_in_baskets else rows, USER)


class _Summary(NamedTuple):
    name: str
    first_hash: int
    counts: dict[str, int]
    first_time: int
    cuts: list[int]  # validation, test and the end
    usual_gap: float  # between a customer's baskets


def write_customers(plan: CustomerPlan, parts: Sequence[Partition], executor: Executor) -> dict[str, Any] | None:
    """Returns what the manifest says of the purchases."""
    if not parts:
        return None
    sample = plan.read(parts[0])
    has_clock = plan.cut_by_time and not times_are_positions(sample, USER)  # as each customer's order numbers are
    day = DAY if has_clock and sample.schema[TIME] == pl.Datetime else None
    shares = executor.shares(list(enumerate(parts)))
    if not (summaries := list(chain.from_iterable(executor.map(partial(_write, plan, has_clock), shares)))):
        return None
    first = min(each.first_time for each in summaries)
    validation, test, end = (max(first - 1, *times) for times in zip(*(each.cuts for each in summaries), strict=True))
    period = _period(end - first, summaries[0].usual_gap, day) if has_clock else 1
    return {
        "timeline": asdict(Timeline(first, validation, test, end, period, day, has_clock)),
        "shards": {each.name: each.first_hash for each in summaries},
        "has_basket_ids": BASKET in sample,
    } | {name: sum(each.counts[name] for each in summaries) for name in summaries[0].counts}


def _period(span: int, usual_gap: float, day: int | None) -> int:
    """About half of a customer's wait for the next basket, in whole weeks, since shops keep to those."""
    longest = max(span // _PERIODS_IN_A_LOG, 1)
    if day is None or longest < day:
        return longest
    weeks = min(max(round(usual_gap / (14 * day)), 1), longest // (7 * day))
    return weeks * 7 * day or longest // day * day


def _write(plan: CustomerPlan, has_clock: bool, share: Sequence[tuple[int, Partition]]) -> list[_Summary]:
    ids, summaries = Vocabulary.read(plan.draft.file(ALL_ITEMS)).ids, []
    numbering = new_numbering(ids.dtype)
    numbering.number(ids)
    for index, partition in share:
        rows = plan.read(partition)
        if plan.maybe_guests is not None and (rows := rows.filter(pl.col(USER) != plan.maybe_guests)).is_empty():
            continue
        write_query_file(queries_by(USER, rows), plan.draft, USERS_PREFIX, index)
        if plan.cuts:
            shard, name = _shard(plan, has_clock, rows, numbering, len(ids)), f"{PURCHASES_PREFIX}{index:05}.arrow"
            shard.write(plan.draft.file(name))
            summaries.append(_summary(name, shard, plan.cuts, has_clock))
    return summaries


def _shard(plan: CustomerPlan, has_clock: bool, rows: pl.DataFrame, numbering: Numbering, items: int) -> PurchaseShard:
    offsets, runs = run_offsets(rows[USER]), _runs(plan, rows)
    order = Ragged.ranges(runs[_START].to_numpy(), runs[_LENGTH].to_numpy())
    codes, usable = numbering.number(rows[ITEM]), rows[USABLE].to_numpy()
    columns = {name: rows[name].cast(pl.Float32).to_numpy() for name in (PRICE, QUANTITY) if name in rows}
    columns |= {name: each for name, each in event_columns(rows, plan.types).items() if name != WEIGHT}
    of_baskets = {name: runs[name].to_numpy().repeat(order.lengths) for name in (TIME, BASKET, SLICE)}
    of_baskets[SLICE][~_is_learned_from(plan, rows)[order.values]] = -1
    events = Ragged(cast(Ints, codes), offsets, columns | {USABLE: usable}).rearranged(order.values)
    every = Purchases(events.with_columns(of_baskets))
    kinds = events.columns.get(EVENT, 0) * events.columns[USABLE] + events.columns[USABLE].astype(np.int64)
    purchases = every.keep(
        is_first_within(every.baskets.offsets, (kinds << 32) + events.values) & (events.values < items)
    )
    if not has_clock:
        purchases = purchases.counted_back()
    return PurchaseShard(rows[USER].gather(offsets[:-1]), rows[HASH].to_numpy()[offsets[:-1]], purchases)


def _runs(plan: CustomerPlan, rows: pl.DataFrame) -> pl.DataFrame:
    """The runs of rows that share a basket, in a new order that keeps each basket whole, with its last time.

    Rows with no basket id make a basket if they share a time.
    """
    assert plan.cuts
    times = pl.Series(TIME, times_of(rows) if TIME in rows else np.zeros(len(rows), dtype=np.int64))
    ids = rows[BASKET] if BASKET in rows else pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
    loose = pl.select(pl.when(ids.is_null()).then(times if TIME in rows else pl.int_range(len(rows)))).to_series()
    begins = run_begins(rows[USER])
    table = pl.DataFrame({_CUSTOMER: begins.cumsum(), BASKET: ids, _LOOSE: loose})
    for column in (ids, loose):
        begins[1:] |= column[1:].ne_missing(column[:-1]).to_numpy()
    starts = np.flatnonzero(begins)
    lengths, same = np.diff(starts, append=len(rows)), [_CUSTOMER, BASKET, _LOOSE]
    runs = table[starts].with_columns(
        pl.Series(_START, starts), pl.Series(_LENGTH, lengths), times.gather(starts + lengths - 1),
        times.gather(starts).alias(_FIRST_TIME), rows[HASH].gather(starts),
    )  # fmt: skip
    runs = runs.with_columns(pl.max(TIME).over(same), pl.min(_FIRST_TIME).over(same))

    deciding = _FIRST_TIME if plan.unit != BASKETS else TIME if plan.key == BASKET else pl.max(TIME).over(_CUSTOMER)
    moments = runs.select(deciding).to_series().to_numpy() * plan.cut_by_time
    hashes = stable_hash(runs[BASKET].cast(pl.String).fill_null("")) if plan.key == BASKET else runs[HASH].to_numpy()
    runs = runs.with_columns(pl.Series(SLICE, plan.cuts.slice_of(moments, hashes)))

    # Order numbers say which basket came first. With other ids and no times, the file does.
    numbers = runs[BASKET].str.split_exact(JOINT, 0).struct[0] if ids.dtype == pl.String else runs[BASKET]
    numbers = numbers.cast(pl.Int64, strict=False)
    are_numbers = numbers.null_count() == runs[BASKET].null_count() < len(runs)
    tie = pl.lit(numbers) if are_numbers else pl.col(BASKET) if TIME in rows else pl.min(_START).over(same)
    runs = runs.sort(_CUSTOMER, TIME, tie, _LOOSE, BASKET, _START)
    return runs.with_columns(pl.struct(same).rle_id().cast(pl.Int32).alias(BASKET))


def _is_learned_from(plan: CustomerPlan, rows: pl.DataFrame) -> np.ndarray:
    is_learned = ~rows[USER].is_in(list(plan.outliers)) if plan.outliers else rows[USER].is_not_null()
    if plan.span:
        is_learned &= rows[TIME].to_physical().is_between(*plan.span, closed="left").fill_null(False)
    return is_learned.to_numpy()


def _summary(name: str, shard: PurchaseShard, cuts: Cuts, has_clock: bool) -> _Summary:
    bought = shard.purchases.keep(shard.purchases[USABLE] & (shard.purchases[SLICE] >= 0))
    starts, lowest = bought.baskets.offsets[:-1], np.iinfo(np.int64).min
    times, is_later = bought[TIME][starts], bought.items.positions[starts] > 0
    ends = [-1, 0, 1]  # each customer's last two baskets stand for the validation and test slices
    if has_clock:
        test = cuts.firsts.get(TEST, (cuts.last_time + 1,))[0]
        ends = [cuts.firsts.get(VALIDATION, (test,))[0], test, cuts.last_time + 1]
    gaps = np.diff(times)[is_later[1:]]
    counts = {
        "customers": int(np.count_nonzero(bought.items.lengths)),
        "baskets": len(starts),
        "events": len(bought.items.values),
        "later_events": int(bought.baskets.lengths[is_later].sum()),
        "repeats": len(bought.items.values) - len(bought.items.distinct().values),
    }
    found = [int(times.max(where=times < end, initial=lowest)) for end in ends]
    first = int(times.min(initial=max(cuts.last_time, 0)))
    return _Summary(name, int(shard.hashes[0]), counts, first, found, float(np.median(gaps)) if len(gaps) else 0.0)
