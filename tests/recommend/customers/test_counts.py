"""The sums behind the customers' lists, against the same sums from the log's own rows."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.data.prepared import Prepared
from distrec.recommend.customers.sales import HALF_LIVES, item_sales
from distrec.runtime.location import Location
from tests.recommend.customers.shop import shop_log

LOG = shop_log().drop("order_number").with_columns(price=1 + pl.int_range(pl.len()) % 3)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    run = tmp_path_factory.mktemp("counts")
    distrec.fit(pl.concat([LOG, LOG.head(50)]), model="popular", settings={"data.shard_rows": 2000}, out=run)
    return Prepared.open(Location.parse(run / "prepared"))


def test_a_past_is_found_by_its_customers_id_in_any_shard(prepared):
    users = pl.Series(["u7", None, "u200", "nobody", "u7", *(f"u{n}" for n in range(100))])
    histories, rows = prepared.customers().find(users)
    assert len(prepared.manifest["purchases"]["shards"]) > 2
    assert (rows[[1, 3]] == -1).all()
    for user, row in zip(users, rows, strict=True):
        if row >= 0:
            past, own = histories.take(np.array([row])), LOG.filter(user=user)
            assert prepared.full_vocabulary().decode(past.items.values).to_list() == own["item"].to_list()
            assert past["time"].tolist() == own["time"].to_physical().to_list()
            assert past.baskets_back.tolist() == (13 - own["basket"].rle_id()).to_list()


def test_sales_are_those_up_to_the_cut(prepared):
    timeline, ids = prepared.timeline, prepared.full_vocabulary().ids
    assert timeline.period == timedelta(weeks=1) // timedelta(microseconds=1)
    sales = item_sales(prepared.histories(timeline.validation), len(ids))
    past = LOG.with_columns(age=(timeline.validation - pl.col("time").to_physical()) / timeline.period)
    sums = [(0.5 ** (pl.col("age") / each)).sum().alias(str(each)) for each in HALF_LIVES]
    table = past.filter(pl.col("age") >= 0).group_by("item").agg(*sums, pl.col("price").log().mean())
    table = ids.to_frame().join(table, on="item", maintain_order="left").drop("item").to_numpy()
    np.testing.assert_allclose(np.exp(sales["bestsellers"]), (table[:, :5] + 0.1) / (table[:, :5].sum(0) + 0.1), 1e-3)
    np.testing.assert_allclose(sales["price"][:, 0], table[:, 5], atol=1e-3)


def test_training_cuts_fall_on_the_last_weekday_and_before_the_validation_slice(prepared):
    timeline = prepared.timeline
    cuts = timeline.training_cuts(8)
    assert len(cuts) == 8
    assert {(timeline.end - cut) % timeline.period for cut in cuts} == {0}
    assert timeline.period / 2 <= timeline.validation - cuts[-1] < 3 * timeline.period / 2


def test_tifu_knn_follows_its_equation():
    chosen = {"fading": 0.9, "own_share": 0.3, "bestsellers": 1.0, "neighbours": 5, "half_life": 1.0}
    model = distrec.fit(LOG, model="tifu-knn", settings={f"model.{key}": value for key, value in chosen.items()})
    rows = LOG.with_columns(
        habit=0.9 ** (13 - pl.col("basket").rle_id().over("user")),
        recent=0.5 ** ((pl.max("time") - pl.col("time")) / timedelta(weeks=1)),
    )
    table = rows.pivot("item", index="user", values="habit", aggregate_function="sum").fill_null(0)
    items, habits = table.columns[1:], table.drop("user").to_numpy()
    recent = np.array([rows.filter(item=each)["recent"].sum() for each in items]) / rows["recent"].sum()
    habits = habits / habits.sum(1, keepdims=True)
    units = habits / np.linalg.norm(habits, axis=1, keepdims=True)
    for user in range(10):
        cosines = np.where(np.arange(len(units)) == user, 0, units @ units[user])
        cosines[cosines < np.sort(cosines)[-5]] = 0
        expected = dict(zip(items, 0.3 * habits[user] + 0.7 * cosines @ habits / cosines.sum() + recent, strict=True))
        lists = model.recommend(users=[table["user"][user]], k=len(items), list="next")
        np.testing.assert_allclose(lists["score"], [expected[each] for each in lists["item"]], rtol=1e-3)
