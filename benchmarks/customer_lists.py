"""Nights in real shops: known customers' lists from distrec with no settings, beside tuned libraries and counting.

python -m benchmarks.customer_lists DATA --out FOLDER --rectools PYTHON    # DATA holds tafeng.csv.gz

PYTHON is that of an environment with `rectools[catboost] polars "pyarrow<21"`. The libraries are tuned on the
fortnight before the first that is tested. The rivals' settings and figures are kept in `--rivals`, and reused.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import logs, protocols
from benchmarks.commands import HERE, scored, timed
from benchmarks.rivals.counting import Counting
from benchmarks.split import Split, pair, print_table

SHOPS = {"Complete Journey": ("journey", logs.journey_sales, 1), "Ta-Feng": ("tafeng", logs.tafeng_sales, 3)}
TASKS = {"next": ["--list", "next"], "new": [], "cart": []}
TIMED = "tafeng", 0, "next"
LIBRARIES = {"als": "`implicit` ALS", "bm25": "`implicit` BM25", "two-stage": "RecTools"}  # which reads their settings


def kept(file: Path, measure: Callable[[], Any]) -> Any:
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def by_library(python: str, method: str, task: str, split: Split, tuning: Split) -> tuple[tuple[float, float], float]:
    """Its figures, and its seconds from the log to every customer's list."""
    command = [python if method == "two-stage" else sys.executable, "-Wignore", "-m", "benchmarks.rivals.libraries"]
    run = partial(subprocess.run, cwd=HERE, check=True, stdout=sys.stderr)
    run([*command, "tune", method, task, tuning.folder, tuning.folder.parent])
    began = time.monotonic()
    run([*command, "lists", method, task, split.folder, tuning.folder.parent])
    seconds = time.monotonic() - began
    return split.judge(pl.read_parquet(split.folder / f"{method}.parquet")), seconds


def by_counting(split: Split, task: str) -> tuple[float, float]:
    return max(Counting(split).best(task).values())


def refreshing(log: pl.DataFrame, split: Split, run: Path) -> float:
    """The seconds from a log with one more day to every customer's list."""
    tomorrow = pl.read_parquet(split.log)["time"].max() + timedelta(days=1)
    log.filter(pl.col("time") <= tomorrow).write_parquet(newer := run.with_name("newer.parquet"))
    return timed("refresh", run, newer, *TASKS["next"], "--out", run.with_name("refreshed"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the logs")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--rectools", required=True, metavar="PYTHON")
    parser.add_argument("--rivals", type=lambda text: Path(text).resolve(), help="(default: FOLDER/rivals)")
    arguments, rows, times = parser.parse_args(), [], []
    for title, (shop, read, fortnights) in SHOPS.items():
        (log, _), rivals = read(arguments.data), (arguments.rivals or arguments.out / "rivals") / shop
        for back in range(fortnights):
            folder, name = arguments.out / f"{shop}-{back}", title + f", fortnight {3 - back}" * (fortnights > 1)
            tasks = [each for each in TASKS if each != "cart" or not back]
            splits = {each: Split.write(folder / each, protocols.a_night(log, each, back)) for each in tasks}
            training = timed("train", splits["next"].log, "--out", folder / "run")
            for task, split in splits.items():
                lists, scoring = scored(split, folder / "run", folder / f"lists-{task}", *TASKS[task])
                tuning = Split.write(rivals / task, protocols.a_night(log, task, fortnights))
                theirs = [
                    kept(
                        rivals / f"{back}-{task}-{each}",
                        partial(by_library, arguments.rectools, each, task, split, tuning),
                    )
                    for each in LIBRARIES
                    if task != "cart"
                ]
                counted = kept(rivals / f"{back}-{task}-counting", partial(by_counting, split, task))
                libraries = [pair(each) for each, _ in theirs] or [""] * len(LIBRARIES)
                rows.append([f"{name}, `{task}`", pair(split.judge(lists)), pair(counted), *libraries])
                if (shop, back, task) == TIMED:
                    ours = training + scoring, refreshing(log, split, folder / "run")
                    times.append([title, *(f"{each:.0f} s" for each in (*ours, *(each for _, each in theirs)))])
    print_table(["Recall@20 / nDCG@20", "distrec", "Best counting", *LIBRARIES.values()], rows)
    print_table(["From the log to every `next` list", "distrec", "`refresh`, a day later", *LIBRARIES.values()], times)


if __name__ == "__main__":
    main()
