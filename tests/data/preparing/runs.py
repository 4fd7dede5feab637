"""`prepare` in this process, and its output as ids."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from distrec.data.prepared import KIND, Prepared
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.prepare import write_prepared
from distrec.data.preparing.settings import DataSettings
from distrec.data.reading.log import LogSettings, open_log
from distrec.data.schema import SLICES
from distrec.data.shards import read_all
from distrec.runtime.artifacts import Artifact, Draft
from distrec.runtime.location import Location
from tests import ROOT


def prepared_in(folder, log, unit="baskets", tasks=1, reading=None, **settings):
    scratch = Path(tempfile.mkdtemp(dir=folder))
    stage = Artifact(Location.parse(scratch / "prepared"), KIND, "")
    with stage.writing() as draft:
        executor = Executor(Draft(Location.parse(scratch)), tasks)
        opened = open_log(log, LogSettings(**reading or {}), scratch)
        write_prepared(opened, unit, DataSettings(**settings), draft, executor)
    return Prepared.open(stage.folder)


def rows_in(prepared, *slices):
    ids = prepared.full_vocabulary().ids.to_list()
    return [[ids[code] for code in row] for row in read_all(prepared.shards(*slices)).items.to_lists()]


def model_input(prepared):
    vocabularies = prepared.train_vocabulary(), prepared.full_vocabulary()
    items = [(vocabulary.ids.to_list(), vocabulary.counts.tolist()) for vocabulary in vocabularies]
    return items, {name: [sorted(row) for row in rows_in(prepared, name)] for name in SLICES}


def user_queries(prepared):
    return dict(pl.read_parquet([file.path for file in prepared.user_queries()])["query", "items"].rows())


def output_of(script, *arguments, threads=1):
    """In a process of its own."""
    environment = os.environ | {f"{name}_THREADS": str(threads) for name in ("POLARS_MAX", "OMP_NUM", "OPENBLAS_NUM")}
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
