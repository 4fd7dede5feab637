"""`prepare`, `train` and `score` on 10 million items and 100 million events, and on a tenth of each.

python -m benchmarks.scale --out FOLDER    # needs 24 GiB of memory, 30 GB of disk and an hour or two
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from benchmarks.commands import HERE
from benchmarks.synthetic import GROUP_SIZE, write_planted_log

EVENTS_AN_ITEM, QUERIES, CONTEXT, K = 10, 10_000, 3, 10
TRAINING = ["--epochs", "1", "--workers", "1", "--set", "model.dim=64"]


def measured(*arguments: str | Path, checkout: Path = HERE) -> str:
    """Runs a command. Its memory is the proportional set size of all its processes, mapped files included."""
    began, cpu, peak = time.monotonic(), {}, 0
    command = psutil.Popen(
        [sys.executable, "-m", "distrec", *map(str, arguments)],
        stdout=sys.stderr,
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    while command.poll() is None:
        memory = 0
        for process in [command, *command.children(recursive=True)]:
            with suppress(psutil.Error):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                memory += process.memory_full_info().pss
        peak = max(peak, memory)
        with suppress(psutil.TimeoutExpired):
            command.wait(min(max(0.2, (time.monotonic() - began) / 100), 2))
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, arguments)
    return (
        f"| `{arguments[0]}` | {time.monotonic() - began:,.0f} s | {sum(cpu.values()):,.0f} s | {peak / 1e9:.1f} GB |"
    )


def write_queries(log_file: Path, file: Path) -> pl.DataFrame:
    """The first items of some of the log's baskets. Returns each one's planted group."""
    baskets = pl.read_parquet(log_file).group_by("basket", maintain_order=True).agg("item").sample(QUERIES, seed=0)
    queries = baskets.select(pl.col("item").list.head(CONTEXT), query="basket")
    queries.explode("item").write_parquet(file)
    return queries.select("query", group=pl.col("item").list.first() // GROUP_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="finished stages in it are not run again")
    parser.add_argument("--items", type=int, nargs="+", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    for items in arguments.items:
        log, run, queries, lists = (
            arguments.out.resolve() / f"{items}" / name for name in ("log", "run", "q.parquet", "lists")
        )
        files = sorted(log.glob("*.parquet")) or write_planted_log(log, "basket", EVENTS_AN_ITEM * items, items)
        groups = write_queries(files[len(files) // 2], queries)
        print(f"{items:,} items: | Command | Time | CPU time | Peak memory |", flush=True)
        print(measured("prepare", log, "--out", run), flush=True)
        print(measured("train", "--out", run, *TRAINING), flush=True)
        print(measured("score", run, "--queries", queries, "-k", f"{K}", "--workers", "1", "--out", lists), flush=True)
        found = pl.read_parquet(lists / "*.parquet").join(groups, on="query")
        right = (found["item"] // GROUP_SIZE == found["group"]).sum() / (QUERIES * K)
        print(f"{right:.1%} of the listed items are in their query's planted group", flush=True)


if __name__ == "__main__":
    main()
