"""`distrec doctor` on a real cluster. Faults are planted in its agents' own processes."""

import os
import sys
import time
from dataclasses import replace
from functools import partial

import pytest
from pyarrow.fs import LocalFileSystem

from distrec.runtime.cluster import Cluster, ClusterSettings
from distrec.runtime.errors import ClusterError
from distrec.runtime.location import Location

PATIENT = 300


def verdicts(done):
    return {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()}


def test_a_sound_cluster_passes_and_its_storage_is_left_as_it_was(quick_cli, ray_address, tmp_path):
    out = tmp_path / "new" / "run"
    done = quick_cli("doctor", "--address", ray_address, "--out", out, "--set", f"cluster.wait_seconds={PATIENT}")
    assert verdicts(done) == dict.fromkeys(
        ["workers", "versions", "GPUs", "search", "collective", "storage", "job"], "ok"
    )
    assert "gloo summed a tensor across 2 CPU workers" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_failed_check_stops_no_other_and_fails_the_command(quick_cli, ray_address):
    done = quick_cli("doctor", "--address", ray_address, "--workers", 9, "--set", "cluster.wait_seconds=1", status=1)
    found = verdicts(done)
    assert (found["workers"], found["collective"], found["storage"]) == ("FAILED", "skipped", "skipped")
    assert "Lower --workers" in done.stdout
    assert "Failed: workers" in done.stderr


def test_each_check_finds_its_fault(ray_address, tmp_path, monkeypatch):
    with Cluster(ClusterSettings(ray_address), tmp_path / "ray.log") as cluster:
        workers = cluster.workers()
        from distrec.workflows.doctor.compute import check_collective, check_gpus, check_search
        from distrec.workflows.doctor.on_ray import on_workers
        from distrec.workflows.doctor.storage import check_storage
        from distrec.workflows.doctor.versions import check_versions

        with on_workers(workers, PATIENT) as agents:
            plant = partial(agents.run, remedy="")

            # A relative path is another folder on each side, as a node's own disk is.
            for side in ("driver", "node"):
                (tmp_path / side).mkdir()
            monkeypatch.chdir(tmp_path / "driver")
            plant(partial(os.chdir, tmp_path / "node"))
            relative = Location(LocalFileSystem(), "runs/shop")
            with pytest.raises(ClusterError, match=r"not shared\. the driver: cannot read what worker 0"):
                check_storage(agents, relative)
            assert list(tmp_path.glob("*/*")) == []
            (tmp_path / "node" / "runs").touch()
            with pytest.raises(ClusterError, match=r"worker 0 .* Not a directory.* another --out"):
                check_storage(agents, relative)
            assert list((tmp_path / "driver").iterdir()) == []

            plant(partial(os.putenv, "CUDA_VISIBLE_DEVICES", ""))
            on_gpus = replace(workers, gpus=1)
            with pytest.raises(ClusterError, match="CUDA build of torch"):
                check_gpus(agents, on_gpus)
            with pytest.raises(ClusterError, match="Install faiss-gpu again"):
                check_search(agents, on_gpus)

            plant(partial(os.putenv, "GLOO_SOCKET_IFNAME", "absent0"))
            with pytest.raises(ClusterError, match=r"absent0.* set GLOO_SOCKET_IFNAME"):
                check_collective(agents, workers)

            (older := tmp_path / "site" / "polars-0.1.dist-info").mkdir(parents=True)
            (older / "METADATA").write_text("Name: polars\nVersion: 0.1\n")
            plant(lambda: sys.path.insert(0, str(older.parent)))
            with pytest.raises(ClusterError, match=r"polars is 0\.1, not \d"):
                check_versions(agents)

            with pytest.raises(ClusterError, match=r"no answer in 0\.1 seconds from worker 0"):
                replace(agents, seconds=0.1).run(partial(time.sleep, PATIENT), remedy="")
