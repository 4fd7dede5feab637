"""What FAISS does here: exact search, on the GPU where there is one, and k-means."""

import logging
from typing import Any

import faiss
import numpy as np
import torch
from numpy.typing import NDArray

from distrec._queries import Queries
from distrec._ragged import Ints, Ragged
from distrec._retrieval.retriever import Index
from distrec._retrieval.scan import scan

_K_MEANS_ROUNDS, _SAMPLE_A_CLUSTER = 6, 48

# Below this many numbers in a batch of queries FAISS does without BLAS. Its default of 128,000 made batches of
# 16 to 1,000 queries three to five times slower.
faiss.cvar.distance_compute_blas_threshold = 512

logger = logging.getLogger(__name__)


class FaissIndex:
    def __init__(self, index: Any, exact: bool) -> None:
        self._index, self.exact = index, exact

    def search(self, vectors: NDArray[np.float32], depth: int) -> tuple[NDArray[np.float32], Ints]:
        return self._index.search(vectors, depth)


def set_threads(count: int) -> None:
    faiss.omp_set_num_threads(count)


def flat_index(vectors: NDArray[np.float32], use_gpu: bool = False) -> Index:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    if use_gpu:
        try:
            return _checked_gpu_copy(index, vectors)
        except RuntimeError as error:  # FAISS raises it too, as when the GPU's memory runs out
            logger.warning("FAISS searches on the CPU, because its GPU index failed: %s", error)
    return FaissIndex(index, exact=True)


def _checked_gpu_copy(index: Any, vectors: NDArray[np.float32]) -> Index:
    if faiss.get_num_gpus() == 0:
        raise RuntimeError("this build of FAISS sees no GPU")
    copy = FaissIndex(faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, index), exact=True)
    if not agrees_with_scan(copy, vectors):
        raise RuntimeError("its results differ from the torch scan's")
    return copy


def k_means(vectors: NDArray[np.float32], count: int) -> Ints:
    """Each vector's cluster. The centres are fitted to a seeded sample."""
    means = faiss.Kmeans(
        vectors.shape[1],
        count,
        niter=_K_MEANS_ROUNDS,
        min_points_per_centroid=1,
        max_points_per_centroid=_SAMPLE_A_CLUSTER,
    )
    means.train(vectors)
    return means.assign(vectors)[1]


def agrees_with_scan(index: Index, vectors: NDArray[np.float32]) -> bool:
    """Whether random queries get the scan's best scores, and items that really have those scores."""
    probes = np.random.default_rng(0).standard_normal((32, vectors.shape[1]), dtype=np.float32)
    depth = min(20, len(vectors))
    scores, items = index.search(probes, depth)
    expected = scan(Queries.single(torch.from_numpy(probes)), torch.from_numpy(vectors), depth, Ragged.empty(32)).scores
    actual = np.einsum("qd,qkd->qk", probes, vectors[items])
    tolerance = 1e-4 * float(np.abs(expected).max())
    return all(np.allclose(found, expected, rtol=0, atol=tolerance) for found in (scores, actual))
