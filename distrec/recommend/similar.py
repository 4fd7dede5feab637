"""An item's substitutes: those that are bought in the same company, and that the catalog describes alike."""

import numpy as np
import torch
from torch.nn.functional import normalize

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Ints, Ragged
from distrec.models.base import VectorModel
from distrec.recommend.bundle import Bundle
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import Subset
from distrec.retrieval.sparse import best_for
from distrec.runtime.errors import InputError
from distrec.runtime.threads import slices

_EVENTS_FOR_HALF_TRUST = 10  # a rare item's vector is mostly chance
_POOL, _CANDIDATES, _SCORES_AT_ONCE = 100_000, 100, 1 << 24
_CONTENT_WEIGHT = 0.7


class SimilarItems:
    """For each request's last item. Only the most frequent items are searched by their vectors."""

    def __init__(self, bundle: Bundle, eligible: Subset, penalties: np.ndarray) -> None:
        if not isinstance(bundle.model, VectorModel):
            raise InputError(
                f"{bundle.name} has no item vectors, so it finds no similar items. Train the default model."
            )
        counts, vectors = torch.from_numpy(bundle.vocabulary.counts).float(), bundle.model.embeddings()
        centred = vectors - counts @ vectors / counts.sum()
        self._vectors = normalize(centred) * (counts / (counts + _EVENTS_FOR_HALF_TRUST)).sqrt()[:, None]
        self._pool = eligible.codes[np.argsort(-bundle.vocabulary.counts[eligible.codes], kind="stable")[:_POOL]]
        self._of_pool = self._vectors[self._pool]
        self._content, self._eligible, self._penalties = bundle.content, eligible, penalties

    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        found = Candidates.none(len(requests), k)
        for rows in slices(len(requests), max(_SCORES_AT_ONCE // max(len(self._pool), 128 * k), 1)):
            block = requests.take(np.arange(rows.start, rows.stop))
            asked = block.items.last(1)
            items = self._candidates(block, asked, k)
            scores = (self._vectors[items] @ self._vectors[asked.values][..., None])[..., 0].numpy()
            if self._content:
                scores = scores + _CONTENT_WEIGHT * self._content.cosines(asked, items.clip(min=0))
            found.put(rows, Candidates.best(items, scores - self._penalties[items], items != MISSING, k))
        return found

    def _candidates(self, requests: QueryBatch, asked: Ragged, k: int) -> Ints:
        if requests.among is not None:
            return requests.allowed(self._eligible.mask)
        count = min(max(k, _CANDIDATES) + int(requests.exclude.lengths.max()), len(self._pool))
        items = self._pool[(self._vectors[asked.values] @ self._of_pool.T).topk(count, sorted=False).indices.numpy()]
        items = np.where(requests.exclude.contains(np.arange(len(items))[:, None], items), MISSING, items)
        if not self._content:
            return items
        alike = self._content.neighbours[asked.values] + self._content.pointers[asked.values]
        rest = requests.barring(Ragged.without(MISSING, items))
        return np.hstack([items, best_for(alike, _CANDIDATES // 2, self._eligible.mask, rest).items])
