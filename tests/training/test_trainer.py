import subprocess
import sys
from collections import Counter
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from distrec import TrainingError
from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Shard, Windows, read_all, write_shard
from distrec.evaluation.cases import Cases
from distrec.models.atem.mix import AtemMix
from distrec.models.atem.model import Atem
from distrec.models.batches import entry, exactly
from distrec.models.mdn.model import Mdn, MdnSettings
from distrec.runtime import jit
from distrec.runtime.location import Location
from distrec.training import cuda_graph, epoch, sharded
from distrec.training.capacity import Capacities
from distrec.training.checkpoint import Checkpoint
from distrec.training.checkpoint_files import read_checkpoint, write_checkpoint
from distrec.training.data import ItemSet, TrainingData
from distrec.training.epoch import Epoch
from distrec.training.loader import Loader
from distrec.training.retriever_task import RetrieverTask
from distrec.training.runner import Execution
from distrec.training.settings import TrainSettings
from distrec.training.step import weights_in
from distrec.training.trainer import Trainer
from distrec.training.validation import validate
from tests.models.packing import CPU, baskets_in
from tests.training import recording, steps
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
    items = {
        "evaluated": ItemSet(np.full(ITEMS, 9), np.where(codes < ITEMS, codes, -1)),
        "final": ItemSet(np.full(len(codes), 9), codes),
    }
    return TrainingData(train, [validation], [validation, test], sum(each.events for each in train), items)


def trainer(data, **settings):
    chosen = TrainSettings(**settings)
    task = RetrieverTask(Atem, Atem.Settings(dim=8, noise_items=8), chosen, data, Execution(CPU))
    return Trainer(task, checkpoint_seconds=chosen.checkpoint_seconds)


def fit(training, state=None):
    return replace(training, state=state or Checkpoint()).fit()


def assert_same(state, other):
    assert state.history == other.history
    for ours, theirs in ((state.best, other.best), (state.latest, other.latest)):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("world_size", [1, 2, 5])
@pytest.mark.parametrize("batch_size", [3, 100])
@pytest.mark.parametrize("room", [0, 10**6], ids=["streamed", "kept on the device"])
def test_ranks_take_equal_steps_and_share_every_basket_once(data, world_size, batch_size, room, monkeypatch):
    monkeypatch.setattr(epoch, "_SPAN_EVENTS", 150)
    model, seen = Atem.untrained(Atem.Settings(dim=2, noise_items=1), np.ones(ITEMS), 0), []
    for rank in range(world_size):
        plan, steps = Epoch(data.train, batch_size, world_size, np.random.default_rng(0)), []
        for rows in Loader(data.train, np.arange(ITEMS), CPU, room).rows(plan.spans(rank)):
            batches = model.batches(rows, plan.steps_a_span, batch_size, torch.Generator().manual_seed(rank))
            packed = batches.pack(0, plan.steps_a_span, exactly)
            steps += [baskets_in(entry(packed, number)) for number in range(plan.steps_a_span)]
        assert len(steps) == plan.steps
        assert max(sum(map(len, baskets)) for baskets in steps) < batch_size + 2 * 8  # two baskets may overhang
        seen += [basket for baskets in steps for basket in baskets]
    assert sorted(seen) == sorted(read_all(data.train).items.to_lists())


def test_shards_that_fit_on_the_device_are_read_once_and_give_the_same_weights(data, monkeypatch):
    streamed, reads, read = fit(trainer(data, epochs=3, patience=0)), Counter(), Shard.read
    monkeypatch.setattr("distrec.training.phase.room_for_shards", lambda device: 10**6)
    monkeypatch.setattr(Shard, "read", lambda shard, *span: reads.update([shard.file.name]) or read(shard, *span))
    assert_same(fit(trainer(data, epochs=3, patience=0)), streamed)
    assert reads["train-150"] == 2  # for each of the two models


@pytest.mark.parametrize("name", ["atem", "atem-mix", "cbow", "mdn"])
def test_one_graph_of_one_shape_serves_every_step_of_a_model(name, data, monkeypatch):
    (model, settings), captures, warnings = steps.MODELS[name], [], []
    monkeypatch.setattr(jit, "AVAILABLE", False)
    monkeypatch.setattr(cuda_graph, "capture", lambda *work: captures.append(1) or recording.capture(*work))
    monkeypatch.setattr(epoch, "_SPAN_EVENTS", 600)
    monkeypatch.setattr("distrec.training.phase.STEPS_AT_ONCE", 4)
    data = with_histories(data, settings.dim) if model.reads == "histories" else data
    chosen, execution = TrainSettings(epochs=3, batch_size=64), Execution(CPU, graphs=True)
    state = fit(Trainer(RetrieverTask(model, settings, chosen, data, execution, warnings.append)))
    assert (len(captures), warnings) == (2, [])
    assert state.history[2]["loss"] < state.history[0]["loss"]


def test_a_size_that_is_outgrown_is_raised_and_is_never_lowered():
    capacity = Capacities(CPU, steady=True)
    assert [capacity("rows", needed) for needed in (100, 144, 50, 145, 100)] == [144, 144, 144, 200, 200]


def test_each_call_trains_one_epoch(data):
    training = trainer(data, epochs=2, final_epochs=1, patience=0)
    records = [training.train_epoch() for _ in range(3)]
    assert [(each["phase"], each["epoch"]) for each in records] == [("evaluated", 1), ("evaluated", 2), ("final", 1)]
    assert training.task.next_phase(training.state) is None
    assert_same(training.state, fit(training))


def test_training_stops_early_and_keeps_its_best_epoch(data):
    state = fit(trainer(data, epochs=50, patience=2, batch_size=16))
    recalls = [record["recall@20"] for record in state.history if record["phase"] == "evaluated"]
    assert len(recalls) == state.best_epoch + 2 < 50
    kept = Atem.from_weights(Atem.Settings(dim=8), weights_in(state.best))
    assert validate(kept, Cases.of(read_all(data.validation)), np.arange(ITEMS))["recall@20"] == max(recalls)


def test_only_the_final_model_learns_from_held_out_rows(data):
    state = fit(trainer(data, epochs=2))
    assert len(state.best["tables.input"]) == ITEMS
    assert state.latest["tables.input"][ITEMS] @ state.latest["tables.output"][ITEMS + 1, :-1] > 0.1
    other = fit(trainer(replace(data, held_out=data.validation), epochs=2))
    torch.testing.assert_close(other.best, state.best, rtol=0, atol=0)


@pytest.mark.parametrize(("optimizer", "threads"), [("adagrad", 1), ("adam", 3)])
def test_going_on_from_any_checkpoint_gives_the_weights_of_an_unbroken_run(
    data, tmp_path, optimizer, threads, monkeypatch
):
    monkeypatch.setattr("distrec.training.runner._MOST_PARTS_OF_A_USUAL_BATCH", 256)
    monkeypatch.setattr(epoch, "_SPAN_EVENTS", 600)
    monkeypatch.setattr("distrec.training.phase.STEPS_AT_ONCE", 6)
    folders = []

    def save(state):
        folders.append(tmp_path / f"checkpoint-{len(folders)}")
        folders[-1].mkdir()
        write_checkpoint(state, folders[-1])

    training = trainer(data, epochs=3, patience=2, optimizer=optimizer, checkpoint_seconds=0)
    training = replace(training, task=replace(training.task, execution=Execution(CPU, threads)))
    unbroken = fit(replace(training, save=save))
    partway = {each and each.phase for each in (read_checkpoint(folder).partway for folder in folders)}
    assert partway == {None, "evaluated", "final"}
    for folder in folders:
        assert_same(fit(training, read_checkpoint(folder)), unbroken)


def train_and_diverge(rank, data, cases):
    state = fit(trainer(data, epochs=2))
    scores = validate(Atem.from_weights(Atem.Settings(dim=8), weights_in(state.best)), cases, np.arange(ITEMS))
    saved = []
    with pytest.raises(TrainingError, match="not finite"):
        fit(replace(trainer(data, learning_rate=1e30), save=saved.append))
    return state, scores, saved, train_sharded(data, Atem, Atem.Settings(dim=8, noise_items=8))


def train_and_resume_partway(rank, data):
    saved = []
    training = trainer(data, epochs=1, final_epochs=1, batch_size=8, checkpoint_seconds=0)
    unbroken = fit(replace(training, save=lambda state: saved.append(deepcopy(state))))
    return unbroken, fit(training, deepcopy(saved[0])), saved[0]


def test_two_ranks_go_on_from_partway_exactly_and_one_rank_does_only_what_is_left(data, tmp_path):
    unbroken, resumed, partway = on_ranks(2, tmp_path, train_and_resume_partway, data)[0]
    torch.testing.assert_close(resumed.latest, unbroken.latest, rtol=0, atol=0)
    assert 0.5 < partway.partway.done < 1
    reports = []
    fit(replace(trainer(data, epochs=1, batch_size=8), report=reports.append), partway)
    assert (reports[0].phase, reports[0].done) == ("evaluated", 1)
    assert reports[0].instances == pytest.approx(data.instances, rel=0.05)


def train_sharded(data, model, model_settings):
    """Replicated, sharded, and sharded from the replicas' first checkpoint; and the sharded run's own first."""
    sharded._ROWS_AT_ONCE = 7
    settings, saved = TrainSettings(epochs=2, batch_size=40), []
    replicas = Trainer(
        RetrieverTask(model, model_settings, settings, data, Execution(CPU)), save=lambda x: saved.append(deepcopy(x))
    )
    shares = replace(replicas, task=replace(replicas.task, settings=replace(settings, shard_tables=True)))
    replicated, epochs = fit(replicas), len(saved)
    return replicated, fit(shares), fit(shares, saved[0]), saved[epochs]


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
    on_one_rank = fit(trainer(data, epochs=2, learning_rate=1e-9), deepcopy(of_three_shares))
    torch.testing.assert_close(on_one_rank.latest["tables.input"][:ITEMS], of_three_shares.latest["tables.input"])


def train_an_mdn_and_diverge(rank, data):
    settings = MdnSettings("rnn-att", "rnn", dim=4, hidden=4, noise_items=4, tune_vectors=True)
    training = Trainer(RetrieverTask(Mdn, settings, TrainSettings(epochs=1, batch_size=40), data, Execution(CPU)))
    state = fit(training)
    with pytest.raises(TrainingError):
        fit(Trainer(replace(training.task, settings=TrainSettings(learning_rate=1e37))))
    return state, train_sharded(data, Mdn, MdnSettings(dim=4, hidden=4, noise_items=4, tune_vectors=False))


def with_histories(data, dim):
    slices = {
        name: [replace(each, windows=Windows(future=2, sliding=True)) for each in getattr(data, name)]
        for name in ("train", "validation", "held_out")
    }
    vectors = torch.randn(ITEMS + NEW_ITEMS, dim, generator=torch.Generator().manual_seed(0))
    items = {phase: replace(each, vectors=vectors[: len(each.counts)]) for phase, each in data.items.items()}
    return replace(data, items=items, **slices)


def test_two_ranks_keep_an_mdn_identical_and_both_stop_at_a_non_finite_loss(data, tmp_path):
    data = with_histories(data, 4)
    results, vectors = on_ranks(2, tmp_path, train_an_mdn_and_diverge, data), data.items["final"].vectors
    (first, with_frozen_vectors), (second, _) = results
    assert_sharding_changes_nothing(*with_frozen_vectors)
    assert_same(first, second)
    assert (first.latest["tables.vectors"] != vectors).all()


def test_the_loop_and_the_scan_run_with_only_torch_numpy_and_pyarrow():
    imports = "import sys, distrec.training.retriever_task, distrec.retrieval.retriever; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "polars", "faiss", "pydantic", "rich", "safetensors", "numba"} & set(loaded)


def test_a_large_logs_final_model_goes_on_over_a_sample_and_learns_the_held_out_items(data, tmp_path):
    train = [shard(tmp_path, f"part-{each}", random_baskets(40, each)) for each in range(6)]
    data = TrainingData(train, [], data.held_out[1:], sum(each.events for each in train), data.items)
    task = RetrieverTask(AtemMix, AtemMix.Settings(dim=8, noise_items=8), TrainSettings(4), data, Execution(CPU))
    saved, instances = [], {}
    state = Trainer(
        task,
        report=lambda progress: instances.update({progress.phase: progress.instances}),
        save=lambda state: saved.append(deepcopy(state)),
    ).fit()
    assert instances == {"evaluated": data.instances, "final": train[0].events + data.held_out[0].events}
    before, after = state.best["tables.vectors"], state.latest["tables.vectors"]
    assert torch.cosine_similarity(before, after[:ITEMS]).mean() > 0.9
    assert (after[:ITEMS] @ after[ITEMS]).max() < after[ITEMS + 1] @ after[ITEMS]

    write_checkpoint(saved[-2], tmp_path)
    assert_same(Trainer(task, read_checkpoint(tmp_path)).fit(), state)
