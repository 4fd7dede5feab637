"""The searcher, the stopping rule and the space, with no Ray."""

import math

import pytest

from distrec import InputError
from distrec.data.schema import BASKETS, HISTORIES
from distrec.models.registry import BASELINES, MODELS
from distrec.workflows.config import Config, parse_assignments
from distrec.workflows.tuning.search import Search, Trial
from distrec.workflows.tuning.settings import TuneSettings
from distrec.workflows.tuning.space import OF_CUSTOMER_RANKER, distributions

SPACE = {"train.learning_rate": {"low": 1e-4, "high": 1, "log": True}, "model.dim": [8, 16, 32]}


def searched(trials, space=SPACE, earlier=(), **budget):
    """For a merit that peaks at a rate of 0.02."""
    search = Search(distributions(space, Config.read(), BASKETS), TuneSettings(trials, **budget), 0, list(earlier))
    while trial := search.upcoming():
        trial.state, trial.value = "finished", -abs(math.log(trial.settings.get("train.learning_rate", 1) / 0.02))
        search.trials.append(trial)
    return search


def test_the_defaults_come_first_and_later_trials_gather_at_a_planted_peak():
    trials = searched(40).trials
    assert trials[0].settings == {} and [each.number for each in trials] == list(range(40))
    distances = sorted(-each.value for each in trials[20:])
    assert distances[10] < 1.3  # at random, the median would be 2.3


def test_a_resumed_search_draws_what_an_unbroken_one_does_and_fills_a_lost_trials_place():
    whole = searched(9).trials
    assert searched(9, earlier=whole[:6]).trials == whole
    assert sorted(each.number for each in searched(9, earlier=whole[1:4] + whole[5:6]).trials) == list(range(9))


def test_a_small_space_is_tried_once_over():
    assert sorted(each.settings["model.dim"] for each in searched(20, {"model.dim": [8, 16, 32]}).trials[1:]) == [
        8,
        16,
        32,
    ]


def test_spent_minutes_leave_only_the_defaults():
    search = searched(None, minutes=1e-12)
    assert len(search.trials) == 1
    assert not search.goes_on(Trial(1, {}), 1, 1.0) and search.goes_on(Trial(0, {}), 1, 1.0)


@pytest.mark.parametrize(
    ("number", "step", "value", "goes_on"),
    [(4, 2, 0.1, False), (4, 2, 0.6, True), (4, 1, 0.1, True), (0, 2, 0.1, True)],
)
def test_a_trial_below_the_median_stops_but_not_at_first_and_never_the_defaults(number, step, value, goes_on):
    done = [
        Trial(1 + place, {}, "finished", each, [(1, each), (2, each)]) for place, each in enumerate((0.3, 0.5, 0.7))
    ]
    assert Search({}, TuneSettings(), 0, done).goes_on(Trial(number, {}), step, value) == goes_on


@pytest.mark.parametrize("name", [name for name in MODELS if name not in BASELINES])
def test_every_learned_model_declares_a_valid_space(name):
    space = {**MODELS[name].space, **OF_CUSTOMER_RANKER}
    assert len(distributions(space, Config.read(overrides={"model.name": name}), BASKETS)) > len(OF_CUSTOMER_RANKER)


def test_a_space_means_the_same_however_toml_or_set_spells_it(tmp_path):
    rate = "{low = 1e-4, high = 1, log = true}"
    configs = [
        Config.read(
            overrides=parse_assignments(["tune.space.model.dim=[8,16,32]", f"tune.space.train.learning_rate={rate}"])
        )
    ]
    for quote in ('"', ""):
        file = tmp_path / f"{len(quote)}.toml"
        file.write_text(
            f"[tune.space]\n{quote}model.dim{quote} = [8, 16, 32]\n{quote}train.learning_rate{quote} = {rate}"
        )
        configs.append(Config.read(str(file)))
    assert [distributions(each.tune.space, each, BASKETS) for each in configs] == [searched(1).space] * 3


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model.dimm": [8]}, "Did you mean model.dim"),
        ({"model.hidden": [0, 8]}, "cannot be 0"),
        ({"model.hidden": 8}, "a list of choices, or a range"),
        ({"model.hidden": {"low": 8, "high": 4}}, "low below high"),
        ({"model.half_life": {"low": 0, "high": 4, "log": True}}, "above 0"),
        ({"model.ridge": [0.1]}, "not a setting of mdn"),
        ({"data.min_count": [1, 2]}, "Trials share the prepared log"),
        ({"model.dim": [8, 16]}, "CBOW"),
        ({}, "empty"),
    ],
)
def test_a_wrong_space_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        distributions(space, Config.read(), HISTORIES)
