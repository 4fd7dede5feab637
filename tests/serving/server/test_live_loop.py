"""Live events, impressions and experiments, on replicas that share real stores."""

import hashlib
import os
import shutil
import socket
import time
from collections import Counter
from datetime import timedelta

import polars as pl
import pytest
from scipy.stats import chi2_contingency, chisquare

import distrec
from distrec.cli.main import main
from distrec.runtime.artifacts import remove_if_ours
from distrec.runtime.location import Location
from distrec.runtime.run_layout import UNLISTED
from distrec.runtime.store import Store
from distrec.serving import impressions
from distrec.serving.events import live
from distrec.serving.experiment import Split
from distrec.serving.places import Places
from distrec.workflows.config import Config
from distrec.workflows.experiment import read_experiment
from tests.planted import basket_log, item
from tests.s3 import free_port
from tests.servers import redis_server
from tests.serving.server.replica import Replica, publish

LOG = basket_log()
END, NAMES = LOG["time"].max(), sorted(set(LOG["user"]))
SECRET = "ann@example.com"


@pytest.fixture(scope="module")
def scored(planted_run, tmp_path_factory):
    run = shutil.copytree(planted_run, tmp_path_factory.mktemp("scored") / "run")
    assert main(["score", str(run), "--out", str(run / "lists"), "-k", "5"]) == 0
    return run


@pytest.fixture
def store(scored, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    publish(scored, tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture(params=["sqlite", "redis"])
def events(request):
    return {"serve__events": request.getfixturevalue("redis_url")} if request.param == "redis" else {}


def stored(replica):
    store = replica.model.events.store
    return sorted((event.user, event.item) for users in store.users() for event in store.of_users(users))


def test_every_replica_sees_an_event_at_once_and_a_repeat_counts_once(store, events):
    one, other = Replica(store, **events), Replica(store, **events)
    before = other.listed("/users/u1")
    assert other.get("/users/new customer").status_code == 404
    told = [
        {"user": "u1", "item": before[0]},
        {"user": "new customer", "item": item(2, 2), "basket": 7, "time": "2024-03-01T10:00:00+02:00", "quantity": 2},
        {"user": "u1", "item": before[1], "event": "view"},
        {"user": "guest", "item": before[1]},
    ]
    for _ in range(2):
        assert one.tell(*told).json() == {"accepted": 2, "skipped": 2}
        assert other.listed("/users/u1") == before[1:]
        assert before[0] not in other.listed(user="u1", k=999)
        answer = other.post("/recommend", json={"user": "new customer", "list": "again", "explain": True}).json()
        assert [(each["item"], each["reason"]) for each in answer["items"]] == [(item(2, 2), "in the only order")]
    frame = pl.DataFrame({"user": "new customer", "item": item(2, 2)})
    expected = distrec.load(store).recommend(users=["new customer"], k=5, events=frame)["item"].to_list()
    assert other.listed("/users/new customer") == expected
    assert other.listed(user="guest", list="again") == []
    one.tell({"user": "new customer", "item": item(2, 2), "event": "return", "quantity": 2})
    assert other.listed(user="new customer", list="again") == []


def test_a_bad_event_is_named_by_its_position_and_its_batch_is_not_stored(store):
    replica, good = Replica(store), {"user": "u1", "item": item(5, 5)}
    for bad in (
        *({"user": each} for each in (None, "", " ", 1.5, True, [], "x" * 5000, "4.72E+12")),
        *({"item": each} for each in (None, "", {})),
        *({"time": each} for each in ("yesterday", "03/04/2021", 5, 1e30, True, "")),
        *({"quantity": each} for each in ("2", 1e40, True)),
        {"event": "zap"},
        {"sku": "a"},
    ):
        response = replica.tell(good, good, good | bad)
        assert (response.status_code, response.json()["error"][:10]) == (400, "events[2]:"), bad
    assert "events[1] must be an object" in replica.tell(good, 3).json()["error"]
    for body in ({}, {"events": good}, [good], {"events": [good], "k": 1}, {"events": [good] * 10_001}):
        assert replica.post("/events", json=body).status_code == 400
    assert replica.tell().json() == {"accepted": 0, "skipped": 0}
    assert not (store / "serving").exists()


def test_what_a_version_has_absorbed_counts_once_and_is_dropped(store, events, tmp_path, monkeypatch):
    replica, soon = Replica(store, **events), END + timedelta(hours=1)
    replica.tell(
        {"user": "a", "item": item(1, 1), "time": (soon + timedelta(seconds=2)).isoformat()},
        {"user": "b", "item": item(1, 2)},
        {"user": "c", "item": item(1, 3), "time": soon.isoformat()},  # which the log then lacks
        {"user": "a", "item": item(1, 4), "time": (soon + timedelta(days=9)).isoformat()},
        {"user": "d", "item": item(1, 5)},
    )
    replica.health(), replica.health()
    assert len(stored(replica)) == 5
    later = {"user": ["a", "b", "u1"], "item": [item(1, 1), item(1, 2), item(1, 6)], "basket": ["x", "y", "z"]}
    later = pl.DataFrame(later | {"time": [soon, soon, soon + timedelta(days=2)]})
    distrec.fit(pl.concat([LOG, later], how="diagonal_relaxed"), model="popular", out=tmp_path / "later")
    publish(tmp_path / "later", store)
    for left in (5, 2):
        assert (replica.health()["problem"], len(stored(replica))) == (None, left)
        for user, orders in (("a", "bought in 1 of the last 2 orders"), ("b", "in the only order")):
            answer = replica.post("/recommend", json={"user": user, "list": "again", "explain": True}).json()
            assert {entry["reason"] for entry in answer["items"]} == {orders}
    assert stored(replica) == [("a", item(1, 4)), ("d", item(1, 5))]
    monkeypatch.setattr(live, "KEPT_DAYS", 0)
    (restarted := Replica(store, **events)).health(), restarted.health()
    assert stored(restarted) == []


def test_while_the_store_is_down_lists_come_from_the_published_history(store, tmp_path):
    port, options = free_port(), ("--requirepass", "hunter2", "--appendonly", "yes")
    replica = Replica(store, serve__events=f"redis://:hunter2@127.0.0.1:{port}")
    before = replica.listed("/users/u1")
    for is_first in (True, False):
        refusal, health = replica.tell({"user": "u1", "item": before[1]}), replica.health()
        assert (refusal.status_code, health["events"], "event store is down" in health["problem"]) == (
            503,
            "down",
            True,
        )
        assert replica.listed("/users/u1") == replica.listed(user="u1", k=5) == before
        with redis_server(tmp_path, *options, port=port):
            while replica.health()["problem"]:  # it reads its log
                time.sleep(0.01)
            assert not is_first or replica.tell({"user": "u1", "item": before[0]}).status_code == 200
            assert replica.listed("/users/u1") == before[1:]
    assert "hunter2" not in refusal.text + str(health) + "".join(each.read_text() for each in store.glob("serving/*"))


def test_a_store_that_hangs_is_asked_only_once(store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        replica = Replica(store, serve__events="none")
        place = Places(Location.parse(store)).events(f"redis://127.0.0.1:{silent.getsockname()[1]}")
        events = live.LiveEvents(place)
        assert [events.of_users(["u1"]) for _ in range(3)] == [[]] * 3 and "Timeout" in events.problem
        silent.accept()[0].close(), silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert "takes no events" in replica.tell().json()["error"]


def test_the_default_store_leaves_its_source_sound_and_removable(store, scored, tmp_path, bucket, monkeypatch):
    run, event = shutil.copytree(scored, tmp_path / "run"), {"user": "a", "item": item(1, 1)}
    version = store / Store.open(Location.parse(store)).live.path
    publish(scored, f"{bucket}/store")
    for source in (run, version, f"{bucket}/store"):
        assert Replica(source).tell(event).status_code == 200
        assert Replica(source).listed(user="a", list="again") == [item(1, 1)]
    assert Replica(store).listed(user="a", list="again") == [item(1, 1)]
    assert not (version / "serving").exists() and Store.open(Location.parse(store)).last_sound
    replica = Replica(run)
    replica.tell(event)
    assert remove_if_ours(Location.parse(run), UNLISTED) is None
    assert replica.tell(event | {"user": "b"}).status_code == 200 and stored(replica) == [("b", item(1, 1))]
    assert (run / "serving" / "events.sqlite").exists()

    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write anywhere
    assert Replica(scored).tell(event).status_code == 200 and not (scored / "serving").exists()
    assert "redis://" in Replica(scored, is_one_machine=False).tell(event).json()["error"]


def test_impressions_hold_what_each_answer_showed_and_wait_out_a_full_disk(store, tmp_path, monkeypatch):
    replica = Replica(store, serve__impressions=(folder := tmp_path / "shown"))
    answers = {
        ("u1", "users"): replica.get("/users/u1"),
        ("u2", "recommend"): replica.post("/recommend", json={"user": "u2", "k": 3}),
        ("7", "recommend"): replica.post("/recommend", json={"user": 7, "list": "again"}),
        (None, "rerank"): replica.post("/rerank", json={"items": [5, item(1, 1)], "user": "guest"}),
        (None, "together"): replica.get(f"/items/{item(1, 1)}"),
    }
    folder.write_text("nothing can be written under a file")
    replica.model.impressions.write()
    monkeypatch.setattr(impressions, "_MOST_ROWS", 1)
    assert replica.listed(user="u3") and (health := replica.health())["impressions_lost"] == 1
    assert "Impressions cannot be written" in health["problem"]
    folder.unlink(), replica.model.impressions.write()
    table = pl.read_parquet(folder)
    assert replica.health()["problem"] is None and (table["date"] == table["time"].dt.date()).all()
    assert table["request_id"].n_unique() == len(answers)
    for (user, route), response in answers.items():
        answer = response.json()
        entries = [(each["rank"], str(each["item"])) for each in answer.get("items", answer.get(route))]
        rows = table.filter(request_id=answer["request_id"], route=route)["user", "version", "arm", "rank", "item"]
        assert rows.rows() == [(user, answer["run"], None, *each) for each in entries or [(None, None)]]


def test_erasing_a_customer_leaves_no_byte_of_theirs_and_a_running_server_follows(store, tmp_path):
    def holders():
        files = [each for each in tmp_path.rglob("*") if each.is_file()]
        read = (
            pl.read_parquet(each).write_json().encode() if each.suffix == ".parquet" else each.read_bytes()
            for each in files
        )
        return {each.suffix for each, content in zip(files, read, strict=True) if SECRET.encode() in content}

    with redis_server(tmp_path, "--appendonly", "yes", "--aof-use-rdb-preamble", "no") as url:
        replicas = Replica(store, serve__impressions=tmp_path / "shown"), Replica(store, serve__events=url)
        for replica in replicas:
            for number in range(12):
                replica.tell(*({"user": user, "item": item(1, number)} for user in (*NAMES[:50], SECRET, "bob")))
            assert len(replica.listed(user=SECRET, list="again")) == len(replica.listed(user="bob", list="again")) == 12
        replicas[0].model.impressions.write()
        assert holders() >= {".parquet", ".aof", ".sqlite-wal"}
        assert Places(Location.parse(store)).erase([SECRET, "nobody"]) == {"events": 24, "impressions": 12}
        assert holders() == set()
        assert set(pl.read_parquet(tmp_path / "shown")["user"]) == {"bob"}
        for replica in replicas:
            assert [len(replica.listed(user=user, list="again")) for user in (SECRET, "bob")] == [0, 12]


def test_arms_follow_their_shares_by_the_documented_hash_and_two_experiments_are_independent():
    users, shares = [str(number) for number in range(20_000)], {"b": 0.5, "c": 0.4, "a": 0.1}
    one, other = (Split(name, shares, [], "").arms_of(users) for name in ("spring", "summer"))
    draws = [int(hashlib.sha256(f"spring:{user}".encode()).hexdigest()[:16], 16) / 2**64 for user in users]
    assert one == ["a" if draw < 0.1 else "b" if draw < 0.6 else "c" for draw in draws]
    assert (
        chisquare([one.count(arm) for arm in shares], [share * len(users) for share in shares.values()]).pvalue > 0.01
    )
    pairs = Counter(zip(one, other, strict=True))
    assert chi2_contingency([[pairs[a, b] for b in shares] for a in shares]).pvalue > 0.01


def test_a_names_accents_move_no_customer_however_an_editor_saved_them(tmp_path):
    def arms(name):
        (file := tmp_path / "test.toml").write_text(f'name = "{name}"\narms.a.share = 50\narms.b.share = 50', "utf-8")
        config = Config.read(None, {"score.experiment": str(file)})
        return read_experiment(config, Location.parse(tmp_path)).split.arms_of(map(str, range(50)))

    assert arms("\xe9t\xe9") == arms("e\u0301te\u0301") != arms("ete")


def test_each_arm_has_its_own_lists_and_the_same_in_batch_and_over_http(store, quick_cli, tmp_path):
    run = shutil.copytree(store / Store.open(Location.parse(store)).live.path, tmp_path / "run")
    distrec.fit(LOG, model="item-knn", out=tmp_path / "old")
    old = publish(tmp_path / "old", store).name
    publish(run, store)
    (recalled := tmp_path / "recalled.txt").write_text(item(0, 1))
    (allowed := tmp_path / "allowed.txt").write_text("\n".join(item(group, 1) for group in range(8)))
    (file := tmp_path / "test.toml").write_text(
        f'name = "spring"\n[arms]\nusual = {{share = 30}}\nnone = {{share = 10, list = "none"}}\n'
        f'old = {{share = 20, version = "{old}"}}\ncounting = {{share = 20, baseline = "own-top", list = "next"}}\n'
        f'few = {{share = 20, allow = "{allowed}"}}\n',
        encoding="utf-8-sig",
    )
    settings = {"score__experiment": file, "score__deny": recalled, "score__k": 5}
    replicas = [Replica(store, **settings)]  # on lists that were scored with no experiment
    (tmp_path / "nightly.toml").write_text(f'[publish]\nto = "{store}"')
    command = "score", run, "--experiment", file, "--deny", recalled, "-k", 5, "--out", run / "lists"
    command += "--config", tmp_path / "nightly.toml"
    assert "arms.pq" in quick_cli(*command, "--overwrite").stdout
    assert "Already scored" in quick_cli(*command).stdout
    lists, arms = (
        pl.read_parquet(run / "lists/*.parquet"),
        dict(pl.read_parquet(run / "lists/arms.pq")["user", "arm"].rows()),
    )
    assert sorted(arms) == NAMES and set(arms.values()) == {"usual", "none", "old", "counting", "few"}
    assert dict(lists["query", "arm"].rows()) == {user: arm for user, arm in arms.items() if arm != "none"}

    usual = distrec.load(run)
    references = {
        "usual": (usual, {}),
        "old": (distrec.load(tmp_path / "old"), {}),
        "counting": (distrec.fit(LOG, model="own-top"), {"list": "next"}),
        "few": (usual, {"allow": allowed.read_text().split()}),
    }
    replicas.append(Replica(run, publish__to=store, serve__impressions=tmp_path / "shown", **settings))
    for arm in set(arms.values()):
        for user in [user for user in NAMES if arms[user] == arm][:3]:
            model, options = references.get(arm, (None, None))
            expected = (
                model.recommend(users=[user], k=5, deny=[item(0, 1)], **options)["item"].to_list() if model else []
            )
            assert lists.filter(query=user)["item"].to_list() == expected
            for replica in replicas:
                assert replica.listed(user=f" {user}") == expected
                assert replica.listed(f"/users/{user}")[:4] == expected[:4]
                assert replica.get(f"/users/{user}").json()["arm"] == arm
    held_out, page = next(user for user in NAMES if arms[user] == "none"), ["NEW", item(3, 3), item(0, 1), item(0, 2)]
    answer = replica.post("/rerank", json={"user": held_out, "items": page}).json()
    assert ([each["item"] for each in answer["items"]], answer["arm"]) == ([*page[:2], page[3]], "none")
    assert replica.post("/recommend", json={"items": []}).json()["arm"] is None
    replica.model.impressions.write()
    assert set(pl.read_parquet(tmp_path / "shown")["user", "arm"].drop_nulls().rows()) < set(arms.items())

    user = next(user for user in NAMES if arms[user] == "old")
    recalled.write_text(first := replica.listed(user=user)[0])
    assert replica.health()["problem"] is replica.health()["problem"] is None
    assert first not in replica.listed(user=user)
    quick_cli("export-lists", run, "--wide", "--out", tmp_path / "lists.csv")
    assert pl.read_csv(tmp_path / "lists.csv")["query", "arm"].equals(lists.filter(rank=1)["query", "arm"])


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ("a = {share = 1}", "2 to 20 arms"),
        ("a = {share = 0.5}\nb = {share = 0.4}", "add up to 0.9"),
        ("a = {share = 0}\nb = {share = 1}", "arms.a.share"),
        ("a = {share = 0.5}\nb = {share = 0.5, basline = 'own-top'}", "Did you mean baseline"),
        ("a = {share = 0.5}\nb = {share = 0.5, baseline = 'ease'}", "one of recent-popular"),
        ("a = {share = 0.5}\nb = {share = 0.5, version = '20200101T000000Z-00000000'}", "has no version"),
        ("a = {share = 0.5}\nb = {share = 0.5, list = 'none', k = 3}", "nothing but its share"),
        ("a = {share = 0.5}\nb = {share = 0.5, where = 'price > 1'}", "reads the catalog"),
    ],
)
def test_a_bad_experiment_is_refused_before_any_work(store, quick_cli, tmp_path, arms, message):
    (file := tmp_path / "test.toml").write_text(f'name = "x"\n[arms]\n{arms}')
    assert message in quick_cli("score", store, "--experiment", file, "--out", tmp_path / "lists", status=2).stderr
    assert message in quick_cli("serve", store, "--experiment", file, "--port", free_port(), status=2).stderr
    assert not (tmp_path / "lists").exists()
