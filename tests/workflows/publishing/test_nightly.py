"""Night after night with jobs/nightly.toml."""

import json
import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import distrec
from distrec.runtime.console import Console
from distrec.runtime.errors import GateError
from distrec.runtime.location import Location
from distrec.runtime.store import live_run
from distrec.workflows.config import Config
from distrec.workflows.nightly import nightly
from distrec.workflows.prepare import prepare
from distrec.workflows.train import train
from tests import ROOT
from tests.planted import basket_log
from tests.workflows.publishing.runs import files_in, pointer, shuffled

CONFIG = ROOT / "jobs" / "nightly.toml"
DAY = pl.col("basket").str.slice(1).cast(int) // 200 + 1
LOG = basket_log(2200).with_columns(time=pl.datetime(2024, 1, DAY))


def train_here(run, logs):
    """Stands for `distrec run`. The gate evaluates a run that has no figures."""
    train(run, prepare(run, logs))


def test_bad_nights_keep_the_live_model_and_the_next_one_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.workflows.nightly.whole_job", train_here)
    log, runs, store = tmp_path / "events.parquet", tmp_path / "runs", tmp_path / "store"
    places = {"job.logs": log, "job.out": runs, "train.warm_start": store, "publish.to": store}
    small = {"model.name": "atem", "model.dim": 16, "train.epochs": 4, "evaluate.baselines": "", "job.train_every": 1}
    settings = {key: str(path) for key, path in places.items()} | small | {"data.window_days": 5, "publish.keep": 2}

    def night(day, change=lambda export: export):
        change(LOG.filter(day >= DAY)).write_parquet(log)
        nightly(date(2024, 1, day), Config.read(CONFIG, settings), Console.for_library(False))
        return json.loads((runs / f"2024-01-{day:02}" / "evaluated" / "manifest.json").read_text())

    for name in ("2023-12-30/report.html", "2023-12-30/lists/mine.csv", "2023-12-30/.git/HEAD", "2023-12-31/ray.log"):
        Location.parse(runs / name).write_text("mine")
    first, second = night(6), night(7)
    for day, name in enumerate([".git/HEAD", "final/notes.txt", "tensorboard/notes.txt", "report.html"], 1):
        shutil.copytree(runs / "2024-01-06", runs / f"2023-11-0{day}")
        Location.parse(runs / f"2023-11-0{day}" / name).write_text("mine")
    (runs / "2023-11-05").symlink_to(shutil.copytree(runs / "2024-01-06", tmp_path / "archive"))
    users = {folder.name: files_in(folder) for folder in runs.glob("2023-*")}
    assert (first["warm_start"], second["warm_start"]) == (None, first["fingerprint"])
    published = files_in(store)
    assert night(7) == second
    with pytest.raises(GateError, match="no rows beyond the live version's, which ends at 2024-01-07"):
        night(8, lambda export: export.filter(DAY < 8))
    with pytest.raises(GateError, match="not clearly above popularity"):
        night(9, shuffled)
    assert files_in(store) == published and len(list(runs.glob("2024-*"))) == 4

    assert night(10)["warm_start"] == second["fingerprint"]
    assert [Path(version["run"]).name for version in pointer(store)["history"]] == ["2024-01-10", "2024-01-07"]
    assert sorted(folder.name for folder in runs.glob("2024-*")) == ["2024-01-07", "2024-01-09", "2024-01-10"]
    assert {folder.name: files_in(folder) for folder in runs.glob("2023-*")} == users
    dropped = json.loads((runs / "2024-01-10" / "prepared" / "manifest.json").read_text())["dropped"]
    assert dropped == {"come before 2024-01-06 (data.window_days)": len(LOG.filter(DAY < 6))}

    (live_run(Location.parse(store)) / "evaluated" / "weights.safetensors").remove()
    assert night(11)["warm_start"] == second["fingerprint"]
    assert [Path(version["run"]).name for version in pointer(store)["history"]] == ["2024-01-11", "2024-01-07"]


def test_a_night_whose_run_is_the_very_same_as_the_live_one_fails(quick_cli, planted_csv, tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.workflows.nightly.whole_job", train_here)
    settings = f"job.logs={planted_csv}", f"job.out={tmp_path}/runs", "model.name=item-knn", "evaluate.baselines="
    command = "nightly", "--to", tmp_path / "store", *(f"--set={each}" for each in settings), "--date"
    quick_cli(*command, "2024-01-01")
    assert "Already live" in quick_cli(*command, "2024-01-01").stdout
    done = quick_cli(*command, "2024-01-02", status=3)
    assert "Has its export stopped?" in done.stderr and f"Live: {tmp_path}/store/versions/" in done.stdout


def test_the_command_publishes_lists_and_the_store_scores(quick_cli, planted_csv, tmp_path):
    store, config = tmp_path / "store", tmp_path / "nightly.toml"
    job = f"job = {{ logs = '{planted_csv}', out = '{tmp_path}/runs' }}\n"
    config.write_text(job + "model.name = 'item-knn'\nevaluate.baselines = ''\ncluster.workers = 1\n")
    quick_cli("nightly", "--config", config, "--date", "2024-01-31", "--to", store)
    published = files_in(store / "versions")
    quick_cli("score", store, "--out", tmp_path / "again", "--config", config)

    folders = Path(live_run(Location.parse(store)).path), tmp_path / "runs" / "2024-01-31"
    live, nights, again = (
        pl.read_parquet(folder / "*.parquet").sort("query", "rank")
        for folder in (folders[0] / "lists", folders[1] / "lists", tmp_path / "again")
    )
    assert live.equals(nights) and live.equals(again)
    assert live["query"].n_unique() == basket_log()["user"].n_unique()
    assert files_in(store / "versions") == published
    assert len(distrec.load(store).recommend([["g0-00"]], k=3)) == 3


def test_a_night_that_lacks_a_place_is_refused_before_any_work(quick_cli, planted_csv, tmp_path):
    assert "needs job.logs" in quick_cli("nightly", "--to", tmp_path, status=2).stderr
    places = ("--set", f"job.logs={planted_csv}", "--set", f"job.out={tmp_path}")
    assert "publish.to" in quick_cli("nightly", *places, status=2).stderr
    short_lived = tmp_path / "runtime_resources" / "working_dir_files" / "job" / "store"
    assert "Ray removes after the job" in quick_cli("nightly", *places, "--to", short_lived, status=2).stderr
    assert list(tmp_path.iterdir()) == []
