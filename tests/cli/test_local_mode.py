"""The real command line, with a Ray of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import polars as pl
import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.forking import descendants, program_of
from tests.planted import GROUPS, basket_log, group_of

# Small batches, so that a fast machine is still training when a test interrupts it.
TRAINING = ["--epochs=5", "--set=train.patience=0", "--set=model.dim=16", "--set=train.batch_size=16"]
TRAINING += ["--set=train.second_stage=false", "--set=evaluate.baselines=", "--set=model.noise_items=64"]
SETTINGS = ["--workers=2", *TRAINING]
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


class Watched:
    """A command in its own process group, with every process and socket address that it was seen to have."""

    def __init__(self, python, folder, *arguments):
        self.file = folder / f"output-{time.monotonic_ns()}"
        with self.file.open("w") as output:
            command = [python, "-m", "distrec", *map(str, arguments)]
            self.process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
        self.descendants, self.addresses, self.is_forked = set(), set(), python != sys.executable

    @property
    def output(self):
        return self.file.read_text()

    def watch(self, until=None):
        deadline = time.monotonic() + 900
        while self.process.poll() is None and not (until and until in self.output):
            if time.monotonic() > deadline:
                self.process.terminate()
                pytest.fail(self.output)
            with suppress(psutil.Error):
                self.descendants |= set(descendants(self.process))
            time.sleep(0.2)
        if self.process.poll() is not None and self.is_forked:
            psutil.wait_procs(self.survivors(), timeout=10)  # a fork ends just after its stand-in
        for process in self.survivors():
            with suppress(psutil.Error):
                self.addresses |= {
                    end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end
                }
        return self

    def survivors(self):
        return [each for each in self.descendants if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def unbroken(python, tmp_path_factory, planted_csv):
    folder = tmp_path_factory.mktemp("unbroken")
    arguments = ("run", planted_csv, "--out", folder / "run", "-k", 5, "--keep-seen", *SETTINGS)
    command = Watched(python, folder, *arguments)
    command.watch(until="epoch 2/5").watch()
    assert command.process.returncode == 0, command.output
    return folder / "run", command


def test_two_workers_recover_the_planted_groups(unbroken):
    run, _ = unbroken
    lists = pl.read_parquet(run / "lists" / "*.parquet")
    assert sorted(lists["query"]) == sorted(basket_log()["user"].unique().to_list() * 5)
    assert all(group_of(item) == int(user[1:]) % GROUPS for user, item in lists.select("query", "item").rows())
    assert json.loads((run / "final" / "manifest.json").read_text())["workers"] == 2
    metrics = json.loads((run / "metrics.json").read_text())["metrics"]
    # With --keep-seen, a target competes with all 12 items of its group.
    assert metrics["atem-mix"]["recall@20"] == 1 > 0.3 > metrics["popular"]["recall@20"]


def test_progress_is_plain_lines_and_rays_chatter_is_in_its_log(unbroken):
    run, command = unbroken
    assert all(word in command.output for word in ("epoch 5/5", "loss", "instances/s", "left"))
    assert not any(noise in command.output for noise in ("\x1b", "\r", "INFO", "pid="))
    assert "pid=" in (run / "ray.log").read_text()


def test_ray_stays_on_this_machine_and_ends_with_the_command(unbroken):
    _, command = unbroken
    assert len(command.descendants) > 5
    assert command.survivors() == []
    assert command.addresses and command.addresses <= LOOPBACK


def test_running_again_skips_finished_stages_at_any_number_of_workers(unbroken, planted_csv, cli):
    output = cli("run", planted_csv, "--out", unbroken[0], "-k", 5, "--keep-seen", *TRAINING).stdout
    assert all(f"Already {done}" in output for done in ("prepared", "trained", "scored"))


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """A TMPDIR that is too long for a socket's path."""
    folder = tmp_path / ("long" * 20)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_ctrl_c_leaves_nothing_and_a_resumed_run_with_a_killed_worker_ends_the_same(
    python, unbroken, planted_csv, tmp_path, temporary
):
    arguments = ("train", planted_csv, "--out", tmp_path / "run", *SETTINGS)
    interrupted = Watched(python, tmp_path, *arguments).watch(until="epoch 2/5")
    os.killpg(program_of(interrupted.process).pid, signal.SIGINT)  # as a terminal sends it
    interrupted.watch()
    assert (interrupted.process.returncode, interrupted.survivors()) == (130, []), interrupted.output
    assert "Traceback" not in interrupted.output
    assert not (tmp_path / "run" / "final").exists()
    assert list(temporary.iterdir()) == []

    resumed = Watched(python, tmp_path, *arguments).watch(until="instances/s")
    next(each for each in resumed.survivors() if "RayTrainWorker" in " ".join(each.cmdline())).kill()
    resumed.watch()
    assert resumed.process.returncode == 0, resumed.output
    assert resumed.output.count("epoch 1/5") == resumed.output.count("final epoch 1/5")
    weights = (load_file(run / "final" / "weights.safetensors") for run in (tmp_path / "run", unbroken[0]))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_sigterm_cleans_up_as_ctrl_c_does(planted_csv, tmp_path, temporary, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # so that a thread which uses Ray's freed memory crashes
    command = Watched(sys.executable, tmp_path, "train", planted_csv, "--out", tmp_path / "run", "--workers=2")
    command.watch(until="Training")
    time.sleep(0.5)
    assert command.survivors()
    command.process.terminate()
    command.watch()
    assert (command.process.returncode, command.survivors()) == (130, []), command.output
    assert list(temporary.iterdir()) == []


def test_sigterm_ends_a_job_that_trains_in_its_own_process_and_keeps_its_checkpoint(python, planted_csv, tmp_path):
    arguments = "train", planted_csv, "--out", tmp_path / "run", *TRAINING, "--epochs=1000"
    command = Watched(python, tmp_path, *arguments).watch(until="epoch 2/1000")
    command.process.terminate()
    assert command.watch().process.returncode == 130 and "Traceback" not in command.output
    assert "in this process" in command.output and list(tmp_path.glob("run/checkpoints/*/latest/position.json"))
