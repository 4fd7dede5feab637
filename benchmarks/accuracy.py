"""Anonymous queries: `distrec train` and `score` with no settings, beside classic methods that are tuned.

python -m benchmarks.accuracy DATA --out FOLDER    # DATA holds tafeng.csv.gz and globo.parquet
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks import logs, protocols
from benchmarks.commands import train_and_score
from benchmarks.rivals.classic import FOR_BASKETS, FOR_HISTORIES, Matrices, Rival
from benchmarks.split import Split, pair, print_table


class Task(NamedTuple):
    title: str
    read: Callable[[Path], pl.DataFrame]
    cut: protocols.Protocol
    rivals: Sequence[Rival]


TASKS = {
    "tafeng": Task("Ta-Feng groceries", logs.tafeng, partial(protocols.missing_item, baskets=2500), FOR_BASKETS),
    "globo": Task("Globo news clicks", logs.globo, partial(protocols.next_events, users=5000), FOR_HISTORIES),
}


def measure(task: Task, log: pl.DataFrame, folder: Path) -> list[str]:
    tables = task.cut(log)
    test, tuning = Split.write(folder / "test", tables), Split.write(folder / "tuning", task.cut(tables["train"]))
    to_test, to_tune = Matrices(test), Matrices(tuning)
    theirs = {rival.name: to_test.judge(rival.fit(to_test, **rival.tuned_on(to_tune))) for rival in task.rivals}
    best = max(theirs, key=theirs.__getitem__)
    ours = train_and_score(test, folder / "run")
    return [task.title, pair(ours), f"{pair(theirs[best])}, {best}", pair(theirs["popularity"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the logs")
    parser.add_argument("--out", type=Path, required=True, help="for the splits and the runs")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    try:
        read = {name: TASKS[name].read(arguments.data) for name in arguments.tasks}
    except FileNotFoundError as error:
        parser.error(f"{error}. Choose the logs that you have with --tasks.")
    rows = [measure(TASKS[name], log, arguments.out.resolve() / name) for name, log in read.items()]
    print_table(["Recall@20 / nDCG@20", "distrec", "Best classic method", "Popularity"], rows)


if __name__ == "__main__":
    main()
