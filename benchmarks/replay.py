"""Ta-Feng's last days, one at a time: a stale model beside daily refreshes and daily training.

python -m benchmarks.replay DATA --out FOLDER [--customers N] [--days 14]    # DATA holds tafeng.csv.gz

Each morning, every way lists the next basket of that day's buyers, from the log up to the night before. Daily training
starts from the weights of the day before, as `nightly` does.
"""

import argparse
from pathlib import Path

import polars as pl

import distrec
from benchmarks import logs
from benchmarks.split import K
from benchmarks.timing import use_threads

STALE, REFRESHED, TRAINED = "stale", "refreshed", "trained"


def recalls(run: Path, bought: pl.DataFrame) -> pl.Series:
    """In the order of the users."""
    lists = distrec.load(run).recommend(users=bought["user"].unique(), list="next", k=K)
    found = bought.join(lists, on=["user", "item"], how="left")
    return found.group_by("user").agg(pl.col("rank").is_not_null().mean()).sort("user")["rank"]


def gap(cases: pl.DataFrame, ours: str, theirs: str) -> str:
    """A customer's baskets count as one draw."""
    gaps = pl.col(ours) - pl.col(theirs)
    mean = cases.select(gaps.mean()).item()
    error = (cases.group_by("user").agg((gaps - mean).sum())[ours] ** 2).sum() ** 0.5 / len(cases)
    return f"{mean:.3f} ± {1.96 * error:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the logs")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True, help="a new folder")
    parser.add_argument("--customers", type=int, help="a random sample of so many (default: all)")
    parser.add_argument("--days", type=int, default=14)
    arguments = parser.parse_args()
    use_threads(1)
    (out := arguments.out).mkdir(parents=True)
    log, _ = logs.tafeng_sales(arguments.data)
    if arguments.customers:
        log = log.filter(
            pl.col("user").is_in(log["user"].unique().sort().sample(arguments.customers, seed=0).implode())
        )
    runs, cases = dict.fromkeys([STALE, REFRESHED, TRAINED], out / "cold"), pl.DataFrame()
    for number, day in enumerate(log["time"].unique().sort().tail(arguments.days)):
        log.filter(pl.col("time") < day).write_parquet(so_far := out / "log.parquet")
        if number == 0:
            distrec.fit(so_far, out=runs[STALE])
        else:
            before, runs = runs, runs | {way: out / f"{way}-{number}" for way in (REFRESHED, TRAINED)}
            distrec.refresh(before[REFRESHED], so_far, out=runs[REFRESHED])
            distrec.fit(so_far, warm_start=before[TRAINED], out=runs[TRAINED])
        bought = log.filter(time=day).select("user", "item").unique()
        found = {way: recalls(run, bought) for way, run in runs.items()}
        cases = pl.concat([cases, pl.DataFrame({"user": bought["user"].unique().sort()} | found)])
    means = ", ".join(f"{cases[way].mean():.3f} {way}" for way in runs)
    print(f"Over {arguments.days} days and {len(cases):,} baskets, recall@{K} is {means}.")
    print(f"Refreshing gains {gap(cases, REFRESHED, STALE)}, and training a further {gap(cases, TRAINED, REFRESHED)}.")


if __name__ == "__main__":
    main()
