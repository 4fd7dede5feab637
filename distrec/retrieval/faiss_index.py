"""What FAISS does here: every search on a CPU, the approximate search on a GPU, and k-means."""

import math
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import faiss
import faiss.contrib.torch_utils  # lets an index take tensors, on torch's own stream
import numpy as np
import torch
from faiss.contrib.ivf_tools import add_preassigned
from torch import Tensor

from distrec.data.ragged import MISSING, Floats, Ints
from distrec.retrieval.item_matrix import ItemMatrix, merged
from distrec.retrieval.retriever import MAX_DEPTH
from distrec.retrieval.tiled_index import TiledIndex
from distrec.runtime.threads import once, slices

if TYPE_CHECKING:
    from distrec.retrieval.ivf_lists import IvfLists

_K_MEANS_ROUNDS, _SAMPLE_A_CLUSTER = 6, 48
_FURTHER_PICKS, _ITEMS_A_RESULT = 480, 2  # by the codes, and the least that the probed lists hold on average
_PQ_SAMPLE, _CODED_AT_ONCE = 20_000, 1 << 16
_CHECKED_VECTORS, _CHECKED_DEPTH = 32, 20
_MOST_PARTIAL_RESULTS = 2**26  # FAISS-GPU keeps 12 bytes for each vector, probe and place
_inner_products = vars(faiss)["fvec_inner_products_by_idx"]  # which its type stubs lack

# Below this many numbers in a batch of queries FAISS does without BLAS. Its default of 128,000 made batches of
# 16 to 1,000 queries three to five times slower.
faiss.cvar.distance_compute_blas_threshold = 512


class CpuIndex:
    """It reads the vectors in place. An approximate search scans their codes of four bits a pair (FAISS's fast scan)
    in the IVF lists whose centres score best, and scores the best of those again in float32.
    """

    def __init__(self, ivf: "IvfLists") -> None:
        self.vectors, self.lists, self._coded = np.ascontiguousarray(ivf.vectors), len(ivf), once(partial(_coded, ivf))

    def search(self, vectors: Tensor, depth: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        _follow_torchs_threads()
        asked, picked = vectors.contiguous().numpy(), depth + _FURTHER_PICKS
        if probes is None or picked >= len(self.vectors):
            return _as_tensors(*faiss.knn(asked, self.vectors, depth, faiss.METRIC_INNER_PRODUCT))
        probes = max(probes, math.ceil(_ITEMS_A_RESULT * depth * self.lists / len(self.vectors)))
        effort = faiss.SearchParametersIVF()
        effort.nprobe = min(probes, self.lists)
        scores, rows = np.empty((len(asked), picked), np.float32), np.empty((len(asked), picked), np.int64)
        in_pairs, pointers = _in_pairs(asked), [faiss.swig_ptr(each) for each in (scores, rows)]
        self._coded().search_c(len(asked), faiss.swig_ptr(in_pairs), picked, *pointers, effort)
        factors = faiss.swig_ptr(asked), faiss.swig_ptr(self.vectors)
        _inner_products(pointers[0], *factors, pointers[1], asked.shape[1], *rows.shape)
        return merged([_as_tensors(scores, rows)], depth)


class GpuIvfIndex:
    """The stored IVF lists in half precision, beside each shard of the item vectors. Found items are scored again.

    Raises RuntimeError where FAISS cannot use the GPU, or finds other items there than on the CPU.
    """

    def __init__(self, items: ItemMatrix, centres: Floats, offsets: Ints) -> None:
        self._items, self._exact, self.lists = items, TiledIndex(items), min(len(centres), MAX_DEPTH)
        list_of_row = np.repeat(np.arange(len(centres)), np.diff(offsets))
        self._indexes = {
            first: _ivf_on(shard.device, shard.cpu().numpy(), list_of_row[first : first + len(shard)], centres)
            for shard, first in zip(items.shards, accumulate(map(len, items.shards), initial=0), strict=False)
        }

    def search(self, vectors: Tensor, depth: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        if probes is None:
            return self._exact.search(vectors, depth)

        def probe(shard: Tensor, first: int) -> tuple[Tensor, Tensor]:
            index = self._indexes[first]
            index.nprobe = min(probes, index.nlist)
            batches = vectors.to(shard.device).split(max(_MOST_PARTIAL_RESULTS // (index.nprobe * depth), 1))
            scores, rows = zip(*(_search(index, batch, depth) for batch in batches), strict=True)
            return torch.cat(scores), torch.cat(rows)

        return self._items.best(probe, depth)


def k_means(vectors: Floats, count: int) -> Ints:
    """Each vector's cluster. The centres are fitted to a seeded sample."""
    _follow_torchs_threads()
    means = faiss.Kmeans(
        vectors.shape[1],
        count,
        niter=_K_MEANS_ROUNDS,
        min_points_per_centroid=1,
        max_points_per_centroid=_SAMPLE_A_CLUSTER,
    )
    means.train(vectors)
    return means.assign(vectors)[1]


def _coded(ivf: "IvfLists") -> Any:
    lists, centres = np.repeat(np.arange(len(ivf)), np.diff(ivf.offsets)), _in_pairs(ivf.centres)
    quantizer, width, sample = (
        faiss.IndexFlatIP(centres.shape[1]),
        centres.shape[1],
        np.s_[:: 1 + len(lists) // _PQ_SAMPLE],
    )
    quantizer.add(centres)
    index = faiss.IndexIVFPQ(quantizer, width, len(ivf), width // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index.pq.cp.min_points_per_centroid, index.is_trained = 1, True
    index.pq.train(_in_pairs(ivf.vectors[sample]) - centres[lists[sample]])
    for at in slices(len(lists), _CODED_AT_ONCE):
        add_preassigned(index, _in_pairs(ivf.vectors[at]), lists[at])
    scan: Any = faiss.IndexIVFPQFastScan(index)
    scan.referenced_objects = [index]  # which holds the quantizer
    return scan


def _in_pairs(vectors: Floats) -> Floats:
    return np.pad(vectors, ((0, 0), (0, vectors.shape[1] % 2)))


def _ivf_on(device: torch.device, vectors: Floats, lists: Ints, centres: Floats) -> Any:
    own, width = centres[lists[0] : lists[-1] + 1], vectors.shape[1]
    quantizer = faiss.IndexFlatIP(width)
    quantizer.add(np.ascontiguousarray(own))
    half, by_residual = faiss.ScalarQuantizer.QT_fp16, False
    index = faiss.IndexIVFScalarQuantizer(quantizer, width, len(own), half, faiss.METRIC_INNER_PRODUCT, by_residual)
    index.is_trained = True  # the centres are given, and half precision has nothing to learn
    add_preassigned(index, np.ascontiguousarray(vectors), lists - lists[0])
    index.nprobe = min(len(own), MAX_DEPTH)
    copy = _copy_to(device, index)
    asked = torch.randn(_CHECKED_VECTORS, width, generator=torch.Generator().manual_seed(0))
    expected, (scores, rows) = _search(index, asked, _CHECKED_DEPTH)[0], _search(copy, asked.to(device), _CHECKED_DEPTH)
    actual = (torch.from_numpy(vectors)[rows.cpu()] @ asked[..., None])[..., 0].where(rows.cpu() != MISSING, -torch.inf)
    tolerance = 0.01 * float(expected[:, 0].abs().max())
    if not all(torch.allclose(found, expected, rtol=0, atol=tolerance) for found in (scores.cpu(), actual)):
        raise RuntimeError("its results on the GPU differ from those on the CPU")
    return copy


def _copy_to(device: torch.device, index: Any) -> Any:
    if device.type == "cpu":
        return index
    if faiss.get_num_gpus() == 0:
        raise RuntimeError("this build of FAISS sees no GPU")
    return faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), device.index or 0, index)


def _search(index: Any, vectors: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    with torch.cuda.device(vectors.device if vectors.is_cuda else -1):  # FAISS takes the current device's stream
        return _as_tensors(*index.search(vectors.contiguous(), depth))


def _as_tensors(scores: Any, rows: Any) -> tuple[Tensor, Tensor]:
    rows = torch.as_tensor(rows)
    return torch.as_tensor(scores).masked_fill_(rows == MISSING, -torch.inf), rows


def _follow_torchs_threads() -> None:
    faiss.omp_set_num_threads(torch.get_num_threads())
