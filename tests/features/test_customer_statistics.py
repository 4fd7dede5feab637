"""The sums behind the customers' lists, against the same sums from the log's own rows."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.data.prepared import Prepared
from distrec.features.customer_statistics import CustomerStatistics
from distrec.features.sales import HALF_LIVES
from distrec.runtime.location import Location
from distrec.runtime.process_group import ProcessGroup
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


def counted(prepared):
    items = len(prepared.full_vocabulary())
    histories = prepared.histories(prepared.timeline.validation)
    return CustomerStatistics.count(histories, items, np.zeros((items, 0), dtype=np.int64), ProcessGroup())


@pytest.mark.parametrize("pieces", [2, 3, 7, 500])
def test_any_split_of_the_customers_holds_each_once(prepared, pieces):
    histories = prepared.histories(prepared.timeline.end)
    found = [row for piece in histories.split(pieces) for part in piece for row in part.items.to_lists()]
    assert found == [row for part in histories for row in part.items.to_lists()]


def test_an_items_lifecycle_and_rank_follow_from_its_weekly_sales(prepared):
    timeline, ids, sales = prepared.timeline, prepared.full_vocabulary().ids, counted(prepared).sales
    past = LOG.with_columns(week=(timeline.validation - pl.col("time").to_physical()) // timeline.period)
    past = past.filter(pl.col("week") >= 0).with_columns(total=pl.len().over("week"))
    weekly = past.group_by("item", "week").agg(share=pl.len() / pl.first("total").clip(past["total"].max() / 2))
    table = weekly.group_by("item").agg(pl.max("share"), pl.min("week")).join(past["item"].value_counts(), on="item")
    table = ids.to_frame().join(table, on="item", maintain_order="left")
    np.testing.assert_allclose(np.exp(sales["lifecycle"][:, 0]), table["share"], atol=5e-4)
    np.testing.assert_allclose(np.expm1(sales["lifecycle"][:, 4]), table["week"], atol=1e-4)
    np.testing.assert_allclose(
        np.exp(sales["sales rank"][:, -1]) - 3, table["count"].rank("max", descending=True), 1e-4
    )


def test_sales_are_those_up_to_the_cut(prepared):
    timeline, ids = prepared.timeline, prepared.full_vocabulary().ids
    assert timeline.period == timedelta(weeks=1) // timedelta(microseconds=1)
    sales = counted(prepared).sales
    past = LOG.with_columns(age=(timeline.validation - pl.col("time").to_physical()) / timeline.period)
    sums = [(0.5 ** (pl.col("age") / each)).sum().alias(str(each)) for each in HALF_LIVES]
    table = past.filter(pl.col("age") >= 0).group_by("item").agg(*sums, pl.col("price").log().mean())
    table = ids.to_frame().join(table, on="item", maintain_order="left").drop("item").to_numpy()
    np.testing.assert_allclose(np.exp(sales["bestsellers"]), (table[:, :5] + 0.1) / (table[:, :5].sum(0) + 0.1), 1e-3)
    np.testing.assert_allclose(sales["price"][:, 0], table[:, 5], atol=1e-3)


def test_training_cuts_fall_on_the_last_weekday_and_before_the_validation_slice(prepared):
    timeline = prepared.timeline
    cuts = [cut for cut in timeline.cutoffs(8) if timeline.precedes_validation(cut)]
    assert len(cuts) == 8
    assert timeline.cutoffs(8)[-1] == timeline.end - timeline.period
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
