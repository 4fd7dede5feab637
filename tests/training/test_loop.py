import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from distrec import TrainingError
from distrec._evaluation.cases import Cases
from distrec._models.atem import Atem
from distrec._models.mdn.model import Mdn, MdnSettings
from distrec._ragged import Ragged
from distrec._shards import Sequences, Windows, read_all, write_shard
from distrec._storage import Location
from distrec._training import epoch, sharded
from distrec._training.checkpoint import Checkpoint
from distrec._training.checkpoint_files import read_checkpoint, write_checkpoint
from distrec._training.data import Catalog, TrainingData
from distrec._training.epoch import Epoch
from distrec._training.learner import weights_in
from distrec._training.loop import Loop
from distrec._training.settings import TrainSettings
from distrec._training.validation import validate
from tests.training.spawn import on_ranks

ITEMS, NEW_ITEMS = 60, 2


def shard(folder, name, baskets):
    return write_shard(Location.parse(folder / name), Sequences.whole(Ragged.from_lists(baskets)))


def random_baskets(count, seed):
    rng = np.random.default_rng(seed)
    return [rng.choice(ITEMS, rng.integers(2, 9), replace=False).tolist() for _ in range(count)]


@pytest.fixture
def data(tmp_path):
    """Pure noise in uneven shards, so validation soon stops improving. Two items come only after the cut."""
    train = [shard(tmp_path, f"train-{size}", random_baskets(size, size)) for size in (150, 3, 40)]
    validation = shard(tmp_path, "validation", random_baskets(30, 1))
    test = shard(tmp_path, "test", [[ITEMS, ITEMS + 1]] * 5)
    codes = np.arange(ITEMS + NEW_ITEMS)
    catalogs = {
        "evaluated": Catalog(np.full(ITEMS, 9), np.where(codes < ITEMS, codes, -1)),
        "final": Catalog(np.full(len(codes), 9), codes),
    }
    return TrainingData(train, [validation], [validation, test], sum(each.events for each in train), catalogs)


def loop(data, **settings):
    return Loop(Atem, Atem.Settings(dim=8, noise_items=8), TrainSettings(**settings), data, torch.device("cpu"))


def assert_same(state, other):
    assert state.history == other.history
    for ours, theirs in ((state.best, other.best), (state.latest, other.latest)):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("world_size", [1, 2, 5])
@pytest.mark.parametrize("batch_size", [3, 100])
def test_ranks_take_equal_steps_and_share_every_basket_once(data, world_size, batch_size, monkeypatch):
    monkeypatch.setattr(epoch, "_SPAN_EVENTS", 150)
    model, seen = Atem.untrained(Atem.Settings(dim=2, noise_items=1), np.ones(ITEMS), 0), []
    for rank in range(world_size):
        plan, rng = Epoch(data.train, batch_size, world_size, np.random.default_rng(0)), np.random.default_rng(rank)
        batches = [batch for span in plan.spans(rank) for batch in model.batches(span, plan.steps_a_span, rng)]
        assert len(batches) == plan.steps
        assert max(batch.instances for batch in batches) < batch_size + 2 * 8  # two baskets may overhang
        seen += [row for batch in batches for row in Ragged(batch.items.numpy(), batch.offsets.numpy()).to_lists()]
    assert sorted(seen) == sorted(read_all(data.train).items.to_lists())


def test_training_stops_early_and_keeps_its_best_epoch(data):
    state = loop(data, epochs=50, patience=2, batch_size=16).run(Checkpoint())
    recalls = [record["recall@20"] for record in state.history if record["phase"] == "evaluated"]
    assert len(recalls) == state.best_epoch + 2 < 50
    kept = Atem.from_weights(Atem.Settings(dim=8), weights_in(state.best))
    assert validate(kept, Cases.of(read_all(data.validation)), np.arange(ITEMS))["recall@20"] == max(recalls)


def test_only_the_final_model_learns_from_held_out_rows(data):
    state = loop(data, epochs=2).run(Checkpoint())
    assert len(state.best["tables.input"]) == ITEMS
    assert state.latest["tables.input"][ITEMS] @ state.latest["tables.output"][ITEMS + 1, :-1] > 0.1
    other = loop(replace(data, held_out=data.validation), epochs=2).run(Checkpoint())
    torch.testing.assert_close(other.best, state.best, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_going_on_from_any_checkpoint_gives_the_weights_of_an_unbroken_run(data, tmp_path, optimizer, monkeypatch):
    monkeypatch.setattr("distrec._training.loop.STEPS_AT_ONCE", 6)
    folders = []

    def save(state):
        folders.append(tmp_path / f"checkpoint-{len(folders)}")
        folders[-1].mkdir()
        write_checkpoint(state, folders[-1])

    training = loop(data, epochs=3, patience=2, optimizer=optimizer, checkpoint_seconds=0)
    unbroken = replace(training, save=save).run(Checkpoint())
    partway = {each and each.phase for each in (read_checkpoint(folder).partway for folder in folders)}
    assert partway == {None, "evaluated", "final"}
    for folder in folders:
        assert_same(training.run(read_checkpoint(folder)), unbroken)


def train_and_diverge(rank, data, cases):
    state = loop(data, epochs=2).run(Checkpoint())
    scores = validate(Atem.from_weights(Atem.Settings(dim=8), weights_in(state.best)), cases, np.arange(ITEMS))
    saved = []
    with pytest.raises(TrainingError, match="not finite"):
        replace(loop(data, learning_rate=1e30), save=saved.append).run(Checkpoint())
    return state, scores, saved, train_sharded(data, Atem, Atem.Settings(dim=8, noise_items=8))


def train_and_resume_partway(rank, data):
    saved = []
    training = loop(data, epochs=1, final_epochs=1, batch_size=8, checkpoint_seconds=0)
    unbroken = replace(training, save=lambda state: saved.append(deepcopy(state))).run(Checkpoint())
    return unbroken, training.run(deepcopy(saved[0])), saved[0]


def test_two_ranks_go_on_from_partway_exactly_and_one_rank_does_only_what_is_left(data, tmp_path):
    unbroken, resumed, partway = on_ranks(2, tmp_path, train_and_resume_partway, data)[0]
    torch.testing.assert_close(resumed.latest, unbroken.latest, rtol=0, atol=0)
    assert 0.5 < partway.partway.done < 1
    reports = []
    replace(loop(data, epochs=1, batch_size=8), report=reports.append).run(partway)
    assert (reports[0].phase, reports[0].done) == ("evaluated", 1)
    assert reports[0].instances == pytest.approx(data.instances, rel=0.05)


def train_sharded(data, model, model_settings):
    """Replicated, sharded, and sharded from the replicas' first checkpoint; and the sharded run's own first."""
    sharded._ROWS_AT_ONCE = 7
    settings, saved = TrainSettings(epochs=2, batch_size=40), []
    replicas = Loop(
        model, model_settings, settings, data, torch.device("cpu"), save=lambda x: saved.append(deepcopy(x))
    )
    shares = replace(replicas, settings=replace(settings, shard_tables=True))
    replicated, epochs = replicas.run(Checkpoint()), len(saved)
    return replicated, shares.run(Checkpoint()), shares.run(saved[0]), saved[epochs]


def assert_sharding_changes_nothing(replicated, sharded, resumed, _):
    assert "mrr@20" in replicated.history[0]
    for state in (sharded, resumed):
        assert state.history == [pytest.approx(record, abs=1e-4) for record in replicated.history]
        torch.testing.assert_close(
            (state.best, state.latest), (replicated.best, replicated.latest), rtol=1e-3, atol=1e-4
        )


def test_three_ranks_agree_on_weights_on_metrics_and_on_stopping_at_a_non_finite_loss(data, tmp_path):
    seven = Cases.of(read_all(data.train), most=7)
    results = on_ranks(3, tmp_path, train_and_diverge, data, seven)
    alone = validate(Atem.from_weights(Atem.Settings(dim=8), weights_in(results[0][0].best)), seven, np.arange(ITEMS))
    assert alone["recall@20"] > 0
    for state, scores, saved, _ in results:
        assert_same(state, results[0][0])
        assert (scores, saved) == (alone, [])
    assert_sharding_changes_nothing(*results[0][3])
    of_three_shares = results[0][3][3]
    on_one_rank = loop(data, epochs=2, learning_rate=1e-9).run(deepcopy(of_three_shares))
    torch.testing.assert_close(on_one_rank.latest["tables.input"][:ITEMS], of_three_shares.latest["tables.input"])


def train_an_mdn_and_diverge(rank, data):
    settings = MdnSettings("rnn-att", "rnn", dim=4, hidden=4, noise_items=4, tune_vectors=True)
    training = Loop(Mdn, settings, TrainSettings(epochs=1, batch_size=40), data, torch.device("cpu"))
    state = training.run(Checkpoint())
    with pytest.raises(TrainingError):
        replace(training, settings=TrainSettings(learning_rate=1e37)).run(Checkpoint())
    return state, train_sharded(data, Mdn, MdnSettings(dim=4, hidden=4, noise_items=4, tune_vectors=False))


def test_two_ranks_keep_an_mdn_identical_and_both_stop_at_a_non_finite_loss(data, tmp_path):
    slices = {
        name: [replace(each, windows=Windows(future=2, sliding=True)) for each in getattr(data, name)]
        for name in ("train", "validation", "held_out")
    }
    vectors = torch.randn(ITEMS + NEW_ITEMS, 4)
    catalogs = {phase: replace(each, vectors=vectors[: len(each.counts)]) for phase, each in data.catalogs.items()}
    results = on_ranks(2, tmp_path, train_an_mdn_and_diverge, replace(data, catalogs=catalogs, **slices))
    (first, with_frozen_vectors), (second, _) = results
    assert_sharding_changes_nothing(*with_frozen_vectors)
    assert_same(first, second)
    assert (first.latest["tables.vectors"] != vectors).all()


def test_the_loop_and_the_scan_run_with_only_torch_numpy_and_pyarrow():
    imports = "import sys, distrec._training.loop, distrec._retrieval.retriever; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "polars", "faiss", "pydantic", "rich", "safetensors", "numba"} & set(loaded)
