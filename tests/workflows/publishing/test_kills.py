"""A few of the kills of benchmarks/chaos.py. tests/nights.py checks the store after each."""

from contextlib import ExitStack

import pytest

from tests.nights import Night, eve

# These kills come after training, and each file costs the S3 server many requests.
FEW_FILES = {"train.checkpoint_seconds": 600, "data.shard_rows": 2000, "train.epochs": 2}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return eve(tmp_path_factory.mktemp("eve"))


@pytest.mark.parametrize(("place", "deaths"), [("disk", [("copy", 20), ("switch", 3)]), ("s3", [("switch", 1)])])
def test_a_killed_night_is_published_once_by_its_rerun(request, inputs, python, ray_address, tmp_path, place, deaths):
    with ExitStack() as stack:
        uri = tmp_path if place == "disk" else request.getfixturevalue("bucket")
        night = Night(inputs, uri, python, ray_address, stack, deaths, changes=FEW_FILES)
        night.finish()
    assert night.kills == [step for step, _ in deaths]
