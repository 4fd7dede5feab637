"""A log's last seven days, replayed through `distrec nightly` with one config. One night's export has shuffled items.

python -m benchmarks.seven_nights LOG --out FOLDER [--window-days 30] [--one-user-in 4] [--set log.KEY=VALUE]
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

from distrec.data.reading.log import open_log
from distrec.workflows.config import Config, parse_assignments

NIGHTS, SHUFFLED_NIGHT, GATE_FAILED, TRIES = 7, 4, 3, 3
CONFIG = """\
job = {{ logs = "events.parquet", out = "runs" }}
data.window_days = {window_days}
train.warm_start = "store"
publish = {{ to = "store", keep = 3 }}
cluster.workers = 1
"""


def read_log(path: str, assignments: list[str]) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        settings = Config.read(overrides=parse_assignments(assignments)).log
        return pl.concat(open_log([path], settings, Path(scratch)).batches())


def night(folder: Path, day: date) -> tuple[int, str]:
    command = [sys.executable, "-m", "distrec", "nightly", "--config", "nightly.toml", "--date", str(day)]
    for _ in range(TRIES):  # as a scheduler would
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        (folder / f"{day}.log").write_text(done.stdout)
        if done.returncode in (0, GATE_FAILED):
            return done.returncode, done.stdout
        print(f"{day} exited {done.returncode}: {done.stdout.splitlines()[-1]}", file=sys.stderr, flush=True)
    sys.exit(done.stdout)


def figures(run: Path, output: str) -> list[str]:
    results, bundle = (json.loads((run / name).read_text()) for name in ("metrics.json", "evaluated/manifest.json"))
    ours, popular, best = (
        f"{results['metrics'][name][results['headline']]:.3f}"
        for name in (results["model"], "popular", results["best_baseline"])
    )
    live = re.search(r"live: .* against ([\d.]+)", output)
    return [
        f"{'warm' if bundle['warm_start'] else 'cold'}, {results['best_epoch']}",
        ours,
        popular,
        f"{best} {results['best_baseline']}",
        f"{float(live[1]):.3f}" if live else "",
        ", ".join(re.findall(r"FAILED (\w+):", output)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the runs and the store")
    parser.add_argument("--window-days", type=int, default=30)
    parser.add_argument("--one-user-in", type=int, default=1, help="replay a sample of the users, to save time")
    parser.add_argument("--set", action="append", default=[], help="how to read the log")
    arguments = parser.parse_args()
    log, folder = read_log(arguments.log, arguments.set), arguments.out
    if arguments.one_user_in > 1:
        log = log.filter(pl.col("user").rank("dense") % arguments.one_user_in == 0)
    folder.mkdir(parents=True)
    (folder / "nightly.toml").write_text(CONFIG.format(window_days=arguments.window_days))

    print("| Night | Start, best epoch | Model | Popular | Best baseline | Live model | Failed | Exit | Live after |")
    as_planned, live_before = True, None
    for number, day in enumerate(log["time"].dt.date().unique().sort().tail(NIGHTS), 1):
        export, is_shuffled = log.filter(pl.col("time").dt.date() <= day), number == SHUFFLED_NIGHT
        export = export.with_columns(pl.col("item").shuffle(seed=0)) if is_shuffled else export
        export.write_parquet(folder / "events.parquet")
        status, output = night(folder, day)
        pointer = folder / "store" / "live.json"
        live = Path(json.loads(pointer.read_text())["history"][0]["run"]).name if pointer.exists() else None
        cells = [f"{day}{', shuffled' * is_shuffled}", *figures(folder / "runs" / str(day), output), status, live]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        as_planned &= (status, live) == ((GATE_FAILED, live_before) if is_shuffled else (0, str(day)))
        live_before = live
    print("Runs left:", *sorted(run.name for run in (folder / "runs").iterdir()))
    sys.exit(None if as_planned else "A sound night failed, or the shuffled one passed.")


if __name__ == "__main__":
    main()
