"""One real server, through its life: the tests share it, and the last one stops it."""

import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import polars as pl
import psutil
import pytest
import requests

import distrec
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from distrec.serving.server.body import MAX_BODY_BYTES, MAX_IDS
from tests.forking import descendants
from tests.planted import basket_log, item
from tests.serving.server.server import running_server

BASKETS = [[item(group, 1), item(group, 2)] for group in range(7)] + [["NEW"]]
TOKEN = "a-secret-of-the-shop"
DENIED = item(0, 3)
K, SECONDS = 5, 120


def publish(run, store):
    Store.open(Location.parse(store)).add(Snapshot.of(Location.parse(run)), keep=2)


@pytest.fixture(scope="module")
def store(tmp_path_factory, planted_run):
    folder = tmp_path_factory.mktemp("serving") / "store"
    publish(planted_run, folder)
    return folder


@pytest.fixture(scope="module")
def server(store, python):
    deny = store.with_name("deny.txt")
    deny.write_text(DENIED)
    options = "-k", K, "--deny", deny, "--impressions", store.with_name("shown")
    with running_server(store, *options, python=python, DISTREC_TOKEN=TOKEN) as process_and_port:
        yield process_and_port


@pytest.fixture
def send(server):
    def send(method="POST", path="/recommend", token=TOKEN, **body):
        body["headers"] = {"Authorization": f"Bearer {token}"}
        return requests.request(method, f"http://127.0.0.1:{server[1]}{path}", timeout=SECONDS, **body)

    return send


def listed(response):
    assert response.status_code == 200, response.text
    return [row["item"] for row in response.json()["items"]]


def lists_of(run):
    table = distrec.load(run).recommend(BASKETS, K, deny=[DENIED])
    return table.group_by("query", maintain_order=True).agg("item")["item"].to_list()


def listeners(process, port):
    return [
        (child, found.laddr.ip)
        for child in descendants(process)
        for found in child.net_connections()
        if found.laddr.port == port and found.status == psutil.CONN_LISTEN
    ]


def half_a_request(port):
    connection = socket.create_connection(("127.0.0.1", port), SECONDS)
    headers = f"Host: shop\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 13"
    connection.sendall(f'POST /recommend HTTP/1.1\r\n{headers}\r\n\r\n{{"items":'.encode())
    return connection


def wait_for_port(port, is_open):
    deadline = time.monotonic() + SECONDS
    while True:
        with socket.socket() as probe:
            if (probe.connect_ex(("127.0.0.1", port)) == 0) == is_open:
                return
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_it_listens_on_this_machine_only(server):
    assert [address for _, address in listeners(*server)] == ["127.0.0.1"]


def test_every_route_but_health_wants_the_token(send):
    for path in ("/recommend", "/rerank", "/events", "/users/u1", "/items/g0-00", "/metrics", "/openapi.json"):
        assert [send("GET", path, token=wrong).status_code for wrong in ("", TOKEN[:-1], "clé")] == [401] * 3
    assert send("GET", "/health", token="").status_code == 200


def test_requests_at_once_are_batched_and_each_gets_its_own_list(send, planted_run):
    with ThreadPoolExecutor(32) as clients:
        responses = list(clients.map(lambda basket: send(json={"items": basket}), BASKETS * 16))
    assert [listed(response) for response in responses] == lists_of(planted_run) * 16
    health = send("GET", "/health").json()
    assert health["batches"] < health["requests"] == len(responses)


def test_bad_requests_are_told_why_and_the_largest_good_one_is_answered(send):
    too_large = b" " * (MAX_BODY_BYTES + 1)
    for response, status, message in (
        (send(json={"basket": ["milk"]}), 400, "Unknown field basket"),
        (send(data=too_large), 413, "larger than 1,048,576 bytes"),
        (send(data=iter([too_large])), 413, "larger than 1,048,576 bytes"),  # in chunks, with no stated length
        (send("GET"), 405, "takes POST"),
        (send(path="/recommendations"), 404, "POST /recommend"),
    ):
        assert (response.status_code, message in response.json()["error"]) == (status, True), response.text
    assert len(listed(send(json={"items": [item(0, 1)] * MAX_IDS}))) == K


def test_stalled_bodies_keep_no_other_request_waiting(server, send):
    with ExitStack() as stack:
        stalled = [stack.enter_context(half_a_request(server[1])) for _ in range(140)]
        assert len(listed(send(json={"items": BASKETS[0]}))) == K
        stalled[0].sendall(b" []}")  # had the answer above waited for room, this one would have timed out
        assert stalled[0].recv(12) == b"HTTP/1.1 200"


def test_a_newly_published_model_takes_over_and_no_request_is_dropped(send, store, planted_run, tmp_path):
    distrec.fit(basket_log(200, seed=1), model="item-knn", out=tmp_path / "new")
    old, new = lists_of(planted_run)[0], lists_of(tmp_path / "new")[0]
    assert old != new
    all_are_asking, deadline = (
        threading.Barrier(4, lambda: publish(tmp_path / "new", store)),
        time.monotonic() + SECONDS,
    )

    def ask_until_it_changes(_):
        answers = [listed(send(json={"items": BASKETS[0]}))]
        all_are_asking.wait(SECONDS)
        while answers.count(new) < 5 and time.monotonic() < deadline:
            answers.append(listed(send(json={"items": BASKETS[0]})))
        return [answer for answer, _ in itertools.groupby(answers)]

    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(ask_until_it_changes, range(4))) == [[old, new]] * 4


def test_a_killed_replica_is_replaced_on_the_same_port_and_has_lost_no_event(server, send):
    ((replica, _),) = listeners(*server)
    assert send(path="/events", json={"events": [{"user": "newcomer", "item": item(1, 1)}]}).status_code == 200
    replica.kill()
    psutil.wait_procs([replica], SECONDS)
    wait_for_port(server[1], is_open=True)
    assert listed(send(json={"user": "newcomer", "list": "again"})) == [item(1, 1)]


def test_stopping_it_finishes_the_requests_under_way_and_ends_every_process(server, send, store):
    process, port = server
    started = descendants(process)
    with half_a_request(port) as under_way:
        last = send(json={"items": []}).json()["request_id"]  # by now the earlier connection has been read
        process.terminate()
        wait_for_port(port, is_open=False)
        under_way.sendall(b" []}")
        assert under_way.recv(12) == b"HTTP/1.1 200"
    output = process.communicate(timeout=SECONDS)[0]
    assert (process.returncode, output.splitlines()[-1]) == (0, "Stopped."), output
    assert TOKEN not in output
    shown = pl.read_parquet(store.with_name("shown")).sort("time")["request_id"]
    assert (shown[-2 * K :].n_unique(), shown[-2 * K]) == (2, last)
    assert psutil.wait_procs(started, timeout=10)[1] == []
