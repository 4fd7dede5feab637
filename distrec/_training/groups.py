"""A step's rows, gathered by item. Ids are known ahead, so this is worked out for many steps at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

UNUSED = -1  # in place of an id


@dataclass(frozen=True)
class Groups:
    ids: Tensor  # [groups]: distinct and rising
    members: Tensor  # places among the step's rows, a group after another
    offsets: Tensor  # [groups + 1]: where each group's members begin

    def sums(self, rows: Tensor, count: int | None = None) -> Tensor:
        """[groups, width], or filled up with zeros to `count` rows."""
        starts = self.offsets[:-1]
        if count:
            starts = pad(starts, (0, count - len(starts)), value=len(self.members))
        # `index_add_` would sum in no fixed order on a GPU, and replicas would drift apart by rounding.
        return embedding_bag(self.members, rows, starts, mode="sum")


def grouped(steps: Sequence[Tensor]) -> list[Groups]:
    """Of each step's ids."""
    ids = torch.cat(list(steps))
    sizes = ids.new_tensor([len(each) for each in steps])
    step = torch.repeat_interleave(sizes, output_size=len(ids))
    span = int(ids.max()) + 1 if len(ids) else 1
    keys = (step * span + ids).masked_fill_(ids == UNUSED, span * len(steps))
    keys, order = (keys.int() if span * len(steps) < 2**31 else keys).sort(stable=True)
    places = order - (sizes.cumsum(0) - sizes)[step[order]]
    keys, counts = keys.unique_consecutive(return_counts=True)
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    edges = torch.searchsorted(keys, span * torch.arange(len(steps) + 1, device=ids.device))
    distinct, bounds = keys.long() % span, torch.stack([edges, offsets[edges]], 1).tolist()
    return [
        Groups(distinct[first:stop], places[low:high], offsets[first : stop + 1] - low)
        for (first, low), (stop, high) in pairwise(bounds)
    ]
