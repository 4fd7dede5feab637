"""Lists in PostgreSQL, SQLite, Redis and Delta, as a site reads them."""

import json
import signal
import subprocess
from datetime import date

import polars as pl
import pytest

from distrec.runtime.errors import InputError
from distrec.serving.batch.destinations import destination_at
from distrec.serving.batch.export import parts_in
from tests import ROOT
from tests.planted import basket_log
from tests.s3 import free_port
from tests.servers import redis_server, sql
from tests.serving.batch.test_export import store_lists
from tests.warehouses import DESTINATIONS, destination, lists_in
from tests.workflows.publishing.runs import files_in, pointer, trained

HOSTILE = ["'); DROP TABLE distrec_lists; --", 'a "b"\n\\', "*", "{x}:[a-z]?", "007", "é%s$1"]
# Exports lists, and is killed once the first part has been sent.
KILLED = """
import os, signal, sys
from distrec.cli.main import main
from distrec.workflows import export

def parts_in(lists, columns=None, whole=export.parts_in):
    for number, part in enumerate(whole(lists, columns)):
        if number == 2 and not columns:
            os.kill(os.getpid(), signal.SIGKILL)
        yield part

export.parts_in = parts_in
main(sys.argv[1:])
"""


@pytest.fixture(params=DESTINATIONS)
def uri(request, tmp_path):
    return destination(request.param, request, tmp_path)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("runs"), basket_log()
    return [trained(folder / f"2024-01-0{day}", log.head(5000 + day), lists=20 + day) for day in (1, 2)]


def test_a_reader_gets_the_old_lists_until_all_the_new_ones_are_there(quick_cli, python, uri, tmp_path, monkeypatch):
    old, new = dict.fromkeys(HOSTILE, HOSTILE), {"a": ["1"], "b": ["2", "3"], "c": ["4"]}
    store_lists(tmp_path / "old", old)
    store_lists(tmp_path / "new", new)
    quick_cli("export-lists", tmp_path / "old", "--out", uri)
    assert lists_in(uri)[0] == old

    (script := tmp_path / "killed.py").write_text(KILLED)
    done = subprocess.run([python, script, "export-lists", tmp_path / "new", "--out", uri], cwd=ROOT)
    assert done.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL) and lists_in(uri)[0] == old

    seen = []

    def watched(lists, columns=None):
        for part in parts_in(lists, columns):
            yield part
            seen.append(lists_in(uri)[0])

    monkeypatch.setattr("distrec.workflows.export.parts_in", watched)
    quick_cli("export-lists", tmp_path / "new", "--out", uri)
    assert seen == [old] * 3 and lists_in(uri)[0] == new
    assert destination_at(uri).erase(["b", *HOSTILE]) == 1 and lists_in(uri)[0] == {"a": ["1"], "c": ["4"]}


def test_publishing_exports_last_and_a_rollback_follows(quick_cli, runs, uri, tmp_path):
    store, expected = tmp_path / "store", []
    for day, run in enumerate(runs, 1):
        waived = "--set=publish.waive=live,popularity,baselines", "--set=evaluate.baselines="
        quick_cli("publish", run, "--to", store, "--export", uri, *waived)
        lists = pl.read_parquet(run / "lists" / "*.parquet").cast({"query": pl.String})
        items = dict(lists.group_by("query").agg("item").rows())
        expected.append((items, {(pointer(store)["live"].removeprefix("versions/"), str(date(2024, 1, day)))}))
        assert lists_in(uri) == expected[-1]
    assert not [name for name, content in files_in(store).items() if b"s3cr" in content]
    if "s3cr" in uri:
        assert "password" in quick_cli("rollback", store, status=2).stderr and len(pointer(store)["history"]) == 2
    quick_cli("rollback", store, *["--export", uri] * ("s3cr" in uri))
    assert lists_in(uri) == expected[0]


def test_a_server_that_is_down_stops_a_night_before_its_work(quick_cli, planted_csv, runs, tmp_path):
    for scheme in "postgresql", "redis":
        down = f"{scheme}://shop:s3cret@127.0.0.1:{free_port()}/0"
        night = "nightly", f"--set=job.logs={planted_csv}", f"--set=job.out={tmp_path}/runs", "--to", tmp_path / "store"
        for command in (*night, "--export"), ("export-lists", runs[0], "--out"):
            said = quick_cli(*command, down, status=2).stderr
            assert "refused" in said and "s3cret" not in said
    assert "cannot be lists.csv" in quick_cli(*night, "--export", "lists.csv", status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_what_distrec_did_not_write_is_left_alone(quick_cli, runs, postgres_url, redis_url, tmp_path):
    import redis

    orders, sqlite = pl.DataFrame({"item": [1]}), f"sqlite:///{tmp_path}/shop.db"
    orders.write_delta(tmp_path / "orders")
    (tmp_path / "mine.delta").mkdir()
    (tmp_path / "mine.delta" / "notes.txt").touch()
    (client := redis.Redis.from_url(redis_url)).hset("orders", "1", "milk")
    for each in postgres_url, sqlite:
        sql(each, "CREATE TABLE orders (item int)", "INSERT INTO orders VALUES (1)")
    named = (f"{each}?table=orders" for each in (postgres_url, sqlite, redis_url))
    for place in *named, tmp_path / "orders", tmp_path / "mine.delta":
        assert "did not write" in quick_cli("export-lists", runs[0], "--out", place, "--overwrite", status=2).stderr
    assert sql(postgres_url, "SELECT * FROM orders") == sql(sqlite, "SELECT * FROM orders") == [(1,)]
    assert client.keys() == [b"orders"] and pl.read_delta(str(tmp_path / "orders")).equals(orders)


def test_a_table_keeps_its_views_and_exact_integers_and_gains_new_columns(postgres_url):
    sql(postgres_url, 'CREATE SCHEMA "Web"')
    place, table = destination_at(f'{postgres_url}?table=Web.my"lists'), '"Web"."my""lists"'
    rows = pl.DataFrame({"query": [2**53 + 1], "rank": 1, "item": 7, "version": "v", "date": date(2024, 1, 1)})
    place.replace(iter([rows]))
    sql(postgres_url, f"CREATE VIEW site AS SELECT query, item FROM {table}")
    place.replace(iter([rows.with_columns(item=8, arm=pl.lit("b"))]))
    for unfit in rows.with_columns(item=pl.lit("007")), rows.with_columns(version=pl.lit("\0")):
        with pytest.raises(InputError, match=r"item as bigint|0x00"):
            place.replace(iter([unfit]))
    assert sql(postgres_url, f"SELECT query, item, arm FROM site NATURAL JOIN {table}") == [(2**53 + 1, 8, "b")]


def test_a_full_redis_keeps_its_lists_and_no_draft(quick_cli, tmp_path):
    import redis

    store_lists(tmp_path / "small", {"a": ["1"]})
    store_lists(tmp_path / "large", {str(query): ["x" * 4000] * 500 for query in range(4)})
    with redis_server(tmp_path, "--maxmemory", "5mb", "--requirepass", "s3cr@t") as url:
        quick_cli("export-lists", tmp_path / "small", "--out", (url := url.replace("//", "//:s3cr@t@")))
        assert "maxmemory" in quick_cli("export-lists", tmp_path / "large", "--out", url, status=2).stderr
        client = redis.Redis.from_url(url.replace("s3cr@t", "s3cr%40t"))
        assert client.keys() == [b"distrec:lists"] and json.loads(client.hget("distrec:lists", "a"))["items"] == ["1"]
