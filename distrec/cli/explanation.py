"""One list, and the reasons for it, as `distrec recommend` prints them."""

import polars as pl

from distrec.data.query import Kind
from distrec.data.schema import ITEM, QUERY, RANK, USER
from distrec.recommend.recommender import Recommender
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError

_REASONS_SHOWN = 3


def show_list(
    recommender: Recommender,
    items: list[str],
    user: str | None,
    kind: Kind | None,
    k: int,
    explain: bool,
    console: Console,
) -> None:
    if user is None and (kind or not items):
        raise InputError("--list needs a --user." if kind else "Give some items, or a --user, or both.")
    listed = recommender.recommend([items], k, users=None if user is None else [user], list=kind)
    listed = listed.drop(QUERY, USER, strict=False)
    if (names := recommender._names(listed[ITEM])).count():
        listed = listed.insert_column(2, names.fill_null(""))
    if bars := recommender._published.bars:
        console.say(f"Under the rules that it was published with: {'; '.join(bars)}.")
    if unknown := recommender._unknown(items):
        console.say(f"Unknown to the model, and skipped: {', '.join(unknown)}")
    if user is not None and not recommender._knows_user(user):
        console.say(f"The user {user} is unknown, and gets the anonymous list.")
    reasons = recommender.explain(items, k, user=user, list=kind) if explain else pl.DataFrame()
    if "reason" in reasons and "because" not in reasons:
        listed, reasons = listed.with_columns(reasons["reason"]), reasons.clear()
    if reasons.is_empty():
        console.table(listed.columns, listed.rows())
        return
    of_item = reasons.unique(RANK, maintain_order=True).drop(
        RANK, ITEM, "because", "weight", "contribution", strict=False
    )
    because = (
        _strongest(reasons, "contribution", "+.2f").alias("because (part of the score)")
        if "contribution" in reasons
        else _strongest(reasons, "weight", ".2f").alias("because (weight)")
    )
    table = listed.with_columns(*of_item, because)
    console.table([name.replace("_", " ") for name in table.columns], table.rows())
    attention = reasons.select("because", "weight").unique(maintain_order=True)
    if attention["because"].is_unique().all() and attention["weight"].sum() > 0:  # the same for every listed item
        console.say("")
        console.table(["query item", "attention"], attention.rows())


def _strongest(reasons: pl.DataFrame, column: str, style: str) -> pl.Series:
    """For each listed item, the query items with the largest values in `column`."""
    telling = pl.col(column) != 0
    tops = (
        rows.filter(telling).sort(column, descending=True).head(_REASONS_SHOWN) for rows in reasons.partition_by(RANK)
    )
    return pl.Series(
        [", ".join(f"{item} ({value:{style}})" for item, value in top["because", column].rows()) for top in tops]
    )
