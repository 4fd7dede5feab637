"""Writes stages-N.tar.xz, with runs that kept every later stage, and their answers.

With only the release's `distrec` in FOLDER: PYTHONPATH=FOLDER:. python -P -m tests.workflows.stored.make_stages N
"""

import json
import sys
import tarfile
import tempfile
from itertools import product
from pathlib import Path

import polars as pl

import distrec
from tests.workflows.stored.answers import STAGES, answers, catalog, logs, with_evaluated_model_as_final
from tests.workflows.stored.make_jobs import without_traces

PARTS = "prepared", "catalog", "evaluated", "final", "answers-evaluated.parquet", "answers-final.parquet"
SMALL = {"model.dim": 4, "data.ranker_share": 0.1, "data.validation_share": 0.1}
SETTINGS = {"baskets": SMALL, "histories": SMALL | {"model.hidden": 4, "data.predicted_events": "buy"}}


def train_and_ask(folder):
    for name, log in logs().items():
        run = folder / name
        distrec.fit(log, items=catalog(), epochs=2, settings=SETTINGS[name], out=run, verbose=True)
        for phase, each in {"final": run, "evaluated": with_evaluated_model_as_final(run)}.items():
            assert set(json.loads((run / phase / "manifest.json").read_text())["rankers"]) == set(STAGES[name])
            frames = [frame.with_columns(question=pl.lit(question)) for question, frame in answers(each).items()]
            pl.concat(frames, how="diagonal_relaxed").write_parquet(run / f"answers-{phase}.parquet")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train_and_ask(Path(scratch))
        with tarfile.open(Path(__file__).with_name(f"stages-{sys.argv[1]}.tar.xz"), "x:xz") as archive:
            for name, part in product(STAGES, PARTS):
                archive.add(Path(scratch, name, part), f"{name}/{part}", filter=without_traces)
