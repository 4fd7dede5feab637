"""Only a purchase is a purchase."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from distrec.data.reading.plain_words import Meaning, meaning_of_event
from distrec.runtime.errors import InputError
from tests.data.preparing.runs import model_input, prepared_in, user_queries
from tests.planted import basket_log

LOG = basket_log(300)
THIRD = pl.int_range(pl.len()) % 3 == 0


def marked(column, usual, other):
    return LOG.with_columns(pl.when(THIRD).then(pl.lit(other)).otherwise(pl.lit(usual)).alias(column))


def kept_by_hand(rows):
    """Each return takes from its own order if that holds the item, and then from the latest purchases before it."""
    left = {place: row["qty"] for place, row in enumerate(rows) if row["qty"] > 0}
    for place, row in enumerate(rows):
        owed, owner = -row["qty"], "user" if row["user"] else "basket"
        alike = [at for at in left if at < place and all(rows[at][key] == row[key] for key in (owner, "item"))]
        for at in reversed(alike) if owed > 0 else ():
            taken = min(owed, left[at])
            left[at], owed = left[at] - taken, owed - taken
    return [rows[place] for place, units in left.items() if units]


@pytest.mark.parametrize("unit", ["baskets", "histories"])
def test_returns_cancel_what_a_loop_over_the_rows_cancels(tmp_path, unit):
    rng = np.random.default_rng(0)
    bought = LOG.with_columns(
        qty=rng.integers(1, 3, len(LOG)), user=pl.when(pl.col("user") < "u7").then(pl.col("user").str.head(3))
    )
    returns = bought.sample(300, seed=0).with_columns(
        basket=pl.when(pl.col("user").is_null()).then("basket").otherwise("r" + pl.col("basket")),
        time=pl.col("time") + pl.duration(seconds=pl.Series(rng.integers(100, size=300) * 60 + 1)),
        qty=-rng.integers(1, 4, 300),
    )
    log = pl.concat([bought, returns]).sort("time", maintain_order=True)
    kept = pl.DataFrame(kept_by_hand(log.to_dicts()), schema=log.schema)
    ours, right = (prepared_in(tmp_path, each, unit, tasks=2, shard_rows=400) for each in (log, kept))
    assert model_input(ours)[0] == model_input(right)[0]
    assert {user: items for user, items in user_queries(ours).items() if items} == user_queries(right)
    assert ours.manifest["dropped"]["are returns (data.drop_returns)"] == 300
    if unit == "baskets":
        assert ours.manifest["dropped"]["were returned later (data.drop_returns)"] == len(bought) - len(kept)


@pytest.mark.parametrize(
    "columns",
    [
        {"qty": [3, 1, 1, -1, -2]},
        {"qty": ["3", "1", "1", "'-1.0", "(2)"]},
        {"qty": [3, 1, 1, 1, 2], "line_total": [9, 1, 3, -3, -6]},
        {"qty": [3, 1, 1, 1, 2], "type": ["Sale"] * 3 + ["Return"] * 2},
        {"event_type": ["purchase"] * 3 + ["refund", "view"]},
    ],
)
def test_a_return_that_names_its_order_cancels_that_one(tmp_path, columns):
    own = pl.DataFrame(
        {"basket": list("xxyxx"), "user": "ann", "item": ["kettle", "tea", "kettle", "kettle", "kettle"]}
    )
    own = own.with_columns(
        time=LOG["time"][0] + pl.duration(minutes=pl.Series([0, 0, 1, 2, 3])), **pl.DataFrame(columns).to_dict()
    )
    others = LOG.with_columns(pl.lit(values[1]).alias(name) for name, values in columns.items())
    prepared = prepared_in(tmp_path, pl.concat([own, others], how="diagonal_relaxed"))
    assert user_queries(prepared)["ann"] == ["tea", "kettle"]


def test_a_return_in_a_later_file_counts_and_sales_written_as_negatives_are_refused(tmp_path):
    LOG.write_csv(tmp_path / "1.csv")
    LOG.head(1).with_columns(qty=-1).write_csv(tmp_path / "2.csv")
    dropped = prepared_in(tmp_path, [tmp_path / "?.csv"]).manifest["dropped"]
    assert dropped == {"are returns (data.drop_returns)": 1, "were returned later (data.drop_returns)": 1}
    with pytest.raises(InputError, match=r"data\.drop_returns=false"):
        prepared_in(tmp_path, LOG.with_columns(qty=-1))
    assert not prepared_in(tmp_path, LOG.with_columns(qty=-1), drop_returns=False).manifest["dropped"]


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (marked("status", "paid", "cancelled"), {}),
        (
            marked("Financial Status", "partially_refunded", "Refunded").with_columns(
                fulfillment_status=pl.lit("open")
            ),
            {},
        ),
        (marked("state", "wc-completed", "wc-failed"), {}),
        (marked("is_returned", False, True), {}),
        (marked("Cancelled at", None, "2024-01-02"), {}),
        (marked("status", 5, 9), {"statuses": 5}),
        (marked("event", "Order Completed", "Product Viewed"), {}),
        (marked("what", "buy", "pv"), {}),
        (marked("event_name", "purchase", "remove_from_cart"), {}),
        (marked("action_type", 2, 0), {"events": 2}),
    ],
)
def test_what_was_not_bought_is_dropped_and_counted(tmp_path, log, settings):
    ours, right = prepared_in(tmp_path, log, **settings), prepared_in(tmp_path, LOG.filter(~THIRD))
    assert model_input(ours) == model_input(right)
    assert {user: items for user, items in user_queries(ours).items() if items} == user_queries(right)
    assert list(ours.manifest["dropped"].values()) == [len(LOG.filter(THIRD))]


def test_in_histories_views_are_context_though_the_first_file_has_nothing_else(tmp_path):
    log = marked("event_type", "view", "purchase")
    for number, kind in enumerate(["view", "purchase"]):
        log.filter(event_type=kind).write_csv(tmp_path / f"{number}.csv")
    prepared = prepared_in(tmp_path, [tmp_path / "?.csv"], "histories")
    assert (prepared.event_types.predicted, prepared.event_types.owned) == (["purchase"], ["purchase"])
    assert f"{len(LOG.filter(~THIRD))} 'view' rows are only context" in prepared.manifest["log"]["notes"][-1]
    (shard,) = prepared.purchase_shards()
    assert len(shard.purchases.repeatable.values) == log.filter(event_type="purchase").n_unique(["user", "item"])


@pytest.mark.parametrize(
    ("column", "words", "setting"), [("action_type", (0, 2), "data.events"), ("status", ("A", "X"), "data.statuses")]
)
def test_words_that_are_not_plain_are_refused(tmp_path, column, words, setting):
    with pytest.raises(InputError, match=f"not plain.*{setting}"):
        prepared_in(tmp_path, marked(column, *words))


@pytest.mark.parametrize(
    ("log", "reading"),
    [
        (marked("event", "VIEW", "COMMENT CREATED"), {}),
        (marked("status", "A", "A"), {}),
        (marked("channel", "search", "click"), {}),
        (marked("price_type", "sale", "regular"), {}),
        (marked("status", "A", "X"), {"status_col": "none"}),
        (marked("event", "view", "buy"), {"event_col": "none"}),
    ],
)
def test_otherwise_all_rows_count_alike(tmp_path, log, reading):
    assert model_input(prepared_in(tmp_path, log, reading=reading)) == model_input(prepared_in(tmp_path, LOG))


def test_the_words_of_common_trackers_are_plain():
    names = (
        "view_item view_item_list select_item add_to_cart addtocart begin_checkout add_payment_info fav carts clicks"
    )
    assert Counter(map(meaning_of_event, names.split())) == {Meaning.INTEREST: 10}
    assert {meaning_of_event(name) for name in ("transaction", "orders", "Placed Order")} == {Meaning.PURCHASE}
    assert meaning_of_event("order_cancelled") == Meaning.RETURN


@pytest.mark.parametrize("amounts", [{}, {"qty": 1}])
def test_a_later_status_undoes_its_line_and_an_earlier_one_does_not(tmp_path, amounts):
    def news(rows, status, seconds):
        return rows.with_columns(pl.col("time") + pl.duration(seconds=seconds), status=pl.lit(status), **amounts)

    log = pl.concat([news(LOG, "paid", 0), news(LOG.filter(THIRD), "refunded", 9), news(LOG.head(99), "failed", -9)])
    ours, right = prepared_in(tmp_path, log), prepared_in(tmp_path, LOG.filter(~THIRD))
    assert model_input(ours) == model_input(right)
    assert {user: items for user, items in user_queries(ours).items() if items} == user_queries(right)
