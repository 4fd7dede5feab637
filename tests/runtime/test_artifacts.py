import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from distrec import InputError
from distrec.runtime.artifacts import Artifact, Manifest, lock, locked, sealed
from distrec.runtime.location import Location


@pytest.fixture(params=["disk", "store"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2.0)
    return Location.parse(tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "out"


def everything_near(folder):
    return [info.base_name for info in folder.parent.children(recursive=True) if info.is_file]


def write(folder, fingerprint, **files):
    with Artifact(folder, "lists", fingerprint).writing() as draft:
        for name, text in files.items():
            draft.file(name).write_text(text)


def read(folder):
    manifest = Manifest.find(folder, "lists")
    return {name: manifest.file(name).open().read().decode() for name in manifest.names()}


def test_same_work_is_skipped_and_other_work_refused(folder):
    assert not Artifact(folder, "lists", "a").finished(overwrite=False)
    write(folder, "a", part="1")
    assert Artifact(folder, "lists", "a").finished(overwrite=False)
    assert not Artifact(folder, "lists", "b").finished(overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        Artifact(folder, "lists", "b").finished(overwrite=False)


def test_a_smaller_rerun_leaves_none_of_the_old_files(folder):
    write(folder, "a", one="1", two="2")
    write(folder, "b", one="3")
    assert read(folder) == {"one": "3"}
    assert len(folder.children()) == 2
    assert len(everything_near(folder)) == 2


def test_old_output_is_whole_during_and_after_a_failed_rewrite(folder):
    write(folder, "a", one="1")
    with pytest.raises(ZeroDivisionError), Artifact(folder, "lists", "b").writing() as draft:
        draft.file("one").write_text("new")
        assert read(folder) == {"one": "1"}
        raise ZeroDivisionError
    assert read(folder) == {"one": "1"}
    assert len(folder.children()) == 2


def kill_a_writer(folder, fingerprint, at="pass"):
    """It has written `one` whole, and `two` in part unless it is killed `at` a later point."""
    script = f"""
import os
from distrec.runtime.artifacts import Artifact, drafts
from distrec.runtime.location import Location
def die(*_): os.kill(os.getpid(), 9)
with Artifact(Location.parse({str(folder)!r}), "lists", {fingerprint!r}).writing(resumable=True) as draft:
    draft.file("one").write_text("new")
    {at}
    if {at!r} == "pass":
        with draft.file("two").replacing() as file:
            file.write_text("half")
            die()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9


def test_a_killed_writer_changes_nothing_and_the_same_work_finds_its_whole_files(folder):
    write(folder, "a", one="1")
    kill_a_writer(folder, "b")
    assert read(folder) == {"one": "1"}
    with Artifact(folder, "lists", "b").writing(resumable=True) as draft:
        assert draft.names() == ["one"]
        draft.file("two").write_text("2")
    assert read(folder) == {"one": "new", "two": "2"}
    assert len(everything_near(folder)) == 3


def test_other_work_never_sees_an_unfinished_draft_and_clears_it(folder):
    with pytest.raises(KeyboardInterrupt), Artifact(folder, "lists", "a").writing(resumable=True) as draft:
        draft.file("one").write_text("1")
        raise KeyboardInterrupt
    assert (draft.names(), Manifest.find(folder, "lists")) == (["one"], None)
    with Artifact(folder, "lists", "b").writing(resumable=True) as draft:
        assert draft.names() == []
    assert everything_near(folder) == ["manifest.json"]


def test_what_a_writer_killed_after_its_manifest_replaced_is_removed_by_the_rerun(folder):
    write(folder, "a", one="1", two="2")
    kill_a_writer(folder, "b", at="drafts.DiskDrafts.sweep = drafts.StoreDrafts.sweep = die")
    assert Artifact(folder, "lists", "b").finished(overwrite=False)
    assert read(folder) == {"one": "new"}
    assert len(everything_near(folder)) == 2


def test_a_second_writer_is_refused_and_the_first_is_unharmed(folder):
    with Artifact(folder, "lists", "first").writing() as draft:
        draft.file("one").write_text("1")
        with pytest.raises(InputError, match=r"Another job \(process \d+ on .*\) is writing to .*out\."):
            write(folder, "second", other="x")
        draft.file("two").write_text("2")
    assert read(folder) == {"one": "1", "two": "2"}


def test_of_jobs_that_start_together_one_at_a_time_holds_the_lock(folder):
    holders, most = [], []

    def job(number):
        try:
            with locked(folder):
                holders.append(number)
                time.sleep(0.3)
                most.append(len(holders))
                holders.remove(number)
        except InputError:
            pass

    list(ThreadPoolExecutor(4).map(job, range(4)))
    assert set(most) == {1}
    assert everything_near(folder) == []


def test_a_writer_that_has_lost_its_lease_commits_nothing(bucket):
    folder = Location.parse(bucket) / "out"
    with pytest.raises(InputError, match="took over"), Artifact(folder, "lists", "a").writing():
        (claim,) = [info for info in folder.children() if info.base_name.startswith(".lock")]
        folder.at(claim.path).remove()
    assert Manifest.find(folder, "lists") is None


def test_on_a_store_a_users_files_stay_beside_ours(bucket):
    folder = Location.parse(bucket) / "out"
    (folder / "20240101-mine.parquet").write_text("mine")
    write(folder, "a", one="1")
    write(folder, "b", one="2")
    assert (read(folder), (folder / "20240101-mine.parquet").read_text()) == ({"one": "2"}, "mine")


def test_a_file_changed_in_place_is_named_and_is_not_resumed(folder):
    artifact = Artifact(folder, "lists", "a")
    with artifact.writing(resumable=True) as draft:
        draft.file("one").write_text("123")
    Manifest.find(folder, "lists").file("one").write_text("124")
    with pytest.raises(InputError, match="one is missing or damaged"):
        read(folder)
    assert not artifact.finished(overwrite=True)
    with artifact.writing(resumable=True) as draft:
        assert draft.names() == []


def test_a_users_own_files_are_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        Artifact(Location.parse(tmp_path), "lists", "a").finished(overwrite=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"files": {"one": {"path": "one", "bytes": 99}}}, "missing or damaged"),
        ({"files": {"one": {"path": "../one", "bytes": 1}}}, "outside its folder"),
        ({"files": {"one": {"path": "/etc/hostname", "bytes": 1}}}, "outside its folder"),
        ({"files": {"one": {"path": "..", "bytes": 1}}}, "outside its folder"),
        ({"files": {"one": {"path": ["..", "one"]}}}, "is damaged"),
        ({"files": ["one"]}, "is damaged"),
        ({"format_version": 999}, "later version"),
        ({"kind": "model"}, "holds model files"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_named(tmp_path, change, message):
    folder = Location.parse(tmp_path / "out")
    write(folder, "a", one="1")
    file = tmp_path / "out" / "manifest.json"
    file.write_text(json.dumps(sealed(json.loads(file.read_text()) | change)))
    with pytest.raises(InputError, match=message):
        read(folder)


def test_overwrite_remakes_damaged_output_in_a_folder_that_stays_private(tmp_path):
    artifact = Artifact(Location.parse(tmp_path / "out"), "lists", "a")
    write(artifact.folder, "a", one="1")
    (tmp_path / "out").chmod(0o700)
    (tmp_path / "out" / "one").unlink()
    with pytest.raises(InputError, match="--overwrite"):
        artifact.finished(overwrite=False)
    assert not artifact.finished(overwrite=True)
    write(artifact.folder, "a", one="1")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("out", "message"), [(".", "current folder"), ("../file/out", "is a file")])
def test_a_place_that_cannot_take_the_output_is_refused_first(tmp_path, monkeypatch, out, message):
    (tmp_path / "file").touch()
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(InputError, match=message):
        Artifact(Location.parse(out), "lists", "a").finished(overwrite=True)


def test_a_users_own_lock_file_is_left_as_it_is(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    with pytest.raises(InputError, match="not written by distrec"), locked(Location.parse(tmp_path)):
        pass
    assert (tmp_path / ".lock").read_text() == "mine"
