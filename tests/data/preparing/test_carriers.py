"""An item that is in nearly every basket, which would flatter every metric and head every list."""

import polars as pl

import distrec
from distrec.data.prepared import Prepared
from distrec.data.schema import SLICES
from distrec.runtime.location import Location
from tests.data.preparing.runs import prepared_in, rows_in
from tests.planted import basket_log

LOG = basket_log(600)


def with_bags(log, but_every):
    orders = log.unique("basket", maintain_order=True).filter(pl.int_range(pl.len()) % but_every > 0)
    return pl.concat([log, orders.with_columns(item=pl.lit("bag"))])


def test_a_carrier_bag_is_in_no_list_and_no_metric_and_the_report_says_so(tmp_path):
    model = distrec.fit(with_bags(LOG, 10), model="item-knn", out=tmp_path / "run")
    lists = model.recommend([[], ["g0-00"], []], 999, users=[None, None, "u1"], list="next")
    assert len(lists) and "bag" not in lists["item"]
    report = distrec.report(tmp_path / "run", settings={"evaluate.baselines": ""})
    assert (
        "540 rows were dropped that hold 'bag'" in " ".join(report.results["warnings"])
        and "max_basket_share" in report.html
    )
    prepared = Prepared.open(Location.parse(tmp_path / "run" / "prepared"))
    assert sum(map(len, rows_in(prepared, *SLICES))) == len(LOG)
    assert sum(len(shard.purchases.items.values) for shard in prepared.purchase_shards()) == len(LOG)


def test_a_mere_bestseller_stays_as_does_the_staple_of_a_tiny_shop(tmp_path):
    tiny = with_bags(LOG.with_columns(pl.col("item").str.head(2)), 10)
    for log, settings in ((with_bags(LOG, 2), {}), (tiny, {}), (with_bags(LOG, 10), {"max_basket_share": 1})):
        assert "bag" in prepared_in(tmp_path, log, **settings).full_vocabulary().ids
