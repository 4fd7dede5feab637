"""Ragged batches of whole baskets, and reductions over each basket."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from distrec._models.devices import to_device
from distrec._ragged import Ints, Ragged


@dataclass(frozen=True)
class Baskets:
    """A basket of n items stands for its n leave-one-out instances, so a batch has an instance an item."""

    items: Tensor  # [n]
    basket: Tensor  # [n]: each item's basket
    offsets: Tensor  # [baskets + 1]
    lengths: Ints  # [baskets], on the host, so that no shape has to be asked of a GPU

    @classmethod
    def on(cls, device: torch.device, rows: Ragged) -> Self:
        items, basket, offsets = (to_device(array, device) for array in (rows.values, rows.rows, rows.offsets))
        return cls(items, basket, offsets, rows.lengths)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def instances(self) -> int:
        return len(self.items)

    def reduce(self, values: Tensor, how: str) -> Tensor:
        """[n] -> [n]: the "sum", "amax" or "amin" of each item's basket."""
        totals = values.new_zeros(len(self)).scatter_reduce_(0, self.basket, values, how, include_self=False)
        return totals.index_select(0, self.basket)

    def weighted_sums(self, vectors: Tensor, weights: Tensor) -> Tensor:
        """[n, dim], [n] -> [baskets, dim]."""
        rows = torch.arange(len(vectors), device=vectors.device)
        return embedding_bag(rows, vectors, self.offsets[:-1], mode="sum", per_sample_weights=weights)

    def holding(self, items: Tensor) -> Tensor:
        """[k] -> [n, k]: whether each item's basket holds each of `items`."""
        ordered = items.sort().values
        places = torch.searchsorted(ordered, self.items).clamp_(max=len(items) - 1)
        places.masked_fill_(ordered[places] != self.items, len(items))
        held = torch.zeros(len(self), len(items) + 1, dtype=torch.bool, device=items.device)
        held.view(-1).index_fill_(0, self.basket * held.shape[1] + places, True)
        return held[:, torch.searchsorted(ordered, items)].index_select(0, self.basket)

    def pairs(self) -> tuple[Tensor, Tensor]:
        """Every ordered pair of two places in one basket."""
        count = int(self.lengths @ (self.lengths - 1))
        partners = self.offsets.diff()[self.basket] - 1
        target = torch.repeat_interleave(partners, output_size=count)
        shifts = self.offsets[self.basket] + partners - partners.cumsum(0)
        other = torch.arange(count, device=target.device) + shifts[target]
        return target, other + (other >= target)

    def softmax(self, logits: Tensor) -> Tensor:
        """[n] -> [n], summing to one in each basket."""
        weights = (logits - self.reduce(logits, "amax")).exp()
        return weights / self.reduce(weights, "sum")


def shuffled_rows(rows: Ragged, steps: int, rng: np.random.Generator) -> list[Ints]:
    """The baskets of each of `steps` batches, which are as equal in instances as whole baskets allow."""
    order = rng.permutation((rows.lengths > 1).nonzero()[0])
    offsets = np.concatenate([[0], rows.lengths[order].cumsum()])
    return np.split(order, np.searchsorted(offsets, np.arange(1, steps) * offsets[-1] // steps))


def shuffled_batches(rows: Ragged, steps: int, rng: np.random.Generator, device: torch.device) -> Iterator[Baskets]:
    return (Baskets.on(device, rows.take(chosen)) for chosen in shuffled_rows(rows, steps, rng))
