"""A version is a fraction of its run's size, and holds the same numbers."""

import shutil

import polars as pl
import pytest
import torch
from safetensors.torch import load_file, save_file

import distrec
from distrec.recommend.packing import packed
from distrec.runtime.artifacts import Manifest
from distrec.runtime.artifacts.manifest import entries_for
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from distrec.runtime.tensor_files import load_tensors, save_tensors
from tests.planted import GROUPS, basket_log, item
from tests.workflows.publishing.runs import files_in


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Most of its catalog has never sold."""
    rows = [(item(g, n), f"aisle {g}", f"kind{n % 37} size{n % 101}") for g in range(GROUPS) for n in range(700)]
    items, folder = pl.DataFrame(rows, ["item", "aisle", "title"], orient="row"), tmp_path_factory.mktemp("run")
    settings = {"model.dim": 64, "train.customers": False, "train.second_stage": False}
    distrec.fit(basket_log(), items=items, model="atem", epochs=1, out=folder, settings=settings)
    return folder


def answers(place):
    model = distrec.load(place)
    lists = model.recommend([["g0-00"], ["g1-650"]], k=30, new_slots=10), model.similar_items(["g2-500", "g3-01"])
    return [each.rows() for each in lists], model._bundle.ivf.vectors.tobytes()


def test_a_version_is_a_quarter_of_the_size_and_gives_the_same_lists(run, tmp_path):
    distrec.publish(run, tmp_path, settings={"evaluate.baselines": "", "publish.waive": "popularity,baselines"})
    plain = sum(len(content) for name, content in files_in(run).items() if not name.startswith("checkpoints"))
    assert sum(map(len, files_in(tmp_path).values())) < plain / 4
    assert answers(tmp_path) == answers(run)


def test_rows_that_loading_would_not_give_back_are_kept(run, tmp_path):
    final = Location.parse(shutil.copytree(run, tmp_path / "run")) / "final"
    file = (final / "weights.safetensors").path
    weights = {name: each.clone() for name, each in load_file(file).items()}
    next(each for name, each in weights.items() if name.startswith("tables."))[-1] += 1
    save_file(weights, file)
    manifest = Manifest.find(final, "model")
    manifest.changed(files=entries_for({name: final / name for name in manifest.names()})).write()

    Store.open(Location.parse(tmp_path / "store")).add(packed(Snapshot.of(final.parent), tmp_path), keep=2)
    kept = distrec.load(tmp_path / "store")._bundle.model.weights()
    assert all(torch.equal(each, kept[name]) for name, each in weights.items())


def test_packing_keeps_every_type_and_shape(tmp_path):
    shapes, dtypes = [(), (0,), (3, 0), (5, 7)], [torch.bool, torch.int32, torch.int64, torch.bfloat16, torch.float64]
    tensors = {f"{shape}{dtype}": (torch.randn(shape) * 1e4).to(dtype) for shape in shapes for dtype in dtypes}
    save_tensors(tensors, tmp_path / "file", packed=True)
    torch.testing.assert_close(load_tensors(tmp_path / "file"), tensors, rtol=0, atol=0)
