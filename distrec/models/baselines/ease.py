"""EASE (Steck, 2019): ridge regression of each item on all the others, in closed form."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from distrec.data.ragged import Ints
from distrec.models.base import Tensors
from distrec.models.baselines.base import Choose, Corpus, choices
from distrec.models.baselines.linear import LinearModel, LinearSettings
from distrec.runtime.errors import InputError
from distrec.runtime.hardware import free_memory
from distrec.runtime.settings import setting

_TUNED_ITEMS = 3000  # the ridge is chosen on this many, since a solve's time is cubic in them
_LEAST_SHARE = 0.5  # of the events, that the items which it holds must cover
_BYTES_A_PAIR = 12  # the Gram matrix, its factor and the inverse
_GRAM_ROWS = 1000


@dataclass(frozen=True)
class EaseSettings(LinearSettings):
    ridge: float | None = setting(None, "The L2 penalty. Unset: tuned.", gt=0, le=1e9)
    max_items: int = setting(10_000, "Only this many of the most frequent items are read and listed.", ge=2)


class Ease(LinearModel):
    Settings = EaseSettings

    def __init__(self, settings: EaseSettings, items: int, members: Tensor, matrix: Tensor) -> None:
        """`matrix` holds the weight from each of the `members` to each other."""
        self.settings, self.items, self.members, self.matrix = settings, items, members, matrix

    @classmethod
    def fit(cls, settings: EaseSettings, corpus: Corpus, choose: Choose) -> "Ease":
        members = most_frequent(corpus.counts, settings.max_items)
        gram = gram_of(corpus, members)

        def solved(chosen: Any, size: int) -> "Ease":
            return cls(
                chosen,
                corpus.items,
                torch.from_numpy(members[:size]),
                regression_weights(gram[:size, :size], chosen.ridge),
            )

        ridges = choices(settings.ridge, 100.0, 3.0, 10.0, 30.0, 300.0, 1000.0, 3000.0)
        trials = (solved(replace(settings, ridge=ridge), _TUNED_ITEMS) for ridge in ridges)
        best = choose(variant for model in trials for variant in model.with_each_recency(settings.recency, corpus))
        return best if len(members) <= _TUNED_ITEMS else solved(best.settings, len(members))

    @classmethod
    def obstacle(cls, settings: EaseSettings, counts: Ints) -> str | None:
        held, free = min(len(counts), settings.max_items), free_memory()
        if _BYTES_A_PAIR * held**2 > free:
            return f"does not fit in memory: {held:,} items need {_gigabytes(held)}, and {free / 1e9:,.1f} GB are free"
        if (share := _share(counts, held)) < _LEAST_SHARE:
            return (
                f"does not fit: the {held:,} most frequent of {len(counts):,} items have only {share:.0%} of the "
                "events (--model ease holds more with a higher model.max_items)"
            )
        return None

    def caveat(self, counts: Ints) -> str | None:
        held = len(self.members)
        if held == len(counts):
            return None
        return (
            f"knows the {held:,} most frequent of {len(counts):,} items, with {_share(counts, held):.0%} of the events"
        )

    @classmethod
    def from_weights(cls, settings: EaseSettings, weights: Tensors) -> Self:
        return cls(settings, int(weights["items"]), weights["members"], weights["matrix"])

    def weights(self) -> Tensors:
        return {"items": torch.tensor(self.items), "members": self.members, "matrix": self.matrix}

    def apply(self, inputs: csr_array) -> csr_array:
        members, count = self.members.numpy().astype(np.int32), inputs.shape[0]
        own = inputs[:, members]
        rows, offsets, weights = (torch.from_numpy(array) for array in (own.indices, own.indptr[:-1], own.data))
        scores = embedding_bag(rows, self.matrix, offsets, mode="sum", per_sample_weights=weights).numpy()
        starts = np.arange(count + 1, dtype=np.int32) * len(members)
        return csr_array((scores.ravel(), np.tile(members, count), starts), shape=inputs.shape)


def most_frequent(counts: Ints, most: int) -> Ints:
    return np.argsort(-counts, kind="stable")[:most]


def _share(counts: Ints, most: int) -> float:
    return float(counts[most_frequent(counts, most)].sum() / counts.sum())


def _gigabytes(items: int) -> str:
    return f"{_BYTES_A_PAIR * items**2 / 1e9:,.1f} GB"


def gram_of(corpus: Corpus, members: Ints) -> Tensor:
    gram = np.zeros((len(members), len(members)), dtype=np.float32)
    for matrix in corpus.matrices():
        own = matrix[:, members]
        holders = own.T.tocsr()
        for first in range(0, len(members), _GRAM_ROWS):
            gram[first : first + _GRAM_ROWS] += (holders[first : first + _GRAM_ROWS] @ own).toarray()
    return torch.from_numpy(gram)


def pruned_ease(gram: Tensor, members: Ints, items: int, ridge: float, kept: int = 200) -> csr_array:
    """[items, items]: the weights of largest size in each member's row."""
    weights, codes = regression_weights(gram, ridge), members.astype(np.int32)
    columns = weights.abs().topk(min(kept, len(members)), sorted=False).indices
    places = np.repeat(codes, columns.shape[1]), codes[columns.numpy().ravel()]
    return csr_array((weights.gather(1, columns).numpy().ravel(), places), shape=(items, items))


def regression_weights(gram: Tensor, ridge: float) -> Tensor:
    """Eq. 8 of Steck's paper: with P the inverse of the ridged Gram matrix, B[i, j] = -P[i, j] / P[j, j]."""
    ridged = gram.clone()
    ridged.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(ridged)
    if failed:
        raise InputError(f"EASE cannot be solved with a ridge as small as {ridge:g}. Raise model.ridge.")
    del ridged
    inverse = torch.cholesky_inverse(factor).T.contiguous()  # symmetric, and this way round it is not copied
    return inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
