"""Predicting Deskdrop's likes and bookmarks: from those alone, from all events alike, and with the types told apart.

python -m benchmarks.event_types DATA/deskdrop.parquet

After each of four cuts, the next week's likes and bookmarks are asked for, given the reader's events up to an hour
before each, since nearly every like follows a view of its article. What the reader has liked already is left out.
"""

import argparse
from datetime import timedelta

import polars as pl

import distrec

WANTED, K, NIGHTS = ["LIKE", "BOOKMARK"], 20, 4
WAYS = {
    "likes and bookmarks alone": {"data.events": WANTED},
    "all events alike": {"train.keep_seen": True},
    "types told apart": {"data.predicted_events": WANTED},
}


def hits(log: pl.DataFrame, cut: object, way: str) -> pl.Series:
    """For the first like or bookmark of each article by each reader, in the week after the cut."""
    is_wanted, earlier = pl.col("event").is_in(WANTED), pl.col("time") < pl.col("asked") - timedelta(hours=1)
    firsts = log.filter(is_wanted).unique(["user", "item"], keep="first", maintain_order=True)
    week = firsts.filter(pl.col("time").is_between(cut, cut + timedelta(days=7), "right"))
    cases = week.select("user", target="item", asked="time").with_row_index("query")
    histories = cases.join(log, on="user").filter(earlier).sort("query", "time")
    read = histories.filter(is_wanted) if "data.events" in WAYS[way] else histories
    model = distrec.fit(log.filter(pl.col("time") <= cut), settings=WAYS[way] | {"train.customers": False})
    queries = pl.concat([read.select("query", "item", "time", "event"), cases.select("query")], how="diagonal")
    liked = histories.filter(is_wanted).select("query", "item")
    lists = model.recommend(queries, K, keep_seen=True, deny=liked)
    found = cases.join(lists, left_on=["query", "target"], right_on=["query", "item"], how="left")
    return found.sort("query")["rank"].is_not_null()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    log = pl.read_parquet(parser.parse_args().log).drop("session").sort("time", maintain_order=True)
    cuts = [log["time"].quantile(0.8 + 0.2 * night / NIGHTS, "lower") for night in range(NIGHTS)]
    found = {way: pl.concat([hits(log, cut, way) for cut in cuts]).cast(int).to_numpy() for way in WAYS}
    for way, each in found.items():
        gap = found["types told apart"] - each
        margin = 2 * gap.std() / len(gap) ** 0.5
        print(f"| {way} | {each.mean():.4f} | {gap.mean():+.4f} ± {margin:.4f} | {len(gap):,} cases |")


if __name__ == "__main__":
    main()
