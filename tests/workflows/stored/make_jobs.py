"""Writes jobs-N.tar.xz, with logs, finished runs and killed ones: python -m tests.workflows.stored.make_jobs RELEASE N

RELEASE is a checkout of release N, whose own code does the work.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from distrec.runtime.artifacts import sealed
from tests.forking import forking_python, kill_tree
from tests.planted import basket_log

_SMALL = "--epochs=3 -k5 --keep-seen --set=model.dim=8 --set=train.batch_size=16 --set=evaluate.baselines=popular"
OPTIONS = {"baskets": _SMALL.split(), "histories": f"{_SMALL} --set=model.hidden=8 --set=model.window=4".split()}


def is_in_second_epoch(run):
    """Of the model, and not of the item vectors that a history model learns first."""
    for file in run.glob("checkpoints/*/latest/position.json"):
        with suppress(FileNotFoundError):
            position = json.loads(file.read_text())
            if position["partway"] and len(position["history"]) == 1 and "@20" in json.dumps(position["history"]):
                return True
    return False


def run_jobs(python, release, folder):
    baskets = basket_log(600).with_columns(quantity=1 + pl.int_range(pl.len()) % 3, price=2.5)
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(release)}}
    for name, log in {"baskets": baskets, "histories": baskets.drop("basket")}.items():
        log.write_csv(folder / f"{name}.csv")
        command = [python, "-m", "distrec", "run", f"{name}.csv", *OPTIONS[name]]
        subprocess.run([*command, f"--out=finished-{name}"], check=True, **options)
        job = psutil.Popen([*command, f"--out=killed-{name}", "--set=train.checkpoint_seconds=0"], **options)
        while not is_in_second_epoch(folder / f"killed-{name}"):
            assert job.poll() is None
            time.sleep(0.01)
        kill_tree(job)


def pack(folder, archive):
    for file in folder.glob("*/prepared/manifest.json"):  # they say where their logs were
        manifest = json.loads(file.read_text().replace(str(folder), "."))
        file.write_text(json.dumps(sealed(manifest) if "checksum" in manifest else manifest))
    for path in sorted(folder.iterdir()):
        archive.add(path, path.name, filter=without_traces)


def without_traces(entry):
    if entry.name.endswith(("tensorboard", ".log", ".lock")):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    release, version = sys.argv[1:]
    with (
        tarfile.open(Path(__file__).with_name(f"jobs-{version}.tar.xz"), "x:xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
        forking_python({}) as python,
    ):
        run_jobs(python, Path(release).resolve(), Path(scratch))
        pack(Path(scratch), archive)
