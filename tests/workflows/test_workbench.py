"""Evaluating, watching, resuming and publishing from Python."""

import gc
import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import distrec
from tests import ROOT
from tests.planted import basket_log
from tests.recommend.customers.shop import QUICK as SHOP
from tests.recommend.customers.shop import shop_log

QUICK = {"model": "atem", "epochs": 3, "settings": {"model.dim": 8, "train.patience": 0, "customers.cuts": 2}}
FEW = {"evaluate.baselines": "item-knn", "evaluate.k": 5}
LOG = basket_log(2000)
LATER = basket_log(150, seed=1).with_columns(pl.col("time") + timedelta(days=9))


@pytest.fixture(scope="module")
def model():
    return distrec.fit(LOG.rename({"time": "when"}), time_col="when", epochs=2, settings={"model.dim": 8})


def recall(lists, truths, k):
    tops = dict(lists.filter(pl.col("rank") <= k).group_by("query").agg("item").rows())
    return sum(len(set(tops.get(query, ())) & wanted) / len(wanted) for query, wanted in truths.items()) / len(truths)


def test_the_table_holds_the_reports_figures_for_the_list_that_ships_or_any_other(model):
    report = distrec.report(model, settings=FEW)
    shipped, anonymous = distrec.evaluate(model), distrec.evaluate(model, list="anonymous")
    assert set(shipped["list"]) == {report.results["judged"]}
    assert dict(anonymous["model", "recall@20"].rows()) == {
        name: row["recall@20"] for name, row in report.results["metrics"].items()
    }
    assert distrec.evaluate(model, list="next")["model"].to_list()[-3:] == ["recent-popular", "own-top", "tifu-knn"]


@pytest.mark.parametrize("kind", ["next", "new"])
def test_a_frame_of_users_and_items_judges_the_lists_that_recommend_gives(model, kind):
    rows = pl.concat([LATER.select("user", "item"), pl.DataFrame({"user": ["u1", "stranger"], "item": "NEW"})])
    wanted = rows.filter(pl.col("user") != "stranger")
    wanted = wanted.join(LOG, on=["user", "item"], how="anti") if kind == "new" else wanted
    truths = {user: set(items) for user, items in wanted.group_by("user").agg("item").rows()}
    lists = model.recommend(users=list(truths), list=kind, k=50)
    lists = lists.with_columns(query=pl.Series(list(truths)).gather(lists["query"]))
    with pytest.warns(match="1 users of the test rows are not the run's"):
        figures = distrec.evaluate(model, rows.to_pandas(), list=kind, settings=FEW).row(0, named=True)
    assert (figures["cases"], figures["recall@5"]) == (len(truths), pytest.approx(recall(lists, truths, 5)))


@pytest.mark.parametrize("kind", ["anonymous", "cart"])
def test_a_frame_of_baskets_asks_for_each_item_given_the_rest(model, kind):
    baskets = LATER.group_by("basket", "user").agg("item").rows()
    cases = [(user, item, [other for other in items if other != item]) for _, user, items in baskets for item in items]
    users, targets, queries = zip(*cases, strict=True)
    lists = model.recommend(queries, 50, users=users if kind == "cart" else None)
    figures = distrec.evaluate(model, LATER, list=kind, settings=FEW)
    assert figures["recall@5"][0] == pytest.approx(
        recall(lists, {place: {each} for place, each in enumerate(targets)}, 5)
    )
    assert figures["cases"][0] == len(cases) and len(figures) > 2


def test_test_rows_that_cannot_judge_are_refused_and_those_within_the_log_get_a_warning(model):
    with pytest.raises(distrec.InputError, match="no cases for list='next'"):
        distrec.evaluate(model, LATER.drop("user"), list="next")
    with pytest.warns(match="within the run's log"):
        assert set(distrec.evaluate(model, LOG.drop("user").head(50), settings=FEW)["list"]) == {"anonymous"}


def test_an_interrupted_fit_goes_on_to_the_same_model_and_tells_each_epoch_once(tmp_path):
    whole, broken = [], []

    def interrupt(epoch):
        broken.append(epoch)
        if len(broken) == 2:
            raise KeyboardInterrupt

    expected = distrec.fit(LOG, on_epoch=whole.append, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        distrec.fit(LOG, on_epoch=interrupt, out=tmp_path, **QUICK)
    resumed = distrec.fit(LOG, on_epoch=interrupt, out=tmp_path, **QUICK)
    assert broken == whole and [each["phase"] for each in whole] == ["evaluated"] * 3 + ["final"] * 2
    assert {"model", "epoch", "loss", "recall@20"} < whole[0].keys()
    assert_frame_equal(resumed.recommend([["g0-00"]]), expected.recommend([["g0-00"]]))


def test_a_fit_with_no_final_model_can_be_judged_and_finished_but_not_shipped(tmp_path):
    epochs, run = [], tmp_path / "run"
    distrec.fit(LOG, out=run, **QUICK | {"epochs": 1})
    early = distrec.fit(LOG, out=run, overwrite=True, final=False, on_epoch=epochs.append, **QUICK)
    assert {each["phase"] for each in epochs} == {"evaluated"} and not (run / "final").exists()
    assert distrec.evaluate(early, list="anonymous", settings=FEW)["recall@10"][0] > 0.9
    for shipping in (distrec.load, lambda run: distrec.publish(run, tmp_path / "store")):
        with pytest.raises(distrec.InputError, match="no final model"):
            shipping(run)
    distrec.fit(LOG, out=run, on_epoch=epochs.append, **QUICK)
    assert [each["phase"] for each in epochs[3:]] == ["final"] * 2


def test_an_evaluated_model_reads_and_lists_only_the_items_that_it_knows():
    log = shop_log().drop("order_number")
    is_late = (pl.col("time") > log["time"].quantile(0.86)) & pl.col("item").str.ends_with("05")
    later = log.with_columns(item=pl.when(is_late).then(pl.lit("LATE")).otherwise("item"))
    settings = SHOP | {"customers.cuts": 2, "train.epochs": 1, "model.hidden": 8, "vectors.epochs": 1}
    early = distrec.fit(
        later, model="mdn", settings=settings | {"train.second_stage": False, "train.customers": True}, final=False
    )
    assert "customer" in early._bundle.rankers
    users = later.filter(item="LATE")["user"][:2]
    for carts in (None, [["g0-00"], ["g1-00"]]):
        assert set(early.recommend(carts, users=users, list="next", k=500)["item"]) == set(log["item"])
    assert_frame_equal(early.explain(["g0-00"], user="a stranger"), early.explain(["g0-00"]))


def test_publishing_passes_the_gate_or_raises_and_a_store_gives_its_report(model, tmp_path):
    distrec.report(model, settings=FEW | {"score.per": "item"})
    distrec.publish(model, tmp_path)
    live = distrec.load(tmp_path)
    assert_frame_equal(live.recommend([["g0-00"]]), model.recommend([["g0-00"]]))
    assert_frame_equal(distrec.evaluate(live), distrec.evaluate(model))
    before = (tmp_path / "live.json").read_text()
    with pytest.raises(distrec.GateError, match="was not published"):
        distrec.publish(distrec.fit(LOG, model="popular"), tmp_path, settings=FEW)
    assert (tmp_path / "live.json").read_text() == before


def test_a_notebook_shows_a_model_and_a_report_with_the_users_text_as_text(model):
    card, page = model._repr_html_(), distrec.report(model)._repr_html_()
    history = json.loads(Path(model._origin.folder.path, "final/manifest.json").read_text())["history"]
    assert "atem-mix" in card and f"{history[0]['loss']:.4g}" in card and "anonymous queries" in card
    assert re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="&lt;[^<>"]*"></iframe>', page)
    marked = type("<b>", (distrec.Model,), {"forward": lambda self, vectors, mask: vectors[:, -1]})
    card = distrec.fit(basket_log(100), model=marked, epochs=1, final=False)._repr_html_()
    assert "&lt;b&gt;" in card and "<b>" not in card


def test_a_run_that_is_not_kept_lasts_as_long_as_its_model():
    own = distrec.fit(LOG, model="popular")
    folder = Path(own._origin.folder.path)
    assert folder.exists()
    del own
    gc.collect()
    assert not folder.parent.exists()


def test_the_worked_example_runs(python):
    source = (ROOT / "examples/workbench.py").read_text()
    done = subprocess.run(
        [python, "-c", f"import sys; sys.executable = {python!r}\n{source}"], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    assert "tifu-knn" in done.stdout and "<distrec.Recommender: atem-mix" in done.stdout
