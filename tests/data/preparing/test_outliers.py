"""One customer cannot take over a window or a cut."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import distrec
from tests.data.preparing.runs import model_input, prepared_in, user_queries
from tests.planted import basket_log

LOG = basket_log().with_columns(time=datetime(2024, 1, 1) + pl.duration(hours=pl.col("basket").str.slice(1).cast(int)))
HOURS = 1500


def with_bot(rows, first_hour, last_hour, user="bot"):
    seconds = pl.Series(np.linspace(3600 * first_hour, 3600 * last_hour, rows // 3).astype(int).repeat(3))
    bot = LOG.sample(rows, with_replacement=True, seed=0).with_columns(
        basket=pl.format("bot{}", pl.int_range(pl.len()) // 3),
        user=pl.lit(user, pl.String),
        time=datetime(2024, 1, 1) + pl.duration(seconds=seconds),
    )
    return pl.concat([LOG, bot])


def named(prepared):
    return {
        reason.split("'")[1]: rows for reason, rows in prepared.manifest["dropped"].items() if "outweighs" in reason
    }


@pytest.mark.parametrize(
    ("bot", "unit", "settings"),
    [
        ((450, HOURS, HOURS + 1), "baskets", {}),
        ((450, HOURS, HOURS + 1), "histories", {"tasks": 3, "shard_rows": 2000}),
        ((900, HOURS + 1, HOURS + 1), "baskets", {}),
        ((6000, 100, 101), "baskets", {}),
        ((3000, 0, HOURS), "baskets", {}),
        ((6000, HOURS + 2000, HOURS + 2100), "baskets", {"window_days": 30}),
    ],
    ids=["last", "in histories", "at one instant", "early", "throughout", "past the window"],
)
def test_a_log_with_a_bot_is_prepared_as_the_log_without_it(tmp_path, bot, unit, settings):
    prepared = prepared_in(tmp_path, with_bot(*bot), unit, **settings)
    assert model_input(prepared) == model_input(prepared_in(tmp_path, LOG, unit, **settings))
    assert named(prepared) == {"bot": bot[0]}


@pytest.mark.parametrize("settings", [{}, {"tasks": 3, "shard_rows": 300}])
def test_an_id_that_may_stand_for_guests_is_learned_from_but_gets_no_list(tmp_path, settings):
    prepared = prepared_in(tmp_path, with_bot(900, 0, HOURS, "77"), **settings)
    assert set(user_queries(prepared)) == set(LOG["user"]) and not named(prepared)
    assert "'77' has over five times the rows" in " ".join(prepared.manifest["log"]["notes"])
    model = distrec.fit(with_bot(900, 0, HOURS, "77"), model="own-top")
    assert model.recommend(users=["77", "u1"], list="again")["query"].unique().to_list() == [1]
    model = distrec.fit(with_bot(900, 0, HOURS, "77"), model="own-top", settings={"log.real_ids": "77"})
    assert len(model.recommend(users=["77"], k=3, list="again")) == 3


def test_a_bot_is_found_in_a_log_with_no_times_and_behind_another(tmp_path):
    assert named(prepared_in(tmp_path, with_bot(3000, 0, 1).drop("time"))) == {"bot": 3000}
    hidden = with_bot(600, HOURS, HOURS + 1, "second").tail(600).with_columns(basket="2" + pl.col("basket"))
    both = pl.concat([with_bot(1500, HOURS + 2, HOURS + 3), hidden])
    assert named(prepared_in(tmp_path, both)) == {"bot": 1500, "second": 600}


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (with_bot(900, 0, HOURS), {}),
        (with_bot(6000, 0, HOURS + 1, user=None), {}),
        (LOG.with_columns(user=pl.col("item").str.slice(1, 1).cast(int) // 3), {}),
        (with_bot(6000, 0, HOURS), {"max_user_share": 1}),
    ],
    ids=["a good customer", "guests", "three customers", "as asked"],
)
def test_others_are_no_outliers(tmp_path, log, settings):
    assert named(prepared_in(tmp_path, log, **settings)) == {}
