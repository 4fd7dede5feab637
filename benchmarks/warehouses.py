"""Reading lakehouses beside Parquet, writing to PostgreSQL, erasing customers, and a version's size. Linux only.

python -m benchmarks.warehouses [read write forget size] [--events 20_000_000] [--run RUN]

`forget` copies a finished RUN, or the demo's. `size` trains on a twelfth of the demo's households, with its catalog.
"""

import argparse
import shutil
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import timed
from benchmarks.logs import journey_sales
from benchmarks.prepare_speed import in_fresh_process, measure
from benchmarks.synthetic import write_planted_log

_LISTS, _K, _LISTS_A_PART = 100_000, 20, 4096


def write_tables(folder: Path, events: int) -> dict[str, Path]:
    """The same rows, each written by its own library."""
    from pyiceberg.catalog.sql import SqlCatalog

    files = write_planted_log(folder / "parquet", "basket", events, events // 2000 * 20)
    (catalog := SqlCatalog("shop", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())).create_namespace(
        "s"
    )
    table = catalog.create_table("s.events", pl.read_parquet(files[0], n_rows=1).to_arrow().schema)
    for rows in map(pl.read_parquet, files):
        rows.write_delta(folder / "delta", mode="append")
        table.append(rows.to_arrow())
    iceberg = Path(table.location().removeprefix("file://"))
    return {"Parquet": folder / "parquet", "Delta": folder / "delta", "Iceberg": iceberg}


def read(folder: Path, events: int) -> None:
    in_fresh_process(measure, "distrec", write_planted_log(folder / "warm", "basket", 1000, 20)[0], "", folder / "w")
    figures = {}
    for name, table in in_fresh_process(write_tables, folder, events).items():
        figures[name] = np.array(in_fresh_process(measure, "distrec", table, "basket", folder / "run"))
        shutil.rmtree(folder / "run")
        (wall, cpu, peak), ratios = figures[name], (figures[name] / figures["Parquet"]).round(2)
        print(f"prepare from {name:8} {wall:5.1f} s, {cpu:5.1f} s of CPU, {peak:.2f} GB. Of Parquet's: {ratios}")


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
        for name, work in {
            "a first export": lambda: ours.replace(lists.iter_slices(_LISTS_A_PART * _K)),
            "a later export": lambda: ours.replace(lists.iter_slices(_LISTS_A_PART * _K)),
            "a bare COPY": lambda: cursor.adbc_ingest("bare", lists.to_arrow()),
        }.items():
            began = time.monotonic()
            work()
            print(f"PostgreSQL, {name}: {len(lists) / (time.monotonic() - began):,.0f} rows a second")


def forget(run: Path, folder: Path) -> None:
    """The first round only warms up."""
    import distrec

    users = pl.read_parquet(run / "prepared/users-*.parquet")["query"].shuffle(0)
    for round_, count in enumerate((1, 1, 1000)):
        copy, began = shutil.copytree(run, folder / "copy"), (time.monotonic(), time.process_time())
        distrec.forget(copy, users=users.head(count))
        seconds = f"{time.monotonic() - began[0]:.2f} s, {time.process_time() - began[1]:.2f} s of CPU"
        assert len(pl.read_parquet(copy / "prepared/users-*.parquet")) == len(users) - count
        if round_:
            print(f"forget {count:,} of {len(users):,} customers: {seconds}")
        shutil.rmtree(copy)


def size(folder: Path) -> None:
    """With no lists, which are small."""
    import distrec
    from distrec.recommend.packing import packed
    from distrec.runtime.location import Location
    from distrec.runtime.store import Snapshot, Store

    log, items = journey_sales(folder)
    distrec.fit(log.filter(pl.col("user") % 12 == 0), items=items, epochs=1, out=folder / "sized")
    plain = Snapshot.of(Location.parse(folder / "sized"))
    for name, snapshot in ("a plain copy", plain), ("a version", packed(plain, folder)):
        Store.open(Location.parse(folder / name)).add(snapshot, keep=2)
        total = sum(file.stat().st_size for file in (folder / name).rglob("*") if file.is_file())
        print(f"{name} of {plain.artifacts['prepared']['log']['rows']:,} rows: {total / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["read", "write", "forget", "size"])
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--run", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, finished = Path(name), arguments.run
        if not finished and "forget" in arguments.parts:
            timed("demo", "--out", finished := scratch / "demo")
        parts = {
            "read": lambda: read(scratch, arguments.events),
            "write": write,
            "forget": lambda: forget(finished, scratch),
            "size": lambda: size(scratch),
        }
        for part in arguments.parts:
            parts[part]()
