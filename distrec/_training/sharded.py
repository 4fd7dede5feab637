"""Tables that are larger than one GPU: rank r holds the items r, r + ranks, r + 2 · ranks and so on.

Codes follow popularity, so dealing them in turn spreads the traffic. Whole tables exist only in rank 0's main memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from distrec._training.groups import UNUSED, Groups, grouped
from distrec._training.layout import Layout, Route, padded
from distrec._training.ranks import dealt, largest, rank, total, world_size

_ROWS_AT_ONCE = 1 << 15  # for each rank, on their way to or from rank 0


class Sharded(Layout):
    def routes(self, steps: Sequence[Tensor]) -> Sequence[Route]:
        ranks = world_size()
        span = 2**31 // ranks + 1
        keys = [ids % ranks * span + ids // ranks for ids in steps]  # in order of their owners
        own = grouped(keys)
        owners = torch.arange(ranks + 1, device=self.device) * span
        sent = torch.stack([torch.searchsorted(groups.ids, owners).diff() for groups in own]).tolist()
        wanted = padded(
            [part for each, sizes in zip(own, sent, strict=True) for part in (each.ids % span).split(sizes)]
        )
        asked = dealt(wanted.unflatten(0, (len(steps), ranks)).transpose(0, 1), [1] * ranks, [1] * ranks)
        asked = asked.transpose(0, 1)  # [steps, ranks, most]
        received = (asked != UNUSED).sum(2).tolist()
        rows = asked[asked != UNUSED].split([sum(sizes) for sizes in received])
        spreads = [torch.searchsorted(groups.ids, each) for groups, each in zip(own, keys, strict=True)]
        return [_ToOwners(*each) for each in zip(own, spreads, sent, received, rows, grouped(rows), strict=True)]

    def share(self, whole: Tensor) -> Tensor:
        """Only rank 0's rows count. The others' `whole` gives the width."""
        (count,) = largest(torch.tensor([len(whole) if rank() == 0 else 0], device=self.device))
        share = whole.new_empty(len(range(rank(), count, world_size())), *whole.shape[1:], device=self.device)
        for items, own, by_owner, sizes in self._blocks(count):
            rows = whole[items][by_owner] if rank() == 0 else whole[:0]
            share[own] = dealt(rows.to(self.device), *_from_first(sizes))
        return share

    def whole(self, share: Tensor) -> Tensor:
        """Has no rows on the other ranks."""
        count = int(total(torch.tensor([len(share)], device=self.device))[0])
        whole = share.new_empty(count if rank() == 0 else 0, *share.shape[1:], device="cpu")
        for items, own, by_owner, sizes in self._blocks(count):
            rows = dealt(share[own], *reversed(_from_first(sizes)))
            if rank() == 0:
                whole[items][by_owner] = rows.cpu()
        return whole

    def places(self, ids: Tensor) -> Tensor:
        return ids[ids % world_size() == rank()] // world_size()

    @staticmethod
    def _blocks(count: int) -> Iterator[tuple[slice, slice, Tensor, list[int]]]:
        """Some items, a rank's rows for them, their order by owner, and how many each rank owns."""
        ranks = world_size()
        for first in range(0, count, ranks * _ROWS_AT_ONCE):
            items = slice(first, min(first + ranks * _ROWS_AT_ONCE, count))
            owners = torch.arange(items.stop - first) % ranks
            own = slice(first // ranks, first // ranks + _ROWS_AT_ONCE)
            yield items, own, owners.argsort(stable=True), owners.bincount(minlength=ranks).tolist()


def _from_first(sizes: list[int]) -> tuple[list[int], list[int]]:
    """What this rank sends and receives when rank 0 deals out so many rows."""
    nothing = [0] * len(sizes)
    return sizes if rank() == 0 else nothing, [sizes[rank()], *nothing[1:]]


@dataclass(frozen=True)
class _ToOwners:
    """A row travels once for each rank that uses it, however often the step does."""

    own: Groups
    spread: Tensor  # for each of the step's ids, its group
    sent: list[int]  # how many rows this rank wants of each
    received: list[int]  # and each of this one
    asked: Tensor  # which those are
    groups: Groups

    def fetch(self, weights: Tensor) -> Tensor:
        return dealt(weights.index_select(0, self.asked), self.received, self.sent).index_select(0, self.spread)

    def deliver(self, grads: Tensor) -> Tensor:
        return dealt(self.own.sums(grads), self.sent, self.received)
