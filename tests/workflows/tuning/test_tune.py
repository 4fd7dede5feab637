"""`distrec tune` on a real Ray."""

import json
import subprocess
import tomllib

import polars as pl
import pytest

import distrec
from distrec.runtime.console import Console
from distrec.workflows.config import Config
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run
from distrec.workflows.train import Plan
from distrec.workflows.tuning.trial import TrialJob
from tests import ROOT
from tests.forking import kill_tree
from tests.planted import basket_log

# The defaults learn nothing, one choice diverges, and the others learn the planted groups.
CONFIG = """
model = {name = "atem", dim = 8}
train = {learning_rate = 1e-9, epochs = 3}
evaluate.k = 5
score.per = "item"
tune.space = {"train.learning_rate" = [0.1, 0.3, 1e38]}
"""


@pytest.fixture(scope="module")
def search(tmp_path_factory, python, planted_csv, ray_address):
    """A search that was killed after its first trial: its folder, its command, and what the second try said."""
    folder = tmp_path_factory.mktemp("search")
    (folder / "tune.toml").write_text(CONFIG)
    command = ["tune", planted_csv, f"--config={folder / 'tune.toml'}", f"--out={folder / 'out'}", "--trials=9"]
    arguments = [python, "-m", "distrec", *map(str, command), f"--address={ray_address}"]
    with subprocess.Popen([*arguments, "--workers=1"], stdout=subprocess.PIPE, text=True, cwd=ROOT) as first:
        next(line for line in first.stdout if "trial 0:" in line)
        kill_tree(first)
    second = subprocess.run([*arguments, "--workers=2"], capture_output=True, text=True, cwd=ROOT, timeout=600)
    assert second.returncode == 0, second.stdout + second.stderr
    return folder / "out", command, second.stdout


def test_a_killed_search_goes_on_and_outlives_a_trial_that_diverges(search):
    out, _, said = search
    assert "Already prepared" in said and "Going on after" in said and "trial 0:" not in said
    trials = pl.read_parquet(out / "trials.parquet")
    assert trials["trial"].to_list() == [0, 1, 2, 3] and trials["train.learning_rate"][0] == 1e-9
    assert trials.filter(state="diverged")["train.learning_rate"].to_list() == [1e38]
    assert not list(out.rglob("final")) and len(list(out.glob("trial-*"))) == 2


def test_the_winner_is_the_best_on_validation_and_its_test_figure_is_what_a_run_with_it_reports(search, planted_csv):
    out, _, said = search
    best = pl.read_parquet(out / "trials.parquet").sort(
        "recall@5", descending=True, nulls_last=True, maintain_order=True
    )
    config = Config.read(str(out / "best.toml"))
    assert config.train.learning_rate == best["train.learning_rate"][0] and config.model().settings.dim == 8
    assert "tune" not in tomllib.loads((out / "best.toml").read_text())
    assert said.count("On the test slice") == 1 and "the winner beats the defaults" in said
    test = json.loads((out / "tuning.json").read_text())["test"]
    again = distrec.fit(planted_csv, settings=config.given, final=False)
    figures = distrec.evaluate(again, list="anonymous", settings={"evaluate.k": 5, "evaluate.baselines": "popular"})
    assert figures["recall@5"][0] == pytest.approx(test["winner"]) != best["recall@5"][0]
    assert 0 < test["difference"]["low"] < test["winner"] - test["defaults"] < test["difference"]["high"]


def test_a_finished_search_is_left_as_it_is_and_another_is_refused(search, quick_cli):
    out, command, _ = search
    before = (out / "best.toml").read_text()
    assert "Already searched" in quick_cli(*command).stdout
    assert "other data, settings or space" in quick_cli(*command, "--seed=1", status=2).stderr
    assert (out / "best.toml").read_text() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=ease"], "needs no search"),
        (["--set=data.validation_share=0"], "too few to choose by"),
        (["--model=atem", "--set=tune.space.customers.cuts=[2,4]"], "makes none of this run's lists"),
    ],
)
def test_a_search_that_could_show_nothing_is_refused(flags, message, quick_cli, planted_csv, tmp_path):
    assert message in quick_cli("tune", planted_csv, "--out", tmp_path, *flags, status=2).stderr


def test_a_users_own_best_toml_is_not_replaced(quick_cli, planted_csv, tmp_path):
    (tmp_path / "best.toml").write_text("mine")
    assert "not a search's own" in quick_cli("tune", planted_csv, "--out", tmp_path, "--overwrite", status=2).stderr


@pytest.mark.parametrize(("task", "settings"), [("next", {"customers.weight_decay": 0.5}), ("cart", {"model.dim": 8})])
def test_no_test_row_reaches_a_trials_figure(task, settings, tmp_path):
    log, values = basket_log(1500), []
    is_late, another = pl.col("time") > log["time"].quantile(0.96), pl.col("user").reverse()
    other = log.with_columns(pl.when(is_late).then(another).otherwise("user").alias("user"))
    for number, each in enumerate([log, other.with_columns(pl.col("user").first().over("basket"))]):
        config = Config.read(overrides={"train.epochs": 1, "evaluate.k": 3, "customers.cuts": 2})
        with open_run(tmp_path / str(number), config, Console.for_library(False)) as run:
            job = TrialJob(config, Plan(run, prepare(run, each)).job({}), list(settings), task, run.folder)
            values.append(job.run(1, settings, (), lambda step, value: None)["value"])
    assert values[0] == values[1] > 0.15


def test_python_searches_a_frame_with_a_class_that_no_module_holds(python, monkeypatch):
    class Mean(distrec.Model):
        reads, space = "baskets", {"train.learning_rate": [0.02]}

        def forward(self, vectors, mask):
            return vectors.sum(1) / mask.sum(1, keepdim=True)

    monkeypatch.setattr("sys.executable", python)
    log, settings = basket_log(1000).drop("user"), {"train.epochs": 1, "model.window": 3, "evaluate.k": 5}
    items = log.select("item", aisle=pl.col("item").str.head(2)).unique()
    tuning = distrec.tune(log.to_pandas(), model=Mean, items=items, settings=settings | {"train.second_stage": False})
    assert tuning.trials["state"].to_list() == ["finished"] * 2 and "catalog.file" not in tuning.best
    assert "Mean" in repr(distrec.fit(log, settings=tuning.best, final=False))
    with pytest.raises(distrec.InputError, match="needs no search"):
        distrec.tune(log, model="ease")
