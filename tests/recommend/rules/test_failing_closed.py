"""A key that binds nothing, a comparison that can match nothing and a file that turns empty let no item through."""

import shutil
from dataclasses import replace

import polars as pl
import pytest
from fastapi.testclient import TestClient

import distrec
from distrec.data.reading.log import LogSettings
from distrec.recommend.rules.columns import where_mask
from distrec.runtime.location import Location
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.app import build_app
from distrec.serving.server.live import LiveModel, ServingJob
from tests.planted import basket_log, item
from tests.recommend.customers.shop import QUICK

CATALOG = pl.DataFrame(
    {
        "item": list("abcde"),
        "gone": [True, False, False, True, None],
        "sale": ["Y", "N", "N", "N", None],
        "tags": [["nuts"], ["milk", "nuts"], ["soy"], [], None],
        "few tags": ["nuts", "milk | Nuts", "soy", "walnuts", None],
        "size": ["1", "2", "it's", "x = 'y'", None],
        "price": [1.0, 2.0, 3.0, 4.0, 5.0],
    }
)
LOG = basket_log()
ITEMS = LOG["item"].unique().sort().to_list()


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        *(
            (f"gone {rest}", "bc")
            for rest in ("<> 'TRUE'", "!= 'true'", "= 'No'", "NOT IN ('True')", "<> 1", "= FALSE")
        ),
        ("'TRUE' <> GONE and price > 2", "c"),
        ("NOT gone", "bc"),
        ("sale <> 'yes'", "bcd"),
        *((where, "cd") for where in ("tags NOT IN ('nuts')", "tags <> 'nuts'", "NOT (tags = 'NUTS')")),
        ("tags IN ('soy', 'milk') OR (price = 1 AND tags = 'nuts')", "abc"),
        ("\"few tags\" <> 'nuts'", "cd"),
        ("\"few tags\" = 'milk'", "b"),
        ("tags <> 'recalled'", "abcd"),
        ("size NOT IN (1, 'it''s')", "bd"),
        ("size = 'x = ''y'''", "d"),
        ("item <> 'A'", "abcde"),
    ],
)
def test_a_comparison_means_what_it_says_of_flags_tags_and_text(where, kept):
    assert "".join(CATALOG["item"].filter(where_mask(CATALOG, where))) == kept


@pytest.mark.parametrize(
    "where",
    ["gone <> 'maybe'", "gone IS DISTINCT FROM 'TRUE'", "tags <> 'nut'", "price <> 'two'", "price NOT IN ('two')"],
)
def test_a_comparison_that_can_match_nothing_is_refused(where):
    with pytest.raises(distrec.InputError, match="--where"):
        where_mask(CATALOG, where)


def rules_of(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text)
    settings = ScoreSettings(**{name: str(folder / f"{name}.csv") for name in texts})
    return ScoreInputs.open(settings, LogSettings(), None, folder).rules


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"deny": ""}, "header `item` alone"),
        ({"deny": "\n \n"}, "is empty"),
        ({"allow": "item,qty\na,0\n"}, "nothing in stock"),
        ({"allow": "item,stock\na,plenty\n"}, "not a number"),
        ({"allow": "Store ID,item,qty\nnorth,a,1\nsouth,b,1\n"}, "--users"),
        ({"allow": "filiale,item\nnord,a\nwest,a\n"}, "by 'filiale'"),
        ({"deny": "store,item\nsouth,a\nnorth,a\n", "users": "user,store\n1,South\n2,north\n"}, "written 'south'"),
        ({"deny": "store,item\n17,a\n", "users": "user,store\n1,south\n"}, "Write them alike"),
    ],
)
def test_a_table_that_would_let_items_through_is_refused(tmp_path, files, message):
    with pytest.raises(distrec.InputError, match=message):
        rules_of(tmp_path, **files)


def test_a_store_is_the_same_with_spaces_or_with_its_accents_saved_apart(tmp_path):
    users = "user,store\n1, north \n2,Ko\u0308ln\n3,south\n4,west\n"
    table = rules_of(tmp_path, deny="store,item\nnorth,a\nK\xf6ln,a\nsouth ,a\n", users=users).deny
    assert table.binds(pl.DataFrame({"user": ["1", "2", "3", "4"]})).to_list() == [True, True, True, False]


@pytest.mark.parametrize(
    "column",
    ["qty 5 0 -1", "On_Hand 0.5 0.0 ", "in_stock TRUE false no", "availability in_stock out_of_stock sold_out"],
)
def test_only_what_is_in_stock_is_allowed_but_all_is_denied(tmp_path, column):
    text = "".join(f"{id_},{value}\n" for id_, value in zip(["item", *"abc"], column.split(" "), strict=True))
    rules = rules_of(tmp_path, allow=text, deny=text)
    assert (rules.allow.for_all.to_list(), rules.deny.for_all.to_list()) == (["a"], list("abc"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("closed") / "run"
    table = pl.DataFrame({"item": ITEMS, "price": [place % 10 for place in range(len(ITEMS))]})
    distrec.fit(LOG, items=table, settings=QUICK | {"train.epochs": 1, "catalog.features": "none"}, out=folder)
    return folder


@pytest.fixture(scope="module")
def store(run, cli, ray_address):
    """Its lists were scored under three rules, whose files are gone."""
    allow, deny, store = (run.with_name(name) for name in ("allow.txt", "deny.csv", "store"))
    allow.write_text("\n".join(ITEMS[:40])), deny.write_text(f"user,item\n,{ITEMS[1]}\nu1,{ITEMS[2]}\n")
    rules = "--allow", allow, "--deny", deny, "--where", "price > 0", "--address", ray_address, "--workers", 1
    cli("score", run, "--out", run / "lists", *rules)
    distrec.publish(run, store, settings={"evaluate.baselines": "", "publish.waive": "popularity,baselines"})
    allow.unlink(), deny.unlink()
    return store


def served(source, **settings):
    job = ServingJob(Location.parse(source), ScoreSettings(k=99, **{key: str(v) for key, v in settings.items()}))
    live = LiveModel(replace(job, rules=job.read_inputs().rules))

    async def answer(body):
        return live.answer([body])[0]

    return TestClient(build_app(live, answer)), live


def listed(response):
    assert response.status_code == 200, response.text
    return [entry["item"] for entry in response.json()["items"]]


def test_a_version_keeps_its_rules_and_they_hold_beside_later_ones(store, run, quick_cli, tmp_path):
    permitted, model = {each for place, each in enumerate(ITEMS[:40]) if place % 10} - {ITEMS[1]}, distrec.load(store)
    assert set(model.recommend([[]], 99)["item"]) == permitted
    assert set(model.recommend(users=["u1"], k=99, list="next")["item"]) == permitted - {ITEMS[2]}
    assert set(model.recommend([[]], 99, allow=ITEMS[30:], where="price < 3")["item"]) == set(ITEMS[31:33])
    assert len(distrec.load(run).recommend([[]], 99)) == len(ITEMS)
    assert "deny.csv by user; where price > 0" in quick_cli("recommend", store, item(0, 5)).stdout
    assert "kept out" in quick_cli("audience", store, ITEMS[1], "--out", tmp_path / "all", status=2).stderr
    quick_cli("audience", store, ITEMS[2], "-k", 9999, "--out", tmp_path / "all")
    assert set(LOG["user"]) - set(pl.read_parquet(tmp_path / "all/*.parquet")["user"]) == {"u1"}
    client, _ = served(store)
    assert set(listed(client.post("/recommend", json={"items": []}))) == permitted
    assert len(client.get("/health").json()["rules"]) == 3
    (restocked := run.with_name("allow.txt")).write_text(ITEMS[51])
    assert listed(served(store, allow=restocked)[0].post("/recommend", json={"items": []})) == [ITEMS[51]]
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("lasting-rules"))
    assert "lacks the rules" in quick_cli("publish", copy, "--to", tmp_path / "store", status=2).stderr


def test_rules_bind_a_published_list_and_outlast_a_file_that_turns_empty(store, tmp_path):
    whole = listed(served(store)[0].get("/users/u1"))
    (deny := tmp_path / "recalled.txt").write_text(whole[0])
    (stock := tmp_path / "stock.csv").write_text(
        f"store,item,qty\nsouth,{whole[1]},0\nnorth,{whole[1]},0\nsouth,{whole[2]},1\n,{whole[3]},1\n"
    )
    client, live = served(store, deny=deny)
    assert listed(client.get("/users/u1")) == whole[1:] and client.get("/users/u1").json()["items"][0]["rank"] == 1
    for text, is_sound, expected in (("", False, whole[1:]), ("item\n", True, whole)):
        deny.write_text(text), live.refresh(), live.refresh()
        assert (client.get("/health").json()["problem"] is None, listed(client.get("/users/u1"))) == (
            is_sound,
            expected,
        )
    for path in ("/users/u1?store=1", "/users/u1?deny=a", f"/items/{whole[0]}?where=a"):
        assert client.get(path).status_code == 400
    assert client.post("/recommend?store=1", json={"items": []}).status_code == 400

    client, _ = served(store, allow=stock)
    found = [listed(client.get(f"/users/u1{query}")) for query in ("?store=south", "?store=north", "")]
    assert found == [whole[2:4], whole[3:4], whole[3:4]]
    assert "written 'south'" in client.post("/recommend", json={"user": "u1", "store": "South"}).json()["error"]


def test_a_table_of_other_ids_than_the_logs_users_is_refused(run, quick_cli, tmp_path):
    (deny := tmp_path / "deny.csv").write_text(f"user,item\nann@example.com,{ITEMS[0]}\n")
    assert "binds no list" in quick_cli("score", run, "--out", tmp_path / "lists", "--deny", deny, status=2).stderr
