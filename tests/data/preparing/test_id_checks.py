"""Each log with faulty ids must be prepared as the log with the right ones, or refused."""

import polars as pl
import pytest

from distrec.runtime.errors import InputError
from tests.data.preparing.runs import model_input, prepared_in, user_queries
from tests.planted import basket_log

USER, ITEM, ORDER = pl.col("user"), pl.col("item"), pl.col("basket").cast(int)
LOG = basket_log(600).with_columns(
    basket=pl.col("basket").str.slice(1),
    user=(USER.str.slice(1).cast(int) + 500).cast(str),
    item=(ITEM.rank("dense") + 100).cast(str),
    time=pl.col("time").min() + pl.duration(hours=pl.col("basket").str.slice(1).cast(int)),
)
LATE = ORDER >= 520


def late(column, value, log=LOG):
    return log.with_columns(pl.when(LATE).then(value).otherwise(column).alias(column))


def outcome(folder, log, **settings):
    prepared = prepared_in(folder, log, **settings)
    return model_input(prepared), user_queries(prepared)


def baskets_of(prepared):
    return sorted(basket for each in model_input(prepared)[1].values() for basket in each)


@pytest.mark.parametrize(
    "guest", ["guest", "NULL", "Walk in", " n/a", "guest@shop.example", "0", "-1", "999999", "Kasse"]
)
def test_a_placeholder_is_no_customer_wherever_it_stands(tmp_path, guest):
    found = outcome(tmp_path, late("user", pl.lit(guest)), tasks=2, shard_rows=700)
    assert found == outcome(tmp_path, late("user", None), tasks=2, shard_rows=700)


@pytest.mark.parametrize("guest", [0, -1])
def test_nor_is_one_among_integers(tmp_path, guest):
    assert guest not in user_queries(prepared_in(tmp_path, late("user", guest, LOG.cast({"user": int}))))


@pytest.mark.parametrize("users", [USER.cast(int) - 500, USER.replace("507", "0"), USER.cast(int) - 505])
def test_a_real_customer_0_stays_one(tmp_path, users):
    log = LOG.with_columns(users)
    assert set(user_queries(prepared_in(tmp_path, log))) == set(log["user"])


def test_an_id_can_be_declared_real_and_one_that_is_merely_busy_is_named(tmp_path):
    assert "0" in user_queries(prepared_in(tmp_path, late("user", pl.lit("0")), reading={"real_ids": "0"}))
    assert "the user '77' has" in prepared_in(tmp_path, late("user", pl.lit("77"))).manifest["log"]["notes"][-1]


@pytest.mark.parametrize(("role", "word"), [("item", "NULL"), ("basket", "NULL"), ("basket", "0")])
def test_a_placeholder_is_no_item_or_basket(tmp_path, role, word):
    log = LOG.filter(ORDER > 0)
    assert outcome(tmp_path, late(role, pl.lit(word), log)) == outcome(tmp_path, late(role, None, log))


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize(
    ("right", "other"),
    [("{}", "{}.0"), ("0{}", "{}"), ("{}", " {} "), ("a{}@b.example", "A{}@B.example"), ("\xe9{}", "e\u0301{}")],
)
def test_twins_are_one(tmp_path, role, right, other):
    log = LOG.with_columns(pl.format(right, role).alias(role))
    mixed = LOG.with_columns(pl.when(LATE).then(pl.format(other, role)).otherwise(pl.format(right, role)).alias(role))
    assert outcome(tmp_path, mixed) == outcome(tmp_path, log)


def test_twins_that_may_be_two_things_are_refused_and_a_few_stay_apart(tmp_path):
    log = late("item", ITEM.str.to_uppercase(), LOG.with_columns(item="p" + ITEM))
    with pytest.raises(InputError, match=r"'P10\d' and 'p10\d'.*log.exact_ids"):
        prepared_in(tmp_path, log)
    assert set(prepared_in(tmp_path, log, reading={"exact_ids": True}).full_vocabulary().ids) == set(log["item"])
    few = LOG.with_columns(ITEM.replace({"101": "7", "102": "007", "103": "7.0"}))
    assert set(prepared_in(tmp_path, few).full_vocabulary().ids) == set(few["item"])


@pytest.mark.parametrize(
    ("log", "number"),
    [
        (LOG, ORDER % 400),
        (LOG, ORDER // 2),
        (LOG.drop("user"), ORDER % 400),
        (LOG.drop("time"), ORDER.rank("dense").over("user") - 1),
        (late("user", None), ORDER % 400),
    ],
    ids=["restarted", "in two stores", "with no users", "for each customer", "for guests"],
)
def test_orders_that_share_a_number_stay_apart(tmp_path, log, number):
    if "user" in log:  # nothing tells apart a customer's two orders of one day and number
        log = log.filter(USER.is_null() | (ORDER.min().over(number, "user") == ORDER)) if "time" in log else log
    ours, right = (prepared_in(tmp_path, each) for each in (log.with_columns(basket=number), log))
    assert baskets_of(ours) == baskets_of(right)
    assert "user" not in log or user_queries(ours) == user_queries(right)


def test_a_guests_order_is_not_given_to_the_customer_who_had_its_number(tmp_path):
    log = late("user", None)
    ours = prepared_in(tmp_path, log.with_columns(basket=ORDER % 520), "histories")
    assert user_queries(ours) == user_queries(prepared_in(tmp_path, log, "histories"))


@pytest.mark.parametrize("sign", "| ")
def test_lists_that_are_read_as_one_id_are_refused(tmp_path, sign):
    log = LOG.group_by("basket").agg(ITEM.str.join(sign), USER.first()).drop("basket")
    with pytest.raises(InputError, match=f"log.item_separator='[{sign}]'"):
        prepared_in(tmp_path, log, "histories")
    assert prepared_in(tmp_path, log, "histories", reading={"item_separator": "none"})


def test_padded_lists_are_refused(tmp_path):
    log = LOG.group_by("basket").agg(ITEM.cast(int).extend_constant(0, 5).head(5))
    with pytest.raises(InputError, match=r"log\.missing=0"):
        prepared_in(tmp_path, log)
    assert 0 not in prepared_in(tmp_path, log, reading={"missing": "0"}).full_vocabulary().ids


def test_a_request_finds_an_id_that_it_spells_otherwise(tmp_path):
    prepared = prepared_in(tmp_path, LOG.with_columns(user="0" + USER, item="0" + ITEM))
    items = prepared.full_vocabulary()
    codes = items.encode(pl.Series(["0101", "101", "101.0", " 0101", "00101", "1", None])).tolist()
    assert codes == [items.ids.index_of("0101")] * 4 + [-1] * 3
    assert prepared.customers().find(pl.Series(["0507", "507", "507.0", "7", None]))[1].tolist() == [0, 0, 0, -1, -1]


def test_zeros_that_the_log_has_lost_count_only_where_few_ids_have_them(tmp_path):
    prepared = prepared_in(tmp_path, LOG.cast({"user": int, "item": int}))
    items, customers, asked = prepared.full_vocabulary(), prepared.customers(), LOG.head(99)
    assert items.decode(items.encode("0" + asked["item"])).cast(str).equals(asked["item"])
    assert (customers.find("0" + asked["user"])[1] == customers.find(asked["user"])[1]).all()
    assert items.encode("0" + asked["item"][:1]) == customers.find("0" + asked["user"][:1])[1] == -1


@pytest.mark.parametrize("role", ["item", "basket"])
def test_an_id_that_is_far_more_common_than_the_rest_is_named(tmp_path, role):
    log = late(role, pl.lit("77777")).drop("user", "time")
    for rows, is_named in (log, True), (LOG, False):
        notes = prepared_in(tmp_path, rows, "baskets" if role == "basket" else "histories", 2, shard_rows=700).manifest
        assert any(f"the {role} '77777' has" in note for note in notes["log"]["notes"]) == is_named
