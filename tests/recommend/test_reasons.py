"""Each reason against the log itself, counted by hand."""

import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.recommend.reasons import reasons_for
from tests.recommend.customers.shop import QUICK

START, DAYS = datetime(2024, 1, 1), 70


def planted_log():
    """Ann comes daily. Everyone else buys two of 60 items, the first ones far more often."""
    rng, shares, rows = np.random.default_rng(0), 1 / np.arange(1, 61), []
    for day in range(DAYS):
        for user in rng.choice(80, 25, replace=False):
            rows += [(f"u{user}", day, f"i{n}", 2.0) for n in rng.choice(60, 2, False, shares / shares.sum())]
        prices = {"on offer": 1.0 if day > 62 else 2.0, "was on offer": 1.0 if 55 < day < 66 else 2.0}
        rows += [(f"u{80 + day % 7}", day, name, price) for name, price in prices.items()]
        own = {
            "daily": True,
            "weekly": day % 7 == 0,
            "just bought": day % 7 == 6,
            "given up": day % 2 == 0 and day < 38,
            "dropped": day < 63,
            "twice": day in (58, 64),
        }
        rows += [("ann", day, name, 2.0) for name, is_bought in own.items() if is_bought]
    log = pl.DataFrame(rows, ["user", "day", "item", "price"], orient="row")
    return log.with_columns(basket=pl.format("{}-{}", "user", "day"), time=START + pl.duration(days="day"))


LOG = planted_log()


@pytest.fixture(scope="module")
def reasons():
    """Of every item, for a user."""
    model = distrec.fit(
        LOG.drop("day"), settings=QUICK | {"train.epochs": 1, "train.second_stage": False, "train.customers": True}
    )
    ids = model._bundle.vocabulary.ids

    def of(user):
        past = model._bundle.customers.find(pl.Series([user]))[0].recoded(model._bundle.history_codes)
        return dict(zip(ids, reasons_for(past, np.arange(len(ids)), model._ranker.pipeline), strict=True))

    return of


def test_an_item_is_due_only_while_the_customer_still_buys_it_and_its_interval_has_nearly_passed(reasons):
    found = reasons("ann")
    assert [name for name, reason in found.items() if "due" in reason] == ["weekly"]
    assert found["given up"].startswith("last bought 34 orders ago")


@pytest.mark.parametrize("user", ["ann", "u0", "u1", "u2"])
def test_every_reason_holds_in_the_log(reasons, user):
    orders = LOG.filter(user=user).group_by("day", maintain_order=True).agg("item")["item"].reverse().to_list()
    lately = LOG.filter(pl.col("time") > START + timedelta(DAYS - 15))["item"].value_counts()
    sold = dict(lately.rows())
    for name, reason in reasons(user).items():
        back = [place for place, order in enumerate(orders) if name in order]
        rank = sum(count > sold.get(name, 0) for count in sold.values())
        holds = {
            f"bought in {sum(each < 10 for each in back)} of the last 10 orders": True,
            f"last bought {min(back, default=0) + 1} orders ago": back,
            "due": len(back) > 2 and back[0] < 10,
            "cheaper than usual": name == "on offer",
            "a bestseller now": rank < 12,
            "selling well": rank < 24,
            "popular with similar customers": not back and name in sold,
            "goes with what they buy": not back,
            "new to them": not back,
        }
        assert all(holds[fact] for fact in re.split(", and ", reason)), (name, reason)
    assert "cheaper than usual" in reasons(user)["on offer"]
