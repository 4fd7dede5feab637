"""Small logs with a known answer."""

from functools import cache

import numpy as np
import polars as pl

GROUPS, GROUP_SIZE = 8, 12


def item(group, number):
    return f"g{group}-{number:02}"


def group_of(item_id):
    return int(item_id[1:].split("-")[0])


def basket_log(baskets=1500, seed=0):
    """Each basket holds items of one group, and each user keeps to one group. A basket a minute."""
    return _basket_log(baskets, seed).clone()


@cache
def _basket_log(baskets, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for basket in range(baskets):
        user = int(rng.integers(200))
        for number in rng.choice(GROUP_SIZE, rng.integers(2, 6), replace=False):
            rows.append((f"b{basket}", f"u{user}", item(user % GROUPS, number), 1_700_000_000 + 60 * basket))
    log = pl.DataFrame(rows, schema=["basket", "user", "item", "time"], orient="row")
    return log.with_columns(pl.from_epoch("time"))


def two_taste_log(users=600, events=12, seed=0):
    """Each user draws from two groups that lie opposite each other in `item_vectors`."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{user}", item(user % (GROUPS // 2) + rng.choice([0, GROUPS // 2]), rng.integers(GROUP_SIZE)))
        for user in range(users)
        for _ in range(events)
    ]
    return pl.DataFrame(rows, schema=["user", "item"], orient="row")


def item_vectors(size=GROUP_SIZE):
    """Groups lie evenly around a circle, with a little scatter in two more dimensions."""
    rng = np.random.default_rng(0)
    ids = [item(group, number) for number in range(size) for group in range(GROUPS)]
    angles = np.array([group_of(id_) for id_ in ids]) * 2 * np.pi / GROUPS
    centres = np.stack([np.cos(angles), np.sin(angles), 0 * angles, 0 * angles], 1)
    return pl.DataFrame({"item": ids, "vector": (centres + rng.normal(0, 0.03, centres.shape)).tolist()})
