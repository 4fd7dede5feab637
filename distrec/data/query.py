"""What is asked of a model, in validation, evaluation, scoring and serving alike."""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from distrec.data.purchases import Purchases
from distrec.data.ragged import MISSING, Ints, Mask, Ragged
from distrec.data.schema import EVENT, IS_OWNED
from distrec.runtime.errors import InputError

ListKind = Literal["new", "next", "again"]  # items that the customer never bought, any items, or those bought before
LIST_KINDS: tuple[ListKind, ...] = get_args(ListKind)
ItemListKind = Literal["together", "similar"]  # an item's complements, or its substitutes
Kind = Literal[ListKind, ItemListKind]
ITEM_LIST_KINDS: tuple[ItemListKind, ...] = get_args(ItemListKind)


def list_kind(chosen: str | None, keep_seen: bool) -> Kind | None:
    """None leaves it open: `new` for a customer's own list, and `next` for their cart."""
    if chosen is not None and chosen not in get_args(Kind):
        raise InputError(f"list must be new, next or again, or for items together or similar, not {chosen!r}.")
    if chosen == "new" and keep_seen:
        raise InputError("--list new leaves out what a customer has bought, and --keep-seen keeps it. Give only one.")
    return next((kind for kind in get_args(Kind) if kind == chosen), "next" if keep_seen else None)


def customers_kind(kind: str | None) -> ListKind | None:
    return next((each for each in LIST_KINDS if each == kind), None)


@dataclass(frozen=True)
class QueryBatch:
    """Queries in a bundle's item codes. A query has a context, a customer's history, both or neither."""

    context: Ragged  # a cart, or a history's latest events, oldest first
    exclude: Ragged  # may not be listed
    among: Ragged | None = None  # the only items that may be listed, each once
    bindings: tuple[Ints, ...] = ()  # for each keyed rule
    customers: Ints | None = None  # rows of `histories`, or -1 for an unknown customer
    histories: Purchases | None = None
    are_current: bool = False  # they are for now, whenever their last events were
    from_caller: bool = False  # `among` holds the candidates themselves, and no other source is asked
    attributes: Ints | None = None  # rows of the feature store's, or -1
    stores: Ints | None = None  # as its offers number them

    @classmethod
    def of(cls, context: Ragged, keep_seen: bool = False) -> Self:
        return cls(context, Ragged.empty(len(context)) if keep_seen else context.where(IS_OWNED))

    @classmethod
    def of_customers(cls, histories: Purchases) -> Self:
        """For each one's own list."""
        return cls(
            Ragged.empty(len(histories)),
            Ragged.empty(len(histories)),
            customers=np.arange(len(histories)),
            histories=histories,
        )

    def __len__(self) -> int:
        return len(self.context)

    @property
    def is_known(self) -> Mask:
        return np.zeros(len(self), dtype=bool) if self.customers is None else self.customers >= 0

    def take(self, rows: Ints) -> Self:
        """With only their own customers' histories."""
        among = None if self.among is None else self.among.take(rows)
        taken = type(self)(
            self.context.take(rows),
            self.exclude.take(rows),
            among,
            tuple(each[rows] for each in self.bindings),
            are_current=self.are_current,
            from_caller=self.from_caller,
            attributes=None if self.attributes is None else self.attributes[rows],
            stores=None if self.stores is None else self.stores[rows],
        )
        if self.customers is None or self.histories is None or not (is_known := self.is_known[rows]).any():
            return taken
        customers = self.customers[rows]
        kept, customers[is_known] = np.unique(customers[is_known], return_inverse=True)
        return replace(taken, customers=customers, histories=self.histories.take(kept))

    def allowed(self, eligible: Mask) -> Ints:
        """[requests, items]: what the other filters leave of `among`, and then MISSING."""
        assert self.among is not None
        left = self.among.keep(eligible[self.among.values] & ~self.exclude.contains(self.among.rows, self.among.values))
        return left.padded(MISSING, left.lengths.max(initial=1))

    def barring(self, items: Ragged) -> Self:
        return replace(self, exclude=self.exclude.followed_by(items))

    def with_history_as_context(self, events: int) -> Self:
        """So many of each customer's latest events come before the context. Every customer is known."""
        assert self.customers is not None and self.histories is not None
        latest, context = self.histories.bought.items.last(events).take(self.customers), self.context
        if EVENT in latest.columns and EVENT not in context.columns:  # or the history would lose its types
            context = context.with_columns({EVENT: np.zeros(len(context.values), dtype=np.int8)})
        return replace(self, context=latest.followed_by(context), are_current=True)

    def history_of_each(self) -> Purchases:
        """Where every customer is known."""
        assert self.customers is not None and self.histories is not None
        return self.histories.take(self.customers)

    def limited_to(self, kind: ListKind) -> Self:
        """Where every customer is known."""
        if kind == "next":
            return self
        assert self.customers is not None and self.histories is not None
        if kind == "new":
            return self.barring(self.histories.owned.take(self.customers))
        own = self.histories.repeatable.take(self.customers)
        return replace(self, among=own if self.among is None else own.keep(self.among.contains(own.rows, own.values)))
