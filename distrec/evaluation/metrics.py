"""Ranking metrics, a value for each case. A truth that the model does not know counts as a miss."""

import numpy as np
from numpy.typing import NDArray

from distrec.data.ragged import Ints, Mask, Ragged

Floats = NDArray[np.float64]
ACCURACY = ("recall", "precision", "f1", "ndcg", "mrr")


class Hits:
    """Where each case's list, [cases, k] and best first, holds one of its truths. A repeated truth counts once."""

    def __init__(self, lists: Ints, truths: Ragged) -> None:
        self._hits = held(lists, truths)
        self._truths = truths.distinct().lengths

    def measure(self, metric: str) -> Floats:
        """A metric by a name such as `recall@10`."""
        name, k = metric.split("@")
        return getattr(self, name)(int(k))

    def recall(self, k: int) -> Floats:
        return self._hits[:, :k].sum(1) / self._truths

    def precision(self, k: int) -> Floats:
        return self._hits[:, :k].sum(1) / k

    def f1(self, k: int) -> Floats:
        """The harmonic mean of a case's precision and recall."""
        return 2 * self._hits[:, :k].sum(1) / (k + self._truths)

    def ndcg(self, k: int) -> Floats:
        """The ideal list has truths in as many of its k places as there are truths."""
        gains, hits = 1 / np.log2(np.arange(k) + 2), self._hits[:, :k]
        return (hits * gains[: hits.shape[1]]).sum(1) / gains.cumsum()[np.minimum(self._truths, k) - 1]

    def mrr(self, k: int) -> Floats:
        hits = self._hits[:, :k]
        return hits.any(1) / (hits.argmax(1) + 1)


def novelty(lists: Ints, contexts: Ragged) -> Floats:
    """The share of each list that its context lacks. The mean is the ATEM paper's MCAN."""
    return 1 - held(lists, contexts).sum(1) / (lists >= 0).sum(1).clip(min=1)


def held(lists: Ints, rows: Ragged) -> Mask:
    """Which of each list's items the row beside it holds."""
    return rows.contains(np.arange(len(lists))[:, None], lists)
