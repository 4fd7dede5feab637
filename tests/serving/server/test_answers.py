"""What a replica does, with no Ray."""

import json
import shutil
import socket
import sys

import polars as pl
import pytest

import distrec
from distrec.data.reading.id_tables import IdTable
from distrec.recommend.bundle import bundle_manifest
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts.manifest import entry_for
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.body import MAX_IDS, RequestBody
from distrec.serving.server.live import LiveModel, ServingJob
from tests.planted import basket_log, item, item_vectors, two_taste_log

BASKETS = [[item(0, 1), item(0, 2)], [item(3, 0), "NEW"], ["NEW"], [], [item(5, 5)] * 3]


def live(run, allow=None, deny=None, **settings):
    return LiveModel(
        ServingJob(
            Location.parse(run),
            ScoreSettings(**settings),
            Rules(*(ids if ids is None else IdTable.of(ids) for ids in (allow, deny))),
        )
    )


def assert_same_list(answer, expected):
    assert answer["items"] == [
        row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in expected.drop("query").to_dicts()
    ]


@pytest.mark.parametrize("settings", [{}, {"keep_seen": True}, {"novelty": 0.3}])
def test_each_request_of_a_batch_gets_the_list_that_it_would_get_alone(planted_run, settings):
    lengths = [3, None, 500, 3, 1]
    questions = [RequestBody(items=basket, k=k) for basket, k in zip(BASKETS, lengths, strict=True)]
    answers = live(planted_run, k=7, **settings).answer(questions)
    model = distrec.load(planted_run)
    for basket, k, answer in zip(BASKETS, lengths, answers, strict=True):
        assert_same_list(answer, model.recommend([basket], k or 7, **settings))
    assert [answer["unknown"] for answer in answers] == [[], ["NEW"], ["NEW"], [], []]


@pytest.mark.parametrize("keep_seen", [False, True])
def test_a_requests_deny_list_adds_to_the_servers_filters_and_touches_no_other_request(planted_run, keep_seen):
    allowed = [item(0, number) for number in range(6)]
    model = live(planted_run, pl.Series(allowed), pl.Series([allowed[5]]), keep_seen=keep_seen)
    answers = model.answer([RequestBody(items=allowed[:1], deny=[allowed[1], "NEW"]), RequestBody(items=allowed[:1])])
    own = allowed[:keep_seen]
    assert [sorted(row["item"] for row in answer["items"]) for answer in answers] == [
        own + allowed[2:5],
        own + allowed[1:5],
    ]


def test_a_history_gets_the_same_list_beside_a_longer_one_and_its_newest_item_counts(tmp_path):
    item_vectors().write_parquet(tmp_path / "vectors.parquet")
    distrec.fit(two_taste_log(60), epochs=1, vectors=tmp_path / "vectors.parquet", out=tmp_path / "run")
    model, history = live(tmp_path / "run", keep_seen=True), [item(0, 1), item(4, 1)]
    histories = [history, history * 1500, [item(0, 1), item(2, 1)]]
    together, _, other_ending = model.answer([RequestBody(items=items) for items in histories])
    assert_same_list(together, distrec.load(tmp_path / "run").recommend([history], 20, keep_seen=True))
    assert other_ending["items"] != together["items"]


def test_integer_ids_stay_exact_and_match_as_text(tmp_path):
    first = 2**53 + 1
    log = basket_log(200).with_columns(pl.col("item").rank("dense").cast(pl.Int64) + first - 1)
    expected = distrec.fit(log, model="item-knn", out=tmp_path / "run").recommend([[first]], 20)
    bodies = [f'{{"items": [{id_}]}}'.encode() for id_ in (first, f'"{first}"', f'"0{first}"', 10**30)]
    as_number, as_text, padded, huge = live(tmp_path / "run").answer([RequestBody.parse(body) for body in bodies])
    assert_same_list(as_number, expected)
    assert as_text == as_number
    assert (padded["unknown"], huge["unknown"]) == ([f"0{first}"], [10**30])


def test_a_model_that_cannot_be_loaded_leaves_the_old_one_answering_until_it_is_mended(planted_run, tmp_path):
    run = shutil.copytree(planted_run, tmp_path / "run")
    model, questions = live(run), [RequestBody(items=BASKETS[0])]
    before = model.answer(questions)

    distrec.fit(basket_log(200), model="item-knn", out=run, overwrite=True)
    weights = run / "final" / "weights.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    model.refresh()
    assert model.answer(questions) == before
    assert "weights.safetensors is missing or damaged" in model.health()["problem"]

    weights.write_bytes(whole)
    model.refresh()
    assert_same_list(model.answer(questions)[0], distrec.load(run).recommend(BASKETS[:1], 20))
    assert model.health()["problem"] is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "must be a JSON object"),
        (b"items=milk", "must be a JSON object"),
        (b'["milk"]', "must be a JSON object"),
        ('{"items": ["crème"]}'.encode("latin-1"), "in UTF-8"),
        (b'{"items": ["milk"', "EOF while parsing"),
        (b"{}", "items must be a list"),
        (b'{"items": "milk"}', "items must be a list"),
        (b'{"items": [], "deny": "milk"}', "deny must be a list"),
        (b'{"items": [], "list": "again"}', "Give a user"),
        (b'{"user": 1, "list": "similar"}', "is an item's"),
        (b'{"items": [], "boost_strength": 2}', "Give boost too"),
        (b'{"item": ["milk"]}', "Unknown field item. Did you mean items?"),
        *(
            (b'{"items": ["milk", %s]}' % id_, r"items\[1\] is not an item id")
            for id_ in (b"7.0", b"null", b"true", b"[]")
        ),
        *((b'{"items": [], "k": %s}' % k, "from 1 to 10,000") for k in (b"0", b"10001", b"2.5", b'"3"', b"true")),
        pytest.param(json.dumps({"items": ["a"] * (MAX_IDS + 1)}).encode(), "more than 10,000 ids", id="long"),
    ],
)
def test_a_bad_body_is_told_what_is_wrong(body, message):
    with pytest.raises(distrec.InputError, match=message):
        RequestBody.parse(body)


def test_an_answers_model_tells_apart_weights_that_the_same_settings_gave(planted_run, tmp_path):
    run = shutil.copytree(planted_run, tmp_path / "run")
    before, manifest = live(run).health()["model"], bundle_manifest(Location.parse(run / "final"))
    assert before == live(planted_run).health()["model"]
    weights = run / "final" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0?")
    manifest["files"][weights.name] = entry_for(Location.parse(weights))
    manifest.write()
    assert live(run).health()["model"] != before


def test_a_body_saved_on_windows_is_read():
    assert RequestBody.parse('{"items":\r\n["crème"]}'.encode("utf-8-sig")).items == ["crème"]


def test_what_cannot_be_served_is_refused_before_ray_starts(quick_cli, planted_run, tmp_path):
    def refusal(*arguments):
        return quick_cli("serve", *arguments, status=2).stderr

    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as another_server:
        port = another_server.getsockname()[1]
        assert "Change --host or --port" in refusal(planted_run, "--port", port)
    assert "DISTREC_TOKEN" in refusal(tmp_path, "--port", port, "--host", "0.0.0.0")  # with no model, it cannot listen
    assert "from 1 to 65535" in refusal(planted_run, "--port", 80000)
    assert "no trained model" in refusal(tmp_path, "--port", port)
    for allowed, message in (("", "is empty"), ("unsold\n", "leave no item")):
        (tmp_path / "allow.txt").write_text(allowed)
        assert message in refusal(planted_run, "--port", port, "--allow", tmp_path / "allow.txt")


def test_without_the_extra_it_says_what_to_install(quick_cli, planted_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert 'pip install ".[serve]"' in quick_cli("serve", planted_run, status=2).stderr
