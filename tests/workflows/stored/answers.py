"""A shop in which every later stage is worth keeping, and what is asked of its runs. It uses only the public API."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import polars as pl

import distrec

GROUPS, SIZE, UNSOLD, USERS, WEEKS = 32, 10, 2, 192, 10
_GROUPS_A_DEPARTMENT = 4  # nobody leaves theirs, which keeps the stored item-item matrices small
STAGES = {
    "baskets": ["anonymous", "customer", "cart", "new items"],
    "histories": ["anonymous", "customer", "new items"],
}


def item(group, number):
    return f"g{group % GROUPS}-{number:02}"


def shop_log():
    """Each week a customer buys their staple and two more of their group's items, or three of a group nearby."""
    rng, rows = np.random.default_rng(0), []
    for week, user in np.ndindex(WEEKS, USERS):
        group, numbers = user % GROUPS, [user // GROUPS % 2, *rng.choice(range(2, SIZE), 2, replace=False)]
        if rng.random() < 0.2:
            group, numbers = group ^ rng.integers(_GROUPS_A_DEPARTMENT), rng.choice(SIZE, 3, replace=False)
        late = [SIZE] if week == WEEKS - 1 and group < 4 else []  # an item that the evaluated model lacks
        time = datetime(2024, 1, 1) + timedelta(weeks=week, minutes=int(rng.integers(7 * 24 * 60)))
        for place, number in enumerate([*numbers, *late]):
            kind, quantity = "view" if rng.random() < 0.15 else "buy", int(rng.integers(1, 3))
            price = float(quantity * (1 + number) * rng.choice([1, 1, 0.75]))
            rows += [(f"b{week}-{user}", f"u{user}", item(group, number), time, place, kind, quantity, price)]
    columns = ["basket", "user", "item", "time", "place", "event", "quantity", "price"]
    return pl.DataFrame(rows, schema=columns, orient="row").sort("time", "basket", "place")


def logs():
    log = shop_log()
    histories = log.with_columns(pl.col("time") + pl.duration(minutes="place")).drop("basket", "place")
    return {"baskets": log.drop("place", "event"), "histories": histories}


def catalog(unsold=UNSOLD):
    rows = [
        (item(group, number), f"aisle {group}", f"brand {number % 3}", 1.0 + number)
        for group, number in np.ndindex(GROUPS, SIZE + unsold)
    ]
    return pl.DataFrame(rows, schema=["item", "aisle", "brand", "price"], orient="row")


def with_evaluated_model_as_final(run):
    """`distrec.load` opens only a final model."""
    other = shutil.copytree(run, run.with_name(f"{run.name}-evaluated"), ignore=shutil.ignore_patterns("final"))
    (other / "evaluated").rename(other / "final")
    return other


def answers(run):
    """A frame for each question."""
    model, groups = distrec.load(run), range(1, 25, 4)
    users, items = [f"u{group + GROUPS}" for group in groups], [item(group, group % SIZE) for group in groups]
    carts = [[item(group, number) for number in (3, 0, 7)[: 1 + group % 3]] for group in groups]
    new = [item(group, number) for group in range(GROUPS) for number in range(SIZE, SIZE + UNSOLD)]
    timed = pl.DataFrame({"query": range(len(carts)), "item": carts}).explode("item")
    timed = timed.with_columns(time=datetime(2024, 2, 1) + pl.duration(days=pl.int_range(pl.len())))
    asked = {
        "anonymous carts": {"queries": [*carts, ["unknown"]]},
        "timed carts": {"queries": timed},
        "known carts": {"queries": [*carts, carts[0]], "users": [*users, "unknown"]},
        "next": {"users": users, "list": "next"},
        "new": {"users": users, "list": "new"},
        "again": {"users": users, "list": "again"},
    }
    found = {name: model.recommend(**each) for name, each in asked.items()}
    for name in ("anonymous carts", "known carts", "next", "new"):
        each = asked[name]
        first = {key: value if key == "list" else value[:2] for key, value in each.items()}
        found[f"{name}, 300"] = model.recommend(**first, k=300)
        found[f"{name}, novelty"] = model.recommend(**each, novelty=0.5)
        found[f"{name}, only new items"] = model.recommend(**each, allow=new)
        found[f"{name}, old and new items"] = model.recommend(**each, allow=[*new, *items])
        found[f"{name}, new slots"] = model.recommend(**each, new_slots=3)
        found[f"{name}, rules"] = model.recommend(**each, where="price < 8", max_per={"aisle": 3})
    newer = distrec.load(run, items=catalog(UNSOLD + 1))
    found = {name: each.drop("user", strict=False) for name, each in found.items()}
    return found | {
        "seen items": model.recommend(carts, keep_seen=True),
        "new in known carts": model.recommend(carts, users=users, list="new").drop("user"),
        "together": model.recommend([[each] for each in items], list="together"),
        "similar": model.similar_items([*items, new[0]]),
        "pairs": model.score_pairs([*users, *users, "unknown"], [*items, *reversed(items), items[0]]),
        "a newer catalog": newer.recommend(carts, allow=[item(group, SIZE + UNSOLD) for group in range(GROUPS)]),
    }
