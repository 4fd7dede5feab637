"""The exact top-k by scoring every item, a block at a time: the reference, and the last resort."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from distrec._queries import Queries
from distrec._ragged import Mask, Ragged
from distrec._retrieval.candidates import Candidates

_ITEM_BLOCK = 16_384
_CPU_SCORES = 1 << 22  # scores in a block: few enough to stay in cache
_GPU_SCORES = 1 << 27
_LEAST_EXPONENT = -80.0  # above float32's underflow, so that every item can still be listed


@torch.no_grad()
def scan(queries: Queries, item_vectors: Tensor, k: int, exclude: Ragged, eligible: Mask | None = None) -> Candidates:
    """Runs on the device of `item_vectors`. `exclude` has a row of item codes for each query."""
    budget = _GPU_SCORES if item_vectors.is_cuda else _CPU_SCORES
    components = queries.components if queries.keys is None else 1
    step = max(1, budget // (components * min(len(item_vectors), _ITEM_BLOCK)))
    found = Candidates.none(len(queries), k)
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        block = queries[rows].to(item_vectors.device)
        scorer = block.scores if block.keys is None else _SharedScorer(block, budget)
        found.put(rows, _scan_block(scorer, item_vectors, k, exclude[rows], eligible))
    return found


def _scan_block(
    scorer: Callable[[Tensor], Tensor], item_vectors: Tensor, k: int, exclude: Ragged, eligible: Mask | None
) -> Candidates:
    best_scores = item_vectors.new_empty(len(exclude), 0)
    best_items = torch.empty(len(exclude), 0, dtype=torch.int64, device=item_vectors.device)
    for first in range(0, len(item_vectors), _ITEM_BLOCK):
        scores = scorer(item_vectors[first : first + _ITEM_BLOCK])
        here = (exclude.values >= first) & (exclude.values < first + _ITEM_BLOCK)
        scores[torch.from_numpy(exclude.rows[here]), torch.from_numpy(exclude.values[here] - first)] = -torch.inf
        if eligible is not None:
            scores.masked_fill_(torch.from_numpy(~eligible[first : first + _ITEM_BLOCK]).to(scores.device), -torch.inf)
        top = scores.topk(min(k, scores.shape[1]), sorted=False)
        scores, items = torch.cat([best_scores, top.values], 1), torch.cat([best_items, top.indices + first], 1)
        best_scores, places = scores.topk(min(k, scores.shape[1]), sorted=False)
        best_items = items.gather(1, places)
    final_scores = best_scores.cpu().numpy()
    return Candidates.best(best_items.cpu().numpy(), final_scores, final_scores > -torch.inf, k)


class _SharedScorer:
    """For queries that share vectors. Each vector's exponentials are taken once, and a query adds up its own."""

    def __init__(self, queries: Queries, budget: int) -> None:
        self._vectors, self._places = queries.distinct()
        self._offsets, self._items_at_once = queries.offsets, max(1, budget // (8 * len(self._vectors)))
        self._live = ~queries.offsets.isneginf()
        counts = self._live.sum(1)
        self._bags = self._places[self._live], counts.cumsum(0) - counts

    def __call__(self, items: Tensor) -> Tensor:
        scores = items.new_empty(len(self._offsets), len(items))
        for part, into in zip(items.split(self._items_at_once), scores.split(self._items_at_once, 1), strict=True):
            products = self._vectors @ part.T
            tops = products.amax(1)
            powers = products.sub_(tops[:, None]).clamp_(min=_LEAST_EXPONENT).exp_()
            offsets = self._offsets + tops[self._places]
            largest = offsets.amax(1, keepdim=True)
            weights = (offsets - largest).exp_()[self._live]
            sums = embedding_bag(self._bags[0], powers, self._bags[1], mode="sum", per_sample_weights=weights)
            torch.add(sums.log_(), largest, out=into)
        return scores
