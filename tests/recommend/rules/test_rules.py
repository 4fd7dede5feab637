"""Lists under rules, against brute force: the model's whole order, sifted one item at a time."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import distrec
from distrec.data.reading.id_tables import IdTable
from distrec.recommend.lists import lists_for, requests_for
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.retriever import Approximation
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.app import build_app
from distrec.serving.server.body import Answer, RequestBody, RerankedPage
from distrec.serving.server.live import LiveModel, ServingJob
from tests.planted import group_of, item
from tests.recommend.customers.shop import GROUPS, QUICK, SIZE
from tests.recommend.rules.shop import CARTS, LOG, ROWS, SOLD, TABLE, UNSOLD, USERS, by_query
from tests.recommend.test_context_lists import grouped_log


def sifted(order, query, k, limit, caps, allow, deny):
    listed, counts = [], Counter()
    for each in order:
        row, keys = ROWS[each], [(name, ROWS[each][name]) for name in caps if ROWS[each][name] is not None]
        is_allowed = (not allow or each in allow.get(query, [])) and each not in deny.get(query, [])
        if (
            is_allowed
            and (limit is None or (row["price"] or 999) < limit)
            and all(counts[key] < caps[key[0]] for key in keys)
        ):
            listed.append(each)
            counts.update(keys)
    return listed[:k]


some = st.lists(st.sampled_from(SOLD), max_size=6)
keyed = st.dictionaries(st.integers(0, 4), some | some.map(lambda few: [each for each in SOLD if each not in few]))
rules = st.tuples(
    st.integers(1, 12) | st.just(200),
    st.none() | st.integers(5, 100),
    st.dictionaries(st.sampled_from(["aisle", "brand"]), st.integers(1, 4)),
    keyed,
    keyed,
)


def under(model, k, limit, caps, allow, deny, **more):
    where = limit and f"price < {limit}"
    return by_query(
        model.recommend(CARTS, k, users=USERS, where=where, max_per=caps, allow=allow or None, deny=deny, **more)
    )


@given(rules)
def test_a_list_is_the_models_order_less_what_the_rules_take(plain, drawn):
    orders = by_query(plain.recommend(CARTS, 999, users=USERS))
    assert under(plain, *drawn) == [sifted(order, query, *drawn) for query, order in enumerate(orders)]


@given(rules)
@settings(max_examples=20)
def test_with_later_stages_a_list_keeps_to_the_rules_and_no_further_item_would(model, drawn):
    k, *rest = drawn
    orders = by_query(model.recommend(CARTS, 999, users=USERS))
    for query, listed in enumerate(under(model, *drawn)):
        assert sifted(listed + [each for each in orders[query] if each not in listed], query, k, *rest) == listed


def test_lists_stay_full_under_an_approximate_search(model):
    stock = pl.DataFrame({"item": SOLD[::3] + SOLD[-4:], "key": ["0"] * 40 + ["1"] * 4})
    ranker = RuledPipeline.of(
        model._bundle, Rules(IdTable(stock, "query"), max_per={"aisle": 1}).for_items_of(model._bundle), "ann"
    )
    ranker.pipeline.indexes.vectors().retriever.approximation = Approximation(probes=1)
    queries = pl.DataFrame({"query": [0, 1], "items": [[SOLD[1]]] * 2})
    lists = lists_for(ranker, queries, requests_for(model._bundle, queries, False), 20)
    assert [sorted(map(group_of, own)) for own in by_query(lists)[:2]] == [list(range(GROUPS)), [GROUPS - 1]]


def test_a_boost_adds_its_strength_times_the_values_rank(model):
    plain, boosted = (
        model.recommend(users=["u1"], k=100, variety=0, **more)
        for more in ({}, {"boost": "price", "boost_strength": 3})
    )
    ranks = TABLE.select("item", standing=(pl.col("price").rank() - pl.col("price").rank().min()).fill_null(0))
    both = plain.join(boosted, on="item").join(ranks, on="item")
    np.testing.assert_allclose(
        both["score_right"] - both["score"], 3 * both["standing"] / ranks["standing"].max(), atol=1e-4
    )


def test_new_slots_are_spread_through_the_list_and_keep_to_the_rules(model):
    for query, listed in enumerate(by_query(model.recommend(CARTS, 6, users=USERS, new_slots=2, max_per={"aisle": 2}))):
        assert [each in UNSOLD for each in listed] == [False, False, True] * 2
        assert max(Counter(map(group_of, listed)).values()) <= 2
        assert not CARTS[query] or listed[2] == item(group_of(CARTS[query][0]), 50)
    cheap = [each for each in UNSOLD if ROWS[each]["price"] < 30]
    for listed in by_query(model.recommend(CARTS, 20, users=USERS, new_slots=10, where="price < 30")):
        assert (len(listed), {each for each in listed if each in UNSOLD}) == (20, set(cheap))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"where": "prise < 3"}, "Did you mean price"),
        ({"where": "brand = b1"}, "catalog's columns are"),
        ({"where": "price +"}, "cannot be applied"),
        ({"where": "price + 1"}, "not a condition"),
        ({"where": "price < 10 brand"}, "stray word"),
        ({"deny": {"u1": SOLD[:1]}}, "key 'u1', which is no query"),
        ({"where": "price < 0"}, "leaves no item"),
        ({"where": "item IN (SELECT * FROM read_csv('ids.csv'))"}, "catalog's own columns"),
        ({"max_per": {"brand": 0}}, "whole numbers"),
        ({"max_per": {"shelf": 1}}, "names 'shelf'"),
        ({"boost": "brand"}, "column of numbers"),
        ({"new_slots": 11}, "more than the 10 places"),
    ],
)
def test_a_bad_rule_is_refused(model, rule, message):
    with pytest.raises(distrec.InputError, match=message):
        model.recommend(CARTS, **rule)


def test_a_bad_rule_is_refused_before_training(quick_cli, tmp_path):
    LOG.write_parquet(tmp_path / "log.parquet"), TABLE.write_csv(tmp_path / "items.csv")
    arguments = "run", tmp_path / "log.parquet", "--out", tmp_path / "run", "--where", "prise < 3"
    assert "Give it with --items" in quick_cli(*arguments, status=2).stderr
    assert "Did you mean price" in quick_cli(*arguments, "--items", tmp_path / "items.csv", status=2).stderr
    assert not (tmp_path / "run/final").exists()


def test_each_stores_stock_binds_its_own_customers_in_one_job(model, run, quick_cli, ray_address, tmp_path):
    stock = pl.DataFrame(
        [(f"s{store}", each) for store in range(3) for each in SOLD[store::3]], ["Store", "sku"], orient="row"
    )
    users = pl.DataFrame({"user": [f"u{n}" for n in range(200)], "store": [f"s{n % 4}" for n in range(200)]})
    stock.write_csv(tmp_path / "stock.csv"), users.write_csv(tmp_path / "users.csv")
    rules = (
        "--allow",
        tmp_path / "stock.csv",
        "--users",
        tmp_path / "users.csv",
        "--where",
        "price > 10",
        "--max-per",
        "brand=9",
    )
    said = quick_cli("score", run, "--out", tmp_path / "lists", "-k", 5, *rules, "--address", ray_address).stdout
    assert "90 lists have no rows of their own" in said
    lists = pl.read_parquet(tmp_path / "lists/*.parquet")
    assert len(lists) == 150 * 5
    stocked = lists.join(users.filter(pl.col("store") != "s3"), left_on="query", right_on="user")
    assert len(stocked.join(stock, left_on=["store", "item"], right_on=["Store", "sku"])) == len(stocked) == 150 * 5
    expected = model.recommend(users=users, k=5, allow=stock, where="price > 10", max_per={"brand": 9})
    ours = users.select(query="user").join(lists, on="query", maintain_order="left_right")
    assert ours["item"].to_list() == expected["item"].to_list()
    counted = json.loads((tmp_path / "lists/manifest.json").read_text())["rules"]
    assert counted["items removed"]["where"] == sum((ROWS[each]["price"] or 0) <= 10 for each in SOLD)
    assert counted["places removed"]["allow"] == pytest.approx(150 * 5 * 2 / 3, rel=0.15)

    quick_cli("evaluate", run, *rules, "--list", "next", "--set", "evaluate.baselines=")
    figures = json.loads((run / "metrics.json").read_text())["customers"]["next"]
    with_rules, without = (figures["metrics"][name]["recall@50"] for name in ("atem-mix, with the rules", "atem-mix"))
    assert 0.1 < with_rules < 0.3 < 0.9 < without  # a third of the items, for 150 of the 240 customers
    assert figures["notes"][-1].startswith("With the rules")


@pytest.fixture
def served(run, tmp_path):
    """The routes, with no Ray, over a stock file."""
    (stock := tmp_path / "stock.csv").write_text(
        "store,item\n" + "".join(f"{n % 2},{each}\n" for n, each in enumerate(SOLD))
    )
    job = ServingJob(Location.parse(run), ScoreSettings(k=5, allow=str(stock)))
    live = LiveModel(replace(job, rules=job.read_inputs().rules))

    async def answer(body):
        return live.answer([body])[0]

    return TestClient(build_app(live, answer)), live, stock


def test_a_request_carries_its_store_and_its_rules_and_asks_for_reasons(model, served):
    client, live, _ = served
    rules = {"where": "price > 20", "max_per": {"brand": 2}}
    answer = client.post(
        "/recommend", json={"items": CARTS[1], "user": "u3", "store": 1, "explain": True} | rules
    ).json()
    listed = [entry["item"] for entry in answer["items"]]
    assert listed == sifted(
        listed, 0, 5, None, {"brand": 2}, {0: [each for each in SOLD[1::2] if (ROWS[each]["price"] or 0) > 20]}, {}
    )
    assert (len(listed), answer["known_store"], answer["known_user"]) == (5, True, True)
    assert all(set(entry["because"]) == set(CARTS[1]) and entry["reason"] for entry in answer["items"])
    Answer.model_validate(answer)
    assert client.post("/recommend", json={"items": [], "store": "nowhere"}).status_code == 400
    assert client.post("/recommend", json={"items": CARTS[0]}).json()["items"] == []
    assert (
        len(client.post("/recommend", json={"items": CARTS[0], "allow": SOLD[7:10], "store": 1}).json()["items"]) == 2
    )
    good, bad = live.answer([RequestBody(items=CARTS[0], store=0), RequestBody(items=CARTS[0], where="prise < 1")])
    assert (len(good["items"]), "Did you mean price" in str(bad)) == (5, True)
    assert client.post("/recommend", json={"items": [], "boost": "brand"}).status_code == 400
    page = client.get(f"/items/{item(2, 3)}?k=3&store=0").json()
    for kind in ("together", "similar"):
        assert [entry["item"] for entry in page[kind]] == model.recommend(
            [[item(2, 3)]], 3, list=kind, allow={0: SOLD[::2]}
        )["item"].to_list()
    assert [client.get(path).status_code for path in ("/items/a/b", "/items/g0-00?k=0", "/users/u1")] == [404, 400, 404]
    assert 'route="/recommend",status="200"} 3.0' in client.get("/metrics").text
    assert set(client.get("/openapi.json").json()["paths"]) == {
        "/recommend",
        "/rerank",
        "/events",
        "/users/{user}",
        "/items/{item}",
        "/health",
        "/metrics",
    }


def test_a_page_is_reranked_over_http_as_in_python_and_an_item_with_no_events_may_have_been_bought(model, served):
    client, page = served[0], [*SOLD[:12], "NEW", SOLD[1]]
    asked = {"user": "u3", "cart": CARTS[1], "where": "price > 20"}
    answer = client.post("/rerank", json={"items": page, "store": 1} | asked).json()
    expected = model.rerank(page, allow=SOLD[1::2], **asked)
    assert [entry["item"] for entry in answer["items"]] == expected["item"].to_list() != []
    assert (answer["removed"], answer["known_user"]) == (expected.removed, True)
    RerankedPage.model_validate(answer)
    for body, message in (
        ({}, "items must be"),
        ({"items": ["a"] * 1001}, "1,000"),
        ({"items": [], "k": 3}, "field k"),
    ):
        assert message in client.post("/rerank", json=body).json()["error"]
    events = pl.DataFrame({"user": ["u3", "newcomer"], "item": UNSOLD[0]})
    for cart in ([], CARTS[1]):
        lists = model.recommend([cart] * 2, 500, users=["u3", "newcomer"], list="new", new_slots=99, events=events)
        assert (lists["item"] == UNSOLD[0]).sum() == 0 < (lists["item"] == UNSOLD[1]).sum()


def test_a_stock_file_is_read_again_once_it_is_still_and_a_bad_one_changes_nothing(served):
    client, live, stock = served

    def listed_after(text):
        stock.write_text(text)
        seen = []
        for _ in range(2):
            live.refresh()
            seen.append(len(client.post("/recommend", json={"items": [], "store": 1}).json()["items"]))
        return seen

    assert listed_after(f"store,item\n1,{SOLD[0]}\n") == [5, 1]
    assert listed_after("") == [1, 1]
    assert "is empty" in client.get("/health").json()["problem"]
    assert listed_after(f"store,item\n1,{SOLD[0]}\n1,{SOLD[1]}\n") == [1, 2]
    assert client.get("/health").json()["problem"] is None


def test_a_replica_that_starts_later_reads_the_files_as_they_are_then(run, tmp_path):
    (allow := tmp_path / "allow.txt").write_text(SOLD[0])
    job = ServingJob(Location.parse(run), ScoreSettings(allow=str(allow)))
    job = replace(job, rules=job.read_inputs().rules)
    allow.write_text(SOLD[1])
    assert listed_by(LiveModel(job), items=[]) == [SOLD[1]]
    allow.write_text("")
    (live := LiveModel(job)).refresh()
    assert listed_by(live, items=[]) == [SOLD[0]] and "is empty" in live.problem


def listed_by(live, **body):
    return [entry["item"] for entry in live.answer([RequestBody(**body)])[0]["items"]]


def test_a_requests_rules_hold_beside_the_servers_and_for_items_with_no_events(model, run):
    rules = Rules(deny=IdTable.of(pl.Series(UNSOLD[:1])), boost="price", boost_strength=5)
    live = LiveModel(ServingJob(Location.parse(run), ScoreSettings(k=5, keep_seen=True), rules))
    assert set(listed_by(live, items=CARTS[0], allow=[*UNSOLD[:2], SOLD[20]])) == {UNSOLD[1], SOLD[20]}
    assert listed_by(live, items=CARTS[0], where="price < 0", new_slots=2) == []
    assert len(listed_by(live, items=CARTS[0], max_per={"brand": 10**19})) == 5
    assert CARTS[0][0] not in listed_by(live, items=CARTS[0], list="similar")
    for cart in (CARTS[0], []):
        plain = model.recommend([cart], 5, keep_seen=True)["item"].to_list()
        assert listed_by(live, items=cart, boost="price", boost_strength=-5) == plain != listed_by(live, items=cart)


def test_python_binds_rows_as_the_command_does(model):
    carts = pl.DataFrame({"query": ["c1", "c2"], "user": ["u1", "u2"], "item": SOLD[:2]})
    homes = pl.DataFrame({"user": ["u2", "u9", "u1"], "store": ["B", "B", "A"]})
    stock = pl.DataFrame({"store": ["A", "B"], "item": SOLD[5:7]})
    assert model.recommend(carts, users=homes, allow=stock)["query", "item"].rows() == [
        ("c1", SOLD[5]),
        ("c2", SOLD[6]),
    ]
    first, second = model.similar_items(SOLD[:1], 2)["item"]
    assert model.similar_items(SOLD[:1], 1, deny={SOLD[0]: [first]})["item"].to_list() == [second]
    with pytest.raises(distrec.InputError, match="No query of the deny table"):
        model.recommend(users=["u1"], deny=pl.DataFrame({"query": ["u1"], "item": [first]}))
    with pytest.raises(distrec.InputError, match="nothing says which store"):
        model.recommend(CARTS, allow=stock)


def test_a_newer_catalogs_true_and_false_are_read_as_the_first_ones_were(tmp_path):
    TABLE.with_columns(stocked=pl.col("item").is_in(SOLD[:3])).write_csv(items := tmp_path / "items.csv")
    distrec.fit(LOG, items=items, model="atem", epochs=1, out=tmp_path / "run")
    assert set(distrec.load(tmp_path / "run", items=items).recommend([[]], where="stocked")["item"]) == set(SOLD[:3])


def test_rules_cost_only_what_they_take_even_of_an_item_that_the_evaluated_model_lacks(tmp_path):
    launches = LOG.filter(pl.col("time") > pl.col("time").quantile(0.93)).unique("basket", maintain_order=True)
    log, settings = pl.concat([LOG, launches.with_columns(item=pl.lit("late"))]), QUICK | {"customers.cuts": 3}
    distrec.fit(log, settings=settings, out=tmp_path / "run")

    def reported(rule, text):
        (file := tmp_path / "ids.csv").write_text(text)
        return distrec.report(tmp_path / "run", settings={f"score.{rule}": str(file), "evaluate.baselines": ""}).results

    def cost(results):
        recalls = results["customers"]["next"]["metrics"]
        return recalls["atem-mix"]["recall@50"] - recalls["atem-mix, with the rules"]["recall@50"]

    assert cost(reported("deny", "item\nlate")) == 0 < cost(reported("deny", f"item\n{SOLD[0]}"))
    keyed = reported("allow", "user,item\n" + "".join(f"u{n},late\n" for n in range(0, 240, 2)))
    assert cost(keyed) > 0.2 and "rows by user bind 0% of these cases" in " ".join(keyed["notes"])
    assert "cost is not measured" in " ".join(reported("allow", "item\nlate")["notes"])
    evaluated = distrec.fit(log, settings=settings, out=tmp_path / "run", final=False)  # it is trained already
    for kind in ("new", "again"):
        assert len(evaluated.recommend([SOLD[:1]] * 240, 1, users=[f"u{n}" for n in range(240)], list=kind)) == 240
    later = LOG.tail(200).with_columns(pl.col("time") + (LOG["time"].max() - LOG["time"].min()))
    table = distrec.evaluate(tmp_path / "run", later, list="next", settings={"score.allow": str(tmp_path / "ids.csv")})
    assert dict(table["model", "recall@20"].rows())["atem-mix, with the rules"] == 0


def test_customers_get_the_new_items_of_their_own_aisle(model):
    users = LOG["user"].unique().sort()
    lists = model.recommend(users=users.to_list(), k=1, allow=UNSOLD)
    is_own = [group_of(each) == int(user[1:]) % GROUPS for user, each in zip(users, lists["item"], strict=True)]
    assert np.mean(is_own) > 0.75  # chance is a twelfth, and a fifth of the baskets are from any aisle
    shop, codes = model._bundle.store.customers, model._bundle.vocabulary.encode
    assert (shop.categories[codes(pl.Series(UNSOLD)), 0] == shop.categories[codes(pl.Series(SOLD[::SIZE])), 0]).all()


def test_new_slots_are_evaluated(run):
    table = distrec.evaluate(run, list="new", settings={"score.new_slots": 2})
    assert "atem-mix, with the rules" in table["model"]


def test_recommend_prints_the_catalogs_names(run, quick_cli):
    assert "Product no. g0-" in quick_cli("recommend", run, item(0, 2)).stdout


def test_similar_items_are_of_the_same_group_and_a_new_one_has_them_by_its_content(model):
    lists = model.similar_items([item(2, 3), item(4, 50)], k=5)
    assert [group_of(each) for each in lists["item"]] == [2] * 5 + [4] * 5
    assert lists["query"].unique(maintain_order=True).to_list() == [item(2, 3), item(4, 50)]
    assert len(model.similar_items([item(2, 3)], k=999)) == len(SOLD) - 1


def test_an_item_in_most_baskets_is_no_ones_particular_complement():
    log = grouped_log(rows=1500)
    model = distrec.fit(
        pl.concat(
            [
                log,
                log.unique("basket", maintain_order=True)
                .filter(pl.int_range(pl.len()) % 9 > 0)
                .with_columns(item=pl.lit("bananas")),
            ]
        ),
        settings=QUICK | {"train.epochs": 5, "data.max_basket_share": 1},
    )
    asked = [[item(group, 5)] for group in range(GROUPS)]
    usual, together = (model.recommend(asked, 50, list=kind, variety=0) for kind in (None, "together"))
    both = usual.join(together, on=["query", "item"]).with_columns(loss=pl.col("score") - pl.col("score_right"))
    assert both.filter(item="bananas")["loss"].min() > 2 > 1 > both.filter(pl.col("item") != "bananas")["loss"].max()
    heads = together.filter(pl.col("rank") <= 5)
    assert [each[:-3] for each in heads["item"]] == [f"g{group}" for group in heads["query"]]


def test_an_items_audience_is_those_whose_staple_it_is(model, run, quick_cli, tmp_path):
    quick_cli("audience", run, item(2, 0), item(5, 1), "-k", 10, "--out", tmp_path / "all")
    table = pl.read_parquet(tmp_path / "all/*.parquet")
    assert table.columns == ["item", "rank", "user", "score"]
    assert table["rank"].to_list() == [*range(1, 11)] * 2
    assert [int(user[1:]) % 24 for user in table["user"]] == [2] * 10 + [17] * 10
    pairs = model.score_pairs([*table["user"], "nobody", "u1"], [*table["item"], item(0, 0), "nothing"])
    assert pairs["score"][:20].to_list() == pytest.approx(table["score"].to_list(), abs=1e-4)
    assert pairs["score"][20:].is_null().all()
    assert table["score"].exp().mean() == pytest.approx(2 * 0.8, rel=0.2)  # in two weeks
    quick_cli("audience", run, item(2, 0), "--list", "new", "--out", tmp_path / "new")
    assert len(pl.read_parquet(tmp_path / "new/*.parquet")) == 230
    assert "does not know 'nothing'" in quick_cli("audience", run, "nothing", "--out", tmp_path / "x", status=2).stderr
