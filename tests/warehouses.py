"""A table in each kind of warehouse, written and changed by that warehouse's own library."""

import json
from dataclasses import dataclass

import polars as pl
import redis
from deltalake import DeltaTable
from pyiceberg.catalog.sql import SqlCatalog

from tests.servers import connect, sql

KINDS = ["delta", "iceberg", "postgres", "sqlite"]
DESTINATIONS = ["delta", "postgres", "redis", "sqlite"]


@dataclass
class Stored:
    uri: str
    delete: object  # takes a condition in SQL


def stored(kind, rows, folder, name="events", postgres=None):
    if kind == "delta":
        rows.write_delta(path := str(folder / name))
        return Stored(path, lambda where: DeltaTable(path).delete(where))
    if kind == "iceberg":
        catalog = SqlCatalog("shop", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
        catalog.create_namespace_if_not_exists("sales")
        table = catalog.create_table(f"sales.{name}", rows.to_arrow().schema)
        table.append(rows.to_arrow())
        return Stored(table.location().removeprefix("file://"), table.delete)
    uri = postgres if kind == "postgres" else f"sqlite:///{folder}/shop.db"
    with connect(uri) as connection:
        if kind == "postgres":
            with connection.cursor() as cursor:
                cursor.adbc_ingest(name, rows.to_arrow())
        else:
            values = rows.with_columns(pl.selectors.temporal().cast(pl.String)).iter_rows()
            connection.executescript(f"CREATE TABLE {name} ({', '.join(rows.columns)}); BEGIN")
            connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * rows.width)})", values)
            connection.execute("COMMIT")
    return Stored(f"{uri}?table={name}", lambda where: sql(uri, f"DELETE FROM {name} WHERE {where}"))


def destination(kind, request, folder):
    """The URI of an empty one."""
    files = {"delta": f"{folder}/lists.delta", "sqlite": f"sqlite:///{folder}/lists.db"}
    return files.get(kind) or request.getfixturevalue(f"{kind}_url")


def lists_in(uri):
    """Each query's items, and the pairs of version and date."""
    if uri.startswith("redis"):
        found = redis.Redis.from_url(uri, decode_responses=True).hgetall("distrec:lists")
        lists = {query: json.loads(each) for query, each in found.items()}
        rows = [(query, item, each["version"], each["date"]) for query, each in lists.items() for item in each["items"]]
    elif "://" in uri:
        rows = sql(uri, "SELECT query, item, version, date FROM distrec_lists ORDER BY rank")
    else:
        rows = pl.read_delta(uri).sort("rank").select("query", "item", "version", "date").rows()
    items = {}
    for query, item, *_ in rows:
        items.setdefault(str(query), []).append(item)
    return items, {(version, str(day)) for *_, version, day in rows}
