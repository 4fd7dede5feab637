"""A store's versions and its pointer, on a disk and on an object store."""

import json
import os
import re
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest

import distrec
from distrec import InputError
from distrec.runtime.artifacts import sealed
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store, live_run
from tests import ROOT
from tests.planted import basket_log
from tests.workflows.publishing.runs import files_in, pointer, trained

UNGATED = "--set=evaluate.baselines=", "--set=publish.waive=live,volume"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [trained(folder / str(seed), basket_log(800, seed), lists=5) for seed in range(3)]


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    return Location.parse(tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "store"


def add(store, run, keep=7):
    return Store.open(store).add(Snapshot.of(Location.parse(run)), keep)


def copied_to(version):
    return {name: content for name, content in files_in(str(version)).items() if name != "version.json"}


def listing(quick_cli, store, status=0):
    """The role and the health of each version, newest first."""
    output = quick_cli("versions", store, status=status).stdout
    return re.findall(r"Z-\w+ +(live|\d back|unfinished|) +(sound|damaged: \S+)", output)


def answers(run):
    return distrec.load(str(run)).recommend([["g0-00"], ["g3-01", "g3-02"]]).rows()


def test_model_and_lists_go_live_and_back_together(store, runs, quick_cli, tmp_path):
    first = shutil.copytree(runs[0], tmp_path / "first")
    quick_cli("publish", first, "--to", store, "--set", "evaluate.baselines=")
    published = files_in(first)
    assert "Already live" in quick_cli("publish", first, "--to", store).stdout
    shutil.rmtree(first)
    assert "no version before" in quick_cli("rollback", store, status=2).stderr

    add(store, runs[1])
    assert copied_to(store / pointer(str(store))["live"]) == files_in(runs[1])
    assert answers(store) == answers(runs[1]) != answers(runs[0])
    undo = re.search(r"`distrec rollback STORE --to (.*)`", quick_cli("rollback", store).stdout)[1]
    assert copied_to(live_run(store)) == published
    assert answers(store) == answers(runs[0])
    quick_cli("rollback", store, "--to", undo)
    assert answers(store) == answers(runs[1])


def test_old_and_unfinished_versions_are_removed_and_nothing_else(store, runs):
    old, unfinished = "20200101T000000Z-0123abcd", "20990101T000000Z-0123abcd"
    versions = [add(store, runs[0], keep=2)]
    for name in (f"{old}/final/items.parquet", f"{unfinished}/report.html", f".pending-{unfinished}", "notes.txt"):
        (store / "versions" / name).write_text("left here")
    (store / "notes.txt").write_text("left here")
    versions += [add(store, run, keep=2) for run in runs[1:]]
    left = {"/".join(path.split("/")[:2]) for path in files_in(str(store))}
    assert left == {versions[1].path, versions[2].path, "live.json", "versions/notes.txt", "notes.txt"}


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("")], ids=["lost", "emptied"])
def test_without_its_pointer_a_store_changes_only_to_restore_it(runs, quick_cli, tmp_path, damage):
    versions = [add(Location.parse(tmp_path), run) for run in runs]
    whole = pointer(tmp_path)
    damage(tmp_path / "live.json")
    before = files_in(tmp_path)
    for command in (["publish", runs[0], "--to", tmp_path], ["rollback", tmp_path], ["recommend", tmp_path, "g0-00"]):
        assert "distrec rollback STORE --to VERSION" in quick_cli(*command, status=2).stderr
    assert listing(quick_cli, tmp_path, status=2) == [("", "sound")] * 3
    assert files_in(tmp_path) == before
    quick_cli("rollback", tmp_path, "--to", versions[2].name)
    assert pointer(tmp_path) == whole


def test_a_damaged_version_is_listed_and_never_made_live(runs, quick_cli, tmp_path):
    versions = [add(Location.parse(tmp_path), run) for run in runs]
    (tmp_path / versions[1].path / "final" / "items.parquet").unlink()
    assert listing(quick_cli, tmp_path) == [
        ("live", "sound"),
        ("1 back", "damaged: final/items.parquet"),
        ("2 back", "sound"),
    ]
    for choice in ([], ["--to", versions[1].name]):
        done = quick_cli("rollback", tmp_path, *choice, status=2)
        assert "cannot go live" in done.stderr and f"Live: {tmp_path / versions[2].path}" in done.stdout
    assert versions[0].name in quick_cli("rollback", tmp_path, "--to", versions[0].name[:-1], status=2).stderr
    quick_cli("rollback", tmp_path, "--to", tmp_path / versions[0].path)
    assert answers(tmp_path) == answers(runs[0])


@pytest.mark.parametrize(("run", "lost"), [(1, "lists/part-0.parquet"), (2, "evaluated/manifest.json"), (1, "")])
def test_a_fresh_copy_replaces_a_damaged_live_version(runs, quick_cli, tmp_path, run, lost):
    sound, damaged = (add(Location.parse(tmp_path), each) for each in runs[:2])
    Location.parse(tmp_path / damaged.path / lost).remove()
    assert listing(quick_cli, tmp_path, status=2)[0][1].startswith("damaged")
    copy = shutil.copytree(runs[run], tmp_path / "run")
    output = quick_cli("publish", copy, "--to", tmp_path, *UNGATED, "--set=publish.keep=2").stdout
    assert "is damaged" in output and (f"{sound.path} stands in" in output) == (run == 2)
    assert answers(tmp_path) == answers(copy)
    assert [role for role, health in listing(quick_cli, tmp_path) if health == "sound"] == ["live", "1 back"]


def refuse(*_):
    raise PermissionError("Operation not permitted")


@pytest.mark.parametrize("strike", [refuse, lambda *_: os.kill(os.getpid(), signal.SIGTERM)], ids=["error", "SIGTERM"])
@pytest.mark.parametrize("moment", ["copy_to", "remove"])
def test_the_status_and_the_output_say_which_version_is_live(runs, quick_cli, tmp_path, monkeypatch, strike, moment):
    old, run = add(Location.parse(tmp_path), runs[0]), shutil.copytree(runs[1], tmp_path / "run")
    monkeypatch.setattr(Location, moment, strike)
    monkeypatch.setattr(os, "_exit", sys.exit)
    try:
        status = 0 if moment == "remove" else 1
        output = quick_cli("publish", run, "--to", tmp_path, *UNGATED, status=status).stdout
    except SystemExit as end:
        assert (moment, end.code) == ("copy_to", 130)
    else:
        assert f"Live: {live_run(Location.parse(tmp_path))}" in output
    assert (pointer(tmp_path)["live"] == old.path) == (moment == "copy_to")


def test_a_changed_setting_in_a_manifest_is_damage(runs, quick_cli, tmp_path):
    version = add(Location.parse(tmp_path), runs[0])
    file = tmp_path / version.path / "final" / "manifest.json"
    manifest = json.loads(file.read_text())
    file.write_text(json.dumps(manifest, sort_keys=True))
    assert answers(tmp_path) == answers(runs[0])
    file.write_text(json.dumps(manifest | {"model_settings": {"unheard_of": 1}}))
    assert f"{file} is damaged" in quick_cli("recommend", tmp_path, "g0-00", status=2).stderr


def test_a_store_of_the_first_release_is_listed_restored_and_published_to(runs, quick_cli, tmp_path):
    with tarfile.open(ROOT / "tests/workflows/stored/format-1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path, [member for member in archive if member.name.startswith("store")])
    store = tmp_path / "store"
    then, old = answers(store), pointer(store)["live"]
    quick_cli("publish", shutil.copytree(runs[0], tmp_path / "run"), "--to", store, *UNGATED)
    assert listing(quick_cli, store) == [("live", "sound"), ("1 back", "sound")]
    (store / "live.json").unlink()
    quick_cli("rollback", store, "--to", old)
    assert answers(store) == then


def test_a_run_judged_against_a_version_that_is_no_longer_live_is_refused(store, runs):
    as_judged = Store.open(store)
    winner = add(store, runs[0])
    with pytest.raises(InputError, match="Another job"):
        as_judged.add(Snapshot.of(Location.parse(runs[1])), 7)
    assert Store.open(store).history == (winner,)


def test_a_damaged_run_is_not_published(runs, tmp_path):
    file = shutil.copytree(runs[0], tmp_path / "run") / "lists" / "part-0.parquet"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(InputError, match=r"run/lists/part-0\.parquet is missing or damaged"):
        add(Location.parse(tmp_path / "store"), tmp_path / "run")
    assert files_in(tmp_path / "store") == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "history": "of another shape"}, "later version"),
        ({"history": [{"path": "../elsewhere", "run": "", "fingerprint": ""}]}, "damaged"),
        ({"history": []}, "damaged"),
        ({"kind": "someone else's"}, "not distrec's"),
    ],
)
def test_a_pointer_that_is_not_understood_is_neither_followed_nor_replaced(runs, quick_cli, tmp_path, change, message):
    add(Location.parse(tmp_path), runs[0])
    (tmp_path / "live.json").write_text(json.dumps(sealed(pointer(tmp_path) | change)))
    for command in (["recommend", tmp_path, "g0-00"], ["rollback", tmp_path], ["publish", runs[1], "--to", tmp_path]):
        assert message in quick_cli(*command, status=2).stderr


def test_wrong_folders_and_settings_are_named(runs, quick_cli, tmp_path):
    for message, *command in (
        ("is a run, not a store", "publish", runs[0], "--to", runs[1]),
        ("is a file", "publish", runs[0], "--to", runs[1] / "final" / "manifest.json"),
        ("Add --to STORE", "publish", runs[0]),
        ("cannot hold all", "publish", runs[0], "--to", tmp_path, "--set", "publish.waive=all"),
        ("holds no trained model", "publish", tmp_path / "typo", "--to", tmp_path / "store"),
        ("is not a store", "rollback", runs[0]),
        ("is not a store", "versions", tmp_path / "typo"),
    ):
        assert message in quick_cli(*command, status=2).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["mine.csv", "final/mine.csv"])
def test_a_version_that_holds_a_users_file_is_not_pruned(planted_run, tmp_path, name):
    def add():
        return Store.open(Location.parse(tmp_path)).add(Snapshot.of(Location.parse(planted_run)), keep=2)

    first, second = add(), add()
    (tmp_path / first.path / name).write_text("mine")
    add(), add()
    assert (tmp_path / first.path / name).exists() and not (tmp_path / second.path).exists()
