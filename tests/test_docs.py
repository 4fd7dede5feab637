"""docs/settings.md is made from the settings' definitions. `python -m tests.test_docs` writes it again."""

import json
import re
from dataclasses import fields

from distrec.models.registry import MODELS
from distrec.workflows.config import SECTIONS
from distrec.workflows.flags import ALL_FLAGS
from tests import ROOT

SETTINGS_PAGE = ROOT / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

A setting comes from a flag, else from `--set section.key=value`, else from `--config FILE.toml`. An unknown key is
an error that suggests the right one. In Python, pass `settings={"section.key": value}` to `distrec.fit`.

```toml
[log]
item_col = "product_id"

[model]
name = "mdn"
components = 4
```

`--model` sets `model.name`. The other `model` keys are those of the chosen model.
"""


def table(title, section, kind):
    flags = {flag.setting: f"`{flag.name}`" for flag in ALL_FLAGS}
    lines = [f"\n## {title}\n", "| Key | Flag | Default | Meaning |", "|---|---|---|---|"]
    for field in fields(kind):
        key = f"{section}.{field.name}"
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
        lines.append(f"| `{key}` | {flags.get(key, '')} | {default} | {field.metadata['description']} |")
    return "\n".join(lines) + "\n"


def settings_page():
    tables = [table(name, name, kind) for name, kind in SECTIONS.items()]
    tables += [table(f"model, for {name}", "model", model.Settings) for name, model in MODELS.items()]
    return INTRODUCTION + "".join(tables)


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
