"""The feature store as one batch of queries sees it, and the pairs of query and item that features describe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.data.schema import HISTORIES
from distrec.data.vocabulary import Vocabulary
from distrec.features.cart_sums import CartSums
from distrec.features.context_sums import ContextSums
from distrec.features.customer_statistics import CustomerStatistics
from distrec.features.offers import ANY_STORE, OffersOnDay
from distrec.features.store import FeatureStore
from distrec.features.user_sums import UserSums
from distrec.models.base import Model
from distrec.models.queries import Queries
from distrec.sparse.matrices import largest, only, values_at

Columns = list[NDArray[Any]]  # each broadcasts to [queries, candidates], or has a further axis of several columns
_SEEDS, _LATEST_EVENTS = 24, 50


class RetrieverScores(Protocol):
    """What features ask of the search over the retriever's vectors."""

    def queries(self, contexts: Ragged) -> Queries: ...

    def item_by_item(self, seeds: Ragged, weights: Floats) -> Queries | None: ...

    def scores(self, queries: Queries, items: Ints) -> Floats: ...

    def summaries(self, queries: Queries, items: Ints) -> Floats: ...


@dataclass(frozen=True)
class FeatureView:
    """Each sum is made when it is first asked for, and then serves the sources and the features alike."""

    store: FeatureStore
    batch: QueryBatch
    model: Model
    vocabulary: Vocabulary
    retriever: Callable[[], RetrieverScores]
    next_basket: Callable[["Pairs"], Floats]  # the log odds of a purchase, with no regard to the context

    @property
    def counts(self) -> Ints:
        """Of each item, in what the model learned from."""
        return self.vocabulary.learned

    @cached_property
    def context(self) -> ContextSums:
        assert self.store.baskets
        return ContextSums(self.store.baskets, self.batch, self.model.reads == HISTORIES)

    @cached_property
    def context_queries(self) -> Queries:
        return self.retriever().queries(self.batch.context)

    @property
    def customers(self) -> Ints:
        """Each query's row of `users`."""
        assert self.batch.customers is not None
        return self.batch.customers

    @property
    def statistics(self) -> CustomerStatistics:
        assert self.store.customers
        return self.store.customers

    @cached_property
    def users(self) -> UserSums:
        assert self.batch.histories is not None
        return UserSums(self.statistics, self.batch.histories)

    @cached_property
    def offers(self) -> OffersOnDay:
        assert self.store.offers
        return self.store.offers.on(self.statistics, self.vocabulary)

    @property
    def stores(self) -> Ints:
        """Each query's, as its offers number them."""
        return np.full(len(self.batch), ANY_STORE) if self.batch.stores is None else self.batch.stores

    @cached_property
    def segments(self) -> Ragged:
        assert self.store.segments
        rows = self.batch.attributes
        return Ragged.empty(len(self.batch)) if rows is None else self.store.segments.of(rows)

    def of_customers(self, matrix: csr_array) -> csr_array:
        """From a row for each of `users` to one for each query."""
        return matrix if np.array_equal(self.customers, np.arange(len(self.users))) else matrix[self.customers]

    @cached_property
    def carts(self) -> CartSums:
        return CartSums(self.users, self.customers, self.batch.context)

    @cached_property
    def history_queries(self) -> tuple[Queries, Mask]:
        """What the retriever is asked for each query's customer, and whether it knows any of their items.

        Read as one basket, a history would be drowned by its staples. So a basket model is asked once for each of the
        items that tell most about the customer, as components of the scoring form.
        """
        tf_idf, events = self.users.tf_idf, self.users.pairs.bought.items
        best = self.of_customers(largest(only(tf_idf, self.counts[tf_idf.indices] > 0), _SEEDS))
        seeds = Ragged(best.indices.astype(np.int64), best.indptr.astype(np.int64))
        queries = None if self.model.reads == HISTORIES else self.retriever().item_by_item(seeds, best.data)
        if queries is None:
            latest = events.keep(self.counts[events.values] > 0).last(_LATEST_EVENTS).take(self.customers)
            filler = Ragged.ranges(0, (latest.lengths == 0).astype(np.int64))  # a model reads no empty context
            zeros = {name: np.zeros(len(filler.values), each.dtype) for name, each in latest.columns.items()}
            queries = self.retriever().queries(latest.followed_by(filler.with_columns(zeros)))
        return queries, seeds.lengths > 0


@dataclass(frozen=True)
class Pairs:
    """Each query's candidates. Arrays are [queries, candidates]."""

    view: FeatureView
    candidates: Ints  # MISSING fills a row
    prior: Floats | None = None  # what a ranker corrects, with minus infinity for MISSING
    given_ranks: Ints | None = None

    @cached_property
    def items(self) -> Ints:
        """With any item for MISSING."""
        return self.candidates.clip(min=0)

    def with_prior(self, prior: Floats) -> Self:
        """It keeps what has been looked up."""
        other = type(self)(self.view, self.candidates, np.where(self.candidates == MISSING, -np.inf, prior).astype("f"))
        vars(other).update({name: vars(self)[name] for name in ("items", "places", "votes") if name in vars(self)})
        return other

    @cached_property
    def ranks(self) -> Ints:
        """By the prior, from 0. Of equal ones the lower code comes first."""
        if self.given_ranks is not None:
            return self.given_ranks
        assert self.prior is not None
        return np.lexsort((self.candidates, -self.prior)).argsort(1)

    def keep(self, mask: Mask) -> Self:
        """Only some candidates, which keep their priors and ranks."""
        assert self.prior is not None
        columns = np.argsort(~mask, axis=1, kind="stable")[:, : max(mask.sum(1).max(initial=0), 1)]
        arrays: Any = np.where(mask, self.candidates, MISSING), np.where(mask, self.prior, -np.inf), self.ranks
        return type(self)(self.view, *(np.take_along_axis(each, columns, 1) for each in arrays))

    @cached_property
    def in_context(self) -> Mask:
        return self.view.batch.context.contains(np.arange(len(self.items))[:, None], self.items)

    @cached_property
    def places(self) -> Ints:
        return self.view.users.pairs_at(self.view.customers, self.items)

    @cached_property
    def votes(self) -> Floats:
        return values_at(self.view.users.votes, self.items, self.view.customers)

    def if_bought(self, columns: Sequence[NDArray[Any]]) -> Floats:
        """[queries, candidates, columns], from values for each pair in the customers' histories. Zero elsewhere."""
        table = np.zeros((len(columns[0]) + 1, len(columns)), dtype=np.float32)
        table[1:] = np.stack(columns, 1)
        return table.take(self.places, 0)
