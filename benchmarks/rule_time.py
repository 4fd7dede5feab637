"""What variety and rules add to the time of Complete Journey's customers' lists.

python -m benchmarks.rule_time --out FOLDER

The times are CPU seconds: of the lists alone, and of the whole `score` command.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from time import process_time

import polars as pl

import distrec
from benchmarks import logs
from benchmarks.commands import timed
from benchmarks.timing import median_seconds, use_threads

K = 20
TRAINING = {"data.min_count": 20, "data.window_days": 182, "train.epochs": 1, "customers.cuts": 2}
TRAINING |= {"train.second_stage": False, "train.customers": True}
RULES = {
    "new_in": "type",
    "buyers_only": "category IN ('CIGARETTES', 'TOBACCO OTHER')",
    "reserve": "2:department = 'PRODUCE'",
    "value": "price",
    "max_per": "category=3",
}
CASES = {"neither": {"variety": 0}, "variety": {"variety": 0.5}}
CASES["variety and all rules"] = CASES["variety"] | RULES


def command_seconds(run: Path, rules: dict[str, object]) -> float:
    flags, before = [f"--{name.replace('_', '-')}={rule}" for name, rule in rules.items()], os.times()
    timed("score", run, "--out", run.with_name("lists"), "--overwrite", *flags)
    return sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    run = parser.parse_args().out.resolve() / "run"
    use_threads(1)
    log, items = logs.journey_sales(run.parent)
    items = items.join(log.group_by("item").agg(pl.median("price")), on="item").sort("item")
    model, users = distrec.fit(log, items=items, settings=TRAINING, out=run), log["user"].unique().sort()
    cases = {name: partial(model.recommend, users=users, k=K, **rules) for name, rules in CASES.items()}
    seconds = median_seconds(cases, 3, process_time)
    lists = [seconds[name] / seconds["neither"] for name in ("variety", "variety and all rules")]
    plain, ruled = (command_seconds(run, CASES[name]) for name in ("neither", "variety and all rules"))
    print(
        f"With variety and five rules, `score` takes {ruled / plain:.2f} times the CPU time that it takes with neither."
    )
    print("The lists alone take {:.2f} times with variety, and {:.2f} with the rules too.".format(*lists))


if __name__ == "__main__":
    main()
