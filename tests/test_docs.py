"""docs/settings.md is made from the settings' definitions. `python -m tests.test_docs` writes it again."""

import json
import re
from collections import defaultdict
from dataclasses import fields

from distrec.models.registry import MODELS
from distrec.workflows.config import SECTIONS
from distrec.workflows.flags import ALL_FLAGS
from tests import ROOT

SETTINGS_PAGE = ROOT / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

A setting comes from a flag, else from `--set section.key=value`, else from `--config FILE.toml`, where each section is
a table. An unknown key is an error. In Python, pass `settings={"section.key": value}`.

Below, a setting's flag and default stand in brackets.
"""
MODEL_INTRODUCTION = """
## model

`--model` sets `model.name`. Each other key is followed by the models that have it, with their defaults.

"""


def default_of(field):
    return "" if field.default in (None, [], (), "") else f"`{json.dumps(field.default)}`"


def section(name, kind):
    flags = {flag.setting: f"`{flag.name}`" for flag in ALL_FLAGS}
    text = f"\n## {name}\n\n"
    for field in fields(kind):
        key = f"{name}.{field.name}"
        notes = ", ".join(filter(None, [flags.get(key), default_of(field)]))
        text += f"- `{key}`{f' ({notes})' * bool(notes)}: {field.metadata['description']}\n"
    return text


def model_section():
    """Models that mean the same by a key share its entry."""
    entries = defaultdict(list)
    for name, model in MODELS.items():
        for field in fields(model.Settings):
            entries[field.name, field.metadata["description"]].append(f"{name} {default_of(field)}".strip())
    return MODEL_INTRODUCTION + "".join(
        f"- `model.{key}` ({', '.join(models)}): {meaning}\n"
        for (key, meaning), models in sorted(entries.items(), key=lambda entry: entry[0][0])
    )


def settings_page():
    return INTRODUCTION + "".join(section(name, kind) for name, kind in SECTIONS.items()) + model_section()


def test_the_settings_page_is_current():
    assert SETTINGS_PAGE.read_text() == settings_page(), "run: python -m tests.test_docs"


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


def test_links_lead_to_files_and_headings():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text())
    ]
    assert links
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor and anchor not in anchors(file)] == []


if __name__ == "__main__":
    SETTINGS_PAGE.write_text(settings_page())
