"""Where candidates come from, by the names that a bundle records, and the one merger that joins them."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.features.context_sums import HALF_LIVES
from distrec.features.offers import EVERY_STORE, appeal
from distrec.features.store import FeatureStore
from distrec.features.view import FeatureView
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.popular import Popular
from distrec.retrieval.search import ModelSearch, Subset, VectorSearch
from distrec.retrieval.similar import SimilarItems
from distrec.retrieval.sparse import best_for
from distrec.sparse.matrices import as_matrix, largest, product, rows_of, with_values

MODEL, CALLER = "model", "caller"
_SEARCHED_FOR_VALUE = 12  # times as many as are kept


class Indexes:
    """What sources search, among the eligible items. Each is built when it is first needed."""

    def __init__(
        self,
        eligible: Subset,
        store: FeatureStore,
        counts: Ints,
        log_values: Floats | None,
        model: Callable[[], ModelSearch],
        similar: Callable[[], SimilarItems],
    ) -> None:
        self.eligible, self._store, self.model, self.similar = eligible, store, model, similar
        self._counts, self.log_values = counts, log_values

    def vectors(self) -> VectorSearch:
        search = self.model()
        assert isinstance(search, VectorSearch)
        return search

    @cached_property
    def bestsellers(self) -> Popular:
        assert self._store.customers
        return Popular(self._store.customers.shares, self.eligible.codes)

    @cached_property
    def all_time_bestsellers(self) -> Popular:
        """One that has stopped selling may come back on offer."""
        assert self._store.customers
        return Popular(self._store.customers.sales["totals"][:, 0], self.eligible.codes)

    @cached_property
    def values(self) -> Floats:
        """As shares of the largest."""
        assert self.log_values is not None
        return np.exp(self.log_values - self.log_values.max())

    @cached_property
    def valuable(self) -> Popular:
        sales = self._store.customers.shares if self._store.customers else self._counts
        return Popular(sales * self.values, self.eligible.codes)


# From the view's queries, whose filters also bar what earlier sources have found, to each one's best items.
Source = Callable[[Indexes, FeatureView, QueryBatch, int], Candidates]


def merged(indexes: Indexes, view: FeatureView, sources: Mapping[str, int], fewest: int) -> tuple[Ints, Candidates]:
    """[queries, candidates] from each source in turn, and what the first one found.

    Bestsellers top a query's candidates up to the `fewest`.
    """
    batch, found = view.batch, []
    for name, count in sources.items():
        found.append(SOURCES[name](indexes, view, batch, min(count, len(indexes.eligible.codes))))
        batch = batch.barring(Ragged.without(MISSING, found[-1].items))
    items = np.hstack([each.items for each in found])
    lacking = fewest - (items != MISSING).sum(1, keepdims=True)
    if lacking.max() > 0:
        more = indexes.bestsellers.top_k(lacking.max(), batch.exclude, batch.among).items
        items = np.hstack([items, np.where(np.arange(more.shape[1]) < lacking, more, MISSING)])
    rows = Ragged.without(MISSING, items)
    return rows.padded(MISSING, rows.lengths.max(initial=1)), found[0]


def _model(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    search = indexes.model()
    return (
        search.search(view.context_queries, count, batch) if isinstance(search, VectorSearch) else search(batch, count)
    )


def _caller(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    items = batch.allowed(indexes.eligible.mask)
    return Candidates.best(items, np.zeros(items.shape, np.float32), items != MISSING, count)


def _valuable_for_context(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    assert indexes.log_values is not None
    deep = _model(indexes, view, batch, min(_SEARCHED_FOR_VALUE * count, len(indexes.eligible.codes)))
    return Candidates.best(deep.items, deep.scores + indexes.log_values[deep.items], deep.items != MISSING, count)


def _valuable_for_customer(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    """Of their own items, and of what similar customers buy."""
    users, shares = view.users, view.users.selling_among_similar
    chances = users.own + with_values(shares, shares.data * users.basket_sizes[rows_of(shares)])
    expected = with_values(chances, chances.data * indexes.values[chances.indices])
    return best_for(view.of_customers(expected), count, indexes.eligible.mask, batch)


def _retriever(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    """The whole catalog, searched for the customer's history."""
    queries, is_read = view.history_queries
    found = indexes.vectors().nearest(queries, count, batch)
    found.items[~is_read] = MISSING
    return found


def _popular(
    ranking: Callable[[Indexes], Popular], indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int
) -> Candidates:
    return ranking(indexes).top_k(count, batch.exclude, batch.among)


def _taste(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    assert view.statistics.taste
    pool, logits = view.statistics.taste.pool, view.users.tastes[1][torch.from_numpy(view.customers)]
    scores: Floats = logits.clamp_(max=30).exp_().numpy().ravel()
    items = Ragged.from_lengths(np.tile(pool, len(batch)), np.full(len(batch), len(pool)))
    return best_for(as_matrix(items, len(view.statistics), scores), count, indexes.eligible.mask, batch)


def _similar_vectors(indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int) -> Candidates:
    return indexes.similar().nearest(batch, count)


def _counted(
    scores: Callable[[FeatureView], csr_array], indexes: Indexes, view: FeatureView, batch: QueryBatch, count: int
) -> Candidates:
    return best_for(scores(view), count, indexes.eligible.mask, batch)


def _new_to_the_customer(source: Source) -> Source:
    return lambda indexes, view, batch, count: source(
        indexes, view, batch.barring(view.users.pairs.items.take(view.customers)), count
    )


def _like_in_content(read: Callable[[FeatureView], csr_array], view: FeatureView) -> csr_array:
    assert view.store.content
    return product(read(view), view.store.content.pointers)


def _content_neighbours(view: FeatureView) -> csr_array:
    assert view.store.content
    asked = view.batch.context.last(1).values
    return view.store.content.neighbours[asked] + view.store.content.pointers[asked]


def _leading_offers(view: FeatureView) -> csr_array:
    stores = np.stack([view.stores, np.full(len(view.stores), EVERY_STORE)], 1)
    return product(as_matrix(Ragged.without(MISSING, stores), view.offers.leading.shape[0]), view.offers.leading)


def _own_offers(view: FeatureView) -> csr_array:
    own = view.of_customers(view.users.own)
    return with_values(own, own.data * appeal(view.offers.of(view.stores[rows_of(own)], own.indices)))


def _selling_in_segments(view: FeatureView) -> csr_array:
    segments = view.store.segments
    assert segments
    weights = 1 / segments.totals[view.segments.values]
    return product(as_matrix(view.segments, len(segments.totals), weights), segments.buyers)


_COUNTED: dict[str, Callable[[FeatureView], csr_array]] = {
    "neighbours": lambda view: view.context.cosines,
    "similar baskets": lambda view: view.context.votes,
    "selling then": lambda view: product(view.context.stretches(HALF_LIVES[0]), view.context.statistics.sales),
    "content": partial(_like_in_content, lambda view: view.context.weighed(view.context.weights)),
    "similar items": partial(_like_in_content, lambda view: view.context.followers),
    "content neighbours": _content_neighbours,
    "own items": lambda view: view.of_customers(view.users.own),
    "offers": _leading_offers,
    "own offers": _own_offers,
    "segments": _selling_in_segments,
    "own baskets": lambda view: product(view.carts.alike, view.carts.baskets),
    "peers' favourites": lambda view: view.of_customers(largest(view.users.selling_among_similar, 200)),
}
SOURCES: dict[str, Source] = {
    MODEL: _model,
    CALLER: _caller,
    "valuable": partial(_popular, lambda indexes: indexes.valuable),
    "valuable for the context": _valuable_for_context,
    "valuable for the customer": _valuable_for_customer,
    "similar vectors": _similar_vectors,
    **{name: partial(_counted, scores) for name, scores in _COUNTED.items()},
    "retriever": _new_to_the_customer(_retriever),
    "bestsellers": _new_to_the_customer(partial(_popular, lambda indexes: indexes.bestsellers)),
    "all-time bestsellers": _new_to_the_customer(partial(_popular, lambda indexes: indexes.all_time_bestsellers)),
    "taste": _new_to_the_customer(_taste),
    "similar customers": _new_to_the_customer(
        partial(_counted, lambda view: view.of_customers(view.users.selling_among_similar))
    ),
}
