"""Taste: item vectors that format version 2 trained from earlier baskets to the next, and that its rankers read.

The retriever has taken their place, so a new feature store has none.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from distrec.data.ragged import Floats, Ints, Ragged


@dataclass(frozen=True)
class Taste:
    rows: Ints  # each item's in `vectors`
    vectors: Floats  # the first is zero, for the items that have none
    pool: Ints  # bestsellers, among which customers' tastes are compared
    log_shares: Floats  # of those

    def grown_to(self, items: int) -> Self:
        return replace(self, rows=np.pad(self.rows, (0, items - len(self.rows))))

    def of(self, histories: Ragged) -> tuple[Floats, torch.Tensor]:
        """A mean of each customer's items, in which later ones weigh more, and its logits for the pool."""
        lengths = histories.lengths[histories.rows]
        back = lengths - 1 - histories.positions
        weights = (np.sqrt((back + 1) / lengths) - np.sqrt(back / lengths)) * 4 * lengths / (lengths + 5)
        arguments = self.rows[histories.values], self.vectors, histories.offsets[:-1], weights.astype(np.float32)
        read, table, starts, weighed = map(torch.from_numpy, arguments)
        means = embedding_bag(read, table, starts, mode="sum", per_sample_weights=weighed)
        return means.numpy(), torch.from_numpy(self.log_shares).addmm(means, table[self.rows[self.pool]].T)
