import json

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import distrec
from distrec import InputError
from distrec.training.carry_over import rotated_towards
from tests.planted import basket_log, group_of, item, item_vectors

SMALL = {"model.dim": 16, "train.second_stage": False}
OF_MODEL = {"mdn": {"model.hidden": 16, "model.window": 4, "model.noise_items": 32, "vectors.epochs": 4}}
STANDING_STILL = SMALL | {"train.learning_rate": 1e-9, "train.epochs": 1}
GONE, NEW = item(0, 0), item(0, 99)


def logs(model):
    """The later one has lost its oldest rows and an item, and has gained new rows and an item."""
    log = basket_log().drop("basket" if model == "mdn" else "user")
    later = log.tail(-500).with_columns(pl.col("item").replace(GONE, NEW))
    return log.head(len(log) - 600), later


@pytest.fixture(scope="module", params=["atem", "atem-mix", "mdn"])
def earlier(request, tmp_path_factory):
    model, out = request.param, tmp_path_factory.mktemp("earlier") / "run"
    distrec.fit(logs(model)[0], model=model, epochs=4, settings=SMALL | OF_MODEL.get(model, {}), out=out)
    return model, out


def manifest(run):
    return json.loads((run / "evaluated" / "manifest.json").read_text())


def by_item(run, file):
    ids = pl.read_parquet(run / "evaluated" / "items.parquet")["item"]
    tables = {name: rows for name, rows in load_file(run / "evaluated" / file).items() if "tables." in name}
    return ids.to_list(), tables


def test_weights_and_optimizer_state_follow_their_items_as_the_catalog_changes(earlier, tmp_path):
    model, run = earlier
    settings = STANDING_STILL | OF_MODEL.get(model, {})
    warm = distrec.fit(logs(model)[1], model=model, warm_start=run, settings=settings, out=tmp_path / "warm")
    (old_ids, old), (new_ids, new) = (by_item(each, "weights.safetensors") for each in (run, tmp_path / "warm"))
    assert set(old_ids) ^ set(new_ids) == {GONE, NEW}
    assert old_ids[:20] != new_ids[:20]
    shared = [each for each in new_ids if each != NEW]
    name = "tables.input" if model == "atem" else "tables.vectors"
    before, after = old[name][[*map(old_ids.index, shared)]], new[name][[*map(new_ids.index, shared)]]
    assert torch.cosine_similarity(before, after).min() > 0.9
    lists = warm.recommend([[item(group, 1), item(group, 2)] for group in range(8)], k=5)
    assert (lists["item"].map_elements(group_of) == lists["query"]).mean() > 0.9
    if model == "mdn":  # CBOW places the new item, and the rotation puts it among the earlier model's vectors
        assert group_of(old_ids[int((old[name] @ new[name][new_ids.index(NEW)]).argmax())]) == 0
        steps = by_item(tmp_path / "warm", "optimizer.safetensors")[1]["optimizer.tables.vectors.steps"][:, 0]
        assert steps[new_ids.index(NEW)] < steps[[*map(new_ids.index, shared)]].min() * 0.75


def test_a_warm_start_takes_fewer_epochs_learns_the_new_item_and_is_not_run_twice(tmp_path, capsys):
    (old, later), settings = logs("atem-mix"), SMALL | {"data.max_held_out": 200}
    distrec.fit(old, settings=settings, out=tmp_path / "old")
    for _ in range(2):
        warm = distrec.fit(later, settings=settings, warm_start=tmp_path / "old", out=tmp_path / "new", verbose=True)
    assert capsys.readouterr().out.count("Already trained") == 1
    assert len(manifest(tmp_path / "new")["history"]) < len(manifest(tmp_path / "old")["history"]) / 2
    assert manifest(tmp_path / "new")["warm_start"] == manifest(tmp_path / "old")["fingerprint"]
    assert NEW in warm.recommend([[item(0, 1)]], k=11)["item"]
    distrec.fit(later, settings=settings, warm_start=tmp_path / "new", out=tmp_path / "new", verbose=True)
    assert "Already trained" in capsys.readouterr().out  # as when its store has come to hold the run itself
    with pytest.raises(InputError, match="other data or settings"):
        distrec.fit(later, settings=settings, out=tmp_path / "new")


@pytest.mark.parametrize("change", [lambda log: log.head(3000), lambda log: log.drop("time")])
def test_a_model_that_may_have_seen_the_test_rows_is_not_used(planted_run, tmp_path, capsys, change):
    log = change(basket_log())
    for name, source in (("warm", planted_run), ("cold", None)):
        distrec.fit(log, model="atem", epochs=1, settings=SMALL, warm_start=source, out=tmp_path / name, verbose=True)
    assert "Starting cold" in capsys.readouterr().out
    weights = [(tmp_path / name / "evaluated" / "weights.safetensors").read_bytes() for name in ("warm", "cold")]
    assert weights[0] == weights[1]


def test_another_optimizer_starts_afresh_from_the_weights(planted_run):
    settings = STANDING_STILL | {"train.optimizer": "adam"}
    warm = distrec.fit(basket_log(1700), model="atem", warm_start=planted_run, settings=settings)
    assert {group_of(each) for each in warm.recommend([[item(3, 1), item(3, 2)]], k=5)["item"]} == {3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "atem-mix"}, "holds atem, and this run trains atem-mix"),
        ({"model": "ease", "settings": {}}, "no weights to carry"),
        ({"settings": {"model.dim": 8}}, "model.dim was 16 and is now 8"),
        ({"item_col": "other"}, "knows none of this log's items"),
        ({"warm_start": "no-such-run"}, "holds no trained model"),
    ],
)
def test_an_earlier_model_that_does_not_fit_is_named(planted_run, arguments, message):
    log = basket_log(1700).with_columns(other=pl.col("item") + "x") if "item_col" in arguments else basket_log(1700)
    with pytest.raises(InputError, match=message):
        distrec.fit(log, **{"model": "atem", "warm_start": planted_run, "settings": SMALL} | arguments)


def test_supplied_vectors_must_be_the_earlier_ones(tmp_path):
    (old, later), vectors = logs("mdn"), item_vectors()
    vectors.write_parquet(tmp_path / "a.parquet")
    vectors.with_columns(pl.col("vector").list.reverse()).write_parquet(tmp_path / "b.parquet")
    settings = {"train.epochs": 1, "train.second_stage": False, "model.hidden": 8, "model.window": 4}
    distrec.fit(old, vectors=tmp_path / "a.parquet", settings=settings, out=tmp_path / "old")
    distrec.fit(later, vectors=tmp_path / "a.parquet", settings=settings, warm_start=tmp_path / "old")
    with pytest.raises(InputError, match="supplied vectors differ"):
        distrec.fit(later, vectors=tmp_path / "b.parquet", settings=settings, warm_start=tmp_path / "old")


def test_a_planted_rotation_is_undone_for_new_items_too():
    generator = torch.Generator().manual_seed(0)
    earlier, turn = torch.randn(30, 5, generator=generator), torch.randn(5, 5, generator=generator).svd().U
    order = np.random.default_rng(0).permutation(30)
    found = rotated_towards(earlier[order] @ turn, earlier[:20], np.where(order < 20, order, -1))
    torch.testing.assert_close(found, earlier[order], atol=1e-4, rtol=0)
