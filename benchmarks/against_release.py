"""This checkout beside an earlier commit, with no flags, taking turns on one machine.

python -m benchmarks.against_release COMMIT LOG --out FOLDER    # LOG is Parquet with basket, user, item and time

A small job first compiles each checkout's kernels.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from benchmarks.commands import HERE, checkout_of, timed
from benchmarks.split import print_table

_CARTS = """
import statistics, sys, time
import distrec, polars as pl
model, seconds = distrec.load(sys.argv[1]), []
carts = pl.read_parquet(sys.argv[2]).group_by("basket", maintain_order=True).agg("item", pl.first("user")).tail(400)
for items, user in carts["item", "user"].rows():
    began = time.perf_counter()
    model.recommend([items[:10]], 20, users=[user])
    seconds.append(time.perf_counter() - began)
print(1000 * statistics.median(seconds[100:]))
"""


def cart_milliseconds(checkout: Path, run: Path, log: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return float(subprocess.check_output([sys.executable, "-c", _CARTS, run, log], cwd=checkout, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("log", type=lambda text: Path(text).resolve())
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True, help="a new folder")
    parser.add_argument("--workers", action="store_true", help="also `train` on one and on two one-thread workers")
    arguments = parser.parse_args()
    log, out = arguments.log, arguments.out
    checkouts = {"then": checkout_of(arguments.commit, out), "now": HERE}
    rows = pl.read_parquet(log)
    rows.filter(pl.col("user").is_in(rows["user"].unique().sort().head(1000).implode())).write_parquet(
        out / "few.parquet"
    )
    for name, checkout in checkouts.items():
        timed("run", out / "few.parquet", "--out", out / f"few-{name}", checkout=checkout)
    figures, threads = {}, ("--set", "cluster.threads=1", "--workers")
    figures["`run --list next`, s"] = [
        timed("run", log, "--list", "next", "--out", out / name, checkout=at) for name, at in checkouts.items()
    ]
    figures["A known customer's cart, ms"] = [cart_milliseconds(at, out / name, log) for name, at in checkouts.items()]
    table = [[name, f"{now:.3g}", f"{then:.3g}", f"{now / then:.2f}"] for name, (then, now) in figures.items()]
    print_table(["", "Now", f"Release {arguments.commit}", "Ratio"], table)
    if arguments.workers:
        one, two = (timed("train", log, *threads, count, "--out", out / f"workers-{count}") for count in (1, 2))
        print(f"\n`train` takes {one:.0f} s on one worker of one thread, and {two:.0f} s on two.")


if __name__ == "__main__":
    main()
