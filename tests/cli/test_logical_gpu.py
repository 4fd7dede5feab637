"""Ray's GPU scheduling, on a cluster whose GPUs exist only as numbers. Workers must notice, and use their CPUs.

With the stand-in GPU they notice nothing, and take the paths that a real one does.
"""

import re

import polars as pl
import pytest
import requests

from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from tests.nodes import Nodes
from tests.planted import GROUPS, group_of
from tests.s3 import free_port
from tests.stand_in_gpu import ON_WORKERS

WARNING = "Torch cannot use a worker's GPU, so the work is done on the CPU"
SMALL = ["--epochs=3", "--set=model.dim=16", "--set=evaluate.baselines=popular", "-k", 5, "--keep-seen"]
SMALL += ["--set=train.batch_size=128", "--set=customers.cuts=3"]


@pytest.fixture(scope="module")
def nodes(python):
    with Nodes(python, CUDA_VISIBLE_DEVICES="90,91") as nodes:  # which no machine has
        nodes.start_head(cpus=3, gpus=2)
        yield nodes


@pytest.fixture(scope="module")
def run(nodes, planted_csv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logical") / "run"
    return folder, nodes.drive("run", planted_csv, "--out", folder, *SMALL).finish()


def test_the_whole_job_runs_on_gpu_workers(run):
    folder, output = run
    assert "Training atem-mix on 2 GPU workers" in output and output.count(WARNING) == 1
    for stage in ("Going on with", "Working on", "Scoring a list per user on"):  # features hold no GPU
        assert re.search(rf"{stage} \d CPU worker", output)
    assert output.index("final epoch") < output.index("Going on with") < output.index("Examples for customers' lists")
    lists = pl.read_parquet(folder / "lists" / "*.parquet")
    assert len(lists) == 200 * 5
    assert all(group_of(item) == int(user[1:]) % GROUPS for user, item in lists["query", "item"].rows())


def test_the_whole_job_runs_on_a_stand_in_gpu(nodes, planted_csv, tmp_path):
    log, items = pl.read_csv(planted_csv), tmp_path / "items.csv"
    aisles = pl.col("item").str.replace("-.*", "")
    log.select(pl.col("item").unique(maintain_order=True)).with_columns(aisle=aisles).write_csv(items)
    flags = "--workers=1", "--set=cluster.gpu=true", "--set=cluster.cuda_graphs=false", "--items", items
    output = nodes.drive("run", planted_csv, "--out", tmp_path / "run", *SMALL, *flags, **ON_WORKERS).finish()
    assert "on 1 GPU worker" in output and WARNING not in output
    lists = pl.read_parquet(tmp_path / "run/lists/*.parquet")
    assert len(lists) == 200 * 5
    assert all(group_of(item) == int(user[1:]) % GROUPS for user, item in lists["query", "item"].rows())


def test_a_run_is_published_and_served_by_gpu_workers(nodes, run, planted_run, tmp_path):
    port, store = free_port(), Location.parse(tmp_path / "store")
    Store.open(store).add(Snapshot.of(Location.parse(planted_run)), keep=2)
    output = nodes.drive("publish", run[0], "--to", store).finish()
    assert all(words in output for words in ("Working on 2 GPU workers", WARNING, "passed live"))
    server = nodes.drive("serve", store, "--port", port, "--workers", 1).wait_for("/recommend on 1 GPU worker")
    answer = requests.post(f"http://127.0.0.1:{port}/recommend", json={"items": ["g3-01"], "k": 5}, timeout=120).json()
    server.process.terminate()
    assert WARNING in server.finish()
    assert [group_of(each["item"]) for each in answer["items"]] == [3] * 5


def test_trials_share_the_gpus(nodes, planted_csv, tmp_path):
    flags = "--model=atem", "--epochs=1", "--trials=3", "--workers=1", "--per=item", "--set=tune.gpu_share=0.5"
    output = nodes.drive("tune", planted_csv, "--out", tmp_path, *flags).finish()
    trials = pl.read_parquet(tmp_path / "trials.parquet")
    assert "on 1 GPU worker" in output and trials["state"].to_list() == ["finished"] * 3
    assert all(WARNING in note for note in trials["note"])


def test_asking_for_gpus_that_torch_cannot_use_is_an_error(nodes, planted_run, planted_csv, tmp_path):
    for command in (["train", planted_csv], ["score", planted_run]):
        output = nodes.drive(*command, "--out", tmp_path / command[0], "--set=cluster.gpu=true").finish(status=2)
        assert "cluster.gpu is set, but torch cannot use a worker's GPU" in output


def test_the_doctor_warns_of_the_gpus_and_runs_a_real_job(nodes, tmp_path):
    output = nodes.drive("doctor", "--out", tmp_path / "new", "--set=cluster.wait_seconds=300").finish()
    verdicts = {line.split()[1]: line.split()[0] for line in output.splitlines()}
    assert verdicts == dict.fromkeys(["workers", "versions", "search", "collective", "storage", "job"], "ok") | {
        "GPUs": "warning"
    }
    assert list(tmp_path.iterdir()) == []
