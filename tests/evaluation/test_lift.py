"""An experiment's read-out, against sums made by hand and shops with a planted lift."""

import math
import statistics
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats

import distrec
from distrec.evaluation.lift.estimates import metrics_of
from distrec.evaluation.lift.outcomes import Outcomes
from distrec.evaluation.lift.settings import LiftSettings

SINCE = date(2024, 3, 1)


def shop(customers=3000, lift=0.0, seed=0):
    """Thirty days on either side. Each customer has their own rate, and `model` spends more on each order."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(customers) + 100, rng.poisson(rng.gamma(2, 3, customers)))
    days = rng.integers(-30, 30, len(users))
    prices = rng.uniform(5, 15, len(users)) * (1 + lift * ((days >= 0) & (users % 2 == 1)))
    times = np.datetime64(SINCE, "us") + days * np.timedelta64(1, "D")
    log = pl.DataFrame({"user": users, "basket": np.arange(len(users)), "item": "tea", "time": times, "price": prices})
    return pl.DataFrame({"user": np.arange(customers) + 100, "arm": ["control", "model"] * (customers // 2)}), log


ARMS, LOG = shop(lift=0.2)


def read_out(arms=ARMS, log=LOG, **options):
    return distrec.lift(arms, log, **{"control": "control", "since": SINCE} | options)


def row(found, metric="revenue", arm="model"):
    return found.table.filter(arm=arm, metric=metric).row(0, named=True)


def test_without_earlier_purchases_it_is_welchs_interval_over_all_who_were_assigned():
    spent = dict(LOG.filter(pl.col("time") >= SINCE).group_by("user").agg(pl.sum("price")).rows())
    control, model = ([spent.get(user, 0.0) for user in ARMS.filter(arm=arm)["user"]] for arm in ("control", "model"))
    variances = [statistics.variance(each) / len(each) for each in (control, model)]
    freedom = sum(variances) ** 2 / sum(each**2 / (len(model) - 1) for each in variances)
    gap, margin = np.mean(model) - np.mean(control), stats.t.ppf(0.975, freedom) * math.sqrt(sum(variances))
    for found in read_out(settings={"lift.cuped": False}), read_out(log=LOG.filter(pl.col("time") >= SINCE)):
        assert list(row(found).values())[2:] == pytest.approx([np.mean(model), gap, gap - margin, gap + margin])
    adjusted = row(found := read_out())
    assert adjusted["low"] < 0.2 * 30 < adjusted["high"] < adjusted["low"] + 2 * 0.9 * margin
    assert found.verdict.startswith("model brought more revenue than control.")
    assert read_out(control="model").verdict.startswith("control brought less revenue than model.")
    assert "cannot be told apart" in read_out(*shop()).verdict


@pytest.mark.filterwarnings("ignore:.*(variance|Precision)")
def test_only_purchases_that_were_kept_count_and_an_order_counts_once():
    lines = [
        ("007", "o1", "tea", (2, 29), 5, 1.0, "purchase", "paid"),  # before
        ("007", "o2", "tea", (3, 1), 2, 3.0, "purchase", "paid"),
        (None, "o2", "jam", (3, 1), 1, 4.0, "purchase", "paid"),
        ("007", "o4", "nut", (3, 3), 1, 0.0, "purchase", "paid"),
        ("007", "o3", "tea", (3, 6), -1, 3.0, "purchase", "paid"),
        ("007", "o4", "ham", (3, 7), 1, 9.0, "purchase", "paid"),
        ("007", "o5", "egg", (3, 9), 1, 9.0, "purchase", "paid"),  # after
        ("008", "o6", "tea", (3, 2), 1, 3.0, "view", "paid"),
        ("009", "o7", "tea", (3, 2), 1, 3.0, "purchase", "cancelled"),
        ("010", "o8", "tea", (3, 2), 1, 3.0, "purchase", "paid"),
        ("011", "o9", "tea", (3, 2), 1, 3.0, "purchase", "paid"),  # in no arm
    ]
    columns = ["user", "basket", "item", "time", "quantity", "price", "event_type", "status"]
    log = pl.DataFrame([(*e[:3], datetime(2024, *e[3]), *e[4:]) for e in lines], columns, orient="row")
    arms = pl.DataFrame(
        {"user": [7, 8, 9, 10, 7, None], "arm": ["model", "model", "control", "control", "model", None]}
    )
    found = read_out(arms, log, until="2024-03-08")
    assert found.table["mean"].to_list() == [0.5, 0.5, 1.5, 0.5, 1, 8]
    assert "too early" in found.verdict and "Left out 1 buyers who are in no arm" in found.html


def test_a_log_with_no_prices_or_baskets_gives_orders():
    found = read_out(log=LOG.drop("price", "basket"))
    days = LOG.filter(pl.col("time") >= SINCE, pl.col("user") % 2 == 1).n_unique(["user", "time"])
    assert set(found.table["metric"]) == {"buyers", "orders"} and row(found, "orders")["mean"] == days / 1500
    totals = read_out(log=LOG.rename({"price": "line_total"}), settings={"log.price_col": "line_total"})
    assert row(totals) == pytest.approx(row(read_out()))


def test_the_days_and_customers_that_it_asks_for_find_the_lift_four_times_in_five():
    rng = np.random.default_rng(0)

    def trial(customers, days, lift):
        rates, is_model = rng.gamma(2, 0.05, customers), np.arange(customers) % 2 == 1
        during = rates * (1 + lift * is_model) * days / 2
        sums = {"orders": rng.poisson([rates * 30, during, during]).astype(float)}
        metric = metrics_of(Outcomes(sums, SINCE, date.fromordinal(SINCE.toordinal() + days - 1), []), LiftSettings())[
            "orders"
        ]
        return metric, metric.against(is_model, ~is_model)

    metric, gap = trial(40_000, 10, 0)
    lift = 0.025
    needs = metric.needs(gap.error, lift * metric.observed.mean(), 10)
    assert needs.customers > 50_000 and needs.days > 10 * needs.customers / 40_000
    for customers, days in (needs.customers, 10), (40_000, needs.days):
        power = stats.norm.cdf(lift * 0.1 * days / trial(customers, days, lift)[1].error - 1.96)
        assert power == pytest.approx(0.8, abs=0.04)
    assert metric.needs(gap.error, 0.005, 10).days is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"arms": ARMS.remove(pl.col("user") < 800, arm="control")}, "sample-ratio mismatch.*control has 1,150"),
        ({"arms": ARMS.vstack(ARMS[:1].with_columns(arm=pl.lit("model")))}, "two arms or more, such as '100'"),
        ({"shares": {"control": 1, "model": 1, "lost": 1}}, "lost has 0, not 1,000"),
        ({"shares": {"control": 1}}, "Give each of the arms"),
        ({"arms": ARMS.with_columns(user=pl.format("c{}", "user"))}, "None of the assigned customers"),
        ({"arms": ARMS.drop("arm")}, "has no arm column"),
        ({"arms": ARMS.filter(arm="control")}, "this table has 1"),
        ({"control": "contrl"}, "Did you mean control"),
        ({"since": "2024-06-01"}, "Its last is on 2024-03-30"),
        ({"since": "03/01/2024"}, "Write a date"),
        ({"since": None}, "needs --control"),
        ({"log": LOG.drop("time")}, "users and dates"),
    ],
)
def test_what_cannot_be_read_out_is_refused(arguments, cause, tmp_path):
    with pytest.raises(distrec.InputError, match=cause):
        read_out(**arguments, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_uneven_split_that_was_planned_is_read_out():
    arms = ARMS.with_columns(arm=pl.when(pl.col("user") % 10 == 0).then(pl.lit("control")).otherwise(pl.lit("model")))
    stated = arms.with_columns(share=pl.col("arm").replace_strict({"control": 0.1, "model": 0.9}))
    assert row(read_out(stated)) == pytest.approx(row(read_out(arms, shares={"control": 10, "model": 90})))


def test_it_warns_of_arms_that_differed_beforehand_and_caps_one_huge_customer():
    with pytest.warns(UserWarning, match="differed in revenue before 2024-03-20"):
        read_out(*shop(lift=0.6), since="2024-03-20")
    whale = LOG.filter(pl.col("time") >= SINCE)[:1].with_columns(price=1e5)
    with pytest.warns(UserWarning, match="revenue of 1 of the customers would swamp"):
        capped = row(read_out(log=LOG.vstack(whale)))
    whole = row(read_out(log=LOG.vstack(whale), settings={"lift.max_variance_share": 1}))
    usual = row(read_out())
    assert whole["low"] < 0 < capped["low"] and whole["mean"] == capped["mean"]
    widths = [each["high"] - each["low"] for each in (usual, capped)]
    assert (widths[0] / widths[1]) ** 2 == pytest.approx(0.9, abs=0.05)


def test_the_command_writes_a_table_and_a_page_in_which_names_stay_text(quick_cli, tmp_path):
    name, out = "<script>{{ 1 }}", tmp_path / "out"
    ARMS.with_columns(pl.col("arm").replace("model", name)).write_csv(arms := tmp_path / "arms.csv")
    LOG.write_csv(log := tmp_path / "log.csv")
    command = "lift", arms, log, "--control", "control", "--since", SINCE, "--out"
    assert "brought more revenue" in quick_cli(*command, out).stdout
    table, page = pl.read_parquet(out / "lift.parquet"), (out / "report.html").read_text()
    assert table.columns == ["arm", "metric", "mean", "difference", "low", "high"]
    assert table.filter(arm=name, metric="revenue")["low"].item() == pytest.approx(row(read_out())["low"])
    assert "&lt;script&gt;{{ 1 }} brought more" in page and "<script" not in page
    quick_cli(*command, out)
    assert "--overwrite" in quick_cli(*command, out, "--until", "2024-03-15", status=2).stderr
    assert "did not write" in quick_cli(*command, tmp_path, "--overwrite", status=2).stderr
