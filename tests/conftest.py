"""What all tests share. Nearly all of a test's time is spent starting processes, so take the first of these that does:

- `quick_cli` runs a command in this process. With `--address ray_address` it may use Ray.
- `cli` runs it in a process of its own, where it may start a private Ray.
- `python` stands for `sys.executable`, and starts with the slow libraries imported (tests/forking).
- `sys.executable` costs three seconds to import torch, and a minute for a job on Ray.

`planted_csv` and `planted_run` are a log with a known answer and a model of it. tests/cluster.py has `ray_address`, a
running cluster of three CPUs, and `bucket`, on an S3 server. tests/servers.py has `redis_url` and `postgres_url`.
"""

import gc
import os
import signal
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

import distrec
from distrec.cli.main import main
from distrec.runtime import jit, ray_session
from tests import ROOT
from tests.forking import forking_python
from tests.forking.economies import economise
from tests.planted import basket_log

pytest_plugins = ["tests.cluster", "tests.servers"]

# Ray must contact no outside address, even if the product's own switches break.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
)
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or any other test starves Ray's workers
# Nothing reads Ray's own metrics, and idle clusters would spend CPU time on them throughout.
os.environ.update(RAY_enable_metrics_collection="0", REPORTER_UPDATE_INTERVAL_MS="600000")
# The cores are always busy, so an idle thread must not spin. Memory that is given back costs page faults to get again.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
os.environ.update(MALLOC_TRIM_THRESHOLD_=str(256 << 20), MALLOC_MMAP_THRESHOLD_=str(32 << 20))
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("RAY_ADDRESS", None)
torch.set_num_threads(1)
economise()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "starts_processes: some test of its file does")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start every process with the real Python")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files that start processes go first, so that no worker is left alone with one at the end."""
    slow = {each.path for each in items if "python" in each.fixturenames}
    for each in (each for each in items if each.path in slow):
        each.add_marker("starts_processes")
    items.sort(key=lambda each: (each.path not in slow, each.path))
    gc.freeze()  # or each full collection would visit every library's objects


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Ray skips its cloud metadata probe when HOME holds this file."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)


@pytest.fixture(scope="session")
def python(private_home, pytestconfig):
    if pytestconfig.getoption("no_fork"):
        yield sys.executable
    else:
        with forking_python(ray_session._TUNING) as stand_in:
            yield stand_in


@pytest.fixture(scope="session")
def planted_csv(tmp_path_factory):
    file = tmp_path_factory.mktemp("log") / "log.csv"
    basket_log().write_csv(file)
    return file


@pytest.fixture(scope="session")
def planted_run(tmp_path_factory, planted_csv):
    """A trained run, which tests must leave as it is."""
    run = tmp_path_factory.mktemp("planted") / "run"
    distrec.fit(planted_csv, model="atem", out=run, epochs=3, settings={"model.dim": 16})
    return run


@pytest.fixture(scope="session")
def cli(python):
    """Runs the real command line in a process of its own, and checks its exit status."""

    def run(*arguments, status=0, cwd=ROOT):
        command = [python, "-m", "distrec", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=cwd)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def quick_cli(capfd):
    """As `cli`, but in this process, so the command must not start a private Ray."""

    def run(*arguments, status=0):
        capfd.readouterr()
        done = subprocess.CompletedProcess(arguments, main([*map(str, arguments)]), *capfd.readouterr())
        assert done.returncode == status, done.stdout + done.stderr
        return done

    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGTERM, signal.SIGHUP)}
    yield run
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


@pytest.fixture(params=["compiled", "plain torch"])
def either_step(request, monkeypatch):
    """A step as a CPU takes it, and as a GPU does."""
    monkeypatch.setattr(jit, "AVAILABLE", request.param == "compiled")
