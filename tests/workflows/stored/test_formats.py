"""What each format version stored opens in this one, and scores the same."""

from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

import distrec
from distrec.data.prepared import Prepared
from distrec.data.schema import SLICES
from distrec.data.shards import read_all
from distrec.runtime.artifacts import FORMAT_VERSION
from distrec.runtime.location import Location
from distrec.training.checkpoint_files import read_checkpoint
from tests.planted import basket_log, group_of
from tests.workflows.stored.archives import unpacked


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    return unpacked(Path(__file__).with_name(f"format-{request.param}.tar.gz"), tmp_path_factory.mktemp("stored"))


@pytest.mark.parametrize("name", ["baskets", "histories", "store", "reordered-baskets", "reordered-histories"])
def test_a_model_gives_the_lists_that_it_gave_then(stored, name, quick_cli, tmp_path):
    quick_cli("export-lists", stored / name, "--out", tmp_path / "lists.parquet")
    then = pl.read_parquet(tmp_path / "lists.parquet")
    queries = then["query"].unique(maintain_order=True)
    kind = "together" if (stored / "customers").exists() else None  # in version 1, an item's list was a cart's
    now = distrec.load(stored / name).recommend([[query] for query in queries], k=5, list=kind)
    is_reordered = name.startswith("reordered")
    assert len(now) == (320 if is_reordered else 96) * 5
    assert not is_reordered or "anonymous" in distrec.load(stored / name)._bundle.rankers
    assert_frame_equal(now.with_columns(query=queries.gather(now["query"])), then, check_dtypes=False, abs_tol=1e-3)


@pytest.mark.parametrize("stored", range(2, FORMAT_VERSION + 1), indirect=True)
def test_customers_get_the_lists_that_they_got_then(stored):
    then, model = pl.read_parquet(stored / "customers/lists/*.parquet"), distrec.load(stored / "customers")
    users = then["query"].unique(maintain_order=True)
    now = model.recommend(users=users, k=5, list="next")
    assert "customer" in model._bundle.rankers and model._bundle.item_encoder and len(now) == 240 * 5
    assert_frame_equal(now.with_columns(query="user").drop("user"), then, check_dtypes=False, abs_tol=1e-3)


@pytest.mark.parametrize("name", ["baskets", "histories"])
def test_shards_hold_the_planted_log(stored, name):
    prepared = Prepared.open(Location.parse(stored / name / "prepared"))
    ids, rows = prepared.full_vocabulary().ids, read_all(prepared.shards(*SLICES)).items.to_lists()
    assert sum(shard.events for shard in prepared.shards(*SLICES)) == len(basket_log())
    assert all(len({group_of(id_) for id_ in ids.gather(row)}) == 1 for row in rows)


def test_training_goes_on_from_a_stored_model(stored, capsys):
    settings = {"model.dim": 8, "train.second_stage": False, "train.learning_rate": 1e-9}
    model = distrec.fit(basket_log(1700), warm_start=stored / "store", settings=settings, verbose=True)
    assert "Starting from the model" in capsys.readouterr().out
    assert {group_of(id_) for id_ in model.recommend([["g3-01", "g3-02"]], k=5)["item"]} == {3}


def test_a_checkpoint_holds_the_final_weights(stored):
    (folder,) = stored.glob("baskets/checkpoints/*/latest")
    state, weights = read_checkpoint(folder), load_file(stored / "baskets/final/weights.safetensors")
    assert state.epochs("final") == 3
    torch.testing.assert_close({name: state.latest[name] for name in weights}, weights)


def test_the_same_settings_find_a_stored_run_finished(stored, quick_cli):
    assert (
        "Already trained" in quick_cli("train", "--out", stored / "baskets", "--epochs=3", "--set=model.dim=8").stdout
    )


@pytest.mark.parametrize("change", ["--epochs=4", "--set=model.dim=16", "--set=train.customers=false"])
def test_other_settings_do_not(stored, quick_cli, change):
    done = quick_cli("train", "--out", stored / "baskets", "--epochs=3", "--set=model.dim=8", change, status=2)
    assert "other data or settings" in done.stderr
