"""The exact top-k by scoring every item, a block at a time: the reference, and the last resort."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from distrec.data.ragged import Ragged
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.item_matrix import ItemMatrix, merged
from distrec.runtime.threads import slices

_ITEM_BLOCK = {"cpu": 1 << 13, "cuda": 1 << 16}
_SCORES = {"cpu": 1 << 22, "cuda": 1 << 27}  # in a block
_SHARED_SCORES = {"cpu": 1 << 19, "cuda": 1 << 26}  # on a CPU, few enough to stay in cache
_LEAST_EXPONENT = -80.0  # above float32's underflow, so that every item can still be listed


@torch.no_grad()
def scan(queries: Queries, items: ItemMatrix, k: int, exclude: Ragged) -> Candidates:
    """`exclude` has a row of items for each query."""
    kind, found = items.device.type, Candidates.none(len(queries), k)
    components = queries.components if queries.keys is None else 1
    for rows in slices(len(queries), _SCORES[kind] // (components * min(len(items), _ITEM_BLOCK[kind]))):

        def search(shard: Tensor, first: int, rows: slice = rows) -> tuple[Tensor, Tensor]:
            barred = exclude[rows].with_values(exclude[rows].values - first)
            return _scan_shard(queries[rows].to(shard.device), shard, k, barred)

        scores, best = (each.cpu().numpy() for each in items.best(search, k))
        found.put(rows, Candidates.best(best, scores, scores > -np.inf, k))
    return found


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k largest scores, in no order, and their columns.

    They all lie in the k groups of columns with the largest maxima, and a maximum is far cheaper than a selection.
    """
    size = math.gcd(scores.shape[1], 1 << math.isqrt(scores.shape[1] // k).bit_length() >> 1 or 1)
    if size < 4:
        return scores.topk(min(k, scores.shape[1]), sorted=False)
    groups = scores.unflatten(1, (size, -1))
    chosen = groups.amax(1).topk(k, sorted=False).indices
    best, places = groups.gather(2, chosen[:, None].expand(-1, size, -1)).flatten(1).topk(k, sorted=False)
    return best, places // k * groups.shape[2] + chosen.gather(1, places % k)


def _scan_shard(queries: Queries, vectors: Tensor, k: int, exclude: Ragged) -> tuple[Tensor, Tensor]:
    device, order = vectors.device, np.argsort(exclude.values)
    shares = queries.keys is not None and queries.components > 1 and len(queries) > 1
    scorer = _SharedScorer(queries) if shares else queries.scores
    barred = exclude.values[order]
    barred_rows, barred_items = (torch.from_numpy(each).to(device) for each in (exclude.rows[order], barred))
    best: list[tuple[Tensor, Tensor]] = []
    for block in slices(len(vectors), _ITEM_BLOCK[device.type]):
        scores, here = scorer(vectors[block]), slice(*np.searchsorted(barred, [block.start, block.stop]))
        scores.view(-1).index_fill_(
            0, barred_rows[here] * scores.shape[1] + barred_items[here] - block.start, -torch.inf
        )
        values, columns = top_k(scores, k)
        best = [merged([*best, (values, columns + block.start)], k)]
    return best[0]


class _SharedScorer:
    """For queries that share vectors. Each vector's exponentials are taken once, and a query adds up its own."""

    def __init__(self, queries: Queries) -> None:
        self._vectors, _, places = queries.distinct()
        self._items_at_once = max(32, _SHARED_SCORES[places.device.type] // len(self._vectors))
        live = ~queries.offsets.isneginf()
        self._query, self._places, self._offsets = live.nonzero()[:, 0], places[live], queries.offsets[live]
        self._starts = live.sum(1).cumsum(0) - live.sum(1)

    def __call__(self, items: Tensor) -> Tensor:
        scores = items.new_empty(len(self._starts), len(items))
        for part, into in zip(items.split(self._items_at_once), scores.split(self._items_at_once, 1), strict=True):
            products = self._vectors @ part.T
            tops = products.amax(1)
            powers = products.sub_(tops[:, None]).clamp_(min=_LEAST_EXPONENT).exp_()
            offsets = self._offsets + tops[self._places]
            largest = offsets.new_zeros(len(scores)).scatter_reduce_(
                0, self._query, offsets, "amax", include_self=False
            )
            weights = offsets.sub_(largest[self._query]).exp_()
            sums = embedding_bag(self._places, powers, self._starts, mode="sum", per_sample_weights=weights)
            torch.add(sums.log_(), largest[:, None], out=into)
        return scores
