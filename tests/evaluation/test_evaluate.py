"""`evaluate` and `compare` on whole runs."""

import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file, save_file

import distrec
from distrec.data.prepared import Prepared
from distrec.data.shards import read_all
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.artifacts import sealed
from distrec.runtime.artifacts.manifest import entry_for
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.workflows.compare import compare
from distrec.workflows.config import Config
from distrec.workflows.evaluate import evaluate
from distrec.workflows.run import open_run
from tests.planted import basket_log, two_taste_log


def evaluated(folder, settings=None):
    with open_run(folder, Config.read(overrides=settings), Console.for_library(False)) as run:
        evaluate(run)
    return json.loads((folder / "metrics.json").read_text())


def compared(*folders):
    with open_run(folders[0], Config.read(), Console.for_library(False)) as run:
        return compare(run, list(map(str, folders)))


def rows_of(folder, name):
    prepared = Prepared.open(Location.parse(folder / "prepared"))
    ids = prepared.full_vocabulary().ids
    return [ids.gather(row).to_list() for row in read_all(prepared.shards(name)).items.to_lists()]


def noise_log(seed=0, baskets=3000, items=300):
    """Items differ in popularity, and in nothing else."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(5, items + 5)
    drawn = rng.choice(items, baskets * 4, p=shares / shares.sum())
    return pl.DataFrame({"basket": np.arange(baskets * 4) // 4, "item": drawn})


def with_weights_filled(run, tmp_path, value):
    copy = shutil.copytree(run, tmp_path / "filled")
    file = copy / "evaluated" / "weights.safetensors"
    save_file({name: torch.full_like(weights, value) for name, weights in load_file(file).items()}, file)
    manifest = json.loads((file.parent / "manifest.json").read_text())
    manifest["files"][file.name] = entry_for(Location.parse(file))
    (file.parent / "manifest.json").write_text(json.dumps(sealed(manifest)))
    return copy


@pytest.fixture(scope="module")
def noise_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("noise") / "run"
    distrec.fit(noise_log(), out=run, model="atem", epochs=3, settings={"model.dim": 8, "data.test_share": 0.2})
    return run


def test_on_pure_noise_nothing_beats_popularity(noise_run):
    results = evaluated(noise_run)
    assert set(results["baselines"]) == {"popular", "item-knn", "item-cf", "ease"}
    assert results["standing"] == "no-signal"
    assert results["verdict"].startswith("Nothing beat popularity")


def test_every_figure_equals_a_count_made_from_the_models_own_lists(noise_run):
    results = evaluated(noise_run, {"evaluate.baselines": ""})
    bundle = Bundle.load(bundle_manifest(Location.parse(noise_run / "evaluated")))
    cases = [([*row[:at], *row[at + 1 :]], row[at]) for row in rows_of(noise_run, "test") for at in range(len(row))]
    lists, unfiltered = (
        distrec.Recommender(bundle)
        .recommend([context for context, _ in cases], k=20, keep_seen=keep_seen)
        .group_by("query", maintain_order=True)
        .agg("item")["item"]
        .to_list()
        for keep_seen in (False, True)
    )
    counts = dict(zip(bundle.vocabulary.ids, bundle.vocabulary.counts, strict=True))
    hits = np.array([target in listed for (_, target), listed in zip(cases, lists, strict=True)])
    expected = {
        "recall@20": hits.mean(),
        "coverage@20": len(set().union(*lists)) / len(counts),
        "popularity@20": np.mean([counts[item] for listed in lists for item in listed]),
        "mcan@20": np.mean([1 - len({*row} & {*case[0]}) / 20 for case, row in zip(cases, unfiltered, strict=True)]),
    }
    assert results["cases"] == len(cases)
    assert {name: results["metrics"]["atem"][name] for name in expected} == pytest.approx(expected)

    lengths = np.array([len(context) for context, _ in cases])
    by_length = {row["label"]: row["metrics"]["atem"]["recall@20"] for row in results["slices"]["context_length"]}
    assert by_length == pytest.approx({str(length): hits[lengths == length].mean() for length in Counter(lengths)})
    head, middle, tail = (row["metrics"]["popular"]["recall@20"] for row in results["slices"]["target_popularity"][:3])
    assert head == 1 > middle > tail == 0
    assert sum(row["count"] for row in results["slices"]["target_popularity"]) == len(cases)


def test_equal_scores_do_no_better_than_chance(tmp_path):
    log = noise_log().with_columns(item=np.random.default_rng(0).integers(200, size=12_000))
    distrec.fit(log, out=tmp_path / "run", model="atem", epochs=1, settings={"model.dim": 4, "data.test_share": 0.3})
    results = evaluated(with_weights_filled(tmp_path / "run", tmp_path, 0), {"evaluate.baselines": ""})
    assert results["intervals"]["atem"]["recall@20"][0] < 20 / 197


def test_nan_scores_are_an_error(noise_run, tmp_path):
    with pytest.raises(distrec.InputError, match="damaged"):
        evaluated(with_weights_filled(noise_run, tmp_path, torch.nan), {"evaluate.baselines": ""})


def test_a_basket_that_straddles_the_cut_is_tested_whole_and_its_new_item_is_a_miss(tmp_path):
    log = basket_log()
    first, last = log["time"].min(), log["time"].max()
    straddling = [("late", "u0", "NEW", first), ("late", "u0", "g0-00", last)]
    distrec.fit(log.vstack(pl.DataFrame(straddling, log.schema, orient="row")), out=tmp_path, model="item-knn")
    assert ["NEW", "g0-00"] in rows_of(tmp_path, "test")
    assert "NEW" not in pl.read_parquet(tmp_path / "evaluated" / "items.parquet")["item"]
    results = evaluated(tmp_path)
    assert results["unknown_target_share"] == 1 / results["cases"]
    new = results["slices"]["target_popularity"][-1]
    assert (new["label"], new["count"]) == ("new", 1)
    assert {row["recall@20"] for row in new["metrics"].values()} == {0}


def test_other_test_rows_change_no_weight_of_an_evaluated_basket_model(tmp_path):
    """So they reach neither its vocabulary nor its noise."""
    log = basket_log(400)
    is_late = pl.col("time") > log["time"][-40]
    other = log.with_columns(item=pl.when(is_late).then(pl.col("item").str.replace(r"g\d", "g9")).otherwise("item"))
    for name, each in (("one", log), ("other", other)):
        distrec.fit(each, out=tmp_path / name, model="atem", epochs=1, settings={"model.dim": 4})
    for phase, is_same in (("evaluated", True), ("final", False)):
        ours, theirs = ((tmp_path / name / phase / "weights.safetensors").read_bytes() for name in ("one", "other"))
        assert (ours == theirs) == is_same


def test_a_baseline_that_does_not_fit_is_skipped_with_its_reason(tmp_path):
    log = pl.DataFrame({"basket": np.arange(60_000) // 3, "item": np.arange(60_000) % 40_000})
    distrec.fit(log, out=tmp_path, model="popular", settings={"data.max_held_out": 300})
    results = evaluated(tmp_path, {"evaluate.baselines": "ease,item-cf"})
    assert list(results["metrics"]) == ["popular", "item-cf"]
    assert "does not fit" in results["skipped"]["ease"]


def test_recent_runs_only_where_seen_items_may_be_listed(tmp_path):
    distrec.fit(two_taste_log(200), out=tmp_path, model="item-cf")
    assert "recent" not in evaluated(tmp_path)["metrics"]
    metrics = evaluated(tmp_path, {"score.keep_seen": True})["metrics"]
    assert metrics["recent"]["recall@10"] > 1.5 * metrics["popular"]["recall@10"]


def test_compare_gives_evaluates_figures_and_refuses_other_cases(noise_run, tmp_path):
    same, other = tmp_path / "same", tmp_path / "other"
    distrec.fit(noise_log(), out=same, model="item-knn", settings={"data.test_share": 0.2})
    distrec.fit(noise_log(seed=1), out=other, model="item-knn", settings={"data.test_share": 0.2})
    results, alone = compared(noise_run, same), evaluated(noise_run)["metrics"]
    assert results["metrics"] == {"run (atem)": alone["atem"], "same (item-knn)": alone["item-knn"]}
    difference = results["differences"]["same (item-knn)"]["ndcg@20"]["value"]
    assert difference == pytest.approx(alone["item-knn"]["ndcg@20"] - alone["atem"]["ndcg@20"], abs=1e-9)
    with pytest.raises(distrec.InputError, match="different test cases"):
        compared(same, other)
    with pytest.raises(distrec.InputError, match="two or more different runs"):
        compared(same, same)


def test_seven_cases_give_the_same_figures_on_one_two_and_three_workers(ray_address, monkeypatch, tmp_path):
    log = noise_log(baskets=300, items=100).with_columns(time=pl.col("basket") + 10)
    late = pl.DataFrame({"basket": [900] * 3 + [901] * 2 + [902] * 2, "item": [1, 40, 7, 2, 90, 0, 15]})
    log = log.vstack(late.with_columns(time="basket"))
    distrec.fit(log, out=tmp_path, model="item-cf", settings={"data.max_held_out": 7})
    in_one_block = evaluated(tmp_path)
    assert in_one_block["cases"] == 7
    assert 0 < in_one_block["metrics"]["item-cf"]["recall@20"] < 1
    monkeypatch.setattr("distrec.evaluation.evaluator.CASES_IN_A_BLOCK", 2)
    assert evaluated(tmp_path) == in_one_block
    for workers in (2, 3):
        assert evaluated(tmp_path, {"cluster.address": ray_address, "cluster.workers": workers}) == in_one_block


def test_a_catalog_that_fits_in_one_list_gives_no_verdict(tmp_path):
    distrec.fit(noise_log(baskets=1000, items=15), model="item-knn", out=tmp_path)
    results = evaluated(tmp_path, {"evaluate.baselines": ""})
    assert results["standing"] == "unknown"
    assert "smaller evaluate.k" in results["verdict"]
