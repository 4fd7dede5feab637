"""The exact top-20 with seen items left out, beside `implicit`'s `recommend` and a bare FAISS search.

python -m benchmarks.exact_search

Where FAISS's OpenBLAS does not know the processor, set OPENBLAS_CORETYPE to SkylakeX or Haswell.
"""

import argparse
import time

import faiss
import numpy as np
import torch
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.timing import median_seconds, use_threads
from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.models.atem.model import Atem
from distrec.retrieval.search import Subset, VectorSearch

K, SEEN, GROUP_SIZE = 20, 20, 50
# FAISS's default, and the fastest that a sweep of its block sizes found.
FAISS_BLOCKS = {"faiss": 1024, "faiss, tuned for the cache": 256}


def grouped_model(items: int, dim: int) -> Atem:
    """Items lie near their group's centre, so that a query's seen items would top its list."""
    model = Atem.untrained(Atem.Settings(dim=dim, item_bias=False), np.ones(items, dtype=np.int64), seed=0)
    torch.manual_seed(0)
    groups = torch.arange(items) % (items // GROUP_SIZE)
    model.tables = dict.fromkeys(model.tables, torch.randn(items // GROUP_SIZE, dim)[groups] + torch.randn(items, dim))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    items, count, threads = arguments.items, arguments.queries, arguments.threads
    use_threads(threads)
    threadpool_limits(threads)
    model, rng, groups = grouped_model(items, arguments.dim), np.random.default_rng(0), items // GROUP_SIZE
    members = rng.permuted(np.tile(np.arange(GROUP_SIZE), (count, 1)), axis=1)[:, :SEEN]
    seen = Ragged.from_lengths((rng.integers(groups, size=(count, 1)) + groups * members).ravel(), np.full(count, SEEN))

    search = VectorSearch(model, Subset(np.arange(items), items), "exact")
    als = AlternatingLeastSquares(arguments.dim, num_threads=threads)
    als.item_factors, als.user_factors = model.item_vectors().numpy(), model.queries(seen).vectors[:, 0].numpy()
    liked = csr_matrix((np.ones(len(seen.values), np.float32), seen.values, seen.offsets), shape=(count, items))
    flat = faiss.IndexFlatIP(arguments.dim)
    flat.add(als.item_factors)
    lists = {}

    def bare_search(block: int) -> None:
        faiss.cvar.distance_compute_blas_database_bs = block
        flat.search(als.user_factors, K)

    rivals = {
        "distrec": lambda: lists.update(distrec=search.search(search.queries(seen), K, QueryBatch.of(seen)).items),
        "implicit": lambda: lists.update(implicit=als.recommend(np.arange(count), liked, N=K)[0]),
    } | {name: lambda block=block: bare_search(block) for name, block in FAISS_BLOCKS.items()}
    seconds = median_seconds(rivals, 2, time.process_time if threads == 1 else time.perf_counter)
    if (shared := (lists["distrec"][:, None] == lists["implicit"][..., None]).any(2).mean()) < 0.999:
        raise SystemExit(f"Only {shared:.1%} of implicit's items are in our lists.")
    for name, taken in seconds.items():
        print(f"{name}: {1000 * taken / count:.2f} ms a query, {taken / seconds['distrec']:.2f} times distrec's time")
    print(f"{shared:.2%} of implicit's items are in our lists")


if __name__ == "__main__":
    main()
