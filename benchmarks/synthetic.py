"""Seeded logs with Zipf popularity and planted groups, so that a fast wrong answer shows.

python -m benchmarks.synthetic LOG.parquet    # a shop with a million items and 20 million events
"""

import argparse

import numpy as np
import polars as pl

SHOP_BASKET, _SHOP_GROUP, SHOP_EVENTS_AN_ITEM = 8, 16, 20
_FAVOURITES, _LOYALTY = 2, 0.7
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--items", type=int, default=1_000_000)
    arguments = parser.parse_args()
    planted_shop(arguments.items).write_parquet(arguments.log)
