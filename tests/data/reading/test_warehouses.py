"""Delta, Iceberg, PostgreSQL and SQLite give what a Parquet file of the same rows does."""

import json
import pickle
import shutil
import sys
import uuid
from datetime import date, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import distrec
from distrec.data.prepared import Prepared
from distrec.data.reading.files import OutOfReachError
from distrec.data.reading.log import LogSettings, open_log
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.settings import ScoreSettings
from distrec.workflows.config import Config
from tests.data.preparing.runs import model_input
from tests.planted import basket_log
from tests.s3 import free_port
from tests.servers import PASSWORD, sql
from tests.warehouses import KINDS, stored
from tests.workflows.publishing.runs import files_in

DAY = pl.col("basket").str.slice(1).cast(int) // 20 + 1
LOG = basket_log(600).with_columns(time=pl.datetime(2024, 1, DAY, 23, 30)).rename({"user": "customer"})


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    postgres = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    return lambda rows, name="events": stored(request.param, rows, tmp_path, name, postgres)


def events(source, scratch, **settings):
    return pl.concat(open_log(source, LogSettings(**settings), scratch).batches())


def prepared(run):
    return Prepared.open(Location.parse(run) / "prepared")


def test_an_unchanged_table_skips_work_and_deleted_rows_stay_deleted(quick_cli, store, tmp_path):
    table, run = store(LOG), tmp_path / "run"
    assert events(table.uri, tmp_path).equals(events(LOG, tmp_path))
    assert "was read at" in quick_cli("prepare", table.uri, "--out", run).stdout
    assert "Already prepared" in quick_cli("prepare", table.uri, "--out", run).stdout
    before, opened = prepared(run).manifest["log"]["snapshots"], open_log(table.uri, LogSettings(), tmp_path)

    table.delete("item = 'g0-00'")
    assert len(pl.concat(pickle.loads(pickle.dumps(opened)).batches())) == len(LOG)
    assert "other data" in quick_cli("prepare", table.uri, "--out", run, status=2).stderr
    quick_cli("prepare", table.uri, "--out", run, "--overwrite")
    assert prepared(run).manifest["log"]["snapshots"] != before
    assert set(prepared(run).full_vocabulary().ids) == set(LOG["item"]) - {"g0-00"}


def test_only_the_windows_days_are_fetched_and_the_model_learns_the_same(quick_cli, store, tmp_path):
    stray = LOG.head(2).with_columns(basket=pl.lit("b9999"), time=pl.datetime(2031, 1, 1))
    table = store(log := pl.concat([LOG, stray]))
    log.write_parquet(file := tmp_path / "log.parquet")
    for days, until, first, last in (10, None, 20, 31), (10, "2024-01-25", 15, 25), (None, "2024-01-25", 1, 25):
        settings = [f"--set=data.{key}={each}" for key, each in (("window_days", days), ("until", until)) if each]
        for source, run in (table.uri, "ours"), (file, "file"):
            quick_cli("prepare", source, "--out", tmp_path / run, "--overwrite", *settings)
        assert model_input(prepared(tmp_path / "ours")) == model_input(prepared(tmp_path / "file"))
        fetched = len(LOG.filter(DAY.is_between(first, last))) + len(stray) * (until is None)
        assert prepared(tmp_path / "ours").manifest["log"]["rows"] == fetched


def test_a_lakehouses_files_of_later_days_are_not_opened(quick_cli, tmp_path):
    LOG.filter(DAY <= 20).write_delta(tmp_path / "log")
    earlier = set((tmp_path / "log").rglob("*.parquet"))
    LOG.filter(DAY > 20).write_delta(tmp_path / "log", mode="append")
    for file in set((tmp_path / "log").rglob("*.parquet")) - earlier:
        file.write_bytes(b"damaged")
    quick_cli("prepare", tmp_path / "log", "--out", tmp_path / "run", "--set", "data.until=2024-01-15")
    assert "Cannot read" in quick_cli("prepare", tmp_path / "log", "--out", tmp_path / "all", status=2).stderr


def test_the_catalog_users_and_rules_may_be_tables_and_no_password_is_kept(quick_cli, store, tmp_path):
    items = LOG.select(pl.col("item").unique().sort()).with_columns(aisle=pl.col("item").str.head(2))
    orders = store(LOG.select("basket", "customer", "time").unique(), "orders").uri
    run, options = tmp_path / "run", {"model": "item-knn", "settings": {"log.orders": orders}}
    lines = store(LOG.select("basket", "item"), "lines").uri
    model = distrec.fit(lines, out=run, items=store(items, "items").uri, **options)
    assert model.recommend([["g1-00"]], k=3, where="aisle = 'g2'")["item"].str.starts_with("g2").all()

    users = store(pl.DataFrame({"customer": ["u1", "u2"], "store": ["north", "south"]}), "users").uri
    stock = store(pl.DataFrame({"item": ["g0-00", "g0-01"], "store": ["north", "south"]}), "stock").uri
    recalled = store(pl.DataFrame({"item": ["g0-02"]}), "recalled").uri
    rules = ScoreInputs.open(
        ScoreSettings(allow=stock, deny=recalled, users=users), LogSettings(), None, tmp_path
    ).rules
    assert rules.allow.keys_of(pl.DataFrame({"user": ["u2"]})).to_list() == ["south"]
    assert rules.deny.for_all.to_list() == ["g0-02"]

    said = quick_cli("inspect", lines, "--set", f"log.orders={orders}").stdout + rules.allow.source
    assert "user = customer" in said
    assert not [each for each in (said.encode(), *files_in(run).values()) if b"s3cr" in each or b"t/pw" in each]


def test_postgres_types_that_arrow_lacks(postgres_url, tmp_path):
    sql(
        postgres_url,
        "CREATE TYPE kind AS ENUM ('view', 'purchase')",
        "CREATE TABLE log (sku numeric, customer uuid, price numeric(9, 3), action kind, timestamp timestamptz, "
        "extra jsonb, tags uuid[], wait interval, raw bytea)",
        f"INSERT INTO log VALUES (7, '{(user := uuid.uuid4())}', 1.250, 'purchase', '2024-01-01 23:00-02', '{{}}', "
        f"'{{{user}}}', '1 day', 'x')",
    )
    rows = events(postgres_url, tmp_path, sql="SELECT * FROM log WHERE action::text LIKE '%chase' -- sold\n;")
    expected = {"item": 7, "user": str(user), "event": "purchase", "price": 1.25, "time": datetime(2024, 1, 2, 1)}
    assert rows.to_dicts() == [expected]


def test_an_sqlite_columns_later_values_may_have_another_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = "(7, 1, NULL), (8, 9007199254740993, 2), ('007', 1, 2.5)"
    sql("sqlite:///shop.db", "CREATE TABLE log (item, user, price)", f"INSERT INTO log VALUES {values}")
    for uri in "sqlite:///shop.db", f"sqlite:///{tmp_path}/shop.db", f"sqlite://{tmp_path}/shop.db":
        rows = events(f"{uri}?sql=SELECT * FROM log WHERE item <> '%&+'", tmp_path)
        assert rows.rows() == [("7", 1, None), ("8", 2**53 + 1, 2.0), ("007", 1, 2.5)]


def test_faults_of_a_database_are_named(quick_cli, postgres_url, tmp_path):
    sql(postgres_url, "CREATE TABLE log (item int, basket int)", "INSERT INTO log VALUES (1, 0)", "CREATE SEQUENCE s")
    sql(file := f"sqlite:///{tmp_path}/shop.db", "CREATE TABLE log (item, basket)")
    for uri, query, cause in (
        (f"postgresql://shop:{PASSWORD}@127.0.0.1:{free_port()}/shop", "SELECT 1", "Connection refused"),
        (postgres_url.replace("shop:", "shop:s3cr-"), "SELECT 1", "password authentication failed"),
        (postgres_url, "SELECT * FROM sales", '"sales" does not exist'),
        (postgres_url, "SELEKT 1", "syntax error"),
        (postgres_url, "SELECT item / basket AS item, basket FROM log", "division by zero"),
        (postgres_url, "SELECT nextval('s') AS item, basket FROM log", "read-only"),
        (postgres_url, "SELECT * FROM log, log AS twin", "two columns named 'item'"),
        (postgres_url, None, "log.sql"),
        (file, "SELECT * FROM sales", "no such table: sales"),
        (file, "SELECT * FROM log", "no rows"),
        (f"{file}.lost", "SELECT 1", "does not exist"),
        (tmp_path / "shop.db", None, "sqlite:///"),
    ):
        done = quick_cli("prepare", uri, "--out", tmp_path / "run", *[f"--set=log.sql={query}"] * bool(query), status=2)
        assert cause in done.stderr and "s3cr" not in done.stdout + done.stderr and "t/pw" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["shop.db"]


@pytest.mark.parametrize(
    ("module", "extra"),
    [("deltalake", "delta"), ("pyiceberg.catalog", "iceberg"), ("adbc_driver_postgresql.dbapi", "postgres")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, extra):
    source = "postgresql:///shop?table=log" if extra == "postgres" else stored(extra, LOG, tmp_path).uri
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"\.\[{extra}\]"):
        events(source, tmp_path)


def test_iceberg_by_its_catalog_or_a_metadata_file_where_its_folder_is_unclear(tmp_path, monkeypatch):
    table = stored("iceberg", LOG, tmp_path)
    current = max(Path(table.uri, "metadata").glob("*.metadata.json"))
    shutil.copy(current, current.with_name("00001-failed.metadata.json"))
    with pytest.raises(InputError, match="which of its metadata files"):
        events(table.uri, tmp_path)
    catalog = SqlCatalog("shop", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri())
    monkeypatch.setattr("pyiceberg.catalog.load_catalog", {"shop": catalog}.get)
    assert len(events(current, tmp_path)) == len(events("iceberg://shop/sales.events", tmp_path)) == len(LOG)

    rows = pa.table({"item": [1], "user": pa.array([(user := uuid.uuid4()).bytes], pa.uuid())})
    catalog.create_table("sales.uuids", rows.schema).append(rows)
    assert events("iceberg://shop/sales.uuids", tmp_path).rows() == [(1, str(user))]


def test_a_node_that_lacks_the_tables_disk_says_so(tmp_path):
    sent = pickle.dumps(open_log(stored("delta", LOG, tmp_path).uri, LogSettings(), tmp_path))
    shutil.rmtree(tmp_path / "events")
    with pytest.raises(OutOfReachError):
        list(pickle.loads(sent).batches())


def test_lakehouses_on_s3(bucket, s3_endpoint, tmp_path):
    LOG.write_delta(f"{bucket}/delta", storage_options={"aws_allow_http": "true"})
    where = {"warehouse": bucket, "s3.endpoint": f"http://{s3_endpoint}", "s3.region": "us-east-1"}
    (catalog := SqlCatalog("shop", uri=f"sqlite:///{tmp_path}/catalog.db", **where)).create_namespace("sales")
    (table := catalog.create_table("sales.events", LOG.to_arrow().schema)).append(LOG.to_arrow())
    for uri in f"{bucket}/delta", table.location():
        assert events(uri, tmp_path).equals(events(LOG, tmp_path))


def test_a_date_fills_in_a_configs_paths_and_until_needs_dates(quick_cli, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(f"job.logs = ['{tmp_path}/{{date}}.parquet']\njob.out = '{tmp_path}/run-{{date}}'\n")
    dated = Config.read(str(config), {"data.until": "{date}"}, day=date(2024, 1, 9))
    assert (dated.job.log_list, dated.data.until) == ([f"{tmp_path}/2024-01-09.parquet"], "2024-01-09")

    LOG.write_parquet(tmp_path / "2024-01-20.parquet")
    config.write_text(config.read_text() + "data.until = 2024-01-20\n")
    quick_cli("prepare", "--config", config)
    manifest = json.loads((tmp_path / "run-2024-01-20" / "prepared" / "manifest.json").read_text())
    assert manifest["last_time"].startswith("2024-01-20 23:30")
    command = "prepare", tmp_path / "2024-01-20.parquet", "--out", tmp_path / "other", "--set"
    assert "no row up to" in quick_cli(*command, "data.until=2020-01-01", status=2).stderr
    assert "cannot be 'May'" in quick_cli(*command, "data.until=May", status=2).stderr
    assert "has none" in quick_cli(*command, "data.until=2024-01-20", "--time-col", "none", status=2).stderr
