"""History models and their item vectors, through the public API."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

import distrec
from distrec import InputError
from distrec.data.ragged import Ragged
from distrec.models.mdn.mixture import mixture_parameters
from distrec.models.windows import Histories
from tests.models.test_mdn import torchs_mixture
from tests.planted import GROUP_SIZE, GROUPS, basket_log, group_of, item, item_vectors, two_taste_log

SMALL = {
    "model.hidden": 16,
    "model.window": 6,
    "model.noise_items": 32,
    "model.dim": 16,
    "vectors.epochs": 3,
    "train.batch_size": 192,
    "customers.cuts": 2,
}
LIKELIHOOD = SMALL | {"model.objective": "likelihood", "train.patience": 0}


def histories():
    return basket_log().drop("basket")


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    """Every item but g7-11, and one in each group that no one has touched."""
    file = tmp_path_factory.mktemp("vectors") / "vectors.parquet"
    item_vectors(GROUP_SIZE + 1).filter(pl.col("item") != "g7-11").write_parquet(file)
    return file


@pytest.fixture(scope="module", params=["contrastive", "likelihood"])
def supplied_run(request, tmp_path_factory, vectors):
    run = tmp_path_factory.mktemp("supplied")
    distrec.fit(histories(), vectors=vectors, epochs=4, out=run, settings=SMALL | {"model.objective": request.param})
    return run


def test_a_log_with_users_and_no_baskets_gets_an_mdn_that_learns_what_comes_next(tmp_path):
    starts = np.random.default_rng(0).integers(40, size=800)
    rows = [(user, (start + step) % 40) for user, start in enumerate(starts) for step in range(2 + user % 7)]
    log = pl.DataFrame(rows, schema=["user", "item"], orient="row")
    model = distrec.fit(log, epochs=8, out=tmp_path, settings=SMALL | {"data.future": 1})
    assert manifest(tmp_path / "final")["model"] == "mdn"
    assert model.recommend([[7], [20, 21, 22], [38, 39]], k=1, keep_seen=True)["item"].to_list() == [8, 23, 0]


def test_two_components_find_both_tastes_where_one_cannot(vectors):
    def share_of_lists_with_just_both_tastes(components):
        settings = LIKELIHOOD | {"model.components": components}
        model = distrec.fit(two_taste_log(), vectors=vectors, epochs=12, settings=settings)
        tastes = [{group, group + GROUPS // 2} for group in (1, 3)]  # on the diagonals, where one Gaussian is round
        queries = [[item(group, number) for number in range(3) for group in pair] for pair in tastes]
        lists = model.recommend(queries, k=16).partition_by("query")
        return np.mean([set(map(group_of, listed["item"])) == pair for listed, pair in zip(lists, tastes, strict=True)])

    assert share_of_lists_with_just_both_tastes(2) == 1
    assert share_of_lists_with_just_both_tastes(1) == 0


@pytest.mark.parametrize("objective", ["likelihood", "contrastive"])
def test_lists_equal_a_brute_force_ranking_of_the_density_with_filters_on(tmp_path, objective):
    rng = np.random.default_rng(0)
    ids = [*item_vectors()["item"], *(f"cold{number}" for number in range(3000))]
    matrix = rng.normal(size=(len(ids), 6))
    pl.DataFrame({"item": ids, "vector": matrix}).write_parquet(tmp_path / "vectors.parquet")
    settings = SMALL | {"model.components": 4, "model.objective": objective, "train.second_stage": False}
    recommender = distrec.fit(histories(), vectors=tmp_path / "vectors.parquet", epochs=2, settings=settings)
    allow, deny = set(rng.choice(ids, 2500)), set(rng.choice(ids, 500))
    queries = [rng.choice(ids, length).tolist() for length in (1, 3, 6, 900)]
    lists = recommender.recommend(queries, 20, allow=allow, deny=deny)

    model, units = recommender._bundle.model, torch.nn.functional.normalize(torch.from_numpy(matrix))
    for number, query in enumerate(queries):
        read = Histories.whole(model.device, Ragged.from_lists([[ids.index(id_) for id_ in query[-6:]]]))
        raw, _ = model.decoder(model.encoder(units[read.items].float() * 6**0.5 / 2, read))
        mixture = torchs_mixture(*(each[0] for each in mixture_parameters(raw.detach().double())))
        density = mixture.log_prob(units)
        if objective == "contrastive":
            terms = mixture.component_distribution.log_prob(units[:, None]) + mixture.mixture_distribution.logits
            density = (terms * model.log_temperature.detach().exp()).logsumexp(1) + model.tables["bias"][:, 0]
        eligible = allow - deny - set(query)
        expected = [code for code in density.argsort(descending=True).tolist() if ids[code] in eligible][:20]
        assert lists.filter(query=number)["item"].to_list() == [ids[code] for code in expected]
        np.testing.assert_allclose(lists.filter(query=number)["score"], density[expected], atol=1e-3)


def test_an_untouched_item_is_read_and_recommended_where_it_belongs(supplied_run):
    model = distrec.load(supplied_run)
    assert "g2-12" in model.recommend([["g2-00", "g2-01"]], k=11)["item"]
    assert set(map(group_of, model.recommend([["g5-12"]], k=8)["item"])) == {5}


def test_an_item_added_after_training_needs_only_its_vector(supplied_run, tmp_path):
    item_vectors(GROUP_SIZE + 2).write_parquet(tmp_path / "more.parquet")
    before, after = distrec.load(supplied_run), distrec.load(supplied_run, vectors=tmp_path / "more.parquet")
    assert before.recommend([["g5-13"]], k=1)["source"].item() == "popular"
    assert set(map(group_of, after.recommend([["g5-13"]], k=8)["item"])) == {5}
    assert "g2-13" in after.recommend([["g2-00", "g2-01"]], k=12)["item"]


def test_items_with_no_vector_are_counted_and_left_out(supplied_run):
    counted = manifest(supplied_run / "vectors")
    rows = len(histories().unique().filter(item="g7-11"))
    assert [counted[name] for name in ("items_without_vector", "rows_without_vector", "items_without_events")] == [
        1,
        rows,
        8,
    ]
    assert "g7-11" not in distrec.load(supplied_run).recommend([["g7-00"]], k=1000)["item"]


def test_vectors_that_cannot_serve_are_refused(supplied_run, planted_run, vectors, tmp_path):
    pl.DataFrame({"item": ["x", "y"], "vector": [[1.0], [2.0]]}).write_parquet(tmp_path / "other.parquet")
    with pytest.raises(InputError, match="have 1 numbers, but the model's have 4"):
        distrec.load(supplied_run, vectors=tmp_path / "other.parquet")
    item_vectors(GROUP_SIZE + 2).with_columns(pl.col("vector").list.reverse()).write_parquet(
        tmp_path / "turned.parquet"
    )
    with pytest.raises(InputError, match="differ from the model's"):
        distrec.load(supplied_run, vectors=tmp_path / "turned.parquet")
    with pytest.raises(InputError, match="nothing to learn from"):
        distrec.fit(pl.DataFrame({"user": [1, 1, 2, 2], "item": ["g0-00", "x", "g0-01", "x"]}), vectors=vectors)
    with pytest.raises(InputError, match="ids match"):
        distrec.fit(histories(), vectors=tmp_path / "other.parquet")
    with pytest.raises(InputError, match="atem cannot use supplied vectors"):
        distrec.load(planted_run, vectors=vectors)
    with pytest.raises(InputError, match="not a setting of atem"):
        distrec.fit(basket_log(), vectors=vectors)


def test_another_runs_item_table_serves_without_leaking_its_held_out_rows(planted_run, tmp_path):
    model = distrec.fit(histories(), epochs=4, out=tmp_path, settings=SMALL | {"vectors.run": str(planted_run)})
    assert set(map(group_of, model.recommend([["g6-00", "g6-01"]], k=5)["item"])) == {6}
    for phase in ("evaluated", "final"):
        ours, theirs = (load_file(run / phase / "weights.safetensors") for run in (tmp_path, planted_run))
        torch.testing.assert_close(ours["tables.vectors"], torch.nn.functional.normalize(theirs["tables.input"]))


def test_vectors_from_a_run_that_saw_our_test_period_come_with_a_warning(planted_run, tmp_path):
    settings = SMALL | {"vectors.run": str(planted_run), "train.second_stage": False}
    for name, log, warned in (("same", histories(), False), ("earlier", histories().head(3000), True)):
        distrec.fit(log, epochs=1, out=tmp_path / name, settings=settings)
        assert any("test rows" in text for text in manifest(tmp_path / name / "evaluated")["warnings"]) == warned


def test_other_test_rows_change_nothing_in_the_evaluated_model(tmp_path):
    log = histories().with_columns(time=pl.int_range(pl.len()) + 100)
    is_late = pl.col("time") > len(log) - 100
    other = log.with_columns(item=pl.when(is_late).then(pl.lit("new") + pl.col("item")).otherwise("item"))
    for name, each in (("one", log), ("other", other)):
        distrec.fit(each, epochs=2, out=tmp_path / name, settings=SMALL)
    weights = [(tmp_path / name / "evaluated" / "weights.safetensors").read_bytes() for name in ("one", "other")]
    assert weights[0] == weights[1]


def test_a_supplied_item_that_sells_well_only_after_the_cut_gets_its_popularity(vectors):
    log = histories()
    buyers = [f"u{user}" for user in range(2, 200, 8)] * 8
    late = pl.DataFrame({"user": buyers, "item": "g2-12"}).with_columns(
        time=log["time"].max() + pl.duration(seconds=pl.int_range(pl.len()) + 1)
    )
    model = distrec.fit(pl.concat([log, late]), vectors=vectors, epochs=1, settings=SMALL)
    bias = model._bundle.model.tables["bias"][:, 0]
    assert model._bundle.vocabulary.ids[int(bias.argmax())] == "g2-12"


def test_an_item_that_a_history_repeats_is_one_reason(supplied_run):
    reasons = distrec.load(supplied_run).explain(["g0-00", "g0-01", "g0-00"], k=1)
    assert (sorted(reasons["because"]), reasons["weight"].sum()) == (["g0-00", "g0-01"], pytest.approx(1))


def test_cbow_vectors_are_cached_have_unit_length_and_know_nothing_past_the_cut(tmp_path, capsys):
    log = histories()
    late = pl.DataFrame({"user": "late", "item": ["new-a", "new-b"], "time": log["time"].max()})
    settings = SMALL | {"train.second_stage": False}
    distrec.fit(pl.concat([log, late]), epochs=1, out=tmp_path, settings=settings)
    evaluated, final = (pl.read_parquet(tmp_path / "vectors" / f"{phase}.parquet") for phase in ("evaluated", "final"))
    assert final["item"].to_list() == [*evaluated["item"], "new-a", "new-b"]
    similarity = evaluated["vector"].to_numpy() @ evaluated["vector"].to_numpy().T
    np.testing.assert_allclose(similarity.diagonal(), 1, atol=1e-5)
    groups = np.array([group_of(id_) for id_ in evaluated["item"]])
    assert (groups[(similarity - 2 * np.eye(len(groups))).argmax(1)] == groups).all()

    distrec.fit(pl.concat([log, late]), epochs=2, out=tmp_path, settings=settings, overwrite=True, verbose=True)
    assert "CBOW" not in capsys.readouterr().out
    assert_frame_equal(pl.read_parquet(tmp_path / "vectors" / "final.parquet"), final)


def test_one_shared_target_and_a_far_outlier_keep_the_loss_finite(vectors, tmp_path):
    rows = [(user, id_) for user in range(500) for id_ in (item(1, user % 12), "g4-00" if user == 0 else "g0-00")]
    log = pl.DataFrame(rows, schema=["user", "item"], orient="row")
    model = distrec.fit(
        log, vectors=vectors, epochs=30, out=tmp_path, settings=LIKELIHOOD | {"train.learning_rate": 0.05}
    )
    assert np.isfinite([record["loss"] for record in manifest(tmp_path / "final")["history"]]).all()
    assert model.recommend([["g1-03"]], k=1)["item"].item() == "g0-00"


def test_a_non_finite_loss_saves_no_model(vectors, tmp_path):
    with pytest.raises(distrec.TrainingError):
        distrec.fit(histories(), vectors=vectors, out=tmp_path, settings=SMALL | {"train.learning_rate": 1e37})
    assert not (tmp_path / "final").exists()
    assert not (tmp_path / "evaluated").exists()


def test_the_papers_protocol_trains_and_counts_repeats_when_asked(vectors, tmp_path):
    paper = {
        "data.protocol": "mdn-paper",
        "train.keep_seen": True,
    }
    distrec.fit(two_taste_log(events=16), vectors=vectors, out=tmp_path, settings=SMALL | paper)
    # With two groups of 12 to choose from, 20 items can hold at most 5 in 6 targets. Chance holds 1 in 5.
    best_possible = 2 * (2 * 20 / 24) / 22
    assert max(record.get("f1@20", 0) for record in manifest(tmp_path / "final")["history"]) > 0.8 * best_possible
