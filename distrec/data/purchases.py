"""Customers' histories, basket by basket, which can be read as of any cut."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.schema import BASKET, IS_OWNED, IS_TARGET, TIME, USABLE

SLICE = "slice"  # the place in SLICES of the event's basket, or -1 if it is not learned from
_LATE_CUTOFFS = 2
_SAMPLED_EVENTS = 3_000_000


@dataclass(frozen=True)
class Timeline:
    """A cut is the latest time that a past holds. In a log with no clock, time counts a customer's baskets up to 0."""

    first: int
    validation: int  # the cuts after which those slices begin
    test: int
    end: int
    period: int  # the unit of ages: some weeks, or a twelfth of a short log
    day: int | None  # its length, where times are dates
    has_clock: bool

    def cutoffs(self, most: int) -> list[int]:
        """A period apart and in step with the log's end, so that they fall on its weekday. Oldest first.

        So many at `most` precede the validation slice. With a clock, any later ones follow.
        """
        every = range(self.end - self.period, self.first - 1, -self.period)
        early = list(islice(filter(self.precedes_validation, every), most))
        return early[::-1] + [
            cut for cut in every[: _LATE_CUTOFFS * bool(early)][::-1] if self.has_clock and cut > early[0]
        ]

    def precedes_validation(self, cut: int) -> bool:
        """By enough for some next baskets to lie between them."""
        return cut <= self.validation - -(-self.period // 2)


@dataclass(frozen=True)
class Purchases:
    """A row for each customer, in time order.

    The items' columns are TIME (the basket's), BASKET (a number that rises by one with each), SLICE,
    USABLE (false where the event shows only that its item was seen), and whatever else the log gave.
    """

    items: Ragged

    @classmethod
    def of(cls, items: Ragged) -> Self:
        """A basket for each row, with no time."""
        zeros = np.zeros(len(items.values), dtype=np.int64)
        return cls(Ragged(items.values, items.offsets, {TIME: zeros, BASKET: zeros, SLICE: zeros, USABLE: zeros == 0}))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        return cls(Ragged.stack([part.items for part in parts])) if parts else cls.of(Ragged.empty(0))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.items.columns[column]

    def take(self, rows: Ints) -> Self:
        taken = self.items.take(rows)
        return type(self)(taken.with_values(taken.values.astype(np.int64)))

    def keep(self, events: Mask) -> Self:
        return self if events.all() else type(self)(self.items.keep(events))

    def as_of(self, cut: int) -> Self:
        return self.keep(self[TIME] <= cut)

    def recoded(self, codes: Ints) -> Self:
        """With each code `c` replaced by `codes[c]`, and dropped where that is negative."""
        values = codes[self.items.values]
        return type(self)(self.items.with_values(values)).keep(values >= 0)

    def counted_back(self) -> Self:
        """For a log with no clock: TIME is minus the number of later baskets that have a usable event."""
        items, baskets = self.items, self.baskets
        so_far = np.cumsum(np.bincount(baskets.rows, self[USABLE], len(baskets)) > 0)[baskets.rows]
        return type(self)(items.with_columns({TIME: so_far - so_far[items.offsets[1:][items.rows] - 1]}))

    @property
    def bought(self) -> Self:
        """Only the usable events."""
        return self.keep(self[USABLE])

    @property
    def owned(self) -> Ragged:
        """Each item that a customer has, once."""
        items = self.items.where(IS_OWNED)
        return Ragged(items.values, items.offsets).distinct()

    @property
    def repeatable(self) -> Ragged:
        """Each item that a customer has bought, once. With types of event, buying is any that is predicted."""
        items = self.bought.items.where(IS_TARGET)
        return Ragged(items.values, items.offsets).distinct()

    @cached_property
    def baskets(self) -> Ragged:
        """A row for each basket, customer by customer."""
        begins = (np.diff(self[BASKET], prepend=-1) != 0) | (self.items.positions == 0)
        return Ragged(self.items.values, np.append(np.flatnonzero(begins), len(begins)))

    @cached_property
    def baskets_back(self) -> Ints:
        """For each event, how many of its customer's baskets came later."""
        return self.baskets.rows[self.items.offsets[1:][self.items.rows] - 1] - self.baskets.rows


@dataclass(frozen=True)
class Histories:
    """Every customer's usable purchases as of a cut, a shard at a time."""

    shards: Sequence[Callable[[], Purchases]]
    cut: int
    period: int
    codes: Ints | None = None  # for each of the log's, the one to read it by, or a negative one to drop it
    share: tuple[int, int] = (0, 1)  # which of so many equal runs of all customers

    def __iter__(self) -> Iterator[Purchases]:
        first, stop = (len(self.shards) * (self.share[0] + edge) / self.share[1] for edge in (0, 1))
        for number in range(int(first), math.ceil(stop)):
            items = self.shards[number]().items
            low, high = (round(min(max(edge - number, 0), 1) * len(items)) for edge in (first, stop))
            every = Purchases(items[low:high])
            kept = every.keep((every[TIME] <= self.cut) & every[USABLE] & (every[SLICE] >= 0))
            yield kept if self.codes is None else kept.recoded(self.codes)

    def split(self, count: int) -> list[Self]:
        return [replace(self, share=(number, count)) for number in range(count)]

    def sample(self) -> Purchases:
        """Customers in the order of their hashes, which is at random, for as many events as a worker may hold."""
        parts, room = [], _SAMPLED_EVENTS
        for part in self:
            rows = np.flatnonzero((part.items.lengths > 0) & (part.items.offsets[:-1] < room))
            parts.append(part.take(rows))
            if (room := room - len(part.items.values)) <= 0:
                break
        return Purchases.stack(parts)
