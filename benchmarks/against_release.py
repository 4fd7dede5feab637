"""This checkout beside an earlier commit, with no flags, taking turns on one machine.

python -m benchmarks.against_release COMMIT LOG --out FOLDER    # LOG is Parquet with basket, user, item and time

`run` is the whole job, `workers` is `train` on one and on two one-thread workers, and `cart` is a known customer's
cart in process. A small job first compiles each checkout's kernels.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from benchmarks.commands import HERE, checkout_of, timed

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
    parser.add_argument("--work", nargs="+", choices=["run", "workers", "cart"], default=["run", "cart", "workers"])
    arguments = parser.parse_args()
    log, out, work = arguments.log, arguments.out, arguments.work
    checkouts = {"then": checkout_of(arguments.commit, out), "now": HERE}
    rows = pl.read_parquet(log)
    rows.filter(pl.col("user").is_in(rows["user"].unique().sort().head(1000).implode())).write_parquet(
        out / "few.parquet"
    )
    for name, checkout in checkouts.items():
        timed("run", out / "few.parquet", "--out", out / f"few-{name}", checkout=checkout)
    if "run" in work or "cart" in work:
        then, now = (
            timed("run", log, "--list", "next", "--out", out / name, checkout=at) for name, at in checkouts.items()
        )
        print(f"run: {now:.0f} s against {then:.0f} s, which is {now / then:.2f} of the time", flush=True)
    if "cart" in work:
        then, now = (cart_milliseconds(at, out / name, log) for name, at in checkouts.items())
        print(f"a known customer's cart: {now:.1f} ms against {then:.1f} ms, which is {now / then:.2f}", flush=True)
    if "workers" in work:
        flags = "--set", "cluster.threads=1", "--workers"
        one, two = (timed("train", log, *flags, count, "--out", out / f"workers-{count}") for count in (1, 2))
        print(f"train: {one:.0f} s on one worker and {two:.0f} s on two, which is {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()
