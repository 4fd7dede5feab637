"""A full disk, damaged files, a second job and a rerun, as a user meets them. No Ray starts."""

import json
import resource
import shutil
import sys
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

import distrec
from distrec.runtime.artifacts import locked, sealed
from distrec.runtime.location import Location
from distrec.training.checkpoint import Checkpoint
from distrec.training.checkpoint_store import CheckpointStore, restore
from tests.planted import basket_log

NO_BASELINES = "--set=evaluate.baselines=popular"


@pytest.fixture
def run(planted_run, tmp_path):
    return shutil.copytree(planted_run, tmp_path / "run")


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "tensorboard" not in file.parts}


@contextmanager
def files_limited_to(size):
    """A write past it fails as on a full disk, which a test could make only as root."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # or an import would leave half a .pyc file
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-8])


@pytest.mark.parametrize("stage", ["prepared", "latest"])
def test_a_full_disk_is_named_and_the_old_run_stays_as_it_was(run, planted_csv, stage):
    before, log = snapshot(run), basket_log(seed=1) if stage == "prepared" else planted_csv
    with files_limited_to(4000), pytest.raises(OSError, match=f"Cannot write .*{stage}: .* Make room"):
        distrec.fit(log, model="atem", epochs=1, settings={"model.dim": 16}, out=run, overwrite=True)
    added = snapshot(run).items() - before.items()
    assert snapshot(run).items() >= before.items() and {file.name for file, _ in added} <= {"recipe.json"}


@pytest.mark.parametrize(("command", "flag"), [("export-vectors", "--out"), ("publish", "--to")])
def test_a_full_disk_is_named_by_the_path_that_was_given(run, quick_cli, tmp_path, command, flag):
    if command == "publish":
        quick_cli("evaluate", run, NO_BASELINES)
    with files_limited_to(4000):
        message = quick_cli(command, run, flag, tmp_path / "out.parquet", status=1).stderr
    assert f"Cannot write {tmp_path}/out.parquet: " in message


def test_a_full_temporary_folder_is_named_when_the_run_is_on_s3(planted_csv, bucket):
    with files_limited_to(4000), pytest.raises(OSError, match=f"temporary folder {tempfile.gettempdir()}: .* TMPDIR"):
        distrec.fit(planted_csv, model="item-knn", out=f"{bucket}/run")


def test_a_full_disk_leaves_the_old_report(run, quick_cli):
    quick_cli("evaluate", run, NO_BASELINES)
    before = snapshot(run)
    with files_limited_to(8000):
        quick_cli("evaluate", run, NO_BASELINES, "--set=evaluate.k=5", status=1)
    assert snapshot(run) == before


@pytest.mark.parametrize("place", ["disk", "store"])
def test_a_failed_save_leaves_the_last_checkpoint_and_a_damaged_one_is_dropped(place, tmp_path, request):
    folder = Location.parse(tmp_path if place == "disk" else request.getfixturevalue("bucket")) / "checkpoints"
    store, weights = CheckpointStore(folder, "a"), {"w": torch.arange(5000.0)}
    with store.saving() as save:
        save(Checkpoint(best_epoch=1, latest=weights))
    with files_limited_to(4000), pytest.raises(OSError, match="Make room"), store.saving() as save:
        save(Checkpoint(best_epoch=2, latest=weights))
    assert not store.drop_if_damaged()
    state = restore(store.latest())
    assert (state.best_epoch, state.latest["w"].tolist()) == (1, weights["w"].tolist())
    assert CheckpointStore(folder, "other settings").latest() is None

    file = store.latest().file("latest.safetensors")
    file.write_text("x" * file.info().size)
    with pytest.raises(distrec.InputError, match=r"latest\.safetensors is missing or damaged"):
        restore(store.latest())
    assert store.drop_if_damaged() and store.latest() is None


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, lambda file: file.unlink()], ids=["bit", "cut", "gone"])
def test_any_damaged_file_is_named_by_a_rerun(run, planted_csv, damage):
    files = [file for stage in ("prepared", "evaluated", "final") for file in (run / stage).iterdir()]
    assert {file.suffix for file in files} == {".arrow", ".parquet", ".safetensors", ".json"}
    for file in (file for file in files if file.name != "manifest.json"):
        whole = file.read_bytes()
        damage(file)
        with pytest.raises(distrec.InputError, match=f"{file} is missing or damaged"):
            distrec.fit(planted_csv, model="atem", out=run, epochs=3, settings={"model.dim": 16})
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("prepared/train-*.arrow", ["train", "--model=popular", "--overwrite", "--out"]),
        ("prepared/test-*.arrow", ["evaluate"]),
        ("evaluated/weights.safetensors", ["evaluate"]),
        ("prepared/users-*.parquet", ["score", "--out=lists"]),
        ("final/weights.safetensors", ["score", "--out=lists"]),
        ("final/items.parquet", ["export-vectors", "--out=vectors.parquet"]),
    ],
)
def test_a_later_stage_names_a_corrupt_input_and_writes_nothing(run, quick_cli, monkeypatch, name, command):
    monkeypatch.chdir(run.parent)
    flip_a_bit(file := next(run.glob(name)))
    before = snapshot(run.parent)
    assert f"{file} is missing or damaged" in quick_cli(*command, run, status=2).stderr
    assert snapshot(run.parent) == before


def test_a_bundle_cannot_name_a_file_outside_its_folder(run):
    manifest = json.loads((run / "final" / "manifest.json").read_text())
    evaluated = json.loads((run / "evaluated" / "manifest.json").read_text())["files"]["weights.safetensors"]
    manifest["files"]["weights.safetensors"] = evaluated | {"path": "../evaluated/weights.safetensors"}
    (run / "final" / "manifest.json").write_text(json.dumps(sealed(manifest)))
    with pytest.raises(distrec.InputError, match="points outside its folder"):
        distrec.load(run)


@pytest.mark.parametrize("command", ["run", "prepare", "train", "evaluate"])
def test_a_second_job_on_a_run_is_refused_before_it_changes_anything(run, planted_csv, quick_cli, command):
    arguments = [run] if command == "evaluate" else [planted_csv, "--set=data.min_count=2", "--overwrite", "--out", run]
    before = snapshot(run)
    with locked(Location.parse(run)):
        assert "Another job" in quick_cli(command, *arguments, status=2).stderr
        assert len(distrec.load(run).recommend([["g0-00"]], k=3)) == 3  # readers are not held up
    assert snapshot(run) == before


def test_evaluation_is_skipped_only_while_its_inputs_and_both_files_are_unchanged(run, planted_csv, quick_cli):
    def is_skipped(*options):
        output = quick_cli("evaluate", run, NO_BASELINES, *options).stdout
        assert "95% interval" in output
        return "Already evaluated" in output

    assert (is_skipped(), is_skipped()) == (False, True)
    cut_short(run / "report.html")
    assert not is_skipped()
    assert not is_skipped("--keep-seen")
