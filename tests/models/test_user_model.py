"""A user's own class, from outside the package."""

from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import distrec
from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Windows
from distrec.models.user_model import user_model
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.body import RequestBody
from distrec.serving.server.live import LiveModel, ServingJob
from examples.recency import Recency
from tests import ROOT
from tests.models.packing import drawn, loss_of, packed, roomy
from tests.planted import GROUPS, basket_log, group_of

QUICK = {"model.dim": 16, "model.window": 4, "model.noise_items": 32, "train.second_stage": False}
ROWS = [[1, 2, 3, 4, 5, 6], [7, 8], [9], [3, 1, 10]]


class Mean(distrec.Model):
    reads = "baskets"

    def __init__(self, settings):
        super().__init__(settings)
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, vectors, mask):
        return vectors.sum(1) / mask.sum(1, keepdim=True)


class InBaskets(Recency):
    reads = "baskets"


@pytest.mark.parametrize("model", [Recency, Mean])
@pytest.mark.filterwarnings("error:.*read its tensors")
def test_a_sound_class_keeps_the_contract(model):
    distrec.check_model(model, QUICK)


def test_the_contract_names_a_model_that_mixes_its_cases_and_warns_of_a_host_read():
    class Leaky(Mean):
        def forward(self, vectors, mask):
            own = super().forward(vectors, mask)
            return own + own.roll(1, 0) * float(mask.any())

    with pytest.warns(match="read its tensors' values"), pytest.raises(AssertionError, match="alone and beside"):
        distrec.check_model(Leaky, QUICK | {"train.epochs": 1})


@pytest.mark.parametrize("own", [Recency, InBaskets])
def test_a_batchs_loss_is_the_sampled_softmax_of_each_context_asked_alone(own):
    adapted, counts = user_model(own), np.arange(1, 13)
    model = adapted.untrained(adapted.Settings(dim=5, window=3, noise_items=6), counts, seed=0)
    is_baskets = own.reads == "baskets"
    (batch,) = packed(
        model, Sequences.whole(Ragged.from_lists(ROWS), None if is_baskets else Windows(2, True)), 1, roomy
    )
    noise, log_expected = drawn(counts, batch.blocks, 6)
    expected = 0
    for row in ROWS:
        for place in range(not is_baskets, len(row) * (len(row) > 1)):
            context, targets = row[:place] + row[place + 1 :] * is_baskets, row[place : place + 2 - is_baskets]
            logits = model.queries(Ragged.from_lists([context])).scores(model.item_vectors())[0] - log_expected
            rivals = [item for item in noise.items[0].tolist() if item not in targets]
            expected += sum(-logits[[target, *rivals]].log_softmax(0)[0] for target in targets) / len(targets)
    torch.testing.assert_close(loss_of(model, batch, noise, log_expected), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"forward": lambda self, vectors, mask: vectors[:, 0, :3]}, r"must give a tensor of \(\d+, 16\)"),
        ({"reads": "carts"}, "reads cannot be 'carts'"),
        ({"Settings": type("Settings", (), {})}, "must be a subclass of distrec.Model.Settings"),
    ],
)
def test_a_faulty_class_is_told_what_is_wrong(body, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.fit(basket_log(200), model=type("Faulty", (Mean,), body), settings=QUICK)


@pytest.mark.parametrize(("name", "message"), [("no_such:Model", "Cannot import"), ("json:dumps", "not a subclass")])
def test_a_path_that_leads_to_no_model_is_refused(name, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.fit(basket_log(200), model=name)


def test_a_changed_class_is_not_taken_for_the_trained_one(tmp_path):
    arguments = {"settings": QUICK, "epochs": 1, "out": tmp_path / "run"}
    distrec.fit(basket_log(200), model=type("Own", (Mean,), {}), **arguments)
    changed = type("Own", (Mean,), {"forward": lambda self, vectors, mask: vectors[:, -1]})
    with pytest.raises(distrec.InputError, match="other data or settings"):
        distrec.fit(basket_log(200), model=changed, **arguments)
    for other in (changed, type("Own", (Recency,), {})):
        with pytest.raises(distrec.InputError, match="has changed since"):
            distrec.load(tmp_path / "run", model=other)

    def tidied(self, vectors, mask):
        return (vectors / mask.sum(1)[:, None, None]).sum(1)

    same = (distrec.load(tmp_path / "run", model=type("Own", (Mean,), body)) for body in ({}, {"forward": tidied}))
    assert_frame_equal(*(each.recommend([["g1-01", "g1-02"]]) for each in same), abs_tol=1e-4)


@pytest.fixture(scope="module")
def project(tmp_path_factory, cli):
    """A folder of the user's, in which the example, under another name, ran the whole job on two workers."""
    folder = tmp_path_factory.mktemp("project")
    telling = "\nfrom pathlib import Path\nPath(__file__).with_name('imported').touch()\n"
    (folder / "shop_models.py").write_text((ROOT / "examples/recency.py").read_text() + telling)
    basket_log(3000).drop("basket").write_parquet(folder / "log.parquet")
    settings = [f"--set={key}={value}" for key, value in QUICK.items() if key != "train.second_stage"]
    settings += ["--set=model.interests=3", "--set=evaluate.baselines=popular", "--set=train.customers=false"]
    settings += ["--set=train.batch_size=128"]
    job = "run", "log.parquet", "--model=shop_models:Recency", "--workers=2", "--epochs=2", "--list=next", "-k5"
    said = cli(*job, *settings, "--out=run", cwd=folder).stdout
    assert "Training shop_models:Recency on 2 CPU workers" in said and "Fitting the ranker for anonymous" in said
    return folder


def test_the_example_is_short_and_makes_the_planted_lists_on_two_workers(project):
    assert len((ROOT / "examples/recency.py").read_text().splitlines()) < 80
    lists = pl.read_parquet(project / "run/lists/*.parquet")
    assert len(lists) == 200 * 5
    assert all(group_of(item) == int(user[1:]) % GROUPS for user, item in lists.select("query", "item").rows())
    assert list(project.glob("run/checkpoints/*/latest"))


def test_a_run_imports_its_class_only_when_the_caller_names_it(project, quick_cli):
    (project / "imported").unlink()
    with chdir(project):
        for command in ("recommend run g0-00", "score run --out=lists", "evaluate run --overwrite", "serve run"):
            assert "imports no code by itself" in quick_cli(*command.split(), status=2).stderr
        assert not (project / "imported").exists()
        assert "g0-" in quick_cli("recommend", "run", "g0-00", "--model=shop_models:Recency").stdout
        assert (project / "imported").exists()
        with pytest.raises(distrec.InputError, match="shop_models:Recency"):
            distrec.load("run")
        by_path, moved = (distrec.load("run", model=each) for each in ("shop_models:Recency", Recency))
    assert_frame_equal(by_path.recommend([["g1-00"]]), moved.recommend([["g1-00"]]))
    assert distrec.evaluate(moved)["model"][0] == "shop_models:Recency"


def test_a_server_follows_a_store_of_such_runs_once_it_is_given_the_class(project):
    distrec.publish(project / "run", project / "store", model=Recency)
    live = LiveModel(ServingJob(Location.parse(project / "store"), ScoreSettings(k=3), classes=(user_model(Recency),)))
    (answer,) = live.answer([RequestBody(items=["g2-00", "g2-01"])])
    assert [group_of(each["item"]) for each in answer["items"]] == [2, 2, 2]
