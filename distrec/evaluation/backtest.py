"""A night, replayed: customers' histories as of a cut, and what they bought next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.purchases import SLICE, Purchases
from distrec.data.query import ListKind, QueryBatch
from distrec.data.ragged import Ints, Mask, Ragged
from distrec.data.schema import BASKET, IS_TARGET, QUERY, SLICES, TIME, USABLE, USER, VALIDATION
from distrec.data.shards import Sequences
from distrec.evaluation.cases import Cases, as_truths

CART = "cart"


@dataclass(frozen=True)
class CustomerCases:
    """In the prepared log's codes, and in the order of their customers."""

    batch: QueryBatch
    truths: Ragged
    kind: ListKind
    users: pl.Series  # each case's

    def __len__(self) -> int:
        return len(self.truths)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.batch.take(rows), self.truths.take(rows), self.kind, self.users.gather(rows))

    def blocks(self, size: int) -> list[Self]:
        return [self.take(np.arange(first, min(first + size, len(self)))) for first in range(0, len(self), size)]

    @property
    def customers(self) -> Ints:
        return np.zeros(0, dtype=np.int64) if self.batch.customers is None else self.batch.customers

    @property
    def described(self) -> pl.DataFrame:
        """What keyed rules know of each case. A customer's own list has their id as its query, and a cart has none."""
        return pl.DataFrame({USER: self.users} | ({} if len(self.batch.context.values) else {QUERY: self.users}))

    def recoded(self, codes: Ints) -> Self:
        """In a bundle's own `codes`."""
        carts, histories = self.batch.context, self.batch.histories
        carts = carts.with_values(codes[carts.values]).keep(codes[carts.values] >= 0)
        batch = replace(self.batch, context=carts, exclude=carts, histories=histories and histories.recoded(codes))
        return type(self)(batch, as_truths(self.truths, codes), self.kind, self.users)


@dataclass(frozen=True)
class Backtest:
    """A row for each customer who bought both before the cut and soon after it."""

    histories: Purchases
    later: Purchases
    users: pl.Series

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        cut: int,
        until: int,
        most: int | None = None,
        held_out_only: bool = True,
        choose: Callable[[Ints], Ints] = lambda rows: rows,
    ) -> Self:
        """With `held_out_only`, the later baskets are those that a model of the train slice has not seen.

        Of each shard's customers, the first of those that `choose` gives are taken.
        """

        def is_later(events: Purchases) -> Mask:
            is_unseen = events[SLICE] >= SLICES.index(VALIDATION) * held_out_only
            return (
                events[USABLE]
                & (events[TIME] > cut)
                & (events[TIME] <= until)
                & is_unseen
                & events.items.columns.get(IS_TARGET, True)
            )

        parts, users, room = [], [], most
        for shard in prepared.purchase_shards():
            every = shard.purchases
            before, after = (every.items.keep(each) for each in (every[USABLE] & (every[TIME] <= cut), is_later(every)))
            rows = choose(np.flatnonzero(before.lengths * after.lengths))
            parts.append(every.take(rows[:room]))  # customers lie in the order of their hashes, so this is a sample
            users.append(shard.users.gather(rows[:room]))
            if room is not None and (room := room - len(rows)) <= 0:
                break
        both = Purchases.stack(parts)
        return cls(both.as_of(cut), both.keep(is_later(both)), pl.concat(users))

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.histories.take(rows), self.later.take(rows), self.users.gather(rows))

    @property
    def next_baskets(self) -> Ragged:
        items, baskets = self.later.items, self.later[BASKET]
        return Ragged(items.values, items.offsets).keep(baskets == baskets[items.offsets[items.rows]]).distinct()

    def cases(self, kind: ListKind) -> CustomerCases:
        return CustomerCases(QueryBatch.of_customers(self.histories), self._truths(kind), kind, self.users).take(
            self.has_truths(kind)
        )

    def has_truths(self, kind: ListKind) -> Ints:
        """The customers whose next basket has an item that such a list can hold."""
        return self._truths(kind).lengths.nonzero()[0]

    def _truths(self, kind: ListKind) -> Ragged:
        truths = self.next_baskets
        if kind == "next":
            return truths
        is_repeat = (self.histories.owned if kind == "new" else self.histories.repeatable).contains(
            truths.rows, truths.values
        )
        return truths.keep(is_repeat == (kind == "again"))

    def carts(self, most: int | None, every_basket: bool = False) -> CustomerCases:
        """Each item of the next basket, or of every later one, given the rest and the customer."""
        baskets, owners = self.next_baskets, np.arange(len(self))
        if every_basket:
            baskets, owners = self.later.baskets, self.later.items.rows[self.later.baskets.offsets[:-1]]
        cases = Cases.of(Sequences.whole(baskets), most)
        batch = QueryBatch(cases.contexts(), cases.contexts(), customers=owners[cases.rows], histories=self.histories)
        return CustomerCases(batch, cases.truths(), "next", self.users.gather(owners[cases.rows])).take(
            np.arange(len(cases))
        )
