"""The one copy of the item vectors that is searched: on a CPU, on a GPU, or split over several GPUs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Self, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import embedding

from distrec.data.ragged import MISSING

T = TypeVar("T")


@dataclass(frozen=True)
class ItemMatrix:
    shards: Sequence[Tensor]  # runs of rows, in order. Results come to the first one's device.

    @classmethod
    def on(cls, devices: Sequence[torch.device], vectors: Tensor) -> Self:
        return cls([rows.to(device) for rows, device in zip(vectors.chunk(len(devices)), devices, strict=False)])

    def __len__(self) -> int:
        return sum(map(len, self.shards))

    @property
    def device(self) -> torch.device:
        return self.shards[0].device

    @property
    def width(self) -> int:
        return self.shards[0].shape[1]

    def each(self, function: Callable[[Tensor, int], T]) -> list[T]:
        """For each shard and its first row, on all devices at once."""
        if len(self.shards) == 1:
            return [function(self.shards[0], 0)]
        with ThreadPoolExecutor(len(self.shards)) as pool:
            return list(pool.map(function, self.shards, accumulate(map(len, self.shards), initial=0)))

    def take(self, rows: Tensor) -> Tensor:
        """MISSING gets an arbitrary vector."""

        def own(shard: Tensor, first: int) -> tuple[int, Tensor]:
            return first, embedding((rows - first).clamp_(0, len(shard) - 1).to(shard.device), shard).to(self.device)

        (_, vectors), *others = self.each(own)
        for first, later in others:
            vectors = later.where((rows >= first)[..., None], vectors)
        return vectors

    def best(self, search: Callable[[Tensor, int], tuple[Tensor, Tensor]], depth: int) -> tuple[Tensor, Tensor]:
        """The largest scores and their rows, given how to find those of a shard, counted from its first row."""

        def own(shard: Tensor, first: int) -> tuple[Tensor, Tensor]:
            scores, rows = search(shard, first)
            return scores.to(self.device), (rows + first).masked_fill_(rows == MISSING, MISSING).to(self.device)

        found = self.each(own)
        return merged(found, depth) if len(found) > 1 else found[0]


def merged(found: Sequence[tuple[Tensor, Tensor]], depth: int) -> tuple[Tensor, Tensor]:
    """The largest of several lists of scores, largest first, with their rows."""
    scores, rows = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
    scores, places = scores.topk(min(depth, scores.shape[1]))
    return scores, rows.gather(1, places)
