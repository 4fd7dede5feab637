"""A shop in which a week's offers sell, by store, and a customer's town decides their kind of goods."""

import json
import shutil
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import distrec
from distrec.data.reading.log import LogSettings
from distrec.data.vocabulary import Vocabulary
from distrec.recommend.side_inputs import SideInputs
from distrec.runtime.errors import InputError
from tests.recommend.customers.shop import QUICK
from tests.s3 import free_port
from tests.serving.server.replica import Replica

USERS, WEEKS, TOWNS, SIZE, FIRST = 240, 14, 4, 30, date(2024, 1, 1)
DORMANT, STORES = "sun cream", ("north", "south")
NEXT_WEEK = FIRST + timedelta(weeks=WEEKS)


def on_offer(week, store):
    """Every item of the last 200 has its turn at most once, and sells only then."""
    return [f"o{(week * 2 + store) * 3 + each}" for each in range(3)]


def offers_table(weeks):
    rows = [
        (item, FIRST + timedelta(weeks=week), FIRST + timedelta(weeks=week, days=6), name, 1.0)
        for week in weeks
        for store, name in enumerate(STORES)
        for item in on_offer(week, store)
    ]
    return pl.DataFrame(rows, ["item", "start", "end", "store", "price"], orient="row")


def users_table(numbers):
    rows = [(f"u{each}", f"town {each % TOWNS}", STORES[each // TOWNS % 2], f"{each}@example.org") for each in numbers]
    return pl.DataFrame(rows, ["user", "town", "store", "email"], orient="row")


def shop(weeks=WEEKS):
    random, rows = np.random.default_rng(0), []
    every_offer = offers_table(range(WEEKS + 2))["item"].to_list()
    for week in range(weeks):
        for user in range(USERS):
            items = [f"t{user % TOWNS}-{each}" for each in random.choice(SIZE, 2, replace=False)]
            items += [random.choice(on_offer(week, user // TOWNS % 2))]
            items += [random.choice([DORMANT, *every_offer])] * (week < 3)
            time = datetime(2024, 1, 1, 9) + timedelta(weeks=week, days=user % 7)
            rows += [(f"b{week}-{user}", f"u{user}", str(each), time, 2.0) for each in items]
    return pl.DataFrame(rows, ["basket", "user", "item", "time", "price"], orient="row")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offers") / "run"
    distrec.fit(
        shop(), users=users_table(range(USERS)), offers=offers_table(range(WEEKS + 2)), out=folder, settings=QUICK
    )
    return folder


def top(recommender, user, k=3):
    return set(recommender.recommend(users=[user], k=k, list="next")["item"])


def test_lists_lead_with_the_own_stores_offers_of_the_day_that_they_are_for(run):
    decision = json.loads((run / "final" / "manifest.json").read_text())["decisions"]["offers"]
    assert decision["chosen"] == "the ranker with offers"
    tomorrow, later = distrec.load(run), distrec.load(run, on=NEXT_WEEK + timedelta(weeks=1))
    for store, user in enumerate(["u0", "u4"]):
        assert top(tomorrow, user) == set(on_offer(WEEKS, store))
        assert top(later, user) == set(on_offer(WEEKS + 1, store))


def test_an_item_that_has_not_sold_for_months_is_listed_by_a_newer_table(run, quick_cli, tmp_path):
    extra = pl.DataFrame({"item": [DORMANT], "start": [NEXT_WEEK], "end": [NEXT_WEEK + timedelta(6)], "price": [1.0]})
    newer = pl.concat([offers_table(range(WEEKS)), extra], how="diagonal")
    assert DORMANT not in top(distrec.load(run), "u0", 10)
    assert top(distrec.load(run, offers=newer), "u0", 1) == {DORMANT}
    (tmp_path / "offers.csv").write_text(newer.write_csv(separator=";", date_format="%d.%m.%Y"), "utf-8-sig")
    quick_cli("score", run, "--list", "next", "--offers", tmp_path / "offers.csv", "--out", tmp_path / "lists")
    assert set(pl.read_parquet(tmp_path / "lists/*.parquet").filter(rank=1)["item"]) == {DORMANT}


def test_a_newcomer_gets_their_towns_goods_in_batch_and_in_python(run, quick_cli, tmp_path):
    (users := users_table(range(USERS + 8))).write_csv(tmp_path / "users.csv")
    quick_cli("score", run, "--users", tmp_path / "users.csv", "-k", 40, "--out", tmp_path / "lists")
    lists, newcomers = pl.read_parquet(tmp_path / "lists/*.parquet"), users["user"][USERS:]
    assert set(lists["query"]) == set(users["user"])
    for number, user in enumerate(newcomers, USERS):
        goods = [each for each in lists.filter(query=user)["item"] if each.startswith("t")]
        assert len(goods) >= 10 and {each[:2] for each in goods} == {f"t{number % TOWNS}"}
    found = distrec.load(run, users=users).recommend(users=newcomers.to_list(), k=40)
    assert_frame_equal(
        found["item", "score"], lists.filter(pl.col("query").is_in(newcomers.implode()))["item", "score"]
    )


def test_a_newcomers_list_is_ranked_by_value(run):
    items = shop().select("item").unique().with_columns(margin=pl.when(item=DORMANT).then(1e9).otherwise(1.0))
    with pytest.warns(UserWarning, match="no new item joins"):
        model = distrec.load(run, users=users_table(range(USERS + 1)), items=items)
    assert DORMANT not in top(model, f"u{USERS}")
    assert model.recommend(users=[f"u{USERS}"], k=1, value="margin")["item"].to_list() == [DORMANT]


def test_a_refresh_keeps_the_tables_and_the_variety_and_counts_the_segments_again(run, tmp_path):
    log, users = shop(WEEKS + 1), users_table(range(USERS + 1))
    first = distrec.refresh(run, log, out=tmp_path / "a", users=users)
    assert top(first, "u4") == set(on_offer(WEEKS + 1, 1))
    assert first._bundle.configurations == distrec.load(run)._bundle.configurations
    second = distrec.refresh(tmp_path / "a", log, out=tmp_path / "b", offers=offers_table([WEEKS + 1]).head(1))
    assert top(second, "u0", 1) == {on_offer(WEEKS + 1, 0)[0]}
    goods = pl.read_parquet(tmp_path / "b/lists/*.parquet").filter(query=f"u{USERS}")["item"]
    assert {each[:2] for each in goods if each.startswith("t")} == {"t0"}
    (latest,) = second._bundle.vocabulary.encode(pl.Series(on_offer(WEEKS, 0)[:1]))
    assert second._bundle.store.segments.buyers[:, [latest]].max() > USERS / 20
    with pytest.warns(UserWarning, match="every offer has ended"):
        distrec.refresh(tmp_path / "b", shop(WEEKS + 2), out=tmp_path / "c")


def test_a_server_gives_the_lists_of_score_and_follows_the_offers_file(run, quick_cli, tmp_path):
    run, users, offers = shutil.copytree(run, tmp_path / "run"), tmp_path / "users.csv", tmp_path / "offers.csv"
    users_table(range(USERS + 2)).write_csv(users), offers_table([WEEKS + 1]).write_csv(offers)
    (deny := tmp_path / "deny.txt").write_text("t3-0")
    (arms := tmp_path / "arms.toml").write_text(
        f'name = "x"\n[arms]\na = {{share = 40}}\nb = {{share = 30, on = "{NEXT_WEEK}", version = "{run}"}}\n'
        'c = {share = 30, baseline = "own-top"}'
    )
    given = {"users": users, "offers": offers, "on": NEXT_WEEK + timedelta(7), "variety": 0.5, "list": "next"}
    given |= {"deny": deny}
    quick_cli("score", run, "--list", "next", "--out", run / "lists")
    for settings in (given | {"experiment": arms}, given):
        out = tmp_path / f"lists-{len(settings)}"
        quick_cli("score", run, "--out", out, *(f"--{name}={each}" for name, each in settings.items()))
        lists = pl.read_parquet(out / "*.parquet")
        replica = Replica(run, **{f"score__{name}": each for name, each in settings.items()})
        for user in (f"u{number}" for number in range(USERS - 16, USERS + 2)):
            assert replica.listed(user=user) == lists.filter(query=user)["item"].to_list()
    assert replica.listed(f"/users/{user}") == lists.filter(query=user)["item"].to_list()
    assert replica.get("/users/stranger").status_code == 404

    for number, store in enumerate(STORES):
        answer = replica.post("/recommend", json={"user": "u0", "store": store, "k": 3, "variety": 0}).json()
        assert answer["known_store"] and {each["item"] for each in answer["items"]} == {*on_offer(WEEKS + 1, number)}
    offers_table([WEEKS + 1]).with_columns(item=pl.lit(DORMANT)).unique().write_csv(offers)
    assert replica.health()["problem"] is replica.health()["problem"] is None
    before = replica.listed(user="u0", variety=0)
    assert before[0] == DORMANT

    offers.write_text("item,start\no1,soon"), deny.write_text(before[1]), replica.health()
    assert "item, start and end" in replica.health()["problem"]
    assert replica.listed(user="u0", variety=0)[:2] == [DORMANT, before[2]]
    assert "item, start and end" in quick_cli("serve", run, "--offers", offers, "--port", free_port(), status=2).stderr


def test_a_run_keeps_no_attribute_as_written_and_no_small_segment_shows_its_purchases(run):
    assert set(pl.read_parquet(run / "final" / "users.parquet").columns) == {"user", "store", "segments"}
    few = pl.DataFrame({"user": ["u0", "u4", "new", "u1", "u2"], "club": ["a", "a", "a", "b", "b"]})
    assert set(distrec.load(run, users=few).recommend(users=["new"])["source"]) == {"popular"}


def test_offers_that_tell_nothing_are_kept_only_if_validation_data_gains(tmp_path):
    log, wrong = shop().filter(pl.col("item").str.starts_with("t")), offers_table(range(WEEKS + 1))
    wrong = wrong.with_columns(item=pl.format("t0-{}", pl.int_range(pl.len()) % SIZE))
    distrec.fit(
        log, offers=wrong, out=tmp_path, settings=QUICK | {"train.second_stage": False, "train.customers": True}
    )
    manifest = json.loads((tmp_path / "final" / "manifest.json").read_text())
    figures = manifest["decisions"]["offers"]["ndcg@20"]
    helps = figures["the ranker with offers"] > figures["the ranker without offers"]
    assert ("offers" in manifest["rankers"]["customer"]["features"]) == ("offers.parquet" in manifest["files"]) == helps


def test_the_features_of_a_day_are_those_counted_by_hand(run, tmp_path):
    bundle = distrec.load(run)._bundle
    (tmp_path / "offers.csv").write_text(
        "Item,Start date,End date,Store,Price,Display\n"
        "t0-0,2024-03-25,2024-04-07,north,4.00,\n"  # the last two weeks
        "t0-0,2024-04-08,2024-04-09,North,1.00,front\n"
        "t0-1,2024-04-12,,,,\n"
        "t0-2,2024-04-08,2024-04-14,south,,rear\n"
    )
    side = SideInputs.open(None, tmp_path / "offers.csv", None, LogSettings(), tmp_path)
    offers = side.read_offers(bundle.customers.timeline, bundle.store.customers.cut, bundle.vocabulary)
    stores = offers.store_numbers(pl.Series(["north", "elsewhere", None]))[:, None]
    items = Vocabulary.encode(bundle.vocabulary, pl.Series(["t0-0", "t0-1", "t0-2"]))
    north, elsewhere, unknown = offers.on(bundle.store.customers, bundle.vocabulary).of(stores, items[None])
    weight = (1 + 2 / 7) / 2
    expected = [1, 2 / 7, 1, 0.5, weight, weight * np.log(4), weight * np.log(2), weight, 0]
    np.testing.assert_allclose(north[0], expected, atol=1e-5)
    np.testing.assert_allclose([north[1, :2], elsewhere[1, :2], unknown[1, :2]], [[0, 3 / 7]] * 3, atol=1e-6)
    assert not north[2].any() and not elsewhere[[0, 2]].any()
    np.testing.assert_allclose(unknown[2, :2], [0.5, 0.5])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"offers": offers_table([14]).rename({"start": "end", "end": "start"})}, "ends before it starts"),
        ({"offers": offers_table([14]).drop("end")}, "item, start and end"),
        ({"offers": offers_table([14]).with_columns(start=None)}, "no start"),
        ({"offers": offers_table([14]).with_columns(price=pl.lit("half"))}, "not plainly a price"),
        ({"offers": offers_table([14]).with_columns(user=pl.lit("u1"))}, "for a whole store"),
        ({"offers": offers_table([14]).with_columns(item=pl.lit("x"))}, "none of the log's items"),
        ({"offers": offers_table([14]).with_columns(store=pl.lit("east"))}, "No store of the users"),
        ({"offers": offers_table([0])}, "No offer lasts until"),
        ({"users": users_table([999])}, "none of the log's"),
        ({"on": "soon"}, "--on cannot be"),
        ({"on": "2024-01-05"}, "before the log's end"),
    ],
)
def test_a_bad_table_is_refused(run, given, message):
    with pytest.raises(InputError, match=message):
        distrec.load(run, **given)


def test_bad_offers_are_refused_before_any_training_and_by_a_run_that_had_none(planted_run, tmp_path):
    with pytest.raises(InputError, match="ends before it starts"):
        distrec.fit(shop(), offers=offers_table([3]).rename({"start": "end", "end": "start"}), out=tmp_path)
    assert not (tmp_path / "checkpoints").exists()
    with pytest.raises(InputError, match="Train it with --offers"):
        distrec.load(planted_run, offers=offers_table([14]))


def test_an_input_that_hardly_varied_in_training_cannot_swamp_the_others_later(run):
    ranker = distrec.load(run)._bundle.rankers["customer"]
    far, farther = (
        ranker(torch.zeros(()), ranker.means + torch.diag(deviations / ranker.scales).nan_to_num(posinf=0))
        for deviations in (11, 1000)
    )
    torch.testing.assert_close(far, farther)
    assert far.std() > 0


def test_a_user_who_could_get_no_list_is_refused_before_any_training(quick_cli, tmp_path):
    shop(4).with_columns(pl.col("user").str.slice(1).cast(int)).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "users.csv").write_text("user,town\n1,Oslo\n2,Bergen\nx7,Oslo\n")
    said = quick_cli(
        "run", tmp_path / "log.parquet", "--users", tmp_path / "users.csv", "--out", tmp_path / "run", status=2
    )
    assert "has the id 'x7', but the log's are numbers" in said.stderr and "Training" not in said.stdout
