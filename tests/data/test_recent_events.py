"""A history with recent events must be the one that `prepare` makes of a log that holds them."""

from datetime import timedelta

import polars as pl
import pytest

import distrec
from distrec.recommend.lists import requests_for
from tests.planted import item
from tests.recommend.customers.shop import shop_log

SHOP = shop_log().filter(pl.col("user").str.len_chars() <= 3).with_columns(event=pl.lit("purchase"))
END, USERS = SHOP["time"].max(), ["u1", "u2", "u3", "u4", "newcomer", "returner"]
LAST = SHOP.filter(user="u3").tail(2)


def rows(*events):
    """Of user, item, basket, hours after the log, quantity and type."""
    table = pl.DataFrame(events, ["user", "item", "basket", "time", "quantity", "event"], orient="row")
    return table.with_columns(order_number=15 + pl.col("time"), time=END + pl.duration(hours="time"))


LATER = rows(
    ("u1", item(7, 3), "a", 1, 2, "purchase"),
    ("u1", item(7, 3), "a", 1, 2, "purchase"),
    ("u1", item(7, 4), "b", 2, 3, "Purchase"),
    ("u1", item(1, 0), "b", 2, 1, "purchase"),
    ("u1", item(7, 4), "c", 3, 1, "return"),
    ("u2", item(7, 5), "d", 1, 1, "view"),
    ("u2", item(7, 6), "e", 2, 1, "remove_from_cart"),
    ("u3", LAST["item"][0], "f", 1, -1, "purchase"),
    ("newcomer", item(2, 2), "g", 5, 1, "purchase"),
    ("newcomer", item(2, 3), "h", 4, 1, "purchase"),
    ("returner", item(2, 2), "i", 1, 1, "purchase"),
    ("returner", item(2, 2), "j", 2, 1, "refund"),
    ("guest", item(3, 3), "k", 1, 1, "purchase"),
)
VIEWS = SHOP.head(200).with_columns(event=pl.lit("view"), time=pl.col("time") - timedelta(minutes=1))
SHAPES = {
    "baskets": lambda log: log.drop("order_number"),
    "views as context": lambda log: log.drop("order_number", "basket"),
    "order numbers": lambda log: log.drop("time").rename({"order_number": "time"}),
    "days as numbers": lambda log: log.drop("order_number").with_columns(pl.col("time").dt.epoch("s") % 10**8),
}


def histories(model, users, events=None):
    frame = model._frame(None, users, None)
    requests = requests_for(model._with(events, frame), frame, False)
    found = requests.histories.take(requests.customers[requests.is_known])
    ids, names = model._bundle.vocabulary.decode(found.items.values), ["time", "usable", "quantity", "is_target"]
    table = pl.DataFrame({name: found[name] for name in names if name in found.items.columns})
    table = table.with_columns(pl.when("usable").then(pl.exclude("time", "usable")))  # of the rest, nothing is read
    users = pl.Series(users).filter(requests.is_known).gather(found.items.rows)
    return table.with_columns(user=users, item=ids, baskets_back=found.baskets_back).rows()


@pytest.mark.parametrize("shape", SHAPES)
def test_events_count_as_the_same_rows_of_a_log_would_and_only_once(shape):
    log, later = SHAPES[shape](pl.concat([VIEWS, SHOP]).drop("price")), SHAPES[shape](LATER)
    old, new = (
        distrec.fit(each, model="own-top", settings={"model.half_life": 1, "model.fading": 1})
        for each in (log, pl.concat([log, later], how="diagonal_relaxed"))
    )
    if shape == "order numbers":  # which say nothing of how one customer's events lie to the log's end
        later = later.sort("time", maintain_order=True)
    expected = histories(new, [*USERS, "guest"])
    assert histories(old, [*USERS, "guest"], later) == expected != histories(old, USERS)
    if shape != "order numbers":
        assert (
            histories(new, USERS, later)
            == histories(old, USERS, pl.concat([later, log.tail(500).select(later.columns)], how="vertical_relaxed"))
            == expected
        )


@pytest.fixture(scope="module")
def model():
    """Of days with no time of day, integer ids, and guests as customer 0."""
    users = (pl.col("user").str.slice(1).cast(pl.Int64) + 500) * (pl.int_range(pl.len()) // 2 % 9 > 0)
    log = SHOP.select("basket", "item", pl.col("time").dt.date(), user=users)
    return distrec.fit(log.rename({"item": "sku"}), model="own-top", item_col="sku")


def again(model, user, /, **events):
    return model.recommend(users=[user], k=99, list="again", events=pl.DataFrame(events))["item"].to_list()


def test_ids_are_spelled_as_in_the_log_and_placeholders_pool_nothing(model):
    assert item(9, 9) in again(model, 501, user=["501.0"], sku=[f" {item(9, 9)}"])
    assert again(model, " 9000", user=[9000.0], item=[item(9, 9)]) == [item(9, 9)]
    for nobody in ("0", "-1", "guest", "NULL", "anonymous", ""):
        assert again(model, nobody, user=[nobody], item=[item(9, 9)]) == []


def test_an_event_at_noon_is_the_row_that_a_log_of_days_has_at_midnight(model):
    events = SHOP.filter(pl.col("time").dt.date() == END.date()).with_columns(
        pl.col("user").str.slice(1).cast(int) + 500
    )
    known = histories(model, users := events["user"].unique().to_list())
    bought = {(user, each) for time, _, user, each, _ in known if time == model._bundle.customers.timeline.end}
    events = events.filter(pl.Series([pair in bought for pair in events["user", "item"].rows()]))
    assert len(events) > 5 and histories(model, users, events) == known
    assert len(histories(model, users, events.with_columns(pl.col("time") + timedelta(1)))) == len(known) + len(events)


def test_what_a_frame_says_was_not_bought_is_not(model):
    items = [item(9, number) for number in range(4)]
    facts = {"status": ["paid", "cancelled", "paid", "paid"], "price": [1, 1, -1, 1], "qty": [1, 1, 1, 0]}
    assert again(model, 9000, user=[9000] * 4, item=items, **facts) == items[:1]
    assert model.recommend(users=[501], events=pl.DataFrame({"user": [], "item": []})).equals(
        model.recommend(users=[501])
    )
    for events, message in (({"item": items}, "no user column"), ({"user": 1, "item": "a", "event": "zap"}, "'zap'")):
        with pytest.raises(distrec.InputError, match=message):
            again(model, 501, **events)
