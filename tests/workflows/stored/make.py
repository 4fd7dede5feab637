"""Writes the archive of the current format version: python -m tests.workflows.stored.make"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import polars as pl

from distrec.runtime.artifacts import FORMAT_VERSION, sealed
from tests.planted import basket_log
from tests.recommend.customers.shop import shop_log
from tests.recommend.test_context_lists import NARROW, grouped_log

ARCHIVE = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.gz")
SMALL = "--epochs 3 -k 5 --per item --set model.dim=8 --set evaluate.baselines=popular"
TWO_STAGES = f"{SMALL} --epochs 1 " + " ".join(f"--set {key}={value}" for key, value in NARROW.items())
COMMANDS = [
    f"run baskets.parquet --out baskets {SMALL}",
    f"run histories.parquet --out histories {SMALL} --set model.hidden=4",
    "publish baskets --to store",
    f"run grouped-baskets.parquet --out reordered-baskets {TWO_STAGES}",
    f"run grouped-histories.parquet --out reordered-histories {TWO_STAGES} --set model.hidden=4",
    "run shop.parquet --items items.parquet --out customers --epochs 2 -k 5 --list next --set model.dim=8 "
    "--set data.validation_share=0.08 --set evaluate.baselines=popular",
]


def without_traces(entry):
    if entry.name.endswith(("tensorboard", ".log", ".html")):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "x:gz") as archive:
        basket_log().write_parquet(Path(scratch, "baskets.parquet"))
        basket_log().drop("basket").write_parquet(Path(scratch, "histories.parquet"))
        grouped_log().write_parquet(Path(scratch, "grouped-baskets.parquet"))
        grouped_log("user").write_parquet(Path(scratch, "grouped-histories.parquet"))
        shop_log().drop("order_number").write_parquet(Path(scratch, "shop.parquet"))
        items = shop_log().select(pl.col("item").unique()).with_columns(aisle=pl.col("item").str.replace("-.*", ""))
        items.write_parquet(Path(scratch, "items.parquet"))
        for command in COMMANDS:
            subprocess.run([sys.executable, "-m", "distrec", *command.split()], cwd=scratch, check=True)
        for file in Path(scratch).rglob("*.json"):
            if file.name in ("manifest.json", "live.json", "version.json"):  # they say where their inputs were
                file.write_text(json.dumps(sealed(json.loads(file.read_text().replace(scratch, ".")))))
        lean = [f"reordered-{unit}/{stage}" for unit in ("baskets", "histories") for stage in ("final", "lists")]
        lean += [f"customers/{stage}" for stage in ("prepared", "catalog", "final", "lists")]
        for name in ("baskets", "histories", "store", *lean):
            archive.add(Path(scratch, name), name, filter=without_traces)
