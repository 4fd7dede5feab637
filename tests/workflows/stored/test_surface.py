"""Every released command, flag, setting, route and Python signature is still there, and means the same."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from distrec.runtime.settings import fingerprinted, later_setting, setting
from tests.workflows.stored.surface import SETTINGS, surface

RELEASES = {file.stem: json.loads(file.read_text()) for file in Path(__file__).parent.glob("surface-*.json")}
# What asks less of a caller than it did.
LOOSENED = {
    "cluster.threads": None,  # every core, where it was one
    # A user can stand in place of items.
    "distrec recommend #1": {"takes": "*", "required": True},
    "distrec.Recommender.explain(items)": {"place": 1, "default": "()"},
    "distrec.Recommender.recommend(queries)": {"place": 1, "default": "None"},
    "POST /recommend items": {"required": False},
}


@pytest.mark.parametrize("release", RELEASES)
def test_what_was_released_stays(release):
    now = surface()
    assert {name: now.get(name, "gone") for name in RELEASES[release]} == RELEASES[release] | LOOSENED


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_new_is_required_of_a_released_command_or_function(release):
    def owner(name):
        return name.partition("(")[0] if "(" in name else name.rpartition(" ")[0]

    owners = set(map(owner, RELEASES[release]))
    added = {name: each for name, each in surface().items() if name not in RELEASES[release] and owner(name) in owners}
    described = {name: each for name, each in added.items() if isinstance(each, dict)}
    assert [name for name, each in described.items() if each.get("required") or each.get("default") == "required"] == []


def test_default_settings_are_fingerprinted_as_in_version_1():
    first = RELEASES["surface-1"]
    for section, kind in SETTINGS.items():
        then = {
            name.removeprefix(f"{section}."): each for name, each in first.items() if name.startswith(f"{section}.")
        }
        if then and section not in ("job", "cluster", "publish"):  # which decide no output
            assert json.loads(json.dumps(fingerprinted(kind()))) == then, "declare a new setting with later_setting"


def test_a_later_setting_counts_once_it_is_changed():
    @dataclass
    class Settings:
        old: int = setting(1, "")
        new: int = later_setting(2, "")

    assert (fingerprinted(Settings()), fingerprinted(Settings(new=3))) == ({"old": 1}, {"old": 1, "new": 3})
