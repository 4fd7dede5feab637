"""Drivers and nodes that go missing, on a real cluster. benchmarks/chaos.py kills at many more moments."""

import json
import os
import re
import shutil
import time
from contextlib import ExitStack

import pytest
from pyarrow.fs import LocalFileSystem

import distrec
from distrec.runtime.cluster import Cluster, ClusterSettings
from distrec.runtime.errors import ClusterError, InputError
from distrec.runtime.location import Location
from tests.nodes import Command, Nodes
from tests.planted import group_of


def test_a_folder_that_the_nodes_do_not_see_is_refused_and_left_unmade(ray_address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own_disk = Location(LocalFileSystem(), "runs/shop")  # a relative path is another folder on each side
    with Cluster(ClusterSettings(ray_address), tmp_path / "ray.log") as cluster:
        cluster.share(Location.parse(tmp_path / "shared"), writing=True)
        assert cluster.workers().count == 1
        cluster.share(own_disk, writing=True)
        with pytest.raises(InputError, match=r"runs/shop is not shared .* node 127\.0\.0\.1 does not see"):
            cluster.task_slots(1)
    assert [path.name for path in tmp_path.iterdir()] == ["ray.log"]


def test_cores_are_shared_out_once_an_autoscalers_node_has_come(python, tmp_path):
    with Nodes(python) as nodes:
        nodes.start_head(cpus=0)
        script = f"""
from pathlib import Path
from distrec.runtime.cluster import Cluster, ClusterSettings
with Cluster(ClusterSettings("{nodes.address}", workers=2), Path("{tmp_path}/ray.log")) as cluster:
    room_for = cluster.room_for
    cluster.room_for = lambda wanted: Path("{tmp_path}/asked").touch() or room_for(wanted)
    found = cluster.workers().threads, cluster.task_slots(1)
print("threads and tasks:", *found)
"""
        driver = Command([python, "-c", script], tmp_path, nodes.environment, nodes)
        while driver.is_running and not (tmp_path / "asked").exists():
            time.sleep(0.1)
        nodes.add_node(cpus=4)
        assert "threads and tasks: 2 4" in driver.finish()


def test_gpus_that_never_come_end_the_wait(quick_cli, ray_address, planted_run, tmp_path):
    options = ["--address", ray_address, "--set=cluster.gpu=true", "--set=cluster.wait_seconds=1", "--workers=2"]
    message = quick_cli("score", planted_run, "--out", tmp_path / "lists", *options, status=2).stderr
    assert re.search(r"2 GPU workers \(2 CPUs and 2 GPUs\), but after 1 seconds .* and 0 GPUs", message)


def test_work_that_no_node_is_left_for_ends_with_a_message(ray_address, tmp_path):
    with Cluster(ClusterSettings(ray_address), tmp_path / "ray.log") as cluster:
        cluster.connect()
        from distrec.workflows.on_ray import map_tasks

        with pytest.raises(ClusterError, match="lost its workers' nodes"):
            list(map_tasks(ClusterSettings(threads=99, wait_seconds=0.5), abs, [1]))  # as if so large a node were lost


def test_a_driver_killed_in_mid_epoch_resumes_on_another_number_of_workers(python, ray_address, planted_run, tmp_path):
    run = shutil.copytree(planted_run / "prepared", tmp_path / "run" / "prepared").parent
    options = "--model=atem --epochs=2 --set=model.dim=16 --set=train.batch_size=16 --set=train.final_epochs=1"
    command = [python, "-m", "distrec", "train", "--out", run, "--address", ray_address, *options.split()]
    with ExitStack() as stack:
        first = Command([*command, "--workers=2", "--set=train.checkpoint_seconds=0"], tmp_path, os.environ, stack)
        while not any(
            json.loads(file.read_text())["partway"] for file in run.glob("checkpoints/*/latest/position.json")
        ):
            assert first.is_running, first.output
            time.sleep(0.01)
        first.process.kill()
        assert not (run / "final").exists()
        output = Command([*command, "--workers=1"], tmp_path, os.environ, stack).finish()
    assert "Going on from the last checkpoint" in output
    assert json.loads((run / "final" / "manifest.json").read_text())["workers"] == 1
    assert {group_of(item) for item in distrec.load(run).recommend([["g3-00", "g3-01"]], k=5)["item"]} == {3}
