"""Tables that are larger than one GPU: rank r holds the items r, r + ranks, r + 2 · ranks and so on.

Codes follow popularity, so dealing them in turn spreads the traffic. Whole tables exist only in rank 0's main memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from distrec.models.batches import PADDING, Capacity, entry
from distrec.runtime.process_group import Pending, all_to_all, largest, rank, total, world_size
from distrec.training.layout import Layout, Route
from distrec.training.row_groups import AFTER_ALL_IDS, RowGroups

_ROWS_AT_ONCE = 1 << 15  # for each rank, on their way to or from rank 0


class Sharded(Layout):
    def routes(self, ids: Tensor, capacity: Capacity, name: str) -> Route:
        ranks = world_size()
        span = AFTER_ALL_IDS // ranks
        own = RowGroups.of(
            (ids % ranks * span + ids // ranks).where(ids != PADDING, PADDING)
        )  # in order of their owners
        keys = own.ids.where(own.ids != PADDING, AFTER_ALL_IDS)
        edges = torch.searchsorted(keys, (torch.arange(ranks + 1, device=self.device) * span).repeat(*ids.shape[:2], 1))
        size = capacity(f"rows of {name} a rank", int(edges.diff().max().clamp(min=1)))
        places = edges[..., :-1, None] + torch.arange(size, device=self.device)  # [steps, micro-batches, ranks, size]
        sent = places.flatten(2).clamp(max=ids.shape[2] - 1)
        wanted = (keys.gather(2, sent).view_as(places) % span).where(places < edges[..., 1:, None], PADDING)
        asked = all_to_all(wanted.movedim(2, 0))().movedim(0, 2).flatten(2)
        spread = (ids % ranks * size + own.of_rows() - edges.gather(2, ids % ranks)) * (ids != PADDING)
        return _ToOwners(own, sent, spread, asked.clamp(min=0), RowGroups.of(asked.flatten(1)))

    def share(self, whole: Tensor) -> Tensor:
        """Only rank 0's rows count. The others' `whole` gives the width."""
        (count,) = largest(torch.tensor([len(whole) if rank() == 0 else 0], device=self.device))
        share = whole.new_empty(len(range(rank(), count, world_size())), *whole.shape[1:], device=self.device)
        for items, own, by_owner, sizes in self._blocks(count):
            rows = whole[items][by_owner] if rank() == 0 else whole[:0]
            share[own] = all_to_all(rows.to(self.device), *_from_first(sizes))()
        return share

    def whole(self, share: Tensor) -> Tensor:
        """Has no rows on the other ranks."""
        count = int(total(torch.tensor([len(share)], device=self.device))[0])
        whole = share.new_empty(count if rank() == 0 else 0, *share.shape[1:], device="cpu")
        for items, own, by_owner, sizes in self._blocks(count):
            rows = all_to_all(share[own], *reversed(_from_first(sizes)))()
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
    """What this rank sends and receives when rank 0 scatters so many rows."""
    nothing = [0] * len(sizes)
    return sizes if rank() == 0 else nothing, [sizes[rank()], *nothing[1:]]


@dataclass(frozen=True)
class _ToOwners:
    """A row travels once for each rank that uses it, however often the step does."""

    own: RowGroups
    sent: Tensor  # the group in each slot of the buffer, which has an equal share for each rank
    spread: Tensor  # the slot of each of a micro-batch's ids
    asked: Tensor  # this rank's row in each slot of the buffer that it receives
    groups: RowGroups

    def fetch(self, weights: Tensor, part: int) -> Pending:
        rows = all_to_all(weights.index_select(0, self.asked[part]))
        return lambda: rows().index_select(0, self.spread[part])

    def deliver(self, grads: Tensor, part: int) -> Pending:
        return all_to_all(entry(self.own, part).sums(grads).index_select(0, self.sent[part]))
