"""The rankers' stages: on several ranks, after a stop, and at any number of threads."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from torch.nn.functional import logsigmoid

import distrec
from distrec.models.atem.model import Atem
from distrec.models.ranker import ranking_loss
from distrec.recommend.configurations import ANONYMOUS, POPULAR, configurations
from distrec.runtime.artifacts import Artifact
from distrec.runtime.console import Console
from distrec.runtime.threads import torch_threads
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.progress import Status
from distrec.training.ranker_task import RankerTask
from distrec.training.runner import Execution
from distrec.training.selection import best_of
from distrec.workflows.config import Config
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run
from distrec.workflows.train import Plan
from tests.models.packing import CPU
from tests.recommend.customers.shop import QUICK, USERS, shop_log, staple_of
from tests.training.spawn import on_ranks

LOG, NAMES = shop_log().drop("order_number"), [f"u{user}" for user in range(USERS)]
SETTINGS = {key: value for key, value in QUICK.items() if key != "train.epochs"} | {"customers.cuts": 3}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with open_run(tmp_path_factory.mktemp("run"), Config.read(overrides=SETTINGS), Console.for_library(False)) as run:
        artifacts = {phase: Artifact(run.folder / phase, "model", "f") for phase in ("evaluated", "final")}
        return Plan(run, prepare(run, LOG)).job(artifacts)


def train(rank, job, name, report=lambda event: None):
    checkpoints = CheckpointStore(job.prepared.manifest.folder.parent / name, job.fingerprint)
    final = job.train(checkpoints, Execution.on(CPU), report).bundles["final"]
    lists = distrec.Recommender(replace(final, customers=job.prepared.customers())).recommend(users=NAMES, list="next")
    weights = {
        f"{name}.{key}": each for name, ranker in final.rankers.items() for key, each in ranker.state_dict().items()
    }
    return weights, {key: each.clone() for key, each in final.store.weights().items()}, lists


@pytest.fixture(scope="module")
def alone(job):
    return train(0, job, "alone")


def test_two_ranks_share_the_examples_and_end_with_one_ranker_and_the_same_counts(job, alone, tmp_path):
    (weights, store, lists), (others, _, _) = on_ranks(2, tmp_path, train, job, "two")
    assert "customer.direct" in weights
    torch.testing.assert_close(weights, others, rtol=0, atol=0)
    counted = [name for name in store if name.startswith(("customers.sales", "customers.idf", "baskets.norms"))]
    torch.testing.assert_close(*({name: each[name] for name in counted} for each in (store, alone[1])))
    assert np.mean([item == staple_of(user) for user, item in lists.filter(rank=1)["query", "item"].rows()]) > 0.97
    shards = Path(job.prepared.manifest.folder.parent.path).glob("two/*/stage-examples-for-customers*/*.arrow")
    assert {each.name for each in shards} == {"00000.arrow", "00001.arrow"}


def test_a_job_that_is_stopped_after_every_stage_does_each_once_and_ends_as_an_unbroken_one(job, alone):
    ended = []

    def stop_after_a_new_stage(event):
        if isinstance(event, Status) and event.done == 1:
            assert event.stage not in ended or event.stage.startswith(
                ("Training", "Fitting")
            )  # which take no step then
            if event.stage not in ended:
                ended.append(event.stage)
                raise InterruptedError

    while True:
        try:
            weights, _, lists = train(0, job, "stopped", stop_after_a_new_stage)
            break
        except InterruptedError:
            continue
    assert len(ended) > 15
    torch.testing.assert_close(weights, alone[0], rtol=0, atol=0)
    assert_frame_equal(lists, alone[2])


def test_popularity_for_anonymous_queries_leaves_the_other_lists_to_the_model():
    model = Atem.untrained(Atem.Settings(dim=4), np.ones(3, dtype=np.int64), seed=0)
    chosen = configurations(model, {ANONYMOUS: POPULAR}, has_content=False)
    assert [kind for kind in ("anonymous", "together", "new") if "model" in chosen[kind].sources] == ["together", "new"]


def test_the_same_seed_gives_the_same_lists_on_more_threads(job, alone):
    with torch_threads(3):
        assert_frame_equal(train(0, job, "threads")[2], alone[2], abs_tol=1e-3)


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
def test_the_loss_follows_its_equation(link):
    logits, labels = torch.randn(7, generator=torch.Generator().manual_seed(0)), torch.tensor([1, 0, 0, 1, 1, 0, 0])
    queries, weights, expected = torch.tensor([0, 0, 0, 1, 1, 1, 2]), torch.arange(1.0, 8), 0
    for place in range(7):
        gains = logits.sigmoid() if link == "sigmoid" else logits.exp()
        listwise = -labels[place] * (gains[place] / gains[queries == queries[place]].sum()).log()
        pointwise = -logsigmoid(logits[place] if labels[place] else -logits[place])
        expected += weights[place] * (listwise + pointwise * (link == "sigmoid"))
    torch.testing.assert_close(ranking_loss(link, logits, labels, weights, queries, 3), expected)


@pytest.mark.parametrize(("wins", "losses", "chosen"), [(3, 4, "ranker"), (0, 3, "rival"), (0, 60, "rival")])
def test_a_rival_takes_over_when_it_is_far_ahead_or_surely_so(wins, losses, chosen):
    both = 1000 if losses > 50 else 20
    ours, theirs = ([1] * both + [first] * wins + [1 - first] * losses + [0] * 20 for first in (1, 0))
    assert best_of({"ranker": np.array(ours), "rival": np.array(theirs)}, peer=None) == chosen


def test_counting_makes_the_lists_where_a_ranker_is_behind_it(monkeypatch):
    fitted = RankerTask.ranker

    def backwards(*arguments):
        ranker = fitted(*arguments)
        ranker.direct[0] = -30
        return ranker

    monkeypatch.setattr(RankerTask, "ranker", backwards)
    model = distrec.fit(LOG, epochs=1, settings=SETTINGS | {"train.second_stage": False, "train.customers": True})
    assert model._origin.manifest["decisions"]["next"]["chosen"] in ("counting", "own purchases")
    firsts = model.recommend(users=NAMES, k=1, list="next")["item"]
    assert (firsts == pl.Series([staple_of(user) for user in range(USERS)])).mean() > 0.97
