"""A return cancels the purchase that it returns: that of its own order, or else its customer's latest before it.

So does a later row that gives the same line of an order a status such as refunded.
"""

from collections import Counter
from functools import partial

import polars as pl

from distrec.data.preparing.executor import Executor
from distrec.data.preparing.hashing import HASH
from distrec.data.preparing.purchase_rules import IS_UNDONE, UNITS
from distrec.data.preparing.spill import Partition, Spill, partitions
from distrec.data.schema import BASKET, ITEM, QUANTITY, TIME, USABLE, USER
from distrec.runtime.artifacts import Draft

_ROW, _WHEN, _LEFT = "row", "when", "left"
_NOTHING = 1e-4  # of a unit, which sums of weights may leave over


def cancel_returned(
    spills: dict[str, list[Spill]], key: str, shard_rows: int, dropped: Counter[str], executor: Executor
) -> None:
    """Rewrites the `spills`. Customers' returns are settled first, and then taken out of their baskets."""
    columns = Partition.of(spills[key][:1], 0, len(spills[key][0].bounds) - 1).read().drop(HASH).columns
    for role in (role for role in (USER, BASKET) if role in spills):
        work = partial(_cancel, role, columns if role != key else None, executor.scratch)
        done = list(executor.map(work, enumerate(partitions(spills[role], shard_rows))))
        spills[role] = [rewritten for rewritten, _, _ in done]
        spills[key] += [spill for _, for_baskets, _ in done for spill in for_baskets]
        if role == key:
            dropped["were returned later (data.drop_returns)"] += sum(cancelled for _, _, cancelled in done)


def _cancel(
    role: str, basket_columns: list[str] | None, scratch: Draft, task: tuple[int, Partition]
) -> tuple[Spill, list[Spill], int]:
    number, partition = task
    rows = partition.read().drop(HASH)
    kept, for_baskets = without_returned(rows, role), []
    if basket_columns and UNITS in rows:
        taken = kept.with_columns(pl.col(UNITS) - rows[UNITS], pl.lit(False).alias(USABLE)).filter(pl.col(UNITS) < 0)
        if len(returns := taken.select(basket_columns).drop_nulls(BASKET)):
            for_baskets.append(Spill.write(scratch.file(f"returns-{number}.arrow"), returns, BASKET))
    cancelled = int((rows[USABLE] & ~kept[USABLE]).sum())
    return Spill.write(scratch.file(f"kept-{role}-{number}.arrow"), kept, role), for_baskets, cancelled


def without_returned(rows: pl.DataFrame, owner: str) -> pl.DataFrame:
    """With the units that each purchase's owner kept. One that was all returned, or undone, is no longer USABLE."""
    if IS_UNDONE in rows:
        undone = rows.filter(IS_UNDONE).group_by(BASKET, ITEM).agg(pl.max(TIME).alias(_WHEN))
        when = rows.select(BASKET, ITEM).join(undone, on=[BASKET, ITEM], how="left", maintain_order="left")[_WHEN]
        rows = rows.with_columns(pl.col(USABLE) & (pl.col(TIME) >= when).fill_null(True))
    if UNITS not in rows:
        return rows
    places, left = _units_left(rows, owner)
    return rows.with_columns(
        rows[USABLE].clone().scatter(places.filter(left < _NOTHING), False),
        *(
            rows[name].clone().scatter(places, left.cast(rows[name].dtype))
            for name in (UNITS, QUANTITY)
            if name in rows
        ),
    )


def _units_left(rows: pl.DataFrame, owner: str) -> pl.DataFrame:
    """The place of each purchase from which something was returned, and its units that were kept."""
    pair, units = [owner, ITEM], pl.col(UNITS)
    rows = rows.with_row_index(_ROW).join(rows.filter(units < 0).select(pair), on=pair, how="semi").filter(units != 0)
    when = pl.col(TIME).to_physical().fill_null(strategy="max") if TIME in rows else pl.col(_ROW)
    rows = rows.with_columns(when.alias(_WHEN))
    if BASKET in rows:  # a return that names its order goes right after it
        bought = pl.col(_WHEN).filter(units > 0).max().over(list({*pair, BASKET}))
        is_named = (units < 0) & pl.col(BASKET).is_not_null()
        rows = rows.with_columns(pl.when(is_named).then(bought).fill_null(pl.col(_WHEN)).alias(_WHEN))
    # From the latest row back, a purchase keeps what the returns after it have not taken: a running sum's new high.
    rows = rows.sort(_WHEN, units < 0, _ROW, descending=True)
    rows = rows.with_columns(units.cast(pl.Float64).cum_sum().clip(0).cum_max().over(pair).alias(_LEFT))
    rows = rows.with_columns((pl.col(_LEFT) - pl.col(_LEFT).shift(fill_value=0).over(pair)).cast(pl.Float32))
    return rows.filter(pl.col(_LEFT) < units - _NOTHING).select(_ROW, _LEFT)
