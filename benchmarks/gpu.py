"""The training steps and the scan on one GPU, beside textbook torch. Needs only torch, numpy and pyarrow.

python -m benchmarks.gpu    # in a checkout
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn.functional import normalize

from benchmarks.rivals.textbook import BATCH, TextbookAtem, TextbookMdn, trainer
from benchmarks.stepping import Stepper
from benchmarks.timing import median_seconds
from distrec._evaluation.cases import Cases
from distrec._models.atem import Atem
from distrec._models.atem_mix import AtemMix
from distrec._models.mdn.model import Mdn, MdnSettings
from distrec._queries import Queries
from distrec._ragged import Ragged
from distrec._retrieval.scan import scan
from distrec._shards import Sequences, Windows
from distrec._training.layout import Replicated

K, QUERIES = 20, 1024


def compare(work: str, device: torch.device, rivals: dict[str, tuple[Callable[[], object], int]]) -> None:
    """Each rival is some work and how much it does. The last is the textbook."""

    def finished(start: Callable[[], object]) -> None:
        start()
        torch.get_device_module(device).synchronize()

    seconds = median_seconds({name: partial(finished, start) for name, (start, _) in rivals.items()}, rounds=3)
    rates = {name: amount / seconds[name] for name, (_, amount) in rivals.items()}
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} {work} a second, {rate / rates['textbook']:.1f} times the textbook's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu tries the benchmark itself out")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=1_000_000, help="in each of our passes")
    arguments = parser.parse_args()
    device, items = arguments.device, arguments.items
    if device.type == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch sees no GPU.")
        return
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}")
    torch.manual_seed(0)
    counts = np.ceil((items / np.arange(1, items + 1)) ** 0.8).astype(np.int64)
    events = np.random.default_rng(0).choice(items, arguments.events // 40 * 40, p=counts / counts.sum())
    baskets = Sequences.whole(Ragged.from_lengths(events, np.full(len(events) // 8, 8)))
    histories = Sequences.whole(Ragged.from_lengths(events, np.full(len(events) // 40, 40)), Windows(2, sliding=True))
    few = max(BATCH, len(events) // 25)

    def ours(model: Atem | AtemMix | Mdn, rows: Sequences) -> tuple[Callable[[], object], int]:
        return partial(Stepper(model, counts, Replicated(device)).run, rows), len(rows.instances().values)

    atem = Atem.Settings(noise_items=8)
    textbook = TextbookAtem(torch.from_numpy(counts), atem.dim, atem.noise_items)
    rivals = {
        "atem": ours(Atem.untrained(atem, counts, 0), baskets),
        "atem-mix": ours(AtemMix.untrained(AtemMix.Settings(), counts, 0), baskets),
        "textbook": (trainer(textbook, Cases.of(baskets, few), device), few),
    }
    compare("instances", device, rivals)

    mdn = MdnSettings(encoder="rnn", objective="likelihood", tune_vectors=True)
    vectors = normalize(torch.randn(items, mdn.dim))
    textbook = TextbookMdn(vectors, mdn.hidden, mdn.components, tune_vectors=True)
    rivals = {
        "mdn": ours(Mdn.untrained(mdn, counts, 0, vectors), histories),
        "textbook": (trainer(textbook, Cases.of(histories, few), device, mdn.window), few),
    }
    compare("windows", device, rivals)

    vectors, asked = vectors.to(device), torch.randn(QUERIES, mdn.dim, device=device)
    rivals = {
        "scan": (partial(scan, Queries.single(asked), vectors, K, Ragged.empty(QUERIES)), QUERIES),
        "textbook": (lambda: torch.cat([(part @ vectors.T).topk(K).indices for part in asked.split(256)]), QUERIES),
    }
    compare("queries", device, rivals)
    found, expected = (start() for start, _ in rivals.values())
    print(f"{np.mean(found.items == expected.cpu().numpy()):.2%} of the two's lists agree")


if __name__ == "__main__":
    main()
