"""A run's weights, carried over to a newer log."""

import json
import sys
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import distrec
from distrec.data.prepared import Prepared
from distrec.runtime.artifacts import Manifest
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.runtime.store import live_run
from distrec.training.warm_start import WarmStart
from distrec.workflows.config import Config
from distrec.workflows.nightly import _is_fresh, nightly
from distrec.workflows.prepare import prepare
from distrec.workflows.score import score
from distrec.workflows.train import train
from tests.planted import basket_log, group_of, item
from tests.recommend.customers.shop import GROUPS, QUICK, SIZE, START, shop_log
from tests.workflows.publishing.runs import files_in
from tests.workflows.stored import answers
from tests.workflows.stored.archives import unpacked

SHOP = shop_log().drop("order_number")
IS_NEWER = pl.col("time") >= START + timedelta(weeks=12)
OLDER = SHOP.filter(~IS_NEWER)
LAUNCHED, UNLISTED, UNSOLD = item(3, SIZE), item(5, 99), item(4, SIZE)  # only the second is not in the catalog
CATALOG = pl.DataFrame(
    [(item(group, number), f"aisle {group}") for group in range(GROUPS) for number in range(SIZE + 1)],
    schema=["item", "aisle"],
    orient="row",
)
QUIET = {"evaluate.baselines": ""}


def newer_log():
    """Two more weeks, in which two items are launched, and one customer is new."""
    later = SHOP.filter(IS_NEWER)
    beside = {item(3, 0): LAUNCHED, item(5, 0): UNLISTED}
    launches = later.filter(pl.col("item").is_in(list(beside))).with_columns(pl.col("item").replace(beside))
    newcomer = (
        later.filter(item=item(7, 0)).head(2).with_columns(user=pl.lit("newcomer"), basket="n" + pl.col("basket"))
    )
    return pl.concat([SHOP, launches, newcomer])


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def lists_of(run):
    return pl.read_parquet(run / "lists" / "*.parquet").sort("query", "rank")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("refresh") / "trained"
    distrec.fit(OLDER, items=CATALOG, out=run, settings=QUICK | {"customers.cuts": 3})
    return run


@pytest.fixture(scope="module")
def refreshed(trained):
    before, run = files_in(trained), trained.with_name("refreshed")
    distrec.refresh(trained, newer_log(), out=run, settings={"score.list": "next", "score.k": 5})
    assert files_in(trained) == before
    return run


def test_the_same_log_gives_the_same_answers(trained, tmp_path):
    models = distrec.load(trained), distrec.refresh(trained, OLDER, out=tmp_path / "same")
    users, carts = OLDER["user"].unique().sort(), [[item(group, 2), item(group, 3)] for group in range(GROUPS)]
    assert models[1]._bundle.store.customers and models[1]._bundle.item_encoder
    assert_frame_equal(*(model.recommend(users=users, list="next") for model in models), abs_tol=1e-4)
    assert_frame_equal(*(model.recommend(carts) for model in models), abs_tol=1e-4)


def test_items_keep_their_weights_under_other_codes(trained, refreshed):
    logs = [Prepared.open(Location.parse(run / "prepared")).full_vocabulary().ids for run in (trained, refreshed)]
    assert not logs[0].equals(logs[1].head(len(logs[0])))
    old, new = (distrec.load(run)._bundle for run in (trained, refreshed))
    codes = new.vocabulary.codes_of(old.vocabulary)
    assert (new.model.item_vectors()[codes] == old.model.item_vectors()).all()
    assert (new.store.content.vectors[codes] == old.store.content.vectors).all()
    assert (new.store.content.neighbours[codes][:, codes] != old.store.content.neighbours).nnz == 0
    assert files_in(refreshed)["final/rankers.safetensors"] == files_in(trained)["final/rankers.safetensors"]


def test_histories_and_sales_are_those_of_the_newer_log(refreshed):
    model, log, lists = distrec.load(refreshed), newer_log(), lists_of(refreshed)
    bundle, sold = model._bundle, dict(log["item"].value_counts().rows())
    counted = bundle.store.customers.sales["totals"][:, 0].tolist()
    assert counted == bundle.vocabulary.counts.tolist() == [sold.get(each, 0) for each in bundle.vocabulary.ids]
    assert set(lists["query"]) == set(log["user"]) and len(lists) == 5 * log["user"].n_unique()
    assert item(7, 0) in lists.filter(query="newcomer")["item"]
    for new in (LAUNCHED, UNLISTED):
        buyers = log.filter(item=new)["user"].unique()
        again = model.recommend(users=buyers, list="again", k=200)
        assert len(again.filter(item=new)) == len(buyers)
        assert new not in model.recommend(users=buyers, list="new", k=200)["item"]
    assert UNSOLD not in model.recommend([[item(4, 1)]], k=500)["item"]


def test_a_new_item_is_placed_among_those_that_it_is_bought_with(planted_run, tmp_path):
    log = basket_log(1700)
    later = log[len(basket_log()) :].filter(pl.col("item").is_in([item(2, 0), item(2, 1)]))
    log = pl.concat([log, later.with_columns(item=pl.lit("g2-new"))])
    model = distrec.refresh(planted_run, log, out=tmp_path / "a")
    assert set(map(group_of, model.recommend([["g2-new"]], k=5)["item"])) == {2}
    assert "g2-new" in model.recommend([[item(2, 5), item(2, 6)]], k=11)["item"]
    carried = WarmStart.find(str(tmp_path / "a"), "atem").carried_to({"evaluated": model._bundle.vocabulary})
    assert model._bundle.vocabulary.ids.filter(carried.rows["evaluated"] < 0).to_list() == ["g2-new"]


def test_it_is_a_whole_run(trained, refreshed, tmp_path):
    distrec.publish(refreshed, tmp_path / "store", settings=QUIET)
    results = distrec.report(refreshed).results
    assert results["judged"] == "next" and results["above_popularity"] and "was refreshed" in results["seen"]
    log = Prepared.open(Location.parse(refreshed / "prepared"))
    evaluated = distrec.load(answers.with_evaluated_model_as_final(refreshed))._bundle
    assert evaluated.store.customers.cut == log.timeline.test
    assert manifest(trained / "evaluated")["cutoff"] < log.manifest["slices"]["test"]["from"]

    distrec.refresh(tmp_path / "store", newer_log(), out=tmp_path / "again")
    assert_frame_equal(lists_of(tmp_path / "again"), lists_of(refreshed), abs_tol=1e-4)


@pytest.mark.parametrize("columns", [["basket", "item", "time"], ["basket", "item"]])
def test_the_test_slice_holds_no_row_that_the_weights_have_seen(columns, tmp_path):
    log = basket_log().select(columns)
    distrec.fit(log, model="atem", epochs=1, out=tmp_path / "old", settings={"model.dim": 4})
    distrec.refresh(tmp_path / "old", log, out=tmp_path / "new", settings={"data.test_share": 0.3})
    old, new = (manifest(tmp_path / name / "prepared")["slices"] for name in ("old", "new"))
    assert new["test"]["rows"] == old["test"]["rows"] > 0
    assert "time" in columns or not new["validation"]["rows"]


def test_rules_and_settings_last_and_a_newer_catalog_counts(trained, quick_cli, tmp_path):
    log, deny, items = (tmp_path / name for name in ("log.csv", "deny.txt", "items.csv"))
    newer_log().write_csv(log)
    deny.write_text(item(0, 0))
    CATALOG.vstack(pl.DataFrame({"item": UNLISTED, "aisle": "aisle 1"})).write_csv(items)
    rules = "--deny", deny, "--where", "aisle <> 'aisle 1'", "--list", "next", "-k", 4
    quick_cli("refresh", trained, log, "--out", tmp_path / "a", "--items", items, *rules)
    deny.unlink()
    quick_cli("refresh", tmp_path / "a", log, "--out", tmp_path / "b")
    lists = lists_of(tmp_path / "b")
    assert lists["rank"].max() == 4 and item(2, 0) in lists.filter(query="u2")["item"]
    assert not {item(0, 0), item(1, 0), UNLISTED} & set(lists["item"])
    assert "Already refreshed" in quick_cli("refresh", tmp_path / "a", log, "--out", tmp_path / "b").stdout


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (SHOP.filter(IS_NEWER), "most histories would be lost"),
        (OLDER.head(-500), "has gone back"),
        (SHOP.drop("price"), "has no price column"),
        (SHOP.with_columns(item="x" + pl.col("item")), "knows hardly any"),
    ],
)
def test_a_log_that_does_not_go_on_is_refused_and_replaces_nothing(trained, refreshed, log, cause):
    before = files_in(refreshed)
    with pytest.raises(distrec.InputError, match=cause):
        distrec.refresh(trained, log, out=refreshed, overwrite=True)
    assert files_in(refreshed) == before


def test_a_run_is_not_refreshed_in_place(trained):
    with pytest.raises(distrec.InputError, match="a folder of its own"):
        distrec.refresh(trained, SHOP, out=trained, overwrite=True)


def test_a_baseline_is_counted_again(tmp_path):
    distrec.fit(OLDER, model="own-top", out=tmp_path / "old")
    model = distrec.refresh(tmp_path / "old", newer_log(), out=tmp_path / "new")
    assert item(7, 0) in model.recommend(users=["newcomer"], list="next", k=3)["item"]


def test_runs_of_earlier_formats_are_refreshed(tmp_path):
    stored = Path(answers.__file__).parent
    first = unpacked(stored / "format-1.tar.gz", tmp_path / "1")
    model = distrec.refresh(first / "store", basket_log(1700), out=tmp_path / "from-1")
    assert set(map(group_of, model.recommend(users=["u3"], list="next", k=5)["item"])) == {3}

    second = unpacked(stored / "stages-2.tar.xz", tmp_path / "2")
    for name, log in answers.logs().items():
        models = distrec.load(second / name), distrec.refresh(second / name, log, out=tmp_path / name)
        then, now = (each.recommend(users=log["user"].unique().sort(), list="next", k=3) for each in models)
        assert len(now.join(then, on=["query", "item"])) >= 0.9 * len(then)


def test_nightly_refreshes_between_trainings(tmp_path, monkeypatch):
    def without_ray(run, logs):
        train(run, prepare(run, logs))
        score(run, run.folder / "lists")

    monkeypatch.setattr("distrec.workflows.nightly.whole_job", without_ray)
    day_of = pl.col("basket").str.slice(1).cast(int) // 200 + 1
    log, store = basket_log(2200).with_columns(time=pl.datetime(2024, 1, day_of)), tmp_path / "store"
    places = {"job.logs": tmp_path / "log.parquet", "job.out": tmp_path, "train.warm_start": store, "publish.to": store}
    settings = {key: str(path) for key, path in places.items()} | QUIET
    settings |= {
        "model.name": "atem",
        "model.dim": 16,
        "train.epochs": 4,
        "train.second_stage": False,
        "job.train_every": 2,
    }

    def night(day):
        log.filter(day_of <= day).write_parquet(tmp_path / "log.parquet")
        nightly(date(2024, 1, day), Config.read(None, settings), Console.for_library(False))
        live = Path(live_run(Location.parse(store)).path)
        assert manifest(live / "prepared")["last_time"].startswith(f"2024-01-{day:02}")
        return manifest(live / "final").get("refreshed", {}).get("refreshes", 0)

    assert [night(day) for day in (8, 9, 9, 10)] == [0, 1, 1, 0]
    trained = Manifest.find(Location.parse(tmp_path / "2024-01-10" / "final"), "model")
    assert trained["warm_start"] and len(list((store / "versions").iterdir())) == 3
    assert _is_fresh(trained, Config.read(None, settings))
    assert not _is_fresh(trained, Config.read(None, settings | {"train.epochs": 3}))

    log = log.with_columns(item="x" + pl.col("item"))
    monkeypatch.setattr("distrec.workflows.nightly.whole_job", lambda *_: sys.exit("trained"))
    with pytest.raises(SystemExit, match="trained"):
        night(11)
