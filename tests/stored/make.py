"""Writes the archive of the current format version: python -m tests.stored.make"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from distrec._stage import FORMAT_VERSION
from tests.planted import basket_log

ARCHIVE = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.gz")
SMALL = "--epochs 3 -k 5 --per item --set model.dim=8 --set evaluate.baselines=popular"
COMMANDS = [
    f"run baskets.parquet --out baskets {SMALL}",
    f"run histories.parquet --out histories {SMALL} --set model.hidden=4",
    "publish baskets --to store",
]


def without_traces(entry):
    if entry.name.endswith(("tensorboard", ".log", ".html")):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "x:gz") as archive:
        basket_log().write_parquet(Path(scratch, "baskets.parquet"))
        basket_log().drop("basket").write_parquet(Path(scratch, "histories.parquet"))
        for command in COMMANDS:
            subprocess.run([sys.executable, "-m", "distrec", *command.split()], cwd=scratch, check=True)
        for file in Path(scratch).rglob("*.json"):
            if file.name in ("manifest.json", "live.json"):  # they say where their inputs were, and have no checksum
                file.write_text(file.read_text().replace(scratch, "."))
        for name in ("baskets", "histories", "store"):
            archive.add(Path(scratch, name), name, filter=without_traces)
