"""The retriever informs customers' lists, and no feature sees its own label."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.training import cutoffs, ranking
from distrec.training.examples import INPUTS, SHIFT
from distrec.training.log_as_of import log_as_of

START = datetime(2024, 1, 1)
SMALL = {"model.dim": 16, "model.noise_items": 64, "customers.cuts": 4}
ONLY_CUSTOMERS = {"train.second_stage": False, "train.customers": True}


def as_log(baskets):
    """From (user, day, items)."""
    rows = [
        (number, user, int(each), START + timedelta(days=day))
        for number, (user, day, items) in enumerate(baskets)
        for each in items
    ]
    return pl.DataFrame(rows, {"basket": int, "user": str, "item": int, "time": datetime}, orient="row")


def noise():
    random = np.random.default_rng(0)
    days = 84 * random.random(3000)
    return as_log((f"u{n % 300}", day, random.choice(1500, 6, replace=False)) for n, day in enumerate(days))


def strongest_ties_to_the_label(monkeypatch, settings):
    """For each ranker's examples: the largest z-score of any input's mean over the right candidates."""
    tasks, task = [], ranking.RankerTask
    monkeypatch.setattr(ranking, "RankerTask", lambda *arguments: tasks.append(task(*arguments)) or tasks[-1])
    distrec.fit(noise(), settings=SMALL | settings)
    found = []
    for examples in (each.examples for each in tasks if each.queries):
        values, is_right = examples.columns[INPUTS].astype(float), examples.values == 1
        weights = np.where(is_right, 1, np.exp(examples.columns[SHIFT]))  # undoes the sampling of wrong candidates
        totals = np.add.reduceat(weights[:, None] * values, examples.offsets[:-1])
        values -= (totals / np.bincount(examples.rows, weights)[:, None])[examples.rows]
        deviations = np.sqrt(np.average(values**2, 0, weights)) + 1e-3
        found.append((np.abs(values[is_right].mean(0)) / deviations).max() * is_right.sum() ** 0.5)
    return found


@pytest.mark.parametrize("model", ["atem-mix", "mdn"])
def test_on_pure_noise_no_input_of_any_ranker_foretells_its_label(monkeypatch, model):
    small = (
        {"model.hidden": 8, "train.epochs": 2, "train.batch_size": 512, "vectors.epochs": 3} if model == "mdn" else {}
    )
    ties = strongest_ties_to_the_label(monkeypatch, {"model.name": model} | small)
    assert len(ties) >= 2
    assert max(ties) < 4.5


def test_a_retriever_that_has_seen_the_labels_would_show(monkeypatch):
    monkeypatch.setattr(cutoffs, "log_as_of", lambda log, cut, *rest: log_as_of(log, log.timeline.end, *rest))
    assert max(strongest_ties_to_the_label(monkeypatch, ONLY_CUSTOMERS)) > 6


def test_guests_baskets_bring_a_customer_the_rest_of_their_niche():
    """Each customer buys two staples and one of six items that only they and some guests ever buy."""
    random, users, size = np.random.default_rng(0), 300, 6

    def niche(user, count):
        return 100 + user * size + random.choice(size, count, replace=False)

    visits = [
        (f"u{user}", 14 * (visit + random.random()), [user % 7, 7 + user % 11, *niche(user, 1)])
        for user, visit in np.ndindex(users, 6)
    ]
    guests = [(None, 84 * random.random(), niche(user, 3)) for user, _ in np.ndindex(users, 12)]
    log = as_log(visits + guests)
    model = distrec.fit(log, settings=ONLY_CUSTOMERS | {"model.dim": 64, "customers.cuts": 4})
    unbought = {
        user: set(100 + user * size + np.arange(size)) - set(log.filter(user=f"u{user}")["item"])
        for user in range(users)
    }
    for kind, k in (("new", 5), ("next", 10)):
        lists = model.recommend(users=[f"u{user}" for user in range(users)], k=k, list=kind)
        found = sum(item in unbought[user] for user, item in lists["query", "item"].rows())
        assert found > 0.85 * sum(map(len, unbought.values()))
