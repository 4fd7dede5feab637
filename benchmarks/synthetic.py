"""Seeded logs with Zipf popularity and planted groups, so that a fast wrong answer shows.

python -m benchmarks.synthetic LOG.parquet    # a shop with a million items and 20 million events
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

GROUP_SIZE, ROW_LENGTH = 20, 5
LEAST_COUNT = 5
SHOP_BASKET, _SHOP_GROUP, SHOP_EVENTS_AN_ITEM = 8, 16, 20
_ZIPF = 0.8
_FAVOURITES, _LOYALTY = 2, 0.7
_FILE_EVENTS = 2_000_000
_FIRST_TIME = 10**9


def planted_shop(items: int, seed: int = 0) -> pl.DataFrame:
    """Baskets of SHOP_BASKET different items of one group, by half as many customers as there are items.

    A customer has a few favourite groups, which most of their baskets come from.
    """
    rng, baskets = np.random.default_rng(seed), SHOP_EVENTS_AN_ITEM * items // SHOP_BASKET
    shares = np.arange(1, items // _SHOP_GROUP + 1) ** -0.6
    users, favourites = (
        rng.integers(items // 2, size=baskets),
        rng.choice(len(shares), (items // 2, _FAVOURITES), p=shares / shares.sum()),
    )
    usual, other = (
        favourites[users, rng.integers(_FAVOURITES, size=baskets)],
        rng.choice(len(shares), baskets, p=shares / shares.sum()),
    )
    groups = np.where(rng.random(baskets) < _LOYALTY, usual, other)[:, None]
    members = rng.permuted(np.tile(np.arange(_SHOP_GROUP, dtype=np.int8), (baskets, 1)), axis=1)[:, :SHOP_BASKET]
    orders = {"user": users, "item": groups * _SHOP_GROUP + members}
    return (
        pl.DataFrame(orders).with_row_index("basket").explode("item").with_columns(time=pl.col("basket") + _FIRST_TIME)
    )


def write_planted_log(folder: Path | str, key: str, events: int, items: int, seed: int = 0) -> list[Path]:
    """Parquet files in time order, in which each basket or user holds items of equal `item // GROUP_SIZE`.

    So that every item occurs LEAST_COUNT times or more, that many sweeps run through the catalog. A sweep deals out
    each group's items as whole rows, and these are shuffled among the rows that popularity draws.
    """
    groups, rows_a_group = items // GROUP_SIZE, GROUP_SIZE // ROW_LENGTH
    deals = LEAST_COUNT * groups
    draws = events // ROW_LENGTH - deals * rows_a_group
    if items % GROUP_SIZE or events % ROW_LENGTH or draws < 0:
        raise ValueError(
            f"items must be a multiple of {GROUP_SIZE}, and events a multiple of {ROW_LENGTH} "
            f"that is at least {LEAST_COUNT} times items."
        )
    rng = np.random.default_rng(seed)
    sweep = rng.permutation(groups)
    shares = np.arange(1, groups + 1) ** -_ZIPF
    shares /= shares.sum()
    count = -(-events // _FILE_EVENTS)
    files, written = [Path(folder, f"part-{number:05}.parquet") for number in range(count)], 0
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(files):
        dealt = sweep[np.arange(deals * number // count, deals * (number + 1) // count) % groups]
        hands = rng.permuted(np.tile(np.arange(GROUP_SIZE), (len(dealt), 1)), axis=1)
        drawn = np.repeat(np.arange(groups), rng.multinomial(draws // count + (number < draws % count), shares))
        rows = np.concatenate(
            [
                (dealt[:, None] * GROUP_SIZE + hands).reshape(-1, ROW_LENGTH),
                drawn[:, None] * GROUP_SIZE + rng.integers(GROUP_SIZE, size=(len(drawn), ROW_LENGTH)),
            ]
        )
        part = pl.DataFrame({"item": rows[rng.permutation(len(rows))].ravel()})
        _numbered(part, key, written).write_parquet(file)
        written += len(part)
    return files


def _numbered(events: pl.DataFrame, key: str, first: int) -> pl.DataFrame:
    number = pl.int_range(pl.len()) + first
    return events.with_columns((number // ROW_LENGTH).alias(key), time=number + _FIRST_TIME)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--items", type=int, default=1_000_000)
    arguments = parser.parse_args()
    planted_shop(arguments.items).write_parquet(arguments.log)
