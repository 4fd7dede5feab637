import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.store import new_bucket, s3_environment, s3_server


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The URI of an empty bucket, which this process and its children can reach."""
    for name, value in s3_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{new_bucket(s3_endpoint)}"


@pytest.fixture(scope="session")
def ray_address(private_home):
    """One real cluster for the tests that need no local mode, since starting Ray takes seconds."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log = Path(folder, "head.log")
        options = (
            f"--head --block --port={port} --num-cpus=3 --num-gpus=0 --include-dashboard=false --temp-dir={folder}"
        )
        with log.open("w") as output:
            command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", *options.split()]
            no_drain = os.environ | {"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0"}
            head = subprocess.Popen(command, stdout=output, stderr=output, env=no_drain)
        try:
            deadline = time.monotonic() + 120
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            head.terminate()
            head.wait(60)
