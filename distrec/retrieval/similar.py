"""An item's substitutes: those that are bought in the same company, and that the catalog describes alike."""

import numpy as np
import torch
from torch.nn.functional import normalize

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints
from distrec.features.view import Pairs
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import Subset
from distrec.runtime.threads import slices

_EVENTS_FOR_HALF_TRUST = 10  # a rare item's vector is mostly chance
_POOL, _SCORES_AT_ONCE = 100_000, 1 << 24
_CONTENT_WEIGHT = 0.7


class SimilarItems:
    """For each context's last item. Only the most frequent items are searched by their vectors."""

    def __init__(self, embeddings: torch.Tensor, counts: Ints, eligible: Subset) -> None:
        events = torch.from_numpy(counts).float()
        centred = embeddings - events @ embeddings / events.sum()
        self._vectors = normalize(centred) * (events / (events + _EVENTS_FOR_HALF_TRUST)).sqrt()[:, None]
        self._pool = eligible.codes[np.argsort(-counts[eligible.codes], kind="stable")[:_POOL]]
        self._of_pool, self._eligible = self._vectors[self._pool], eligible

    def nearest(self, batch: QueryBatch, count: int) -> Candidates:
        """In no order, and perhaps more than `count`."""
        if batch.among is not None:
            items = batch.allowed(self._eligible.mask)
        else:
            depth = min(count + int(batch.exclude.lengths.max()), len(self._pool))
            asked = self._vectors[batch.context.last(1).values].split(max(_SCORES_AT_ONCE // len(self._pool), 1))
            places = torch.cat([(each @ self._of_pool.T).topk(depth, sorted=False).indices for each in asked])
            items = self._pool[places.numpy()]
            items[batch.exclude.contains(np.arange(len(items))[:, None], items)] = MISSING
        return Candidates.best(items, np.zeros(items.shape, np.float32), items != MISSING, items.shape[1])

    def scores(self, pairs: Pairs) -> Floats:
        asked, content, items = pairs.view.batch.context.last(1), pairs.view.store.content, pairs.items
        blocks = slices(len(items), _SCORES_AT_ONCE // (items.shape[1] * self._vectors.shape[1]))
        scores = torch.cat([self._vectors[items[at]] @ self._vectors[asked.values[at], :, None] for at in blocks])
        return scores[..., 0].numpy() + (_CONTENT_WEIGHT * content.cosines(asked, items) if content else 0)
