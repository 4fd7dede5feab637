"""Which of a drawn list's items get a place under the caps, and where the reserved ones stand."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from distrec.data.ragged import MISSING, Floats, Ints, Mask
from distrec.recommend.rules.rules import Cap, Reservation
from distrec.runtime.jit import Array, kernel


class Entries(NamedTuple):
    """Each is [lists, places]. An item may be MISSING anywhere."""

    items: Ints
    scores: Floats
    is_ranked: Mask  # and no backfill

    def at(self, places: Ints) -> Self:
        items, scores, is_ranked = (np.take_along_axis(each, places, 1) for each in self)
        is_filled = (places != MISSING) & (items != MISSING)
        return type(self)(
            np.where(is_filled, items, MISSING), np.where(is_filled, scores, -np.inf), is_ranked & is_filled
        )

    def only(self, mask: Mask) -> Self:
        return self._replace(items=np.where(mask, self.items, MISSING))

    def without(self, items: Ints) -> Self:
        return self.only((self.items[..., None] != items[:, None]).all(2))

    def followed_by(self, other: Self) -> Self:
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return type(self)(*(np.hstack(each) for each in pairs))


def spread(reserved: Entries, others: Entries, reservations: Sequence[Reservation], k: int) -> Entries:
    """Each reserved place ends an equal stretch of a list of k. Several reservations take turns."""
    shares = np.concatenate([(np.arange(each.places) + 1) / each.places for each in reservations])
    turns = np.argsort(np.argsort(shares, kind="stable"))
    others_before = (turns + 1) * k // len(turns) - 1 - turns
    both, places = others.followed_by(reserved), np.arange(others.items.shape[1])
    keys = np.append(places, others_before - 1 + (turns + 1) / (len(turns) + 1))
    return both.at(np.argsort(np.where(both.items == MISSING, np.inf, keys))[:, : len(places)])


def within_caps(items: Ints, caps: Sequence[Cap], ahead: Ints, k: int, tally: Counter[str]) -> Ints:
    """[lists, k]: the places of the first items that fit, and then MISSING. Those `ahead` count towards the caps."""
    every, taken = np.hstack([ahead, items]), ahead.shape[1]
    groups = np.ascontiguousarray(np.stack([every, *(cap.groups[every] for cap in caps)], 2)[..., 1:])
    places, refused = np.full((len(items), taken + k), MISSING), np.zeros(len(caps), dtype=np.int64)
    _within_caps(every, groups, np.array([cap.most for cap in caps], dtype=np.int64), taken, places, refused)
    for cap, count in zip(caps, refused.tolist(), strict=True):
        tally[f"removed by max-per {cap.column}"] += count
    return np.where(places == MISSING, MISSING, places - taken)[:, taken:]


@kernel
def _within_caps(items: Array, groups: Array, most: Array, ahead: int, places: Array, refused: Array) -> None:
    """Takes items in order, unless so many of one of their `groups` are taken. The first `ahead` are taken as given."""
    for row in range(len(items)):
        taken = ahead
        for place in range(ahead):
            places[row, place] = place if items[row, place] != MISSING else MISSING
        for place in range(ahead, items.shape[1]):
            if taken == places.shape[1]:
                break
            fits = items[row, place] != MISSING
            for cap in range(len(most) * fits):
                group, alike = groups[row, place, cap], 0
                for earlier in places[row, : taken * (group >= 0)]:
                    alike += earlier != MISSING and groups[row, earlier, cap] == group
                if alike >= most[cap]:
                    refused[cap] += place < places.shape[1]
                    fits = False
                    break
            if fits:
                places[row, taken] = place
                taken += 1
