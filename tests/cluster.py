import os

import pytest

from tests.nodes import Nodes
from tests.s3 import KEY, SECRET, new_bucket, s3_environment, s3_server

_running = []


def pytest_runtest_setup(item):
    """An idle cluster costs CPU time, so it ends once the files that start processes are done."""
    while _running and not item.get_closest_marker("starts_processes"):
        _running.pop().close()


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
def ray_address(python):
    """One real cluster for the tests that need no local mode, since starting Ray takes seconds."""
    # A `bucket` brings its endpoint to the workers, but not its keys, and moto garbles an unsigned upload.
    with Nodes(python, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET) as nodes:
        os.environ["RAY_AUTH_TOKEN"] = nodes.environment["RAY_AUTH_TOKEN"]
        nodes.start_head(cpus=3)
        _running.append(nodes)
        yield nodes.address
