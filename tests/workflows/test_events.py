"""Logs in which a view and a purchase mean different things, and the encoder that reads long histories."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import torch

import distrec
from distrec.models.mdn.self_attention import Transformer
from tests.planted import GROUP_SIZE, GROUPS, group_of, item

SMALL = {"model.dim": 16, "model.hidden": 32, "vectors.epochs": 3, "train.second_stage": False, "train.epochs": 12}
BUYING, ALIKE = {"data.predicted_events": "buy"}, {"data.events": "view,buy"}


def log_of(steps, users=1200):
    """`steps` gives a user's events from their group: each one's type, item's group, and minutes before it."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        time = datetime(2024, 1, 1) + timedelta(hours=user)
        for kind, group, minutes in steps(user % GROUPS, rng):
            time += timedelta(minutes=minutes)
            rows.append((f"u{user}", item(group % GROUPS, rng.integers(GROUP_SIZE)), kind, time))
    return pl.DataFrame(rows, schema=["user", "item", "event", "time"], orient="row")


def groups_after(model, events):
    """For a query of each group's items, how many groups further on the first listed item is."""
    rows = [
        (group, item(group, number), kind, datetime(2024, 6, 1) + timedelta(minutes=minute))
        for group in range(GROUPS)
        for number, (kind, minute) in enumerate(events)
    ]
    lists = model.recommend(pl.DataFrame(rows, schema=["query", "item", "event", "time"], orient="row"), k=1)
    return {(group_of(listed) - query) % GROUPS for query, listed in lists["query", "item"].rows()}


def mostly_views(group, rng):
    return [("View", group, 1), ("View", group + 1, 1) if rng.random() < 0.85 else ("buy", group + 2, 1)]


def test_lists_are_for_the_predicted_type():
    log, quick = log_of(mostly_views, users=2400), SMALL | {"train.batch_size": 256, "model.noise_items": 32}

    def groups(log, settings):
        return groups_after(distrec.fit(log, settings=quick | settings), [("view", 0)])

    assert groups(log, ALIKE) == {1}
    assert groups(log, BUYING | {"data.event_weights": "view=0"}) == {2}
    weighed = log.with_columns(worth=pl.when(event="buy").then(40).otherwise(1))
    assert groups(weighed, ALIKE | {"log.weight_col": "worth"}) == {2}


def test_the_model_knows_a_context_events_type():
    def steps(group, rng):
        return (
            [("view", group, 1), ("buy", group + 1, 1)]
            if rng.random() < 0.5
            else [("cart", group, 1), ("buy", group + 3, 1)]
        )

    model = distrec.fit(log_of(steps), settings=SMALL | BUYING)
    assert (groups_after(model, [("view", 0)]), groups_after(model, [("CART", 0)])) == ({1}, {3})


def test_self_attention_reads_the_time_between_events():
    def steps(group, rng):
        is_slow = bool(rng.random() < 0.5)
        return [("view", group, 1), ("view", group, 600 if is_slow else 1), ("view", group + 1 + 2 * is_slow, 1)]

    model = distrec.fit(log_of(steps), settings=SMALL | {"model.encoder": "self-attention", "data.future": 1})
    assert [groups_after(model, [("view", 0), ("view", minutes)]) for minutes in (1, 600)] == [{1}, {3}]


def test_no_state_of_the_transformer_depends_on_a_later_event():
    network, vectors = Transformer(4, 64), torch.randn(9, 2, 4, generator=torch.Generator().manual_seed(0))
    whole, beginning = (network(each, lambda values, _: values) for each in (vectors, vectors[:5]))
    torch.testing.assert_close(whole[:5], beginning)


def test_time_decay_favours_what_follows_lately():
    early, late = (log_of(lambda group, _, by=by: [("view", group, 1), ("view", group + by, 1)]) for by in (1, 2))
    log, shares = pl.concat([early.head(1400), late.tail(1000)]), []
    for half_life in (0, 0.2):
        settings = SMALL | {"data.test_share": 0, "data.validation_share": 0, "model.half_life": half_life}
        lists = distrec.fit(log, settings=settings).recommend([[item(group, 0)] for group in range(GROUPS)], GROUP_SIZE)
        shares.append(
            np.mean([(group_of(listed) - query) % GROUPS == 2 for query, listed in lists["query", "item"].rows()])
        )
    assert shares[1] > shares[0] + 0.15


def test_a_viewed_item_can_still_be_listed_and_only_purchases_are_judged(quick_cli, tmp_path):
    log = log_of(lambda group, _: [("view", group, 1), ("view", group, 1), ("buy", group, 1)], users=400)
    model = distrec.fit(log, settings=SMALL | {"train.epochs": 1}, out=tmp_path)
    own = log.filter(user="u3")
    for lists in (model.recommend(users=["u3"], k=999), model.recommend(own.rename({"user": "query"}), k=999)):
        assert set(lists["item"]) == set(log["item"]) - set(own.filter(event="buy")["item"])
    assert model.recommend(users=["u3"], list="again")["item"].to_list() == own.filter(event="buy")["item"].to_list()
    quick_cli("evaluate", tmp_path, "--set", "evaluate.baselines=")
    assert json.loads((tmp_path / "metrics.json").read_text())["cases"] == 20  # of the last 5% of 400 users


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.predicted_events": "bought"}, "no usable row has.*The log's types are buy, view"),
        ({"data.event_weights": "buy:3"}, "as in view=0.2,buy=1"),
        (BUYING | {"model.name": "atem"}, "Only a history model"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.fit(log_of(mostly_views, users=50), settings=settings)


def test_the_second_stage_reads_what_was_selling_at_a_querys_time():
    """Each group has its weeks, and a user's first item says nothing of which that is."""
    rng = np.random.default_rng(0)
    rows = [
        (user, "door" if step == 0 else item(user // 2000 % 4, rng.integers(40)), 10 * user + step)
        for user in range(16_000)
        for step in range(2)
    ]
    log = pl.DataFrame(rows, schema=["user", "item", "time"], orient="row").with_columns(pl.col("time") + 100)
    settings = SMALL | {
        "train.second_stage": True,
        "train.epochs": 1,
        "data.ranker_share": 0.1,
        "train.customers": False,
    }
    model = distrec.fit(log, settings=settings)
    asked = pl.DataFrame({"query": range(4), "item": "door", "time": [20_000 * group + 91_000 for group in range(4)]})
    assert [group_of(each) for each in model.recommend(asked, k=1)["item"]] == list(range(4))


def test_a_view_is_no_purchase_in_a_customers_lists_and_reasons():
    def steps(group, rng):
        return [("view", group, 1), ("buy", group + 1, 1)] * 3

    model = distrec.fit(log := log_of(steps, 300), settings=SMALL | BUYING | {"data.owned_events": "none"}, epochs=1)
    own = dict(log.filter(user="u0").group_by("event").agg(pl.col("item").unique()).rows())
    assert set(model.recommend(users=["u0"], list="again")["item"]) == set(own["buy"])
    reasons = dict(model.explain(user="u0", k=999, list="next")["item", "reason"].rows())
    assert all(reasons[each].startswith("bought in") for each in own["buy"])
    assert all(reasons[each].startswith("seen before") for each in own["view"])


@pytest.mark.parametrize("name", ["recent-popular", "own-top", "tifu-knn"])
def test_counting_learns_how_little_a_view_says_of_a_purchase(name):
    """Four groups are looked at all the time, and another is what sells."""
    log = log_of(lambda _, rng: [("buy", 5, 300)] + [("view", rng.integers(4), 1) for _ in range(60)], 150)
    log = pl.concat([log.with_columns(pl.col("time") + timedelta(weeks=week)) for week in range(3)])

    def first_groups(**settings):
        model = distrec.fit(log, model=name, settings=BUYING | {"data.validation_share": 0.2} | settings)
        return {group_of(each) for each in model.recommend(users=["u1", "u2", "u3"], list="next", k=1)["item"]}

    assert first_groups() == {5}
    assert 5 not in first_groups(**{"model.other_events": 1})


def test_a_cart_with_no_types_leaves_its_customers_past_with_theirs():
    def steps(group, rng):
        return [("view", group, 1), ("buy", group + 1, 1)]

    model = distrec.fit(log := log_of(steps, 300), settings=SMALL | BUYING | {"train.customers": False}, epochs=1)
    past = log.filter(user="u0").select("item", "event", query=0)
    spelled_out = pl.concat([past, pl.DataFrame({"item": [item(5, 0)], "query": [0]})], how="diagonal_relaxed")
    expected = model.recommend(spelled_out, keep_seen=True)
    assert model.recommend([[item(5, 0)]], users=["u0"], keep_seen=True)["score"].equals(expected["score"])
