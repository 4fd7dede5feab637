"""Which runs `distrec publish` lets through."""

import json
import re
import shutil
from datetime import datetime, timedelta

import polars as pl
import pytest

from distrec.evaluation.gate import of_ids, of_last_day, of_stale_log
from tests.data.preparing.runs import prepared_in
from tests.planted import basket_log
from tests.workflows.publishing.runs import files_in, pointer, shuffled, trained

LOG = basket_log(1800).with_columns(  # 180 baskets a day
    time=datetime(2024, 1, 1) + pl.duration(minutes=8 * pl.col("basket").str.slice(1).cast(int))
)
TODAY, YESTERDAY = LOG, LOG.head(5600)


@pytest.fixture(scope="module")
def yesterdays_store(tmp_path_factory):
    return tmp_path_factory.mktemp("yesterday") / "store"


@pytest.fixture
def store(yesterdays_store, quick_cli, tmp_path):
    if not yesterdays_store.exists():
        quick_cli("publish", trained(yesterdays_store.parent / "run", YESTERDAY, lists=10), "--to", yesterdays_store)
    return shutil.copytree(yesterdays_store, tmp_path / "store")


@pytest.fixture
def judge(quick_cli):
    """Each check's line. A refusal must leave every byte of the store alone."""

    def run(folder, store, *settings, fails=()):
        before = files_in(store)
        options = [part for each in ("evaluate.baselines=", *settings) for part in ("--set", each)]
        done = quick_cli("publish", folder, "--to", store, *options, status=3 if fails else 0)
        assert set(re.findall(r"FAILED (\w+):", done.stdout)) == set(fails)
        assert (files_in(store) == before) == bool(fails)
        warnings = " ".join(re.findall(r"Warning: (.*)", done.stdout))
        lines = dict(re.findall(r"(?:passed|waived|FAILED) (\w+): (.*)", done.stdout))
        return lines | ({"warnings": warnings} if warnings else {})

    return run


def cases_of(run):
    return json.loads((run / "metrics.json").read_text())["cases"]


def test_a_sound_run_is_judged_on_its_own_test_cases_and_goes_live(judge, store, tmp_path):
    run = trained(tmp_path / "run", TODAY, lists=10)
    lines = judge(run, store)
    assert list(lines) == ["popularity", "baselines", "volume", "ids", "last_day", "live"]
    assert f"on {cases_of(run):,} cases" in lines["live"]
    assert pointer(store)["history"][0]["run"] == str(run)


def test_shuffled_items_fail_and_make_no_store(judge, tmp_path):
    judge(trained(tmp_path / "run", shuffled(TODAY)), tmp_path / "store", fails=["popularity"])
    assert not (tmp_path / "store").exists()


def test_customers_lists_fail_only_when_they_are_behind_or_the_log_has_lost_its_signal(judge, store, tmp_path):
    popular = trained(tmp_path / "popular", TODAY, lists=10, model="popular", kind="next")
    lines = judge(popular, store, "publish.waive=popularity", fails=["baselines", "live"])
    assert "is behind the best baseline, tifu-knn" in lines["baselines"]
    noise = trained(tmp_path / "noise", shuffled(TODAY), lists=10, kind="next")
    assert "is level with recent bestsellers" in judge(noise, tmp_path / "other store")["popularity"]
    assert "The live version was above it" in judge(noise, store, fails=["popularity"])["popularity"]
    lines = judge(trained(tmp_path / "sound", TODAY, lists=10, model="tifu-knn", kind="next"), store)
    cases = json.loads((tmp_path / "sound/metrics.json").read_text())["customers"]["next"]["cases"]
    assert f"on {cases} cases" in lines["live"]


def test_a_run_above_popularity_fails_when_it_is_behind_the_live_model(judge, store, tmp_path):
    spoiled = pl.concat([shuffled(TODAY.head(5000), 0.9), TODAY.slice(5000)])
    run = trained(tmp_path / "run", spoiled, lists=10)
    assert "is behind the live model" in judge(run, store, fails=["live"])["live"]
    judge(run, store, "publish.waive=volume", fails=["live"])
    judge(run, store, "publish.waive=volume,live")


def test_a_run_above_popularity_fails_when_it_is_behind_a_baseline(judge, tmp_path):
    run = trained(tmp_path / "run", TODAY, model="atem", **{"train.epochs": 1, "model.dim": 1})
    lines = judge(run, tmp_path / "store", "evaluate.baselines=item-knn", fails=["baselines"])
    assert "is behind the best baseline, item-knn" in lines["baselines"]


@pytest.mark.parametrize(("rows", "lists"), [(2700, 10), (6000, 4), (6000, None)])
def test_fewer_than_half_the_rows_or_lists_fail(judge, store, tmp_path, rows, lists):
    run = trained(tmp_path / "run", TODAY.tail(rows), lists)
    assert (
        f"{rows:,} usable rows against 5,600, and {lists or 0} lists" in judge(run, store, fails=["volume"])["volume"]
    )
    judge(run, store, "publish.min_volume=0")


@pytest.mark.parametrize("columns", [["basket", "item", "time"], ["basket", "item"]])
def test_cases_that_the_live_model_trained_on_are_never_used(judge, tmp_path, columns):
    """The new run holds out more, so most of its test slice is in the live model's train slice."""
    live = trained(tmp_path / "live", TODAY.select(columns), **{"data.test_share": 0.03})
    run = trained(tmp_path / "run", TODAY.select(columns), **{"data.test_share": 0.3})
    judge(live, tmp_path / "store")
    assert f"on {cases_of(live):,} cases" in judge(run, tmp_path / "store")["live"]
    assert cases_of(run) > 5 * cases_of(live)


def test_what_cannot_be_measured_does_not_pass(judge, store, tmp_path):
    untimed = trained(tmp_path / "untimed", TODAY.drop("time"), lists=10)
    assert "cut in another way" in judge(untimed, store, fails=["live"])["live"]
    few = trained(tmp_path / "few", TODAY, lists=10, **{"data.max_held_out": 40})
    assert "too few" in judge(few, store, fails=["popularity", "live"])["popularity"]
    untested = trained(tmp_path / "untested", TODAY, lists=10, **{"data.test_share": 0})
    assert "nothing was measured" in judge(untested, store, fails=["popularity", "live"])["popularity"]


def test_another_models_figures_or_lists_never_pass_for_the_runs(judge, quick_cli, store, yesterdays_store, tmp_path):
    run, good = trained(tmp_path / "run", shuffled(TODAY)), yesterdays_store.parent / "run"
    shutil.copy(good / "metrics.json", run)
    judge(run, tmp_path / "new", fails=["popularity"])
    shutil.copytree(good / "lists", run / "lists")
    assert "another model's lists" in quick_cli("publish", run, "--to", store, status=2).stderr


def test_a_log_that_has_gone_back_fails_until_that_is_waived(judge, store, tmp_path):
    run = trained(tmp_path / "run", YESTERDAY.head(5000), lists=10)
    assert "has gone back" in judge(run, store, fails=["volume"])["volume"]
    judge(run, store, "publish.waive=volume")


def with_strays(log, days):
    return pl.concat([log, LOG.head(3).with_columns(basket=pl.lit("stray"), time=log["time"].max() + timedelta(days))])


@pytest.mark.parametrize("times", ["dates", "numbers", "the first release's"])
@pytest.mark.parametrize(
    ("live", "ours", "said"),
    [
        (YESTERDAY, TODAY.slice(1500), None),
        (with_strays(YESTERDAY, 5), TODAY, None),
        (YESTERDAY, YESTERDAY, "no rows beyond"),
        (YESTERDAY, YESTERDAY.slice(600), "no rows beyond"),
        (YESTERDAY.slice(600), YESTERDAY, "no rows beyond"),
        (TODAY, YESTERDAY, "gone back"),
    ],
    ids=["rolling", "past a stray", "the same", "rolling, stopped", "backfilled", "older"],
)
def test_a_night_needs_a_log_that_has_moved_on(tmp_path, times, live, ours, said):
    as_numbers = {"time": pl.col("time").dt.epoch("s") // 60 - 28_000_000} if times == "numbers" else {}
    live, ours = (prepared_in(tmp_path, log.with_columns(**as_numbers)).manifest for log in (live, ours))
    if times == "the first release's":
        live.content["ending"] = None
    check = of_stale_log(ours, live, needs_new_rows=True)
    assert said in check.sentence if said else check is None


def test_lists_that_the_rules_have_gutted_fail(judge, store, tmp_path):
    run = trained(tmp_path / "run", TODAY, lists=10, k=1)
    assert "10 lists against 10, and 10 rows in its lists against 30" in judge(run, store, fails=["volume"])["volume"]


@pytest.mark.parametrize(("column", "role"), [("item", "item"), ("user", "customer")])
def test_changed_ids_fail_until_that_is_waived(judge, store, tmp_path, column, role):
    run = trained(tmp_path / "run", TODAY.with_columns(pl.col(column).str.to_uppercase()), lists=10)
    assert f"The {role} ids have changed" in judge(run, store, fails=["ids"])["ids"]
    judge(run, store, "publish.waive=ids")


def test_logs_of_other_days_need_share_few_customers(tmp_path):
    visits = LOG.with_columns(user=pl.col("basket"))
    early, late = (prepared_in(tmp_path, log) for log in (visits.head(3000), visits.slice(2500, 3000)))
    assert of_ids(late, early).passed


def test_a_cut_last_day_fails_unless_it_is_the_exports_habit_and_warnings_reach_the_report(judge, store, tmp_path):
    def until(day):
        return TODAY.filter(pl.col("time") < datetime(2024, 1, day, 2))

    rows = len(until(10).filter(pl.col("time") >= datetime(2024, 1, 10)))
    bot = LOG.head(2500).with_columns(basket="bot" + pl.col("basket"), user=pl.lit("bot"))
    run = trained(tmp_path / "run", pl.concat([with_strays(until(10), 9000), bot]), lists=10)
    lines = judge(run, store, fails=["last_day"])
    assert f"last day, 2024-01-10, has {rows} rows" in lines["last_day"]
    for text in (lines["warnings"], (run / "report.html").read_text()):
        assert "far below the usual" in text and "3 rows were dropped that are dated 2048" in text
    assert "customer 'bot'" in lines["warnings"]
    assert of_last_day(*(prepared_in(tmp_path, until(day)).manifest for day in (10, 9))).passed
