"""Stored output stays up to date while settings come and go."""

import json
from dataclasses import make_dataclass

import pytest

from distrec.runtime.artifacts import Manifest, Recipe, note_job
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location


def recipe(defaults, log="a", **given):
    kind = make_dataclass("Settings", [(name, object, value) for name, value in defaults.items()])
    return Recipe("model", {"log": log}, {"train": kind(**given)}, ignored=["train.seconds"])


THEN = {"epochs": 1, "sizes": (2, 3), "seconds": 4}
CHANGES = {
    "nothing": (recipe(THEN, epochs=5), True),
    "an ignored setting": (recipe(THEN, epochs=5, seconds=9), True),
    "a new setting": (recipe(THEN | {"rate": 0.1}, epochs=5), True),
    "a removed setting": (recipe({"sizes": (2, 3)}), True),
    "a new default, which was given then": (recipe(THEN | {"epochs": 5}), True),
    "a new default": (recipe(THEN | {"sizes": (2,)}, epochs=5), False),
    "a new setting that is given": (recipe(THEN | {"rate": 0.1}, epochs=5, rate=0.2), False),
    "another value": (recipe(THEN), False),
    "another input": (recipe(THEN, log="b", epochs=5), False),
}
changes = pytest.mark.parametrize(("now", "is_same"), CHANGES.values(), ids=CHANGES)


@pytest.fixture
def folder(tmp_path):
    return Location.parse(tmp_path)


@changes
def test_finished_output_is_skipped_or_refused(folder, now, is_same):
    (then,) = recipe(THEN, epochs=5).artifacts(folder / "final", overwrite=False)
    with then.writing() as draft:
        draft.file("weights").write_text("learned")
    (artifact,) = now.artifacts(folder / "final", overwrite=False)
    assert (artifact.fingerprint == then.fingerprint) == artifact.finished(overwrite=True) == is_same
    if not is_same:
        with pytest.raises(InputError, match="other data or settings"):
            artifact.finished(overwrite=False)


@changes
def test_a_killed_job_finds_only_its_own_checkpoints(folder, now, is_same):
    (then,) = recipe(THEN, epochs=5).artifacts(folder / "final", overwrite=False)
    note_job(folder / "checkpoints", then)
    (artifact,) = now.artifacts(folder / "final", overwrite=False, checkpoints=folder / "checkpoints")
    assert (artifact.fingerprint == then.fingerprint) == is_same


def test_a_migrated_manifest_keeps_its_version_and_is_copied_as_it_was_stored(tmp_path, folder):
    stored = {"kind": "lists", "format_version": 1, "fingerprint": "a", "settings": {"k": 5}, "files": {}}
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    manifest = Manifest.find(folder, "lists")
    assert (manifest["format_version"], manifest["list"], manifest["recipe"]["settings"]) == (1, None, {"score.k": 5})
    manifest.write()
    assert json.loads((tmp_path / "manifest.json").read_text()).keys() == {*stored, "checksum"}
