"""A shop whose customers have habits that can be found."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from tests.planted import item

GROUPS, SIZE, USERS, WEEKS = 12, 10, 240, 14
START = datetime(2024, 1, 1)
QUICK = {"model.dim": 8, "train.epochs": 2, "data.validation_share": 0.08, "data.test_share": 0.08}


def staple_of(user):
    return item(user % GROUPS, user // GROUPS % 2)


def shop_log(seed=0):
    """Once a week a customer buys their staple and one more item of their own group, or two of any one group."""
    rng, rows = np.random.default_rng(seed), []
    for week in range(WEEKS):
        for user in range(USERS):
            items = [staple_of(user), item(user % GROUPS, rng.integers(2, SIZE))]
            if rng.random() < 0.2:
                group = rng.integers(GROUPS)
                items = [item(group, number) for number in rng.choice(range(2, SIZE), 2, replace=False)]
            time = START + timedelta(weeks=week, minutes=int(rng.integers(7 * 24 * 60)))
            rows += [(f"b{week}-{user}", f"u{user}", each, time, week + 1, 1, 2.5) for each in items]
    columns = ["basket", "user", "item", "time", "order_number", "quantity", "price"]
    return pl.DataFrame(rows, schema=columns, orient="row").sort("time", "basket", maintain_order=True)
