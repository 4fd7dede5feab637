"""The feature store's tables of which items go together, from all baskets, guests' included.

Each table is bounded for each item, and is counted a shard at a time.
"""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from distrec.data.ragged import Floats, Ints, Mask, Ragged
from distrec.features.corpus import TimedCorpus
from distrec.models.base import Tensors
from distrec.models.baselines.ease import gram_of, most_frequent, pruned_ease
from distrec.models.baselines.pairs import following, strongest, together
from distrec.runtime.process_group import ProcessGroup
from distrec.sparse.matrices import as_matrix, from_tensors, grown, rows_of, to_tensors

_NEIGHBOURS = 100
_SHRINK = 5.0  # added to counts that divide, so that one chance meeting of two rare items is no strong tie
_EASE_ITEMS, _RIDGE = 6000, 100.0
_STORED_EVENTS, _BASKETS_AN_ITEM = 10_000_000, 300
_HALF_LIVES = (np.inf, 0.1, 0.03)


@dataclass(frozen=True)
class BasketStatistics:
    cosines: csr_array  # [items, items]: each item's nearest, by the baskets that hold them
    ease: csr_array  # [items, items]: the largest of EASE's weights among the most frequent items
    sequence: csr_array  # [items, items]: what comes soon after each item, as shares. Empty for baskets.
    baskets: csr_array  # [baskets, items]: the newest baskets, or stretches of histories
    inverted_index: csr_array  # [items, baskets]: the newest of those that hold each item
    norms: Floats  # [items]: what the cosines were divided by
    counts: Floats  # [items, half-lives]: of all time, and more and more recent
    untouched: Mask  # [items]: those with a supplied vector and no events
    sales: csr_array  # [stretches of time, items]: each item's share of the events. Empty but for histories with times.
    ends: Ints  # [stretches of time]: the time before which each ends

    @classmethod
    def count(cls, corpus: TimedCorpus, group: ProcessGroup) -> Self:
        """The members share out the tables, and the items whose pairs are counted."""
        norms = np.sqrt(sum(matrix.power(2).sum(0) for matrix in corpus.matrices()) + _SHRINK).astype(np.float32)

        def weigh(items: slice, pairs: csr_array) -> Floats:
            return pairs.data / (norms[items][rows_of(pairs)] * norms[pairs.indices])

        def nearest(share: int) -> csr_array:
            return strongest(together(corpus, (share, group.size)), weigh, _NEIGHBOURS, corpus.items)

        def others() -> tuple[Any, ...]:
            tables, counts = (_sequence(corpus), *stored_baskets(corpus)), corpus.recent_counts(_HALF_LIVES)
            return *tables, norms, counts, corpus.counts == 0, *corpus.sales_by_time()

        ease, rest, *cosines = group.each(
            partial(_ease, corpus), others, *(partial(nearest, share) for share in range(group.size))
        )
        return cls(vstack(cosines, format="csr") if group.size > 1 else cosines[0], ease, *rest)

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        names = (field.name for field in fields(cls))
        return cls(*(weights[name].numpy() if name in weights else from_tensors(name, weights) for name in names))

    def weights(self) -> Tensors:
        weights: Tensors = {}
        for name, table in vars(self).items():
            weights |= to_tensors(name, table) if isinstance(table, csr_array) else {name: torch.from_numpy(table)}
        return weights

    def __len__(self) -> int:
        return len(self.norms)

    def grown_to(self, items: int) -> Self:
        """With further items, which have no events."""
        new, stored = items - len(self), self.baskets.shape[0]
        return type(self)(
            grown(self.cosines, items, items),
            grown(self.ease, items, items),
            grown(self.sequence, items, items),
            grown(self.baskets, stored, items),
            grown(self.inverted_index, items, stored),
            np.pad(self.norms, (0, new), constant_values=np.sqrt(_SHRINK)),
            np.pad(self.counts, ((0, new), (0, 0))),
            np.pad(self.untouched, (0, new), constant_values=True),
            grown(self.sales, len(self.ends), items),
            self.ends,
        )


def _ease(corpus: TimedCorpus) -> csr_array:
    members = most_frequent(corpus.counts, _EASE_ITEMS)
    return pruned_ease(gram_of(corpus, members), members, corpus.items, _RIDGE)


def _sequence(corpus: TimedCorpus) -> csr_array:
    if not corpus.holds_histories:
        return as_matrix(Ragged.empty(corpus.items), corpus.items)
    return strongest(
        following(corpus, lag_power=1.0),
        lambda _, pairs: pairs.data / (pairs.sum(1) + _SHRINK)[rows_of(pairs)],
        _NEIGHBOURS,
    )


def stored_baskets(corpus: TimedCorpus) -> tuple[csr_array, csr_array]:
    """With their inverted index."""
    every = (baskets := corpus.latest(_STORED_EVENTS)).T.tocsr()
    holders = Ragged.from_lengths(every.indices, np.diff(every.indptr))
    return baskets, as_matrix(holders.keep(holders.positions < _BASKETS_AN_ITEM), baskets.shape[0])
