"""The top-k of the scoring form, through an inner-product index or by a scan, whichever costs less.

Each component of a query is searched on its own, and the most promising results are scored in full. Where the k-th
of those reaches the bound on all other items, the list is proved exact. Otherwise the search goes deeper, and in the
end the catalog is scanned.
"""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from distrec.data.ragged import MISSING, Ints, Mask, Ragged
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Candidates, Search
from distrec.retrieval.item_matrix import ItemMatrix, merged
from distrec.retrieval.mixtures import excluded, most_promising
from distrec.retrieval.neighbours import NeighbourCache
from distrec.retrieval.scan import scan
from distrec.runtime.errors import DamagedModelError
from distrec.runtime.threads import slices

MAX_DEPTH = 2048  # as deep as FAISS searches on a GPU
_EXACT_DEPTH = 256  # of a search for a shared vector
_NEAREST = 32  # of each item in a history
_CANDIDATES_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 24}
_RESCORED_FLOATS = {"cpu": 1 << 19, "cuda": 1 << 27}
_ITEMS_A_CANDIDATE = 200  # at which rescoring a mixture's candidates takes a few percent of its search
_FEW_PRODUCTS = 1 << 17  # of a lone query, which take less time than choosing a search does
_PILOT = 64  # queries, which show whether a search proves enough lists to be worth it
# In products of a scan: one that is only searched, one that is kept for later queries, and one of a gathered item.
_SEARCH_COST, _SHARED_SEARCH_COST, _RESCORING_COST = 0.5, 0.2, 20


class Index(Protocol):
    @property
    def lists(self) -> int:
        """How many IVF lists there are to probe."""

    def search(self, vectors: Tensor, depth: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        """Each vector's largest inner products, largest first, and their rows. MISSING fills a short list.

        With no `probes`, the search is exact.
        """


@dataclass(frozen=True)
class Approximation:
    """What a search does for lists that need no proof."""

    probes: int
    depth: int = 32  # the least that each component of a mixture finds


class Retriever:
    """Threads may share it."""

    def __init__(self, items: ItemMatrix, index: Index, keys: int = 0) -> None:
        """Results are kept for queries' `keys` below that number."""
        self.items, self.index, self._keys = items, index, keys
        self.approximation: Approximation | None = None
        self._caches: dict[tuple[int | None, int], NeighbourCache] = {}  # by probes and depth
        self._lock = threading.Lock()

    @torch.no_grad()
    def top_k(self, queries: Queries, k: int, exclude: Ragged) -> Candidates:
        found, unsettled = Candidates.none(len(queries), k), [np.empty(0, np.int64)]
        queries = queries.to(self.items.device)
        if not queries.table.sum().isfinite():
            raise DamagedModelError
        if len(queries) == 1 and queries.components * len(self.items) <= _FEW_PRODUCTS and not self.approximation:
            return scan(queries, self.items, k, exclude)
        for rows, group in queries.by_size():
            best, pending = self._search_while_it_pays(group, k, exclude.take(rows))
            found.put(rows, best)
            unsettled.append(rows[pending])
        if len(rest := np.concatenate(unsettled)):
            found.put(rest, scan(queries[torch.from_numpy(rest)], self.items, k, exclude.take(rest)))
        return found

    @torch.no_grad()
    def rescore(self, queries: Queries, rows: Tensor) -> Tensor:
        """Each query's scores for its own `rows`."""
        if len(queries) == 1:
            return queries.scores(self.items.take(rows))
        scores = queries.offsets.new_empty(rows.shape)
        for chosen, group in queries.by_size():
            own, size = (
                rows[torch.from_numpy(chosen)],
                _RESCORED_FLOATS[rows.device.type] // (rows.shape[1] * self.items.width),
            )
            parts = [group[at].scores(self.items.take(own[at])) for at in slices(len(own), size)]
            scores[torch.from_numpy(chosen)] = torch.cat(parts)
        return scores

    @torch.no_grad()
    def nearest(self, queries: Queries, k: int, exclude: Ragged) -> Tensor:
        """The rows of the k most promising among the nearest of each shared vector, or MISSING. Nothing is proved."""
        vectors, keys, places = queries.distinct()
        assert keys is not None
        scores, rows = self._neighbours(_NEAREST)(keys, vectors)
        return most_promising(scores, rows, places, queries.offsets, exclude, min(k, places.shape[1] * rows.shape[1]))[
            0
        ]

    def remember(self, queries: Queries, for_nearest: bool) -> None:
        """Search their shared vectors now. An index is fastest when it is given many at once."""
        vectors, keys, _ = queries.to(self.items.device).distinct()
        assert keys is not None
        self._neighbours(_NEAREST if for_nearest else self._shared_depth)(keys, vectors)

    def _search_while_it_pays(self, queries: Queries, k: int, exclude: Ragged) -> tuple[Candidates, Ints]:
        """The lists, and the queries that still need a scan."""
        found, pending = Candidates.none(len(queries), k), np.arange(len(queries))

        def unsettled(chosen: Ints, depth: int) -> Ints:
            left = [chosen[:0]]
            for at in slices(len(chosen), _CANDIDATES_AT_ONCE[self.items.device.type] // (queries.components * depth)):
                rows = chosen[at]
                best, settled = self._search(queries[torch.from_numpy(rows)], k, exclude.take(rows), depth)
                found.put(rows, best)
                left.append(rows[~settled])
            return np.concatenate(left)

        depth = self._first_depth(queries, k, exclude)
        while len(pending) and depth <= min(MAX_DEPTH, len(self.items)):
            cost = 0 if self.approximation else self._cost(queries, k, depth)
            pilot, others = np.split(
                pending, [0 if cost >= 1 else _PILOT if queries.components > 1 and cost else len(pending)]
            )
            left = unsettled(pilot, depth)
            if len(others) and len(left) >= (1 - cost) * len(pilot):
                return found, np.append(left, others)
            pending, depth = np.append(left, unsettled(others, depth)), 4 * depth
        return found, pending

    def _cost(self, queries: Queries, k: int, depth: int) -> float:
        """Of a search, as a share of a scan's. It pays if it proves a larger share of the lists."""
        rescoring = _RESCORING_COST * self._rescored(queries, k, depth) / len(self.items)
        if queries.places is None:
            return _SEARCH_COST + rescoring * (queries.components > 1)
        sharing = queries.places.numel() / len(queries.places.unique())  # a scan takes each vector's products once
        return (_SHARED_SEARCH_COST if depth == self._shared_depth else _SEARCH_COST) + rescoring * sharing

    def _rescored(self, queries: Queries, k: int, depth: int) -> int:
        every = queries.components * depth
        return every if queries.keys is None and not self.approximation else min(every, k + 2 * depth)

    def _first_depth(self, queries: Queries, k: int, exclude: Ragged) -> int:
        """Searching again costs a pass over the catalog, while searching deeper costs only the rescoring."""
        wanted = max(2 * k, 16) + int(np.quantile(exclude.lengths, 0.9))
        if queries.keys is not None and wanted <= self._shared_depth * queries.components:
            return self._shared_depth
        if queries.components > 1:
            generous = len(self.items) // (_ITEMS_A_CANDIDATE * queries.components)
            wanted = max(wanted, self.approximation.depth if self.approximation else generous)
        return max(k, min(wanted, MAX_DEPTH, len(self.items)))

    def _search(self, queries: Queries, k: int, exclude: Ragged, depth: int) -> tuple[Candidates, Mask]:
        """The best of what the searches return, and which of those lists need no deeper search."""
        vectors, keys, places = queries.distinct()
        if keys is not None and depth == self._shared_depth:
            scores, rows = self._neighbours(depth)(keys, vectors)
        else:
            scores, rows = self.index.search(vectors, depth, self._probes)
        if queries.components == 1 and not self.approximation:
            rows, scores = rows[places[:, 0]].long(), scores[places[:, 0]] + queries.offsets
            rows, bounds = rows.masked_fill_(excluded(exclude, rows), MISSING), scores[:, -1]
            if keys is not None:  # a cached score was rounded by whichever batch first asked for it
                scores = self.rescore(queries, rows)
        else:
            rows, bounds = most_promising(
                scores, rows, places, queries.offsets, exclude, self._rescored(queries, k, depth)
            )
            scores = self.rescore(queries, rows)
        scores, rows = merged([(scores.masked_fill(rows == MISSING, -torch.inf), rows)], k)
        items = rows.cpu().numpy()
        best = Candidates.best(items, scores.cpu().numpy(), items != MISSING, k)
        best.searches[:] = Search.APPROXIMATE if self.approximation else Search.PROVED
        full = best.items[:, -1] != MISSING
        return best, full if self.approximation else full & (best.scores[:, -1] >= bounds.cpu().numpy())

    @property
    def _probes(self) -> int | None:
        return self.approximation.probes if self.approximation else None

    @property
    def _shared_depth(self) -> int:
        return min(self.approximation.depth if self.approximation else _EXACT_DEPTH, len(self.items))

    def _neighbours(self, depth: int) -> NeighbourCache:
        probes, depth = key = self._probes, min(depth, len(self.items))
        with self._lock:
            if key not in self._caches:
                in_use = (probes, _NEAREST), (probes, self._shared_depth)
                self._caches = {each: cache for each, cache in self._caches.items() if each in in_use}
                search = partial(self.index.search, depth=depth, probes=probes)
                self._caches[key] = NeighbourCache(search, self._keys, depth, self.items.device)
            return self._caches[key]
