import json
import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import distrec
from distrec.recommend.recommender import Recommender
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.body import RequestBody
from distrec.serving.server.live import LiveModel, ServingJob
from tests.planted import group_of, item
from tests.recommend.customers.shop import GROUPS, QUICK, SIZE, USERS, shop_log, staple_of

LOG = shop_log().drop("order_number")
NAMES = [f"u{user}" for user in range(USERS)]
BOUGHT = {user: set(items) for user, items in LOG.group_by("user").agg("item").rows()}
CATALOG = set(LOG["item"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers") / "run"
    distrec.fit(LOG, settings=QUICK, out=folder)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return distrec.load(run)


def by_query(lists):
    return dict(lists.group_by("query").agg("item").rows())


def share_led_by_the_staple(model):
    firsts = by_query(model.recommend(users=NAMES, k=1, list="next"))
    return np.mean([firsts[user] == [staple_of(user)] for user in range(USERS)])


def test_the_next_basket_begins_with_the_staple_at_about_its_true_chance(model):
    assert model._bundle.configurations["next"].ranker
    assert share_led_by_the_staple(model) > 0.97
    assert model.recommend(users=NAMES, k=1, list="next")["score"].exp().mean() == pytest.approx(0.8, abs=0.1)


def test_new_items_come_from_the_customers_own_group(model):
    firsts = by_query(model.recommend(users=NAMES, k=1))
    has_left = [user for user in range(USERS) if {item(user % GROUPS, n) for n in range(2, SIZE)} - BOUGHT[NAMES[user]]]
    assert np.mean([group_of(firsts[user][0]) == user % GROUPS for user in has_left]) > 0.9


def test_where_all_bestsellers_change_new_items_go_by_their_sales_over_the_whole_log(model):
    bundle = model._bundle
    store = replace(bundle.store, customers=replace(bundle.store.customers, turnover=1.0))
    hedging = replace(bundle, store=store, configurations={"new": bundle.configurations["next"]})
    sales = dict(LOG.filter(~pl.col("item").is_in(BOUGHT["u0"]))["item"].value_counts().rows())
    listed = Recommender(hedging).recommend(users=["u0"], k=10)["item"]
    assert [sales[each] for each in listed] == sorted(sales.values(), reverse=True)[:10]


@pytest.mark.parametrize("name", [None, "item-knn", "tifu-knn", "own-top", "recent-popular", "atem"])
def test_each_kind_of_list_holds_exactly_what_it_may(model, name):
    model = distrec.fit(LOG, model=name, epochs=1) if name else model
    deny, users = [item(0, 0), item(1, 3)], NAMES[:30]
    for kind in ("new", "next", "again"):
        for cart in ([], [item(0, 4)]):
            lists = by_query(model.recommend([cart] * len(users), 500, users=users, list=kind, deny=deny))
            for place, user in enumerate(users):
                wanted = {"new": CATALOG - BOUGHT[user], "next": CATALOG, "again": BOUGHT[user]}[kind]
                assert sorted(lists[place]) == sorted(wanted - {*deny, *cart})


def test_keep_seen_is_the_next_basket_and_new_is_the_default(model):
    assert_frame_equal(model.recommend(users=NAMES, keep_seen=True), model.recommend(users=NAMES, list="next"))
    assert_frame_equal(model.recommend(users=NAMES), model.recommend([[]] * USERS, users=NAMES, list="new"))


def test_a_stranger_has_nothing_to_buy_again(model):
    assert model.recommend([[], [], [item(0, 4)]], users=["u0", "nobody", None], list="again")["query"].max() == 0


def test_a_list_does_not_depend_on_its_batch(model):
    carts, users = [[], [item(1, 2)], [item(2, 2)], []], ["u0", "u1", None, "nobody"]
    together = model.recommend(carts, users=users)
    for place, (cart, user) in enumerate(zip(carts, users, strict=True)):
        alone = model.recommend([cart], users=[user]).drop("query")
        assert_frame_equal(together.filter(query=place).drop("query"), alone, abs_tol=1e-4)


def test_a_cart_finds_its_own_customers_staple_and_a_strangers_cannot(model):
    carts = [[item(user % GROUPS, 5)] for user in range(USERS)]
    shares = [
        np.mean([first == [staple_of(user)] for user, first in by_query(model.recommend(carts, 1, users=who)).items()])
        for who in (NAMES, None)
    ]
    assert shares[0] > 0.9
    assert shares[1] <= 0.5
    for stranger in ("nobody", None):
        assert_frame_equal(model.recommend(carts[:5], users=[stranger] * 5).drop("user"), model.recommend(carts[:5]))


def test_a_reason_counts_the_customers_last_orders(model, run, quick_cli):
    for user in range(5):
        baskets = LOG.filter(user=NAMES[user]).group_by("basket", maintain_order=True).agg("item").tail(10)["item"]
        reasons = dict(model.explain(user=NAMES[user], list="again", k=3)["item", "reason"].rows())
        orders = baskets.list.contains(staple_of(user)).sum()
        assert re.match(f"bought in {orders} of the last 10 orders", reasons[staple_of(user)])
    assert model.explain(user="u0")["reason"].is_not_null().all()
    assert "of the last 10 orders" in quick_cli("recommend", run, "--user", "u0", "--list=next", "--explain").stdout
    assert "lifted by" in quick_cli("recommend", run, item(0, 5), "--user", "u0", "--explain").stdout
    assert "is unknown" in quick_cli("recommend", run, "--user", "nobody").stdout


def test_the_server_gives_the_librarys_lists(model, run):
    live = LiveModel(ServingJob(Location.parse(run), ScoreSettings(k=5)))
    asked = [{"user": "u1"}, {"user": "u1", "list": "again"}, {"user": "u2", "items": [item(2, 5)]}, {"user": 7}]
    answers = live.answer([RequestBody.parse(json.dumps(each).encode()) for each in asked])
    for each, answer in zip(asked, answers, strict=True):
        lists = model.recommend([each.get("items", [])], 5, users=[each["user"]], list=each.get("list"))
        assert [entry["item"] for entry in answer["items"]] == lists["item"].to_list()
    assert [answer["known_user"] for answer in answers] == [True, True, True, False]


def test_scoring_actors_give_the_librarys_lists(model, run, quick_cli, ray_address, tmp_path):
    quick_cli("score", run, "--list", "again", "-k", 3, "--out", tmp_path / "again", "--address", ray_address)
    expected = model.recommend(users=NAMES, k=3, list="again").with_columns(query="user").drop("user")
    assert_frame_equal(pl.read_parquet(tmp_path / "again/*.parquet"), expected, check_row_order=False, abs_tol=1e-4)
    shutil.copytree(run, tmp_path / "run"), shutil.copytree(tmp_path / "again", tmp_path / "run/lists")
    published = LiveModel(ServingJob(Location.parse(tmp_path / "run"), ScoreSettings())).published("u17")
    assert [each["item"] for each in published["items"]] == expected.filter(query="u17")["item"].to_list()
    (tmp_path / "carts.csv").write_text("query,user,item\n0,u1,g1-05\n0,,g1-06\n1,,g1-05\n2,u3,\n3,nobody,g1-05\n")
    arguments = "score", run, "--queries", tmp_path / "carts.csv", "--out", tmp_path / "carts", "--address", ray_address
    assert "1 queries have an unknown user" in quick_cli(*arguments).stdout
    expected = model.recommend([["g1-05", "g1-06"], ["g1-05"], [], ["g1-05"]], 20, users=["u1", None, "u3", "nobody"])
    found = pl.read_parquet(tmp_path / "carts/*.parquet").cast({"query": pl.Int64})
    assert_frame_equal(found, expected.drop("user"), check_row_order=False, abs_tol=1e-4)
    (tmp_path / "carts.csv").write_text("query,user,item\n0,u1,g1-05\n0,u2,g1-06\n")
    assert "more than one user" in quick_cli(*arguments, "--overwrite", status=2).stderr


def test_nothing_after_a_cut_reaches_the_evaluated_model(run, tmp_path):
    """The test slice's items are shuffled, and its amounts changed."""
    cut = json.loads((run / "prepared/manifest.json").read_text())["purchases"]["timeline"]["test"]
    past, later = (LOG.filter((pl.col("time").to_physical() > cut) == side) for side in (False, True))
    later = later.with_columns(
        pl.col("item").shift(2).fill_null(later["item"][:2].extend(later["item"][2:])), price=9.0
    )
    distrec.fit(pl.concat([past, later]), settings=QUICK, out=tmp_path)
    for phase, is_same in (("evaluated", True), ("final", False)):
        for file in ("features", "rankers"):
            ours, theirs = (load_file(each / phase / f"{file}.safetensors") for each in (run, tmp_path))
            assert all(np.array_equal(ours[name], theirs[name]) for name in ours) == is_same


def test_the_report_judges_the_list_that_ships(run, quick_cli, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    said = quick_cli("evaluate", tmp_path / "run", "--set", "evaluate.baselines=", "--set", "evaluate.k=2").stdout
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    lists, name = results["customers"], results["model"]
    assert (results["judged"], results["verdict"]) == ("new", lists["new"]["verdict"])
    assert "add --list next" in said
    assert all({"recent-popular", "own-top", "tifu-knn"} < each["metrics"].keys() for each in lists.values())
    assert lists["cart"]["metrics"][name]["recall@2"] > lists["cart"]["metrics"][f"{name}, no customer"]["recall@2"]
    assert lists["next"]["verdict"].replace("'", "&#39;") in (tmp_path / "run/report.html").read_text()

    cut = json.loads((run / "prepared/manifest.json").read_text())["purchases"]["timeline"]["test"]
    past, later = (LOG.filter((pl.col("time").to_physical() > cut) == side) for side in (False, True))
    truths = later.filter(pl.col("basket") == pl.col("basket").first().over("user")).join(past, on="user", how="semi")
    repeats = truths.join(past, on=["user", "item"], how="semi")
    assert (lists["next"]["cases"], lists["again"]["cases"]) == (truths["user"].n_unique(), repeats["user"].n_unique())
    counted = {each["label"]: each["count"] for each in lists["next"]["slices"]["targets"]}
    assert counted == {"repeats": len(repeats), "new items": len(truths) - len(repeats)}
    # No customer has bought 50 different items, so those lists hold every repeat.
    assert lists["again"]["metrics"]["own-top"]["recall@50"] == lists["again"]["metrics"][name]["recall@50"] == 1


@pytest.mark.parametrize(
    "log",
    [
        shop_log().drop("time").rename({"order_number": "time"}),
        shop_log().select("user", "item", basket=pl.col("basket").rle_id()).reverse(),
        shop_log().select("user", "item", "time"),
    ],
    ids=["each customer's order numbers", "order numbers, newest first", "no baskets"],
)
def test_other_kinds_of_log_work_too(log):
    small = {} if "basket" in log else {"model.hidden": 4, "vectors.epochs": 1, "train.batch_size": 256}
    model = distrec.fit(log, settings=QUICK | small | {"customers.cuts": 4})
    assert model._bundle.configurations["next"].ranker
    assert share_led_by_the_staple(model) > 0.95
    baskets = LOG.filter(user="u0").group_by("basket", maintain_order=True).agg("item").tail(10)["item"]
    orders = baskets.list.contains(staple_of(0)).sum()
    assert model.explain(user="u0", list="next")["reason"][0].startswith(f"bought in {orders} of the last 10")


def test_a_log_too_small_to_learn_from_gets_the_counted_blend():
    model = distrec.fit(LOG.filter(pl.col("user").is_in(NAMES[:6])), epochs=1)
    assert model.recommend(users=NAMES[:6], k=1, list="next")["item"].to_list() == [staple_of(n) for n in range(6)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": "u1"}, "must be a list"),
        ({"users": [1.5]}, "text or an integer"),
        ({"queries": [[]], "users": ["u1", "u2"]}, "1 queries and 2 users"),
        ({"users": ["u1"], "list": "old"}, "new, next or again"),
        ({"users": ["u1"], "list": "new", "keep_seen": True}, "Give only one"),
        ({"queries": [[]], "list": "new"}, "for known customers"),
    ],
)
def test_a_bad_request_is_refused(model, arguments, message):
    with pytest.raises(distrec.InputError, match=message):
        model.recommend(**arguments)


def test_a_model_without_pasts_says_so(run, quick_cli, tmp_path):
    shutil.copytree(run / "final", tmp_path / "final")
    assert len(distrec.load(tmp_path).recommend([[item(0, 0)]])) == 10
    with pytest.raises(distrec.InputError, match="no customers' histories"):
        distrec.load(tmp_path).recommend(users=["u1"])
    with pytest.raises(distrec.InputError, match="the log has no users"):
        distrec.fit(LOG.drop("user"), model="own-top")
    assert "for known" in quick_cli("score", run, "--per=item", "--list=next", "--out", tmp_path / "x", status=2).stderr
