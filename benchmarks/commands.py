"""distrec's own commands, run as a user would run them."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from benchmarks.split import K, Split

HERE = Path(__file__).parents[1]
_LIST_LENGTH = 50


def start(*arguments: object, checkout: Path = HERE) -> subprocess.Popen[bytes]:
    """With the code of that checkout, in Ray's workers too. Paths must be absolute."""
    command = [sys.executable, "-m", "distrec", *map(str, arguments)]
    return subprocess.Popen(command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=sys.stderr)


def checkout_of(commit: str, out: Path) -> Path:
    (folder := out / "checkout").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=HERE)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return folder


def timed(*arguments: object, checkout: Path = HERE) -> float:
    began = time.monotonic()
    if status := start(*arguments, checkout=checkout).wait():
        raise SystemExit(f"distrec {arguments[0]} exited with {status}.")
    return time.monotonic() - began


def scored(split: Split, run: Path, out: Path, *flags: object, checkout: Path = HERE) -> tuple[pl.DataFrame, float]:
    """The split's lists, and the seconds that they took."""
    seconds = timed("score", run, *split.asking, "-k", _LIST_LENGTH, *flags, "--out", out, checkout=checkout)
    return pl.read_parquet(out / "*.parquet"), seconds


def train_and_score(split: Split, run: Path, *train_flags: object, k: int = K) -> tuple[float, float]:
    """Recall and nDCG."""
    timed("train", split.log, "--out", run, *train_flags)
    return split.judge(scored(split, run, run / "lists")[0], k)


def measured(*arguments: object, checkout: Path = HERE) -> tuple[float, float]:
    """A command's CPU seconds, and the peak GB of all its processes: their proportional sets, with mapped files."""
    cpu, peak, began, command = {}, 0, time.monotonic(), start(*arguments, checkout=checkout)
    while command.poll() is None:
        memory, first = 0, psutil.Process(command.pid)
        for process in [first, *first.children(recursive=True)]:
            with suppress(psutil.Error):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                memory += process.memory_full_info().pss
        peak = max(peak, memory)
        time.sleep(min(max(0.1, (time.monotonic() - began) / 100), 3))
    if command.returncode:
        raise SystemExit(f"distrec {arguments[0]} exited with {command.returncode}.")
    return sum(cpu.values()), peak / 1e9
