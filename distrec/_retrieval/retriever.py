"""The top-k of the scoring form through an inner-product index, with a proof that the list is exact.

Each component of a query is searched on its own, and the union of the results is scored in full. An item that no
search returned scores at most the logsumexp of each search's last score. Where the k-th item reaches that bound,
the list is proved. Otherwise the search goes deeper, and in the end the catalog is scanned.
"""

from collections import Counter
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from distrec._queries import Queries
from distrec._ragged import Ints, Mask, Ragged
from distrec._retrieval.candidates import MISSING, Candidates
from distrec._retrieval.scan import scan

MAX_DEPTH = 2048  # as deep as FAISS searches on a GPU
_CANDIDATES_AT_ONCE = 1 << 21
_RESCORED_FLOATS = 1 << 22
_RESCORED_DEPTHS = 2  # how many searches' worth of a mixture's approximate results are scored in full
_ITEMS_A_CANDIDATE = 200  # at which rescoring a mixture's candidates takes a few percent of its search
_SHARED_ITEMS_A_CANDIDATE = 50  # at which rescoring takes about as long as a scan with shared vectors


class Index(Protocol):
    @property
    def exact(self) -> bool: ...

    def search(self, vectors: NDArray[np.float32], depth: int) -> tuple[NDArray[np.float32], Ints]:
        """Each vector's largest inner products, largest first, and their items. MISSING fills a short row."""


class Retriever:
    def __init__(self, item_vectors: Tensor, index: Index | None, eligible: Mask | None = None) -> None:
        """With no index, every query is scanned. An index must itself keep to the `eligible` items."""
        self._vectors, self._index, self._eligible = item_vectors, index, eligible
        self.tally: Counter[str] = Counter()  # how many lists were "proved", "approximate" or "scanned"

    def top_k(self, queries: Queries, k: int, exclude: Ragged) -> Candidates:
        found = Candidates.none(len(queries), k)
        for rows, group in queries.by_size():
            found.put(rows.numpy(), self._top_k(group, k, exclude.take(rows.numpy())))
        return found

    def _top_k(self, queries: Queries, k: int, exclude: Ragged) -> Candidates:
        found = Candidates.none(len(queries), k)
        pending = np.arange(len(queries))
        depth = self._first_depth(queries, k, exclude)
        while self._index is not None and len(pending) and depth <= self._deepest(queries):
            step = max(1, _CANDIDATES_AT_ONCE // (queries.components * depth))
            unsettled = []
            for rows in np.split(pending, range(step, len(pending), step)):
                best, settled = self._search(self._index, queries[torch.from_numpy(rows)], k, exclude.take(rows), depth)
                found.put(rows, best)
                unsettled.append(rows[~settled])
                self.tally["proved" if self._index.exact else "approximate"] += int(settled.sum())
            pending, depth = np.concatenate(unsettled), 4 * depth
        rest = queries[torch.from_numpy(pending)]
        found.put(pending, scan(rest, self._vectors, k, exclude.take(pending), self._eligible))
        self.tally["scanned"] += len(pending)
        return found

    def _deepest(self, queries: Queries) -> int:
        """Past this depth a scan serves. It is the cheaper much sooner where queries share vectors."""
        deepest = len(self._vectors)
        if queries.keys is not None and queries.components > 1 and self._index is not None and self._index.exact:
            deepest //= _SHARED_ITEMS_A_CANDIDATE * queries.components
        return min(deepest, MAX_DEPTH)

    def _first_depth(self, queries: Queries, k: int, exclude: Ragged) -> int:
        """Searching again costs a pass over the catalog, while searching deeper costs only the rescoring."""
        wanted = max(2 * k, 16) + int(np.quantile(exclude.lengths, 0.9)) // 2
        if queries.components > 1 and self._index is not None and self._index.exact:
            wanted = max(wanted, len(self._vectors) // (_ITEMS_A_CANDIDATE * queries.components))
        return max(k, min(wanted, MAX_DEPTH, len(self._vectors)))

    def _search(self, index: Index, queries: Queries, k: int, exclude: Ragged, depth: int) -> tuple[Candidates, Mask]:
        """The best of what the searches return, and which of those lists need no deeper search."""
        vectors, places = (each.cpu().contiguous().numpy() for each in queries.distinct())
        products, items = index.search(vectors, depth)
        terms = torch.from_numpy(products[places]) + queries.offsets.cpu()[..., None]
        items = items[places].reshape(len(queries), -1)
        if queries.components == 1:
            scores = terms[:, 0].numpy()
        else:
            items = np.sort(items) if index.exact else _most_promising(items, terms, _RESCORED_DEPTHS * depth)
            items[np.diff(items, prepend=MISSING) == 0] = MISSING
            scores = self.rescore(queries, items)
        usable = (items != MISSING) & ~exclude.contains(np.arange(len(items))[:, None], items)
        best = Candidates.best(items, scores, usable, k)
        full = best.items[:, -1] != MISSING
        return best, full & (best.scores[:, -1] >= terms[..., -1].logsumexp(1).numpy()) if index.exact else full

    def rescore(self, queries: Queries, items: Ints) -> NDArray[np.float32]:
        """Each query's scores for its own row of `items`."""
        queries = queries.to(self._vectors.device)
        codes = torch.from_numpy(items).clamp(min=0).to(self._vectors.device)
        step = max(1, _RESCORED_FLOATS // (items.shape[1] * self._vectors.shape[1]))
        blocks = [slice(start, start + step) for start in range(0, len(items), step)]
        return torch.cat([queries[rows].scores(embedding(codes[rows], self._vectors)) for rows in blocks]).cpu().numpy()


def _most_promising(items: Ints, terms: Tensor, count: int) -> Ints:
    """In code order, each row's `count` items with the highest upper bounds on their scores.

    Rescoring all that m components found would cost m² products a result. An item's bound takes a component's own
    term where that search found it, and the search's last term where it did not.
    """
    powers = (terms - terms.amax((1, 2), keepdim=True)).exp_()
    order = np.argsort(items)
    items = np.take_along_axis(items, order, 1)
    gains = np.take_along_axis((powers - powers[..., -1:]).flatten(1).numpy(), order, 1)
    firsts = np.flatnonzero(np.diff(items, prepend=MISSING - 1))
    bounds = np.full_like(gains, -1)
    bounds.flat[firsts] = np.add.reduceat(gains.ravel(), firsts)
    kept = np.argpartition(-bounds, min(count, items.shape[1]) - 1)[:, :count]
    return np.take_along_axis(items, np.sort(kept), 1)
