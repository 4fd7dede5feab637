"""Database servers, which the tests start on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.s3 import free_port, wait_for_port


def program(*names):
    """With CI set, a test fails if none is installed, and does not skip."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


@contextmanager
def redis_server(folder, *options, port=None):
    """Its URL. It ends as in a crash, and finds its files again in `folder`."""
    port = port or free_port()
    own = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    process = subprocess.Popen([program("redis-server", "valkey-server"), *own, *options], stdout=subprocess.DEVNULL)
    try:
        wait_for_port(process, "127.0.0.1", port)
        yield f"redis://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def redis_url(tmp_path_factory):
    """Of an empty Redis."""
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url
