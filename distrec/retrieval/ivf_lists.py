"""The index that a bundle stores: its item vectors, sorted into IVF lists of near neighbours.

Exact and approximate searches both read these arrays in place, so processes that map one file share one copy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distrec.data.ragged import Floats, Ints, Mask
from distrec.retrieval.faiss_index import k_means

LIST_SIZE = 256  # the same for any catalog, so that ranking the lists costs a fixed share of an exact search
_MOST_BRANCHES = 256
_TIER_SHARES, _LEAST_TIER = (0.001, 0.004, 0.016, 0.064), 1000


@dataclass(frozen=True)
class IvfLists:
    vectors: Floats  # [items, width], one list after another
    codes: Ints  # [items]: the item of each row
    offsets: Ints  # [lists + 1]: the row at which each list starts. No list is empty.
    centres: Floats  # [lists, width]

    @classmethod
    def of(cls, vectors: Floats) -> Self:
        members = [cell for tier in _tiers(vectors) for cell in _split(vectors[tier], tier)]
        codes, offsets = np.concatenate(members), np.cumsum([0, *map(len, members)])
        rows = vectors[codes]
        return cls(rows, codes, offsets, np.stack([cell.mean(0) for cell in np.split(rows, offsets[1:-1])]))

    @classmethod
    def single(cls, vectors: Floats) -> Self:
        """Costs nothing, and serves an exact search as well."""
        return cls(vectors, np.arange(len(vectors)), np.array([0, len(vectors)]), np.zeros_like(vectors[:1]))

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in weights.items()})

    def weights(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array) for name, array in vars(self).items()}

    def __len__(self) -> int:
        return len(self.centres)

    def counts(self, rows: Mask) -> Ints:
        """How many of the marked rows each IVF list holds."""
        return np.add.reduceat(rows, self.offsets[:-1], dtype=np.int64)

    def only(self, rows: Mask) -> Self:
        counts = self.counts(rows)
        offsets = np.append(0, counts[counts > 0].cumsum())
        return type(self)(self.vectors[rows], self.codes[rows], offsets, self.centres[counts > 0])

    def with_items(self, vectors: Floats) -> Self:
        """Further items, whose codes come next, in IVF lists of their own."""
        new, known = self.of(vectors), len(self.codes)
        return type(self)(
            np.concatenate([self.vectors, new.vectors]),
            np.append(self.codes, new.codes + known),
            np.append(self.offsets, new.offsets[1:] + known),
            np.concatenate([self.centres, new.centres]),
        )


def _tiers(vectors: Floats) -> list[Ints]:
    """The codes by their last number, which is the bias where a model has one.

    Items of high bias reach many lists. In IVF lists of their own, they are not hidden behind their neighbours' centre.
    """
    ends = [end for share in _TIER_SHARES if (end := int(share * len(vectors))) >= _LEAST_TIER]
    return [np.sort(tier) for tier in np.split(np.argsort(-vectors[:, -1]), ends)]


def _split(vectors: Floats, codes: Ints) -> Iterator[Ints]:
    """The codes of each IVF list. K-means in a tree meets a few hundred centres an item, however many lists."""
    if len(codes) <= 2 * LIST_SIZE:
        yield codes
        return
    branches = min(math.ceil(len(codes) / LIST_SIZE), _MOST_BRANCHES)
    clusters = k_means(vectors, branches)
    if (clusters == clusters[0]).all():  # copies of one vector, which no distance parts
        clusters = np.arange(len(codes)) * branches // len(codes)
    sizes = np.bincount(clusters)
    for rows in np.split(np.argsort(clusters, kind="stable"), sizes[sizes > 0].cumsum()[:-1]):
        yield from _split(vectors[rows], codes[rows])
