"""The Python API within another program: its frames, its settings and its forks."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from polars.testing import assert_frame_equal

import distrec
from tests import ROOT
from tests.planted import basket_log

LOG = basket_log(60)
QUICK = {"model": "mdn", "epochs": 1, "settings": {"model.dim": 4}}


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_frames_of_queries_and_filters_give_what_lists_do(planted_run, frame):
    model, allow = distrec.load(planted_run), [f"g{group}-0{n}" for group in range(3) for n in range(9)]
    queries = frame({"query": list("zazm"), "item": ["g0-01", "g1-00", "g0-00", None], "time": [2, 1, 1, None]})
    lists, names = [["g0-00", "g0-01"], ["g1-00"], []], pl.col("query").replace_strict({0: "z", 1: "a", 2: "m"})
    assert_frame_equal(
        model.recommend(queries, allow=frame({"item": allow}), deny=frame({"sku": ["g0-02"]})),
        model.recommend(lists, allow=allow, deny=["g0-02"]).with_columns(names),
    )
    assert_frame_equal(model.query_vectors(queries), model.query_vectors(lists).with_columns(names))
    assert model.recommend(frame({"query": [], "item": []})).is_empty()


def test_a_frame_of_vectors_gives_what_its_file_does(tmp_path):
    ids = [*LOG["item"].unique().sort(), "NEW"]
    vectors = pd.DataFrame({"item": ids, "vector": list(np.random.default_rng(0).normal(size=(len(ids), 4)))})
    vectors.to_parquet(tmp_path / "vectors.parquet")
    expected = distrec.fit(LOG, vectors=tmp_path / "vectors.parquet", **QUICK).recommend([["NEW"]])
    for _ in range(2):  # the second finds the run finished
        assert_frame_equal(
            distrec.fit(LOG, vectors=vectors, out=tmp_path / "run", **QUICK).recommend([["NEW"]]), expected
        )
    newer = distrec.load(tmp_path / "run", vectors=pl.DataFrame({"item": ["NEWER"], "vector": [[1, 0, 0, 0]]}))
    assert newer.recommend([["NEWER"]], k=1)["source"].item() == "model"
    with pytest.raises(distrec.InputError, match="The frame share an item id"):
        distrec.fit(LOG, vectors=pd.concat([vectors, vectors]), **QUICK)


def test_the_callers_torch_defaults_change_no_list_and_are_put_back():
    expected = distrec.fit(LOG, **QUICK).recommend([["g0-00"]])
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu"):
            assert_frame_equal(distrec.fit(LOG, **QUICK).recommend([["g0-00"]]), expected, check_exact=True)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


PROGRAM = """
import csv, os, random, signal, sys, warnings
import numpy as np, torch
import polars, scipy.sparse, threadpoolctl  # each sets a variable or a filter of its own

def state():
    generators = random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()
    limits = torch.get_num_threads(), csv.field_size_limit(), sys.getswitchinterval()
    flushes = np.float32(1e-30) * np.float32(1e-10) == 0
    return [*generators, limits, flushes, dict(os.environ), list(warnings.filters), signal.getsignal(signal.SIGTERM)]

torch.set_flush_denormal(True)
before = state()
import distrec
model = distrec.fit(sys.argv[1], epochs=1)
model.recommend([[]])
changed = [place for place, (now, then) in enumerate(zip(state(), before)) if now != then]
print(changed, "ray" in sys.modules, flush=True)
if os.fork() == 0:
    signal.alarm(20)
    try:
        model.recommend([["g0-00"]])
    except distrec.InputError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_fit_changes_no_global_state_nor_imports_ray_and_a_forked_child_is_told_to_spawn(tmp_path):
    LOG.with_columns(note=pl.lit("two\nlines")).write_csv(tmp_path / "log.csv")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "log.csv"]
    changed, refusal = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout.splitlines()
    assert changed == "[] False"
    assert "'spawn'" in refusal
