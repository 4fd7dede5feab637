"""Rules that know the customer, reserved places, value and re-ranking, against brute force."""

import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import distrec
from distrec.recommend import configurations
from distrec.recommend.rules import pipeline
from distrec.recommend.rules.rules import Rules
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.body import RequestBody
from distrec.serving.server.live import LiveModel, ServingJob
from tests.planted import group_of, item
from tests.recommend.rules.shop import CARTS, LOG, ROWS, SOLD, TABLE, UNSOLD, USERS, by_query

BOUGHT = dict(LOG.group_by("user").agg(pl.col("item").unique()).rows())
CUSTOMERS = [f"u{n}" for n in range(40)]
TAGS = {each: [None, [], ["a"], ["a", f"t{n}"], [f"t{n - 1}", "b"]][n % 5] for n, each in enumerate(ROWS)}
TAGGED = TABLE.with_columns(tags=pl.Series(list(TAGS.values())))


def held_by(cart, user):
    return cart or BOUGHT.get(user, [])


def is_new_in(values, each, cart, user):
    return not set(values(each)) & {value for other in held_by(cart, user) for value in values(other)}


def aisle(each):
    return [ROWS[each]["aisle"]]


def brand(each):
    return list(filter(None, [ROWS[each]["brand"]]))


def may_have(aisles, each, user):
    return group_of(each) not in aisles or any(group_of(other) in aisles for other in BOUGHT.get(user, []))


@pytest.mark.parametrize("kind", [None, "next", "again"])
@pytest.mark.parametrize("values", [aisle, brand])
def test_a_list_is_the_models_order_less_what_the_customer_has_or_has_never_bought(plain, values, kind):
    conditions = ["aisle IN ('aisle 0', 'aisle 4')", "aisle = 'aisle 5'"]
    orders = by_query(plain.recommend(CARTS, 999, users=USERS, list=kind))
    found = plain.recommend(CARTS, 15, users=USERS, list=kind, new_in=values.__name__, buyers_only=conditions)
    assert by_query(found) == [
        [e for e in order if is_new_in(values, e, cart, user) and may_have({0, 4}, e, user) and may_have({5}, e, user)][
            :15
        ]
        for order, cart, user in zip(orders, CARTS, USERS, strict=True)
    ]


def test_an_item_with_several_values_is_new_only_in_all_and_one_with_none_always(run):
    lists = distrec.load(run, items=TAGGED).recommend(CARTS, 999, users=USERS, list="next", new_in="tags")
    for listed, cart, user in zip(by_query(lists), CARTS, USERS, strict=True):
        new = {each for each in SOLD if is_new_in(lambda e: TAGS[e] or [], each, cart, user)}
        assert sorted(listed) == sorted(new - set(cart))


def test_a_customer_who_has_tried_most_brands_still_gets_all_that_is_left(model, monkeypatch):
    monkeypatch.setattr(pipeline, "_POOL", 1)
    lists = model.recommend(users=CUSTOMERS, k=3, new_in=["brand", "aisle"], allow=dict.fromkeys(range(40), SOLD[:90]))
    for user in CUSTOMERS:
        left = {e for e in SOLD[:90] if is_new_in(brand, e, [], user) and is_new_in(aisle, e, [], user)}
        listed = set(lists.filter(user=user)["item"])
        assert listed <= left and len(listed) == min(3, len(left))


@pytest.mark.parametrize("limit", [4, 50])
def test_reserved_places_go_to_the_best_such_items_and_the_rest_keep_their_order(plain, limit):
    orders = by_query(plain.recommend(CARTS, 999, users=USERS, allow=SOLD))
    found = plain.recommend(CARTS, 12, users=USERS, allow=SOLD, reserve=[f"2:price < {limit}", "1: brand = 'b1'"])
    for listed, order in zip(by_query(found), orders, strict=True):
        cheap = [each for each in order if (ROWS[each]["price"] or 999) < limit][:2]
        own = [each for each in order if ROWS[each]["brand"] == "b1" and each not in cheap][:1]
        assert listed[3::4] == cheap + own
        assert [e for e in listed if e not in cheap + own] == [e for e in order if e not in cheap + own][:9]


def test_reserved_places_keep_to_the_other_rules_and_may_go_to_items_with_no_events(model):
    same = model.recommend(CARTS, 6, users=USERS, reserve="2:item LIKE '%-50'")
    assert same.equals(model.recommend(CARTS, 6, users=USERS, new_slots=2))
    lists = model.recommend(users=CUSTOMERS, k=4, reserve="2:aisle = 'aisle 3'", buyers_only="aisle = 'aisle 3'")
    for user in CUSTOMERS:
        groups = [group_of(each) for each in lists.filter(user=user)["item"]]
        assert len(groups) == 4 and (3 in groups) == may_have({3}, item(3, 0), user)
    assert len(model.recommend(CARTS, 6, users=USERS, reserve="2:price < 0")) == 30


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_a_list_by_value_is_in_the_order_of_chance_times_value(model, weight):
    asked = {"users": CUSTOMERS[:5], "list": "next", "k": 999, "variety": 0}
    plain, valued = model.recommend(**asked), model.recommend(**asked, value="price - 10.5", value_weight=weight)
    both = valued.join(plain, on=["user", "item"], maintain_order="left").join(TABLE, on="item", maintain_order="left")
    gain, margin = pl.col("score") - pl.col("score_right"), (pl.col("price") - 10.5).fill_null(0)
    assert both.filter(margin > 0).select((gain - weight * margin.log()).abs().max()).item() < 1e-3
    for own in both.partition_by("user") if weight else ():
        signs = own.select(margin.sign()).to_series()
        assert signs.is_sorted(descending=True) and set(signs) == {1, 0, -1}


@pytest.mark.parametrize("asked", [{"users": ["u1"]}, {"queries": [[item(1, 2)]]}, {"queries": [[]]}])
def test_value_brings_in_an_item_that_was_no_candidate(run, asked):
    model = distrec.load(run)
    few = {
        kind: replace(each, sources=dict.fromkeys(each.sources, 2), fewest=0)
        for kind, each in (model._ranker.pipeline.configurations | model._bundle.configurations).items()
    }
    model = distrec.Recommender(replace(model._bundle, configurations=few))
    unlikely = model.recommend(**asked, k=999)["item"][-1]
    assert len(SOLD) > 2 * configurations._VALUABLE + 20
    assert unlikely not in model.recommend(**asked, k=2, boost="price", boost_strength=0.1)["item"]
    value = f"CASE WHEN item = '{unlikely}' THEN 1000000000 ELSE 1 END"
    assert model.recommend(**asked, k=2, value=value)["item"][0] == unlikely


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"new_in": "asile"}, "Did you mean aisle"),
        ({"new_in": 3}, "must be text"),
        ({"buyers_only": "aisle = 'asle 3'"}, "Did you mean 'aisle 3'"),
        ({"buyers_only": "price > 999"}, "No item meets"),
        ({"buyers_only": "price"}, "--buyers-only 'price' is not a condition"),
        ({"reserve": "price < 3"}, "Write it as N:SQL"),
        ({"reserve": "0:price < 3"}, "Write it as N:SQL"),
        ({"reserve": ["6:price < 3", "5:price > 9"]}, "more than the 10 places"),
        ({"reserve": "2:item IN (SELECT * FROM read_csv('ids.csv'))"}, "catalog's own columns"),
        ({"value": "(SELECT 1)"}, "catalog's own columns"),
        ({"value": "price - cost"}, "--value names 'cost'"),
        ({"value": "brand"}, "not a number"),
        ({"value": "-price"}, "above zero for no item"),
        ({"value": "price", "value_weight": -1}, "from 0 to 4"),
        ({"buyer_only": "price > 9"}, "Did you mean buyers_only"),
    ],
)
def test_a_bad_rule_is_refused_in_python_and_over_http(model, live, rule, message):
    with pytest.raises(distrec.InputError, match=message):
        model.recommend(CARTS, **rule)
    with pytest.raises(distrec.InputError):
        raise live.answer([RequestBody.parse(json.dumps({"items": [], "k": 10} | rule).encode())])[0]


@pytest.mark.parametrize("flag", ["--new-in=shelf", "--buyers-only=shelf=1", "--reserve=1:shelf=1", "--value=shelf"])
def test_an_unknown_column_is_refused_before_the_log_is_prepared(quick_cli, tmp_path, flag):
    LOG.write_parquet(tmp_path / "log.parquet"), TABLE.write_csv(tmp_path / "items.csv")
    arguments = "run", tmp_path / "log.parquet", "--out", tmp_path / "run", "--items", tmp_path / "items.csv"
    assert "names 'shelf'" in quick_cli(*arguments, flag, status=2).stderr
    assert not (tmp_path / "run/prepared").exists()


@pytest.fixture(scope="module")
def live(run):
    return LiveModel(ServingJob(Location.parse(run), ScoreSettings(k=6)))


def listed_by(live, **body):
    (answer,) = live.answer([RequestBody.parse(json.dumps(body).encode())])
    return [entry["item"] for entry in answer["items"]]


def test_a_request_gets_the_list_that_python_gives(model, live):
    rules = {"new_in": "aisle", "buyers_only": ["price > 90"], "reserve": "2:brand = 'b0'", "value": "price"}
    expected = by_query(model.recommend(CARTS, 6, users=USERS, **rules))
    assert [
        listed_by(live, items=cart, user=user, **rules) for cart, user in zip(CARTS, USERS, strict=True)
    ] == expected


def test_a_version_keeps_them_with_the_catalog_that_they_were_scored_under(run, quick_cli, ray_address, tmp_path):
    run, store, items = shutil.copytree(run, tmp_path / "run"), tmp_path / "store", tmp_path / "items.csv"
    TABLE.with_columns(adult=pl.col("aisle") == "aisle 2").write_csv(items)
    quick_cli(
        "score", run, "--out", run / "lists", "--items", items, "--buyers-only", "adult", "--address", ray_address
    )
    distrec.publish(run, store, settings={"evaluate.baselines": "", "publish.waive": "popularity,baselines"})
    items.unlink()
    buyers = {user for user in BOUGHT if may_have({2}, item(2, 0), user)}
    scored = pl.read_parquet(run / "lists/*.parquet").rename({"query": "user"})
    for lists in (scored, distrec.load(store).recommend(users=list(BOUGHT), k=999)):
        assert set() < set(lists.filter(pl.col("item").str.starts_with("g2-"))["user"]) <= buyers
    quick_cli("audience", store, item(2, 0), "-k", 999, "--out", tmp_path / "audience")
    assert set(pl.read_parquet(tmp_path / "audience/*.parquet")["user"]) == buyers

    live = LiveModel(ServingJob(Location.parse(store), ScoreSettings(k=999), Rules(new_in="aisle")))
    assert live.health()["rules"] == ["new-in aisle", "buyers-only adult"]
    assert {group_of(each) for each in listed_by(live, items=[item(0, 1)])} == set(range(12)) - {0, 2}
    whole = scored.filter(user="u1").sort("rank")["item"]
    published = [entry["item"] for entry in live.published("u1")["items"]]
    assert published == [each for each in whole if is_new_in(aisle, each, [], "u1")] != whole.to_list()


def test_each_row_names_its_customer_as_they_were_given(model):
    lists = model.recommend([[], SOLD[:1], []], 2, users=["u5", None, "nobody"])
    assert lists["query", "user"].unique(maintain_order=True).rows() == [(0, "u5"), (1, None), (2, "nobody")]
    assert model.recommend(users=[7], k=1)["user"].to_list() == [7]


@pytest.mark.parametrize(("cart", "user"), list(zip(CARTS, USERS, strict=True)))
def test_a_page_comes_back_whole_in_the_models_order(plain, cart, user):
    order = plain.recommend([cart], 999, users=[user], list="next")["item"].to_list()
    page = [*SOLD[::-3], *cart]
    found = plain.rerank(["what", *page, page[0], "what", 7], user=user, cart=cart)
    assert found.columns == ["rank", "item", "score"] and found["rank"].to_list() == list(range(1, len(found) + 1))
    assert found["item"].to_list()[: -2 - len(cart)] == [each for each in order if each in page]
    assert sorted(found["item"][-2 - len(cart) : -2]) == cart
    assert found["item"].to_list()[-2:] == ["what", "7"] and (found.unknown, found.removed) == (["what", 7], [])
    assert found["score"].null_count() == 2 and found["score"].drop_nulls().is_sorted(descending=True)


def test_the_ranker_orders_a_page_that_holds_items_with_no_events(model):
    own = model.recommend(users=["u7"], k=30, list="next", variety=0)
    assert model.rerank(own["item"].reverse(), user="u7")["item"].equals(own["item"])
    np.testing.assert_allclose(model.rerank(own["item"], user="u7")["score"], own["score"], atol=1e-4)
    for user in (None, "u4"):
        found = model.rerank(SOLD + UNSOLD, user=user, cart=[item(4, 3)])
        assert sorted(found["item"]) == sorted(SOLD + UNSOLD) and found["score"].is_finite().all()
        assert {group_of(each) for each in found["item"][:5]} == {4}
        assert next(each for each in found["item"] if each in UNSOLD) == item(4, 50)
    assert model.rerank([]).is_empty()
    with pytest.raises(distrec.InputError, match="more than 1,000"):
        model.rerank(range(1001))


def test_rules_take_from_a_page_even_what_the_model_does_not_know():
    model = distrec.fit(LOG, items=TABLE, model="item-knn")
    page = [item(0, 0), item(1, 0), item(2, 0), item(2, 50), item(3, 50), "recalled", "other"]
    found = model.rerank(page, user="nobody", deny=[item(0, 0), "recalled"], buyers_only="aisle = 'aisle 2'")
    assert (found["item"].to_list(), found.unknown) == ([item(1, 0), item(3, 50), "other"], [item(3, 50), "other"])
    assert found.removed == [item(0, 0), item(2, 0), item(2, 50), "recalled"]
    assert model.rerank(page, where="aisle = 'aisle 3'")["item"].to_list() == [item(3, 50)]
    assert len(model.rerank(SOLD, max_per={"aisle": 2}).removed) == len(SOLD) - 24
