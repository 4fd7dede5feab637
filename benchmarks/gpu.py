"""Checks and times everything on a GPU: its tests, `doctor`, the train steps, the exact search and the whole job.

python -m benchmarks.gpu --out FOLDER    # in a checkout. Exits with 1 if a check fails or a target is missed.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import torch
from torch.nn.functional import normalize

from benchmarks.rivals.bare_step import bare_step
from benchmarks.rivals.textbook import BATCH, TextbookMdn, trainer
from benchmarks.stepping import Stepper
from benchmarks.synthetic import SHOP_BASKET, SHOP_EVENTS_AN_ITEM, planted_shop
from benchmarks.timing import median_seconds
from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Windows
from distrec.evaluation.cases import Cases
from distrec.models.atem.mix import AtemMix
from distrec.models.atem.model import Atem
from distrec.models.mdn.model import Mdn, MdnSettings
from distrec.retrieval.search import Subset, VectorSearch
from distrec.training.layout import Replicated

K, QUERIES, SEEN = 20, 4096, 20
Work = tuple[Callable[[], object], int]  # and how much it does


class Figure(NamedTuple):
    name: str
    value: float
    target: float
    lower_is_better: bool = False

    @property
    def is_met(self) -> bool:
        return self.value <= self.target if self.lower_is_better else self.value >= self.target


def rates_of(unit: str, device: torch.device, rivals: dict[str, Work]) -> list[float]:
    def finished(start: Callable[[], object]) -> None:
        start()
        torch.get_device_module(device).synchronize()

    seconds = median_seconds({name: partial(finished, start) for name, (start, _) in rivals.items()}, rounds=3)
    rates = {name: amount / seconds[name] for name, (_, amount) in rivals.items()}
    print(", ".join(f"{name}: {rate:,.0f}" for name, rate in rates.items()), f"{unit} a second", flush=True)
    return list(rates.values())


def zipf_events(items: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    counts = np.ceil((items / np.arange(1, items + 1)) ** 0.8).astype(np.int64)
    return counts, np.random.default_rng(0).choice(items, count, p=counts / counts.sum())


def checks() -> Iterator[Figure]:
    for name, command in (("tests/gpu", "pytest -q --noconftest tests/gpu"), ("doctor", "distrec doctor")):
        yield Figure(f"{name}'s exit status", subprocess.call([sys.executable, "-m", *command.split()]), 0, True)


def mdn_step(device: torch.device, items: int) -> Iterator[Figure]:
    (counts, events), settings = (
        zipf_events(items, 2 * items // 40 * 40),
        MdnSettings("rnn", objective="likelihood", tune_vectors=True),
    )
    histories = Sequences.whole(Ragged.from_lengths(events, np.full(len(events) // 40, 40)), Windows(2, sliding=True))
    vectors, few = normalize(torch.randn(items, settings.dim)), max(BATCH, len(events) // 25)
    textbook = TextbookMdn(vectors, settings.hidden, settings.components, tune_vectors=True)
    rivals = {"textbook": (trainer(textbook, Cases.of(histories, few), device, settings.window), few)}
    for size in (BATCH, Mdn.batch_size(SHOP_EVENTS_AN_ITEM * items)):
        stepper = Stepper(Mdn.untrained(settings, counts, 0, vectors), counts, Replicated(device), batch_size=size)
        rivals[f"mdn at batch {size}"] = partial(stepper.run, histories), len(histories.instances().values)
    textbooks, *_, ours = rates_of("windows", device, rivals)
    yield Figure("mdn at its own batch, over textbook torch", ours / textbooks, 4)


def exact_search(device: torch.device, items: int) -> Iterator[Figure]:
    """Ours goes from item codes to lists, with a tenth of the catalog denied and each query's items left out."""
    model, rng = Atem.untrained(Atem.Settings(item_bias=False), np.ones(items, np.int64), 0), np.random.default_rng(0)
    vectors, eligible = model.item_vectors().normal_(), Subset((rng.random(items) < 0.9).nonzero()[0], items)
    seen = Ragged.from_lengths(rng.integers(items, size=QUERIES * SEEN), np.full(QUERIES, SEEN))
    search, flat = VectorSearch(model, eligible, "exact", [device]), faiss.IndexFlatIP(vectors.shape[1])
    flat.add(vectors[eligible.codes])
    flat = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, flat) if device.type == "cuda" else flat
    queries, batch = search.queries(seen), QueryBatch.of(seen)
    asked = queries.vectors[:, 0].contiguous()
    rivals = {
        "distrec": (partial(search.search, queries, K, batch), QUERIES),
        "FAISS": (partial(flat.search, asked, K), QUERIES),
    }
    ours, theirs = rates_of("queries", device, rivals)
    yield Figure("exact search with filters, over bare FAISS", ours / theirs, 1)
    found, bare = search.search(queries, K, batch).items, eligible.codes[flat.search(asked, K)[1].cpu().numpy()]
    yield Figure("share of FAISS's items that it finds", (found[:, None] == bare[..., None]).any(2).mean(), 0.995)


def whole_job(device: torch.device, items: int, log: Path, run: Path) -> Iterator[Figure]:
    began, lines = time.monotonic(), []
    command = [sys.executable, "-m", "distrec", "run", log, "--out", run, f"--set=cluster.gpu={device.type == 'cuda'}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout:
            print(f"{time.monotonic() - began:5.0f} s  {line}", end="", flush=True)
            lines.append(line)
    yield Figure("run's exit status", job.returncode, 0, True)
    if job.returncode:
        return
    yield Figure("run's seconds", time.monotonic() - began, 240, True)
    yield Figure("falls back to eager steps", sum("CUDA graph" in line for line in lines), 0, True)
    rate = statistics.median(int(each.replace(",", "")) for each in re.findall(r"([\d,]+) instances/s", "".join(lines)))
    yield Figure("train's own instances a second", rate, 5e6)
    size, baskets = AtemMix.batch_size(int(0.995 * SHOP_EVENTS_AN_ITEM * items)), zipf_events(items, 8 * items)[1]
    step = bare_step(torch.from_numpy(baskets).view(-1, SHOP_BASKET).to(device), items, size)
    (limit,) = rates_of(
        "instances", device, {f"a bare step at batch {size}": (lambda: [step() for _ in range(100)], 100 * size)}
    )
    yield Figure("that over a bare graphed step", rate / limit, 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the log and the run")
    parser.add_argument("--device", type=torch.device, default="cuda:0", help="cpu tries the benchmark itself out")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--log", type=Path, help="baskets of so many items, with 20 events each (default: planted)")
    arguments = parser.parse_args()
    device, items, log = arguments.device, arguments.items, arguments.log or arguments.out / "log.parquet"
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}")
    arguments.out.mkdir(parents=True)
    if not arguments.log:
        planted_shop(items).write_parquet(log)
    figures = [
        *checks(),
        *whole_job(device, items, log, arguments.out / "run"),
        *mdn_step(device, items),
        *exact_search(device, items),
    ]
    for figure in figures:
        verdict = "met" if figure.is_met else "MISSED"
        print(f"{verdict:6} {figure.name}: {figure.value:,.4g}, against {figure.target:,.4g}")
    sys.exit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()
