import os

import pytest

from distrec.data.prepared import Prepared
from distrec.data.reading.sources import find_files
from distrec.runtime.cluster import Cluster, ClusterSettings
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from tests.data.preparing.contents import contents
from tests.planted import basket_log


def test_ray_tasks_write_the_same_files_as_one_process(quick_cli, ray_address, tmp_path):
    log, logs = basket_log(600), tmp_path / "logs"
    logs.mkdir()
    log[:700].write_parquet(logs / "a.parquet")
    log[700:1400].write_csv(logs / "b.csv")
    log[1400:].write_ndjson(logs / "c.jsonl")
    runs = {"here": [], "there": ["--address", ray_address, "--workers", 2]}
    for run, options in runs.items():
        quick_cli("prepare", logs, "--set", "data.shard_rows=500", "--out", tmp_path / run, *options)
    assert [(tmp_path / run / "ray.log").exists() for run in runs] == [False, True]
    here, there = (contents(Prepared.open(Location.parse(tmp_path / run / "prepared")).manifest) for run in runs)
    assert len(here["manifest.json"]["slices"]["train"]["shards"]) == 5
    assert there == here


def test_the_driver_reads_a_file_that_a_node_lacks_and_a_missing_folder_is_named(ray_address, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\n")
    (file,), _ = find_files([str(tmp_path / "log.csv")], "utf-8", tmp_path)
    driver = os.getpid()

    def read(file):
        return file.path.read_text(), os.getpid() == driver

    def read_once_changed(file):
        if os.getpid() != driver:  # to the node it is now another file than the one that was sent
            (tmp_path / "log.csv").write_text("basket,item\n")
        return read(file)

    with Cluster(ClusterSettings(ray_address), tmp_path / "ray.log") as cluster:
        cluster.connect()
        from distrec.workflows.on_ray import map_tasks

        assert list(map_tasks(ClusterSettings(), read, [file])) == [("user,item\n", False)]
        assert list(map_tasks(ClusterSettings(), read_once_changed, [file])) == [("basket,item\n", True)]
        with pytest.raises(InputError, match="a path that every node shares"):
            list(map_tasks(ClusterSettings(), Location.create, [Location.parse(tmp_path / "elsewhere" / "shard")] * 2))
