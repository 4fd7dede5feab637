"""distrec's IVF index beside FAISS's indexes, in CPU time, each at the least search that reaches the same recall.

python -m benchmarks.ann_search RUN [--indexes NAME ...]

The queries are the model's own vectors for carts of its log. They come in one batch, as in `score`, and then cart by
cart, as in `serve`. All runs on one thread, where FAISS's `parallel_mode` changes nothing.
Where FAISS's OpenBLAS does not know the processor, set OPENBLAS_CORETYPE to SkylakeX or Haswell.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import faiss
import numpy as np
import torch
from faiss.contrib.ivf_tools import add_preassigned
from threadpoolctl import threadpool_limits

from benchmarks.timing import use_threads
from distrec.data.prepared import Prepared
from distrec.data.schema import TRAIN
from distrec.data.shards import read_all
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.retrieval.faiss_index import CpuIndex
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Approximation
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL, PREPARED

DEPTH, MOST_EFFORT, TUNING_VECTORS, CART_ITEMS, LONE_CARTS = Approximation.depth, 8192, 256, 4, 50
IP, L2 = faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2
Search = Callable[[np.ndarray, int], np.ndarray]  # from vectors, and probes or efSearch, to rows


class Lists(NamedTuple):
    items: np.ndarray
    centres: np.ndarray
    of_item: np.ndarray
    metric: int

    def quantizer(self) -> faiss.Index:
        quantizer = faiss.IndexFlat(self.items.shape[1], self.metric)
        quantizer.add(self.centres)
        return quantizer


class Items:
    """The vectors, and the ways to sort them into IVF lists. Each is made once."""

    def __init__(self, ivf: IvfLists) -> None:
        self.ivf, self.vectors = ivf, ivf.vectors

    def for_faiss(self, metric: int) -> np.ndarray:
        """Neither change alters their order, and without them FAISS's indexes miss most of the best.

        They are centred. For L2 a further column gives them one length (Bachrach et al., 2014).
        """
        items = self.vectors - self.vectors.mean(0)
        if metric == L2:
            squares = np.einsum("ij,ij->i", items, items)[:, None]
            items = np.hstack([items, np.sqrt(squares.max() - squares)])
        return _in_pairs(items)

    @cached_property
    def ours(self) -> Lists:
        of_item = np.repeat(np.arange(len(self.ivf)), np.diff(self.ivf.offsets))
        return Lists(_in_pairs(self.vectors), _in_pairs(self.ivf.centres), of_item, IP)

    @cached_property
    def l2(self) -> Lists:
        return self._k_means(L2)

    @cached_property
    def ip(self) -> Lists:
        return self._k_means(IP)

    def _k_means(self, metric: int) -> Lists:
        items = self.for_faiss(metric)
        lists = int(4 * math.sqrt(len(items)))
        means = faiss.Kmeans(items.shape[1], lists, niter=10, spherical=metric == IP, max_points_per_centroid=40)
        means.train(items)
        return Lists(items, means.centroids, means.assign(items)[1], metric)


def _in_pairs(vectors: np.ndarray) -> np.ndarray:
    """As PQ takes them."""
    return np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors


def ours(items: Items) -> dict[str, Search]:
    index = CpuIndex(items.ivf)
    return {"": lambda vectors, probes: index.search(torch.from_numpy(vectors), DEPTH, probes)[1].numpy()}


def flat(lists: Lists) -> dict[str, Search]:
    index = faiss.IndexIVFFlat(lists.quantizer(), lists.items.shape[1], len(lists.centres), lists.metric)
    add_preassigned(index, lists.items, lists.of_item)
    return {"": partial(_search, index, partial(setattr, index, "nprobe"))}


def fast_scan(lists: Lists) -> dict[str, Search]:
    """Residuals in four bits a pair pick so many times the results, which are scored again in float32."""
    width, step = lists.items.shape[1], 1 + len(lists.items) // 20_000
    coded = faiss.IndexIVFPQ(lists.quantizer(), width, len(lists.centres), width // 2, 4, lists.metric)
    coded.pq.train(lists.items[::step] - lists.centres[lists.of_item[::step]])
    coded.is_trained = True
    add_preassigned(coded, lists.items, lists.of_item)
    scan, exact = faiss.IndexIVFPQFastScan(coded), faiss.IndexFlat(width, lists.metric)
    exact.add(lists.items)
    index = faiss.IndexRefine(scan, exact)
    index.referenced_objects.append(coded)  # which holds the quantizer

    def set_effort(factor: int, probes: int) -> None:
        index.k_factor, scan.nprobe = factor, probes

    return {f", refining {factor}x": partial(_search, index, partial(set_effort, factor)) for factor in (2, 4, 16)}


def hnsw(items: Items) -> dict[str, Search]:
    vectors = items.for_faiss(L2)
    index = faiss.IndexHNSWFlat(vectors.shape[1], 32)
    index.add(vectors)
    return {"": partial(_search, index, partial(setattr, index.hnsw, "efSearch"))}


def _search(index: faiss.Index, set_effort: Callable[[int], None], vectors: np.ndarray, effort: int) -> np.ndarray:
    padded = np.zeros((len(vectors), index.d), dtype=np.float32)
    padded[:, : vectors.shape[1]] = vectors
    set_effort(effort)
    return index.search(padded, DEPTH)[1]


INDEXES: dict[str, Callable[[Items], dict[str, Search]]] = {
    "distrec": ours,
    "ivf-our-lists": lambda items: flat(items.ours),
    "ivf-l2": lambda items: flat(items.l2),
    "fast-scan-l2": lambda items: fast_scan(items.l2),
    "ivf-ip": lambda items: flat(items.ip),
    "hnsw-l2": hnsw,
}


def carts_of(run: Location, bundle: Bundle, vectors: int) -> list[np.ndarray]:
    """Each one's query vectors, until there are so many."""
    prepared = Prepared.open(run / PREPARED)
    rows = read_all(prepared.shards(TRAIN)[:1]).recoded(bundle.vocabulary.codes_of(prepared.full_vocabulary())).items
    chosen = np.random.default_rng(0).permutation(rows.lengths.nonzero()[0])[:vectors]
    queries = bundle.model.queries(rows.take(chosen).last(CART_ITEMS))
    carts = [own[offsets.isfinite()].numpy() for own, offsets in zip(queries.vectors, queries.offsets, strict=True)]
    return carts[: 1 + np.searchsorted(np.cumsum(list(map(len, carts))), vectors)]


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    return (found[:, None] == exact[..., None]).any(2).mean()


def least_effort(search: Search, vectors: np.ndarray, exact: np.ndarray, target: float) -> int:
    """To within 5%, or MOST_EFFORT if that is too little."""
    low, high = 0, 1
    while high < MOST_EFFORT and recall(search(vectors, high), exact) < target:
        low, high = high, 2 * high
    while high > max(1.05 * low, low + 1):
        middle = (low + high) // 2
        low, high = (middle, high) if recall(search(vectors, middle), exact) < target else (low, middle)
    return high


def timed(search: Search, batches: list[np.ndarray], effort: int, with_blas: bool) -> tuple[float, np.ndarray]:
    """Milliseconds of CPU time for all, and what was found. FAISS can rank the lists with BLAS or without."""
    faiss.cvar.distance_compute_blas_threshold, began = 1 if with_blas else 2**30, time.process_time()
    found = [search(vectors, effort) for vectors in batches]
    return 1000 * (time.process_time() - began), np.concatenate(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Location.parse)
    parser.add_argument("--indexes", nargs="+", choices=INDEXES, default=list(INDEXES))
    parser.add_argument("--vectors", type=int, default=4096)
    parser.add_argument("--recall", type=float, default=0.95)
    arguments = parser.parse_args()
    use_threads(1)
    threadpool_limits(1)
    bundle = Bundle.load(bundle_manifest(arguments.run / FINAL))
    items, carts = Items(bundle.ivf), carts_of(arguments.run, bundle, arguments.vectors)
    vectors, every_item = np.concatenate(carts), CpuIndex(items.ivf)
    began = time.process_time()
    exact = every_item.search(torch.from_numpy(vectors), DEPTH)[1].numpy()
    seconds, sample = time.process_time() - began, slice(None, None, max(len(vectors) // TUNING_VECTORS, 1))
    print(f"{bundle.name}: the top {DEPTH} of {len(items.vectors):,} items, for {len(vectors):,} vectors", end="")
    print(f" of {len(carts):,} carts")
    print(f"| Index | Probes or efSearch | Recall | ms a vector, in a batch | ms a lone cart |\n{'|---' * 5}|")
    print(f"| exact | | 1 | {1000 * seconds / len(vectors):.3f} | |", flush=True)
    for name in arguments.indexes:
        for variant, search in INDEXES[name](items).items():
            effort = least_effort(search, vectors[sample].copy(), exact[sample], arguments.recall)
            if effort == MOST_EFFORT:
                print(f"| {name}{variant} | over {MOST_EFFORT} | | | |", flush=True)
                continue
            few = carts[:LONE_CARTS]
            lone = min(timed(search, few, effort, with_blas)[0] for with_blas in (False, True)) / len(few)
            batch, found = timed(search, [vectors], effort, with_blas=True)
            figures = f"{effort} | {recall(found, exact):.3f} | {batch / len(vectors):.3f} | {lone:.2f}"
            print(f"| {name}{variant} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
