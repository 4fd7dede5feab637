"""Ways to cut a log into a split's tables. A protocol also cuts its own `train`, which gives a split to tune on."""

from collections.abc import Callable
from datetime import timedelta

import numpy as np
import polars as pl

Tables = dict[str, pl.DataFrame]  # by file name
Protocol = Callable[[pl.DataFrame], Tables]


def missing_item(log: pl.DataFrame, baskets: int) -> Tables:
    """The ATEM paper's: each item of some baskets of the last 30 days, given the rest. Later baskets train too."""
    recent = log.filter(pl.col("time") > pl.col("time").max() - timedelta(days=30))
    train, held_out = _hold_out(log, recent["basket"], baskets)
    cases = held_out.select("basket", target="item").with_row_index("query")
    rest = cases.join(held_out, on="basket").remove(pl.col("item") == pl.col("target")).sort("query", "item")
    return {"train": train, "queries": rest.select("query", "item"), "truth": cases.select("query", item="target")}


def next_events(log: pl.DataFrame, users: int, past: int = 13, future: int = 2) -> Tables:
    """The MDN paper's: the last events of users whom training never sees. Each user's rows are in time order."""
    train, held_out = _hold_out(log, log["user"], users)
    events = held_out.with_columns(query=pl.col("user").rank("dense") - 1).group_by("query", maintain_order=True)
    last = events.tail(past + future).group_by("query", maintain_order=True)
    queries, truth = last.head(past), last.tail(future).select("query", "item").unique(maintain_order=True)
    return {"train": train, "queries": queries.select("query", "item", "time"), "truth": truth}


def a_night(log: pl.DataFrame, task: str, back: int = 0, customers: int = 3000, days: int = 14) -> Tables:
    """Train on all before a date, and ask for some known customers' first baskets after it.

    `next` wants the whole basket, `new` what they never bought, and `cart` each item given the rest. The night is
    `back` fortnights before the last.
    """
    log = log.filter(pl.col("time") <= pl.max("time") - timedelta(days=days * back))
    train = log.filter(pl.col("time") <= pl.col("time").max() - timedelta(days=days))
    later = log.filter(pl.col("time") > train["time"].max()).join(train, on="user", how="semi")
    firsts = later.sort("time", "basket").group_by("user").agg(pl.first("basket"))
    bought = later.join(firsts, on=["user", "basket"]).select("user", "item").unique()
    if task == "new":
        bought = bought.join(train, on=["user", "item"], how="anti")
    elif task == "cart":
        bought, customers = bought.filter(pl.len().over("user").is_between(2, 50)), customers // 2
    bought = bought.filter(pl.col("user").is_in(_drawn(bought["user"], customers).implode())).sort("user", "item")
    if task != "cart":
        return {"train": train, "truth": bought.select(query="user", item="item")}
    cases = bought.select("user", target="item").with_row_index("query")
    rest = cases.join(bought, on="user").remove(pl.col("item") == pl.col("target")).sort("query", "item")
    return {"train": train, "queries": rest.drop("target"), "truth": cases.select("query", item="target")}


def leave_one_out(log: pl.DataFrame) -> Tables:
    """As in papers on sequence models: each user's last item is the target, and the one before is never trained on."""
    from_end, asked = pl.int_range(pl.len()).reverse().over("user"), {"query": "user", "item": "item"}
    queries, truth = (log.filter(each).select(**asked) for each in (from_end > 0, from_end == 0))
    return {"train": log.filter(from_end > 1), "queries": queries, "truth": truth}


def withheld_items(log: pl.DataFrame, items: pl.Series, share: float = 0.15) -> Tables:
    """Some items lose all their events. Users who ended on one are asked for it, among such items."""
    withheld = items.filter(np.random.default_rng(0).random(len(items)) < share).to_frame()
    train = log.join(withheld, on="item", how="anti", maintain_order="left")
    truth = log.group_by("user").last().join(withheld, on="item").join(train, on="user", how="semi")
    queries = train.join(truth, on="user", how="semi", maintain_order="left")
    named = {"queries": queries.rename({"user": "query"}), "truth": truth.rename({"user": "query"})}
    return {"train": train, "allow": withheld} | named


def _drawn(among: pl.Series, count: int) -> pl.Series:
    ids = among.unique().sort()
    return ids[np.random.default_rng(0).permutation(len(ids))].head(count)


def _hold_out(log: pl.DataFrame, among: pl.Series, most: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The log less the rows of a random fifth of some baskets or users, and those rows."""
    is_drawn = log[among.name].is_in(_drawn(among, min(most, among.n_unique() // 5)).implode())
    return log.filter(~is_drawn), log.filter(is_drawn)
