"""A warm start beside a cold one, on a log that grows between runs.

python -m benchmarks.warm_start LOG.parquet [--runs 1] [--days 7] [--set SECTION.KEY=VALUE]

The log has columns item, time, and basket or user. Each warm run goes on from the one before. Both evaluated models
are judged, with no second stage, on the same validation and test cases, which neither has learned from.
"""

import argparse
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl

import distrec
from benchmarks.timing import use_threads
from distrec.data.prepared import Prepared
from distrec.data.schema import TEST, VALIDATION
from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, PREPARED
from distrec.training.validation import validate
from distrec.workflows.config import parse_assignments

CASES = 20_000


def figures(folder: Path) -> str:
    manifest = bundle_manifest(Location.parse(folder / EVALUATED))
    bundle, prepared = Bundle.load(manifest), Prepared.open(Location.parse(folder / PREPARED))
    codes, told = bundle.vocabulary.codes_of(prepared.full_vocabulary()), []
    for name in (VALIDATION, TEST):
        scores = validate(bundle.model, Cases.of(read_all(prepared.shards(name)), CASES), codes)
        metric, value = next(iter(scores.items()))
        told.append(f"{name} {metric} {value:.4f}")
    epochs = sum(record["phase"] == EVALUATED for record in manifest["history"])
    return f"{epochs} epochs, {len(bundle.vocabulary):,} items, {', '.join(told)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=pl.read_parquet)
    parser.add_argument("--runs", type=int, default=1, help="warm runs in a row")
    parser.add_argument("--days", type=float, default=7, help="that the log grows by for each")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    arguments = parser.parse_args()
    use_threads(1)
    log = arguments.log
    settings = {"train.second_stage": False, "train.final_epochs": 1} | parse_assignments(arguments.set)
    with tempfile.TemporaryDirectory() as folder:
        earlier = None
        for to_come in reversed(range(arguments.runs + 1)):
            so_far = log.filter(pl.col("time") <= pl.col("time").max() - timedelta(arguments.days * to_come))
            distrec.fit(so_far, settings=settings, warm_start=earlier, out=(earlier := Path(folder, f"{to_come}")))
        distrec.fit(log, settings=settings, out=Path(folder, "cold"))
        print(f"warm: {figures(Path(folder, '0'))}\ncold: {figures(Path(folder, 'cold'))}")


if __name__ == "__main__":
    main()
