"""Time, memory and recall of `train` and of a list for every customer, in a shop with planted tastes.

python -m benchmarks.many_customers --out FOLDER [--against COMMIT]

The log's last 2% is held out, and the truth is each known customer's first basket there.
"""

import argparse
from pathlib import Path

import polars as pl

from benchmarks.commands import HERE, checkout_of, measured
from benchmarks.split import print_table
from benchmarks.synthetic import planted_shop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True, help="a new folder")
    parser.add_argument("--customers", type=int, default=500_000, help="with twice as many items")
    parser.add_argument("--against", help="an earlier commit, which does the same work afterwards")
    arguments = parser.parse_args()
    (out := arguments.out).mkdir(parents=True)
    rows = planted_shop(2 * arguments.customers)
    is_late = pl.col("time") > rows["time"].quantile(0.98)
    rows.filter(~is_late).write_parquet(log := out / "log.parquet")
    truth = rows.filter(is_late).join(rows.filter(~is_late), on="user", how="semi")
    truth = truth.filter(pl.col("basket") == pl.col("basket").min().over("user")).select("item", query="user")
    del rows
    earlier = {arguments.against: checkout_of(arguments.against, out)} if arguments.against else {}
    table = []
    for name, checkout in ({"distrec": HERE} | earlier).items():
        run, lists = out / f"run-{name}", out / f"lists-{name}"
        commands = ("train", log, "--out", run), ("score", run, "--list", "next", "--out", lists)
        costs = ["{:,.0f} s, {:.1f} GB".format(*measured(*each, checkout=checkout)) for each in commands]
        found = truth.join(pl.read_parquet(lists / "*.parquet").cast(dict(truth.schema)), on=["query", "item"])
        table.append([name, *costs, f"{len(found) / len(truth):.3f}"])
    print_table([f"{arguments.customers:,} customers", "`train`", "`score`", "Recall@20 of `next`"], table)


if __name__ == "__main__":
    main()
