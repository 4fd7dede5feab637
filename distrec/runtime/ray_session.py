"""The connection to Ray: an existing cluster, or a private one that lives as long as the command."""

import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import torch

from distrec.runtime.errors import ClusterError, InputError
from distrec.runtime.threads import in_background

# Ray reads these when it is imported, which is why this module imports it late.
_TUNING = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # or a failure, and the end, are noticed two seconds late
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a thread that outlives an interrupt may start a new cluster
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "30",  # or on a busy machine Serve gives up on its proxy
    # A request then stays in one thread of the proxy and one of the replica.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
    "RAY_COLOR_PREFIX": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or an interrupted search would seem finished
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
_STAY_ON_THIS_MACHINE = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps 127.0.0.1 as the node's address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# Our workers have an environment of their own, so Ray's ready ones would stay idle. Nothing reads its metrics.
_UNUSED = "RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver", "RAY_enable_metrics_collection"
_LONGEST_SOCKET_FOLDER = 20  # Ray adds some 80 bytes to it, and a socket's path holds about 100
_CONNECT_SECONDS, _DYING_SECONDS = 10, 5
_LONGEST_CAUSE = 300
_background_calls = list[Future[Any]]()


@contextmanager
def ray_session(address: str | None, local_cpus: int, log_file: Path) -> Iterator[Path | None]:
    """With no address Ray runs on this machine, and the value is a private folder that all its workers see."""
    os.environ.update(_TUNING | {name: os.environ[name] for name in _TUNING if name in os.environ})
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with _output_to(log_file), _local(local_cpus) if address is None else _remote(address) as folder:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # `ray.init` replaces it
        with failures_named(log_file):
            yield folder


def call_in_background(function: Callable[[], Any]) -> Future[Any]:
    """For a call that waits inside Ray, and that only the end of the process can stop."""
    _background_calls.append(in_background(function))
    return _background_calls[-1]


def _disconnect() -> None:
    import ray

    # A thread that still waits would wake to freed memory, and crash the process before it has cleaned up.
    if all(call.done() for call in _background_calls):
        ray.shutdown()


@contextmanager
def _remote(address: str) -> Iterator[None]:
    import ray

    try:
        # Ray itself would retry for many minutes, in silence and deaf to signals.
        if (parts := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        ray.init(address=address)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:  # or its Ray or Python differs
        raise InputError(f"Cannot use the Ray cluster at {address} ({error}). Check --address.") from None
    try:
        yield
    finally:
        _disconnect()


@contextmanager
def _local(cpus: int) -> Iterator[Path]:
    user_home = str(Path.home())
    short = None if len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="distrec-", ignore_cleanup_errors=True) as home,
        tempfile.TemporaryDirectory(prefix="ray-", dir=short, ignore_cleanup_errors=True) as rays_own,
    ):
        # Ray asks cloud metadata addresses where it runs, unless it finds this file in HOME.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(_STAY_ON_THIS_MACHINE | dict.fromkeys(_UNUSED, "0"), RAY_AUTH_TOKEN=secrets.token_hex(32))
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)

        try:
            # Workers find the user's cloud credentials in HOME, and what a killed one leaves is removed with ours.
            _start(cpus, rays_own, {"HOME": user_home, "TMPDIR": home})
            os.environ["HOME"] = user_home
            yield Path(home)
        finally:
            for impatience in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # must not cut the clean-up short
                signal.signal(impatience, signal.SIG_IGN)
            started = psutil.Process().children(recursive=True)
            _disconnect()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            _wait_until_dead(started)


def _wait_until_dead(processes: list[psutil.Process]) -> None:
    """`psutil.wait_procs` would also wait for the system to reap the orphans, which can take a second."""
    deadline = time.monotonic() + _DYING_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _start(cpus: int, folder: str, workers_environment: dict[str, str]) -> None:
    import ray

    try:
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=torch.cuda.device_count(),
            include_dashboard=False,
            runtime_env={"env_vars": workers_environment},
            _temp_dir=folder,
        )
    except Exception as error:  # on an overloaded machine Ray raises a bare Exception
        raise ClusterError(f"Ray did not start: {logged_cause(error)} Run the same command again.") from error


@contextmanager
def failures_named(log_file: Path) -> Iterator[None]:
    import ray

    try:
        yield
    except Exception as error:
        train = sys.modules.get("ray.train")  # slow to import, and a command that has not cannot have met its error
        if not isinstance(error, (ray.exceptions.RayError, *([train.TrainingFailedError] if train else []))):
            raise
        raise ClusterError(f"A Ray worker failed: {logged_cause(error)}\nIts full output is in {log_file}.") from error


def logged_cause(error: Exception) -> str:
    """One line for the user. The rest goes to Ray's log file."""
    print(error, file=sys.stderr)
    return textwrap.shorten((str(error).strip() or type(error).__name__).splitlines()[-1], _LONGEST_CAUSE)


@contextmanager
def _output_to(file: Path) -> Iterator[None]:
    """Redirects the descriptors themselves, since much of Ray's output comes from C++ and from child processes."""
    file.parent.mkdir(parents=True, exist_ok=True)
    streams = sys.stdout, sys.stderr
    originals = [os.dup(stream.fileno()) for stream in streams]
    with file.open("ab") as log:
        for stream in streams:
            os.dup2(log.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, original in zip(streams, originals, strict=True):
            stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)
