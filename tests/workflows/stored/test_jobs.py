"""After an upgrade, the same command skips what an earlier release finished, and finishes what it left."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

from tests.planted import GROUPS, group_of
from tests.workflows.stored.archives import unpacked
from tests.workflows.stored.make_jobs import OPTIONS

pytestmark = pytest.mark.parametrize("unit", OPTIONS)


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("jobs-*.tar.xz")), ids=lambda file: file.name)
def stored(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory.mktemp("jobs"))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file() and file.name != "ray.log"}


def test_a_finished_run_is_left_as_it_is(stored, unit, quick_cli):
    before = contents(run := stored / f"finished-{unit}")
    said = quick_cli("run", stored / f"{unit}.csv", "--out", run, *OPTIONS[unit]).stdout
    assert re.findall(r"Already (\w+):", said) == ["prepared", "trained", "evaluated", "scored"]
    assert contents(run) == before


def test_a_killed_run_goes_on_from_its_checkpoint(stored, unit, quick_cli):
    run, log = stored / f"killed-{unit}", stored / f"{unit}.csv"
    positions = [json.loads(file.read_text()) for file in run.glob("checkpoints/*/latest/position.json")]
    (position,) = (each for each in positions if each["partway"])
    said = quick_cli("run", log, "--out", run, *OPTIONS[unit]).stdout
    assert "Already prepared" in said
    assert said.count("\nTraining ") == said.count("Going on from the last checkpoint") == 1
    first, second, *_ = json.loads((run / "final/manifest.json").read_text())["history"]
    assert [first] == position["history"]

    unbroken = json.loads((stored / f"finished-{unit}/final/manifest.json").read_text())["history"]
    assert second["loss"] == pytest.approx(unbroken[1]["loss"], rel=0.05)
    lists = pl.read_parquet(run / "lists/*.parquet")
    assert len(lists) == 5 * pl.read_csv(log)["user"].n_unique()
    right = [group_of(item) == int(user[1:]) % GROUPS for user, item in lists.select("query", "item").iter_rows()]
    assert sum(right) > 0.95 * len(right)
