"""Commands that end before Ray would start."""

import json
import shutil
import socket
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import distrec
from tests.planted import basket_log, two_taste_log


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "distrec", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--basket-col" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "ray", "polars", "numpy", "pyarrow"}


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (None, ["--overwrite"], ["log.csv"]),
        ("basket,what\n1,a\n", ["--overwrite"], ["what", "--item-col"]),
        ("basket,item\n", ["--overwrite"], ["empty"]),
        ("basket,item,time\n1,a,03/04/2021\n1,b,03/04/2021\n", ["--overwrite"], ["--time-format"]),
        ("basket,item\n1,a\n1,b\n", ["--overwrite", "--set", "train.epoch=2"], ["train.epochs"]),
        ("basket,item\n1,a\n1,b\n", ["--overwrite", "--allow", "nowhere.txt"], ["nowhere.txt"]),
        ("basket,item\n1,a\n1,b\n", ["--overwrite", "--workers", "4096"], ["4096 CPU", "this machine has"]),
        ("basket,item\n1,a\n1,b\n", [], ["other data or settings", "--overwrite"]),
    ],
    ids=["no file", "no column", "empty", "ambiguous", "setting", "filter", "workers", "another log"],
)
def test_bad_input_exits_2_with_one_message_and_leaves_an_earlier_run(
    quick_cli, planted_run, tmp_path, log, options, words
):
    run = shutil.copytree(planted_run, tmp_path / "run")
    before = contents(run)
    if log:
        (tmp_path / "log.csv").write_text(log)
    message = quick_cli("run", tmp_path / "log.csv", "--out", run, *options, status=2).stderr
    assert len(message.splitlines()) == 1
    assert all(word in message for word in words), message
    assert contents(run) == before


def test_too_few_baskets_for_the_workers_is_refused(quick_cli, tmp_path):
    (tmp_path / "log.csv").write_text("basket,item\n1,a\n1,b\n1,c\n")
    assert (
        "too few"
        in quick_cli("train", tmp_path / "log.csv", "--out", tmp_path / "run", "--workers", 2, status=2).stderr
    )


def test_an_empty_allow_list_never_means_allow_all(quick_cli, planted_run, tmp_path):
    (tmp_path / "allow.txt").write_text("\n")
    options = ["--out", tmp_path / "lists", "--allow", tmp_path / "allow.txt"]
    assert "allow.txt is empty" in quick_cli("score", planted_run, *options, status=2).stderr


def test_a_model_is_never_mixed_with_a_log_prepared_after_it(quick_cli, planted_run, planted_csv, tmp_path):
    run = shutil.copytree(planted_run, tmp_path / "run")
    assert "min_count" in quick_cli("train", "--out", run, "--set", "data.min_count=9", status=2).stderr
    quick_cli("prepare", planted_csv, "--out", run, "--set", "data.min_count=9", "--overwrite")
    assert "prepared again" in quick_cli("evaluate", run, status=2).stderr


def test_evaluate_counts_new_items_as_misses(quick_cli, tmp_path):
    log = basket_log().drop("user")
    late = [(f"late{n}", sold, log["time"].max()) for n in range(30) for sold in ("new-a", "new-b")]
    distrec.fit(pl.concat([log, pl.DataFrame(late, schema=log.schema, orient="row")]), epochs=2, out=tmp_path)
    output = quick_cli("evaluate", tmp_path, "--set", "train.epochs=9", "--set", "evaluate.k=20").stdout
    assert "does not use train.epochs." in output
    results = json.loads((tmp_path / "metrics.json").read_text())
    assert results["unknown_target_share"] == 60 / results["cases"]
    assert results["metrics"]["atem-mix"]["recall@50"] == pytest.approx(1 - 60 / results["cases"])
    assert results["verdict"] in output
    assert f"{results['metrics']['popular']['mrr@50']:.4f}" in (tmp_path / "report.html").read_text()


def test_recommend_explains_with_attention_weights_and_ids_stay_text(quick_cli, tmp_path):
    model = distrec.fit(pl.DataFrame({"basket": 1, "item": ["a", "b", "[red]:pizza:"]}), epochs=2, out=tmp_path)
    output = quick_cli("recommend", tmp_path, "a", "b", "unsold", "--explain").stdout
    assert "[red]:pizza:" in output
    assert "skipped: unsold" in output
    lines = [line.split() for line in output.splitlines()]
    assert all(
        [item, f"{weight:.4f}"] in lines for item, weight in model.explain(["a", "b"])["because", "weight"].rows()
    )


def test_what_score_would_refuse_is_refused_before_training(quick_cli, tmp_path):
    (tmp_path / "log.csv").write_text("basket,item\n1,a\n1,b\n")
    assert (
        "no users"
        in quick_cli("run", tmp_path / "log.csv", "--out", tmp_path / "run", "--per", "user", status=2).stderr
    )
    assert not (tmp_path / "run" / "final").exists()


def test_a_small_job_at_the_address_local_trains_in_its_own_process(quick_cli, planted_csv, tmp_path):
    flags = "--address=local", "--model=atem", "--epochs=1", "--user-col=none", "--set=train.second_stage=false"
    assert "in this process" in quick_cli("train", planted_csv, "--out", tmp_path, *flags).stdout


def test_baselines_fitted_during_training_are_reported_though_memory_has_since_run_short(
    quick_cli, planted_csv, tmp_path, monkeypatch
):
    free = iter([1 << 40])
    monkeypatch.setattr("distrec.workflows.baselines._FEWEST_ROWS_TO_SHARE", 0)
    monkeypatch.setattr("distrec.models.baselines.ease.free_memory", lambda: next(free, 0))
    flags = "--model=atem", "--epochs=1", "--user-col=none", "--set=train.second_stage=false"
    quick_cli("run", planted_csv, "--out", tmp_path, *flags, "--set=evaluate.baselines=ease")
    assert json.loads((tmp_path / "metrics.json").read_text())["metrics"]["ease"]["recall@20"] == 1


def test_an_address_where_nothing_listens_is_refused(cli, planted_run, tmp_path):
    run = shutil.copytree(planted_run, tmp_path / "run")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "refused" in cli("score", run, "--out", tmp_path / "lists", "--address", address, status=2).stderr


def test_a_log_prepared_as_baskets_is_not_given_to_a_history_model(quick_cli, planted_run):
    assert "prepared as baskets" in quick_cli("train", "--out", planted_run, "--model", "mdn", status=2).stderr


def test_recommend_names_the_component_and_vectors_export_for_another_run(quick_cli, tmp_path):
    small = {
        "model.dim": 8,
        "model.hidden": 16,
        "model.window": 4,
        "model.noise_items": 32,
        "vectors.epochs": 1,
        "train.second_stage": False,
        "train.batch_size": 256,
    }
    model = distrec.fit(two_taste_log(), epochs=1, out=tmp_path / "run", settings=small)
    reason = model.explain(["g0-00", "g4-01"], k=1).row(0, named=True)
    output = quick_cli("recommend", tmp_path / "run", "g0-00", "g4-01", "-k", 1, "--explain").stdout
    (words,) = (line.split() for line in output.splitlines() if line.split()[:1] == ["1"])
    assert (words[1], *words[4:7]) == (
        reason["item"],
        str(reason["component"]),
        f"{reason['share']:.4f}",
        reason["because"],
    )

    quick_cli("export-vectors", tmp_path / "run", "--out", tmp_path / "vectors.parquet")
    assert (
        "--overwrite"
        in quick_cli("export-vectors", tmp_path / "run", "--out", tmp_path / "vectors.parquet", status=2).stderr
    )
    distrec.fit(two_taste_log(), epochs=1, out=tmp_path / "other", vectors=tmp_path / "vectors.parquet", settings=small)
    exported, used = (pl.read_parquet(tmp_path / file) for file in ("vectors.parquet", "other/vectors/final.parquet"))
    assert exported.schema == {"item": pl.String, "vector": pl.Array(pl.Float32, 8)}
    assert_frame_equal(used, exported)
    assert "may have learned from this run's test rows" in quick_cli("evaluate", tmp_path / "other").stdout
