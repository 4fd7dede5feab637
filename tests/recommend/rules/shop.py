"""The shop with a catalog, and a query of each kind."""

import polars as pl

from tests.planted import group_of, item
from tests.recommend.customers.shop import GROUPS, SIZE, shop_log

LOG = shop_log().drop("order_number")
SOLD = [item(group, number) for group in range(GROUPS) for number in range(SIZE)]
UNSOLD = [item(group, 50) for group in range(GROUPS)]
TABLE = pl.DataFrame(
    {
        "item": (ids := SOLD + UNSOLD),
        "aisle": [f"aisle {group_of(each)}" for each in ids],
        "brand": [None if place % 17 == 0 else f"b{min(place % 9, 3)}" for place in range(len(ids))],
        "price": [None if place == 1 else place * 37 % 101 + 0.5 for place in range(len(ids))],
        "name": [f"Product no. {each} of the shop" for each in ids],
    }
)
ROWS = {row["item"]: row for row in TABLE.to_dicts()}
CARTS, USERS = [[item(0, 2)], [item(3, 4), item(3, 5)], [], [], [item(5, 5)]], [None, "u3", "u7", None, "u1"]


def by_query(lists):
    found = dict(lists.group_by("query").agg("item").rows())
    return [found.get(query, []) for query in range(len(CARTS))]
