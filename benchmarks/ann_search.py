"""distrec's IVF index beside FAISS's indexes, in CPU time, each at the least search that reaches the same recall.

python -m benchmarks.ann_search RUN

The queries are the model's own vectors for some of its log's baskets or histories, and come in one batch as in `score`.
Where FAISS's OpenBLAS does not know the processor, set OPENBLAS_CORETYPE to SkylakeX or Haswell.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
import torch
from faiss.contrib.ivf_tools import add_preassigned
from threadpoolctl import threadpool_limits

from benchmarks.timing import median_seconds, use_threads
from distrec.data.prepared import Prepared
from distrec.data.schema import TRAIN
from distrec.data.shards import read_all
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.retrieval.ivf_index import IvfIndex
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Approximation
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL, PREPARED

DEPTH, MOST_EFFORT, TUNING_VECTORS = Approximation.depth, 4096, 512
Search = Callable[[np.ndarray, int], np.ndarray]  # from vectors, and probes or efSearch, to rows


def ours(items: np.ndarray) -> Search:
    ivf = IvfLists.of(items)
    index = IvfIndex(ivf)
    return lambda vectors, probes: ivf.codes[index.search(torch.from_numpy(vectors), DEPTH, probes)[1].numpy()]


def faiss_on_our_lists(items: np.ndarray) -> Search:
    ivf, quantizer = IvfLists.of(items), faiss.IndexFlatIP(items.shape[1])
    quantizer.add(ivf.centres)
    index = faiss.IndexIVFFlat(quantizer, quantizer.d, len(ivf), faiss.METRIC_INNER_PRODUCT)
    add_preassigned(index, ivf.vectors, np.repeat(np.arange(len(ivf)), np.diff(ivf.offsets)), ivf.codes)
    return _searching(index, "nprobe")


def from_factory(description: str, metric: int, effort: str, items: np.ndarray, fixed: str = "") -> Search:
    """Neither change to the items alters their order, and without them FAISS's indexes miss most of the best.

    They are centred. For L2 a further column gives them one length (Bachrach et al., 2014).
    """
    items = items - items.mean(0)
    if metric == faiss.METRIC_L2:
        squares = np.square(items).sum(1, keepdims=True)
        items = np.hstack([items, np.sqrt(squares.max() - squares)])
    items = np.pad(items, ((0, 0), (0, items.shape[1] % 2)))  # PQ takes pairs
    sizes = {"lists": int(4 * math.sqrt(len(items))), "pairs": items.shape[1] // 2}
    index = faiss.index_factory(items.shape[1], description.format(**sizes), metric)
    index.train(items[np.random.default_rng(0).permutation(len(items))[: 64 * sizes["lists"]]])
    index.add(items)
    return _searching(index, effort, fixed)


def _searching(index: faiss.Index, effort: str, fixed: str = "") -> Search:
    def search(vectors: np.ndarray, amount: int) -> np.ndarray:
        faiss.ParameterSpace().set_index_parameters(index, f"{fixed}{effort}={amount}")
        return index.search(np.pad(vectors, ((0, 0), (0, index.d - vectors.shape[1]))), DEPTH)[1]

    return search


INDEXES = {
    "distrec": ours,
    "FAISS IVF on distrec's lists": faiss_on_our_lists,
    "FAISS IVF": partial(from_factory, "IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT, "nprobe"),
    "FAISS IVF by L2": partial(from_factory, "IVF{lists},Flat", faiss.METRIC_L2, "nprobe"),
    "FAISS fast-scan IVF-PQ by L2": partial(
        from_factory, "IVF{lists},PQ{pairs}x4fsr,RFlat", faiss.METRIC_L2, "nprobe", fixed="k_factor_rf=4,"
    ),
    "FAISS HNSW by L2": partial(from_factory, "HNSW32", faiss.METRIC_L2, "efSearch"),
}


def query_vectors(run: Location, bundle: Bundle, count: int) -> np.ndarray:
    prepared, rng = Prepared.open(run / PREPARED), np.random.default_rng(0)
    rows = read_all(prepared.shards(TRAIN)).recoded(bundle.vocabulary.codes_of(prepared.full_vocabulary())).items
    queries = bundle.model.queries(rows.take(rng.permutation(rows.lengths.nonzero()[0])[:count]))
    return rng.permutation(queries.distinct()[0].numpy())[:count]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Location.parse)
    parser.add_argument("--vectors", type=int, default=4096)
    parser.add_argument("--recall", type=float, default=0.95)
    arguments = parser.parse_args()
    use_threads(1)
    threadpool_limits(1)
    bundle = Bundle.load(bundle_manifest(arguments.run / FINAL))
    items, vectors = bundle.model.item_vectors().numpy(), query_vectors(arguments.run, bundle, arguments.vectors)
    every_item = IvfIndex(IvfLists.single(items))
    every_item.search(torch.from_numpy(vectors[:1]), DEPTH)  # loads the kernel
    began = time.process_time()
    exact = every_item.search(torch.from_numpy(vectors), DEPTH)[1].numpy()
    print(f"{bundle.name}: the top {DEPTH} of {len(items):,} items, for {len(vectors):,} vectors")
    print(f"| Index | Build, s | Probes or efSearch | Recall | ms a vector |\n{'|---' * 5}|")
    print(f"| Exact | | | 1 | {1000 * (time.process_time() - began) / len(vectors):.3f} |", flush=True)
    for name, build in INDEXES.items():
        began = time.process_time()
        search, building = build(items), time.process_time() - began
        effort = least_effort(search, vectors[:TUNING_VECTORS], exact[:TUNING_VECTORS], arguments.recall)
        seconds = median_seconds({name: partial(search, vectors, effort)}, 1, time.process_time)[name]
        found = recall(search(vectors, effort), exact)
        print(f"| {name} | {building:.0f} | {effort} | {found:.3f} | {1000 * seconds / len(vectors):.3f} |", flush=True)


if __name__ == "__main__":
    main()
