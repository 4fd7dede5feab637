"""Reading lakehouses beside Parquet, writing to PostgreSQL, erasing customers, and a version's size.

python -m benchmarks.warehouses RUN    # a run with customers, which is copied

The version is of a twelfth of Complete Journey's households, with its catalog.
"""

import argparse
import shutil
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import measured
from benchmarks.logs import journey_sales
from benchmarks.synthetic import SHOP_EVENTS_AN_ITEM, planted_shop
from benchmarks.timing import median_seconds

_LISTS, _K, _LISTS_A_PART = 100_000, 20, 4096


def write_tables(folder: Path, events: int) -> dict[str, Path]:
    """The same rows, each written by its own library."""
    from pyiceberg.catalog.sql import SqlCatalog

    log = planted_shop(events // SHOP_EVENTS_AN_ITEM).cast(pl.Int64)
    catalog = SqlCatalog("shop", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("s")
    table = catalog.create_table("s.events", log.head(1).to_arrow().schema)
    (folder / "parquet").mkdir()
    for number, rows in enumerate(log.iter_slices(2_000_000)):
        rows.write_parquet(folder / "parquet" / f"{number:03}.parquet")
        rows.write_delta(folder / "delta", mode="append")
        table.append(rows.to_arrow())
    iceberg = Path(table.location().removeprefix("file://"))
    return {"Parquet": folder / "parquet", "Delta": folder / "delta", "Iceberg": iceberg}


def read(folder: Path, events: int) -> None:
    costs = [
        "{:.0f} s and {:.2f} GB from {}".format(*measured("prepare", table, "--out", folder / f"run-{name}"), name)
        for name, table in write_tables(folder, events).items()
    ]
    print(f"- `prepare` of {events:,} rows takes {', '.join(costs)}.")


def write() -> None:
    """A later export replaces the first. The peer is the driver's bare COPY, with no index."""
    from distrec.serving.batch.destinations import destination_at
    from tests.servers import connect, postgres_server

    rng, rows = np.random.default_rng(0), np.arange(_LISTS * _K)
    columns = {"query": rng.permutation(_LISTS)[rows // _K], "rank": rows % _K + 1, "item": rng.permutation(rows)}
    lists = pl.DataFrame(columns | {"score": rng.random(len(rows), np.float32)}).cast({"query": str, "item": str})
    lists = lists.with_columns(source=pl.lit("model"), version=pl.lit("20250101T000000Z-0123abcd"), date=date.today())
    with postgres_server() as server, connect(uri := f"{server}/postgres") as peer, peer.cursor() as cursor:
        ours = destination_at(uri)
        assert ours
        rivals = {
            "ours": lambda: ours.replace(lists.iter_slices(_LISTS_A_PART * _K)),
            "bare": lambda: cursor.adbc_ingest("bare", lists.to_arrow(), "replace"),
        }
        rates = (round(len(lists) / each, -3) for each in median_seconds(rivals, 1).values())
    print("- PostgreSQL takes {:,.0f} rows a second from `export-lists`, and {:,.0f} by a bare COPY.".format(*rates))


def forget(run: Path, folder: Path) -> None:
    """The first round only warms up."""
    import distrec

    users = pl.read_parquet(run / "prepared/users-*.parquet")["query"].shuffle(0)
    seconds = []
    for count in (1, 1, 1000):
        copy, began = shutil.copytree(run, folder / "copy"), time.monotonic()
        distrec.forget(copy, users=users.head(count))
        seconds.append(time.monotonic() - began)
        assert len(pl.read_parquet(copy / "prepared/users-*.parquet")) == len(users) - count
        shutil.rmtree(copy)
    print(f"- `forget` takes {seconds[1]:.1f} s for one of {len(users):,} customers, and {seconds[2]:.1f} s for 1,000.")


def size(folder: Path) -> None:
    """With no lists, which are small."""
    import distrec
    from distrec.recommend.packing import packed
    from distrec.runtime.location import Location
    from distrec.runtime.store import Snapshot, Store

    log, items = journey_sales(folder)
    distrec.fit(log.filter(pl.col("user") % 12 == 0), items=items, epochs=1, out=folder / "sized")
    plain = Snapshot.of(Location.parse(folder / "sized"))
    sizes, rows = [], plain.artifacts["prepared"]["log"]["rows"]
    for name, snapshot in ("packed", packed(plain, folder)), ("plain", plain):
        Store.open(Location.parse(folder / name)).add(snapshot, keep=2)
        sizes.append(sum(file.stat().st_size for file in (folder / name).rglob("*") if file.is_file()) / 1e6)
    print(
        f"- A version of {rows:,} rows and {len(items):,} items takes {sizes[0]:.0f} MB, and unpacked {sizes[1]:.0f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--events", type=int, default=20_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        read(Path(scratch), arguments.events)
        write()
        forget(arguments.run, Path(scratch))
        size(Path(scratch))
