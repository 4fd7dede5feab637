"""What object stores do otherwise than a disk, against servers on this machine."""

import os
import pickle
import random
import signal
import time

import pytest

from distrec.runtime import location
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from tests.s3 import new_bucket, s3_environment, server

# moto, which refuses CopyObject as S3 does above 5 GiB, and is too busy for the first five requests for "busy".
STRICT_S3 = """
import itertools, sys
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Response, run_simple
moto, tries = DomainDispatcherApplication(create_backend_app), itertools.count()
def strict(request, respond):
    if "HTTP_X_AMZ_COPY_SOURCE" in request:
        return Response(status=400)(request, respond)
    is_busy = request["PATH_INFO"].endswith("busy") and next(tries) < 5
    return (Response(status=503) if is_busy else moto)(request, respond)
run_simple(sys.argv[2], int(sys.argv[4]), strict, threaded=True)
"""


@pytest.fixture(scope="module")
def strict_endpoint():
    with server("-c", STRICT_S3) as endpoint:
        yield endpoint


@pytest.fixture
def strict_bucket(strict_endpoint, monkeypatch):
    for name, value in s3_environment(strict_endpoint).items():
        monkeypatch.setenv(name, value)
    return Location.parse(f"s3://{new_bucket(strict_endpoint)}")


@pytest.fixture(scope="module")
def gs():
    """The URI of a path in a bucket."""
    with server("-m", "gcp_storage_emulator", "start", "--in-memory", "--default-bucket", "shop") as endpoint:
        yield f"gs://anonymous@shop/{{}}?endpoint_override={endpoint}&scheme=http&retry_limit_seconds=2".format


def test_a_large_object_is_copied_in_parts(strict_bucket, monkeypatch):
    monkeypatch.setattr(location, "_BLOCK_BYTES", 1 << 20)
    content, source, target = random.Random(0).randbytes(12 << 20), strict_bucket / "a.gz", strict_bucket / "b.gz"
    with source.create() as sink:
        sink.write(content)
    with pytest.raises(OSError, match="CopyObject"):
        source.filesystem.copy_file(source.path, target.path)
    source.copy_to(target)
    assert target.open().read() == content


def test_a_location_sent_to_a_worker_outlasts_a_busy_server(strict_bucket):
    assert not pickle.loads(pickle.dumps(strict_bucket / "busy")).exists()


def test_folders_with_no_marker_are_listed_and_removed(gs):
    folder = Location.parse(gs("logs"))
    for name in ("2024/01/a.csv", "2024/b.csv", "2025/c.csv", "d.csv"):
        (folder / name).write_text("item")

    def listed(recursive):
        return [(info.path.removeprefix("shop/logs/"), info.is_file) for info in folder.children(recursive)]

    assert listed(False) == [("2024", False), ("2025", False), ("d.csv", True)]
    (folder / "2025").remove()
    assert listed(True) == [
        ("2024", False),
        ("2024/01", False),
        ("2024/01/a.csv", True),
        ("2024/b.csv", True),
        ("d.csv", True),
    ]


def test_a_store_with_no_markers_is_pruned(gs, planted_run):
    store, run = Location.parse(gs("store")), Snapshot.of(Location.parse(planted_run))
    names = [Store.open(store).add(run, keep=2).name for _ in range(3)]
    assert [info.base_name for info in (store / "versions").children()] == names[1:]


def through_a_draft(file, text):
    with file.replacing() as draft:
        draft.write_text(text)


@pytest.mark.parametrize("write", [Location.write_text, through_a_draft])
def test_an_interrupt_does_not_cut_an_upload_short(bucket, monkeypatch, write):
    file, create = Location.parse(bucket) / "live.json", Location.create

    def interrupted(location):
        stream = create(location)
        if location == file:
            time.sleep(0.05)  # until the caller waits for this thread
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.05)
        return stream

    monkeypatch.setattr(Location, "create", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(file, "whole")
    assert file.read_text() == "whole"
