"""The README's and the quick start's commands, as a reader would type them.

Blocks marked `bash` are left out: they need a server, or the exports of later days.
"""

import re
import subprocess
import sys

import polars as pl

from tests import ROOT
from tests.planted import basket_log, group_of, item


def blocks(language):
    text = "".join((ROOT / page).read_text() for page in ("README.md", "docs/quick-start.md"))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_commands_work_on_an_export_with_the_headers_shown(python, tmp_path):
    log = basket_log().with_columns(pl.col("item").replace({item(0, 0): "milk", item(0, 1): "eggs"}))
    log.columns = blocks("csv")[0].splitlines()[0].split(",")
    log.write_csv(tmp_path / "orders.csv", datetime_format="%Y-%m-%d %H:%M")
    (tmp_path / ".venv").symlink_to(sys.prefix)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    typed = "".join(block for block in blocks("sh") if not block.startswith("make"))
    said = run("bash", "-e", "-c", f'distrec() {{ {python} -m distrec "$@"; }}\n{typed}')
    run(python, "-c", "".join(blocks("python")))
    assert "Already trained" in said
    assert {group_of(each) for each in re.findall(r"g\d-\d\d", said)[-10:]} == {0}
    assert len(pl.read_csv(tmp_path / "lists.csv")) == log["customer_id"].n_unique()


def test_the_readmes_make_targets_exist():
    """One of them runs these tests, and the other takes minutes, so make only says what it would do."""
    targets = re.findall(r"^make (\w+)", "".join(blocks("sh")), re.MULTILINE)
    planned = subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "distrec demo" in planned.stdout
    assert "pytest" in planned.stdout
