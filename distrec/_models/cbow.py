"""CBOW item vectors: each event of a history is predicted from the mean of its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distrec._models.base import Tensors
from distrec._models.baskets import Baskets, shuffled_batches
from distrec._models.learned import Recipe
from distrec._models.pooled import INPUT, PooledModel, PooledSettings
from distrec._ragged import Ragged
from distrec._schema import HISTORIES
from distrec._shards import Sequences

_LONGEST_PIECE = 256  # of a history in a batch, so that one long history does not make a step of its own


@dataclass(frozen=True)
class CbowSettings(PooledSettings):
    noise_items: int = 32
    window: int = 5


class Cbow(PooledModel):
    Settings = CbowSettings
    settings: CbowSettings
    reads = HISTORIES

    @classmethod
    def recipe(cls, instances: int, items: int) -> Recipe:
        epochs = min(max(round(5_000_000 / instances), 2), 15)
        return replace(super().recipe(instances, items), epochs=epochs, final_epochs=1)

    def new_tables(self, counts: Tensor, vectors: Tensor | None) -> Tensors:
        tables = super().new_tables(counts, vectors)
        tables[INPUT] *= 0.1  # only directions are kept, and a rare item's must not be mostly its random start
        return tables

    def batches(self, sequences: Sequences, steps: int, rng: np.random.Generator) -> Iterator[Baskets]:
        firsts = np.maximum(sequences.starts - self.settings.window, 0)
        own = sequences.items.spans(np.arange(len(sequences)), firsts, sequences.items.lengths)
        pieces = Ragged(own.values, np.append((own.positions % _LONGEST_PIECE == 0).nonzero()[0], len(own.values)))
        return shuffled_batches(pieces, steps, rng, self.device)

    def pooling_weights(self, baskets: Baskets, embeddings: Tensor) -> Tensor:
        return baskets.softmax(embeddings.new_zeros(len(embeddings)))

    def leave_one_out(self, baskets: Baskets, embeddings: Tensor) -> Tensor:
        place, window = torch.arange(len(embeddings), device=embeddings.device), self.settings.window
        first = torch.maximum(place - window, baskets.offsets[baskets.basket])
        counts = torch.minimum(place + window + 1, baskets.offsets[baskets.basket + 1]) - first
        reach = np.minimum(baskets.lengths - 1, window)
        total = int((baskets.lengths + reach * (2 * baskets.lengths - reach - 1)).sum())  # of the counts, on the host
        offsets = counts.cumsum(0) - counts
        members = (first - offsets).repeat_interleave(counts, output_size=total) + torch.arange(
            total, device=place.device
        )
        return _NeighbourSums.apply(embeddings, members, offsets) / (counts - 1)[:, None]


class _NeighbourSums(torch.autograd.Function):
    """Row i sums its bag of rows, less its own. Neighbours are mutual, so the gradient is the same sum."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, members: Tensor, offsets: Tensor) -> Tensor:
        ctx.bags = members, offsets
        return _sum_bags(rows, *ctx.bags)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None, None]:
        return _sum_bags(grads, *ctx.bags), None, None


def _sum_bags(rows: Tensor, members: Tensor, offsets: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(members, rows.detach(), offsets, mode="sum").sub_(rows)
