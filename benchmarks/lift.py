"""Whether `distrec lift` is right, and what it costs.

python -m benchmarks.lift DATA --out FOLDER [--rows 20000000]    # DATA holds hillstrom.parquet and tafeng.csv.gz

Hillstrom's e-mail test is read out whole. Ta-Feng's customers are split at random, as if in a test from 2001-02-01,
with no effect and with a planted one. Last, the command reads a large synthetic log.
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import distrec
from benchmarks import logs
from benchmarks.commands import measured
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.settings import DataSettings
from distrec.data.reading.log import LogSettings, open_log
from distrec.evaluation.lift.estimates import metrics_of
from distrec.evaluation.lift.outcomes import BEFORE, EARLY, LATE, REVENUE, Outcomes
from distrec.evaluation.lift.settings import LiftSettings
from distrec.runtime.artifacts import Draft
from distrec.runtime.location import Location

PLANTED = 0.05


def hillstrom(data: Path, out: Path) -> None:
    rows = pl.read_parquet(data / "hillstrom.parquet").with_row_index("user")
    log = pl.concat(
        rows.filter(pl.col(spent) > 0).select("user", item=pl.lit("goods"), time=time, price=spent)
        for spent, time in (("history", datetime(2007, 9, 1)), ("spend", datetime(2008, 4, 3)))
    )
    arms = rows.select("user", arm="segment")
    options = {"settings": {"lift.cuped": False}, "out": out / "hillstrom"}
    found = distrec.lift(arms, log, control="No E-Mail", since="2008-03-21", **options).table.filter(metric=REVENUE)
    gains = (f"{gap:.3f} ({low:.3f} to {high:.3f}) for {arm}" for arm, _, _, gap, low, high in found.rows()[1:])
    print(f"- In Hillstrom's e-mail test, with no CUPED, revenue a customer gains {' and '.join(gains)}.")


def random_splits(data: Path, splits: int) -> None:
    """The log is read once. The customers are those who had bought before the test."""
    rows, since, rng = logs.tafeng_sales(data)[0], date(2001, 2, 1), np.random.default_rng(0)
    users = rows.filter(pl.col("time") < since)["user"].unique().sort().cast(pl.String)
    with tempfile.TemporaryDirectory() as scratch:
        log, executor = open_log(rows, LogSettings(), Path(scratch)), Executor(Draft(Location.parse(scratch)))
        outcomes = Outcomes.read(log, users, since, DataSettings(), executor)
    metrics, alarms, covered = metrics_of(outcomes, LiftSettings()), [], []
    truth = PLANTED * outcomes.of(EARLY, LATE)[REVENUE].mean()
    for _ in range(splits):
        is_treated = rng.random(len(users)) < 0.5
        gaps = [each.against(is_treated, ~is_treated) for each in metrics.values()]
        alarms.append([not gap.low <= 0 <= gap.high for gap in gaps])
        revenue = outcomes.sums[REVENUE] * (1 + PLANTED * np.outer(np.arange(3) != BEFORE, is_treated))
        lifted = metrics_of(replace(outcomes, sums=outcomes.sums | {REVENUE: revenue}), LiftSettings())[REVENUE]
        gap = lifted.against(is_treated, ~is_treated)
        covered.append(gap.low <= truth <= gap.high)
    rates = ", ".join(f"{name} {rate:.1%}" for name, rate in zip(metrics, np.mean(alarms, 0), strict=True))
    print(f"- In {splits:,} A/A splits of Ta-Feng's customers, these shares of intervals exclude zero: {rates}.")
    print(f"- A planted lift of {PLANTED:.0%} is covered {np.mean(covered):.1%} of the time.")


def large_log(rows: int, out: Path) -> None:
    """One file with text ids, 20 rows a customer and five an order."""
    rng, customers, writer = np.random.default_rng(0), rows // 20, None
    for first in range(0, rows, size := min(rows, 1_000_000)):
        orders = np.arange(size) // 5
        seconds, users = (rng.integers(most, size=size)[orders] for most in (60 * 86_400, customers))
        part = pl.DataFrame({"user": users, "basket": orders + first, "item": rng.integers(50_000, size=size)})
        part = part.select(pl.format(name + "-{}", name).alias(name) for name in part.columns).with_columns(
            time=np.datetime64("2024-01-01", "us") + seconds * np.timedelta64(1, "s"),
            quantity=rng.choice([1, 2, -1], size, p=[0.8, 0.19, 0.01]),
            price=rng.integers(100, 2000, size) / 100,
        )
        writer = writer or pq.ParquetWriter(out / "log.parquet", part.to_arrow().schema)
        writer.write_table(part.to_arrow())
    writer.close()
    arms = pl.DataFrame({"user": np.arange(customers), "arm": rng.choice(["a", "b"], customers)})
    arms.with_columns(user=pl.format("user-{}", "user")).write_parquet(out / "arms.parquet")
    files = out / "arms.parquet", out / "log.parquet"
    cpu, peak = measured("lift", *files, "--control", "a", "--since", "2024-02-01", "--out", out / "large")
    print(f"- `lift` reads {rows:,} rows in {cpu:.0f} s and {peak:.1f} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the logs")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True, help="a new folder")
    parser.add_argument("--splits", type=int, default=1000, help="or 0 for none")
    parser.add_argument("--rows", type=int, default=20_000_000, help="in the large log, or 0 for none")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    hillstrom(arguments.data, arguments.out)
    if arguments.splits:
        random_splits(arguments.data, arguments.splits)
    if arguments.rows:
        large_log(arguments.rows, arguments.out)


if __name__ == "__main__":
    main()
