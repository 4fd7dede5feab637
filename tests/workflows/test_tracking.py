"""MLflow, with a real store on disk."""

import json
import socket

import pytest

import distrec
from tests.planted import basket_log

QUICK = {"model": "atem", "epochs": 2}


def test_training_and_its_evaluation_are_one_tracked_run(tmp_path, monkeypatch, quick_cli):
    monkeypatch.chdir(tmp_path)  # where such a store keeps its artifacts
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    uri, run = f"sqlite:///{tmp_path}/mlflow.db", tmp_path / "run"
    distrec.fit(basket_log(), out=run, settings={"model.dim": 8, "mlflow.uri": uri}, **QUICK)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    for _ in range(2):
        assert "Warning" not in quick_cli("evaluate", run, "--set=evaluate.baselines=item-knn").stdout
    from mlflow import MlflowClient

    client, results = MlflowClient(uri), json.loads((run / "metrics.json").read_text())
    (tracked,) = client.search_runs([client.get_experiment_by_name("distrec").experiment_id])
    assert {"model.name": "atem", "model.dim": "8", "train.epochs": "2"}.items() < tracked.data.params.items()
    curve = client.get_metric_history(tracked.info.run_id, "evaluated/loss")
    assert [(each.step, each.value) for each in curve] == [
        (each["epoch"], each["loss"]) for each in results["history"][:2]
    ]
    assert tracked.data.metrics["test/anonymous/ndcg_at_20"] == results["metrics"]["atem"]["ndcg@20"]
    assert (
        tracked.data.metrics["test/next/own-top/recall_at_20"]
        == results["customers"]["next"]["metrics"]["own-top"]["recall@20"]
    )
    assert (tracked.data.tags["verdict"], tracked.info.status) == (results["verdict"], "FINISHED")
    (tmp_path / "copy").mkdir()
    client.download_artifacts(tracked.info.run_id, "report.html", str(tmp_path / "copy"))
    assert (tmp_path / "copy/report.html").read_text() == (run / "report.html").read_text()


def test_a_store_that_cannot_be_used_costs_only_a_warning():
    with pytest.warns(match="not tracked in MLflow") as caught:
        model = distrec.fit(basket_log(200), model="popular", settings={"mlflow.uri": "nonsense://me:secret@store"})
    assert len(model.recommend([["g0-00"]])) == 10 and "secret" not in str([each.message for each in caught])


def test_a_server_that_never_answers_does_not_hold_up_a_command(cli, planted_csv, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = f"--set=mlflow.uri=http://127.0.0.1:{silent.getsockname()[1]}", "--set=mlflow.seconds=3"
        assert (
            "no answer in 3 seconds" in cli("train", planted_csv, "--model=popular", "--out", tmp_path, *flags).stdout
        )
