"""Features of a candidate and the query's context, which is a cart or a history's latest events."""

import numpy as np

from distrec.data.ragged import Floats
from distrec.features import history
from distrec.features.context_sums import HALF_LIVES
from distrec.features.view import Columns, Pairs
from distrec.sparse.matrices import as_matrix, largest, product_at, unit_rows, values_at, with_values


def model(pairs: Pairs) -> Columns:
    """The retriever's log probability among the candidates, and its rank."""
    assert pairs.prior is not None
    return [pairs.prior.clip(min=-30), np.log1p(pairs.ranks, dtype=np.float32)]


def context(pairs: Pairs) -> Columns:
    return [np.log(pairs.view.batch.context.lengths[:, None]), pairs.in_context]


def popularity(pairs: Pairs) -> Columns:
    return [np.log1p(pairs.view.context.statistics.counts[pairs.items, 0])]


def recent_popularity(pairs: Pairs) -> Columns:
    return [np.log1p(pairs.view.context.statistics.counts[pairs.items, 1:])]


def neighbours(pairs: Pairs) -> Columns:
    """The cosine of j and t and, which is that times t's norm over j's, the probability of t given j."""
    sums, items = pairs.view.context, pairs.items
    norms = sums.statistics.norms
    given = product_at(sums.weighed(sums.weights / norms[sums.read.values]), sums.statistics.cosines, items)
    return [_squashed(values_at(sums.cosines, items), 0.02), _squashed(given * norms[items], 0.02)]


def ease(pairs: Pairs) -> Columns:
    sums = pairs.view.context
    return [_squashed(product_at(sums.weighed(sums.weights), sums.statistics.ease, pairs.items), 0.005)]


def similar_baskets(pairs: Pairs) -> Columns:
    sums = pairs.view.context
    sharper = unit_rows(with_values(sums.near_baskets, sums.near_baskets.data**4), 1)
    votes = values_at(sums.votes, pairs.items), product_at(sharper, sums.statistics.baskets, pairs.items)
    return [_squashed(each, 0.01) for each in votes]


def shared_pairs(pairs: Pairs) -> Columns:
    sums = pairs.view.context
    return [_squashed(product_at(sums.pair_baskets, sums.statistics.baskets, pairs.items), 0.1)]


def sequence(pairs: Pairs) -> Columns:
    sums = pairs.view.context
    ways = sums.weights, sums.lags == 0, np.ones(len(sums.lags))
    return [_squashed(product_at(sums.weighed(each), sums.statistics.sequence, pairs.items), 0.005) for each in ways]


def selling_then(pairs: Pairs) -> Columns:
    """What sold just before the context's last event."""
    sums = pairs.view.context
    shares = (product_at(sums.stretches(each), sums.statistics.sales, pairs.items) for each in HALF_LIVES)
    return [sums.times[:, None] > 0, *(_squashed(each, 2e-4) for each in shares)]


def earlier_events(pairs: Pairs) -> Columns:
    """How lately and how often the context holds the candidate, as when it was viewed."""
    sums = pairs.view.context
    counts = values_at(as_matrix(pairs.view.batch.context.last(100), len(sums.statistics)), pairs.items)
    return [values_at(sums.weighed(sums.weights), pairs.items), np.log1p(counts)]


def content(pairs: Pairs) -> Columns:
    """Cosines with the context's items, by tokens and by content vectors."""
    sums, catalog, items = pairs.view.context, pairs.view.store.content, pairs.items
    assert catalog
    read, vectors = sums.read, catalog.vectors
    cosines, starts = catalog.cosines(read, items), read.offsets[:-1]
    weights = (sums.weights / np.bincount(read.rows, sums.weights)[read.rows]).astype(np.float32)[:, None]
    return [
        *(_squashed(np.add.reduceat(weights * cosines**power, starts), 0.02) for power in (1, 3)),
        np.maximum.reduceat(cosines, starts),
        cosines[read.offsets[1:] - 1],
        np.einsum("qid,qd->qi", vectors[items], np.add.reduceat(weights * vectors[read.values], starts)),
    ]


def similar_items(pairs: Pairs) -> Columns:
    """What counting says of the items whose content is like the candidate's."""
    sums, catalog, items = pairs.view.context, pairs.view.store.content, pairs.items
    assert catalog
    statistics, (distinct, places) = sums.statistics, np.unique(items, return_inverse=True)
    similar = catalog.neighbours[distinct][:, : len(statistics)]
    known = (similar @ (~statistics.untouched).astype(np.float32) + 0.05)[places].reshape(items.shape)
    sales = (similar @ np.log1p(statistics.counts[:, 0]))[places].reshape(items.shape)
    spread = (product_at(each, catalog.pointers, items) / known for each in (sums.followers, largest(sums.votes, 100)))
    return [np.log(known), sales / known, *(_squashed(each, 0.003) for each in spread)]


def next_basket(pairs: Pairs) -> Columns:
    """How likely the customer is to buy each item with no regard to the cart, and what that rests on."""
    counts = pairs.view.users.pairs.counts
    bought = pairs.if_bought([np.ones(len(counts)), np.log(counts)])
    return [pairs.view.next_basket(pairs), bought, *history.similar_customers(pairs)]


def the_customer(pairs: Pairs) -> Columns:
    view = pairs.view
    baskets = np.log1p(view.users.pairs.baskets)[view.customers, None]
    return [np.log(view.statistics.shares[pairs.items]), baskets, view.carts.repeated]


def own_baskets(pairs: Pairs) -> Columns:
    """How often each item was in the customer's baskets that are like the cart, and in those most like it."""
    carts = pairs.view.carts
    sharper = unit_rows(with_values(carts.alike, carts.alike.data**3), 1)
    return [_squashed(product_at(each, carts.baskets, pairs.items), 0.02) for each in (carts.alike, sharper)]


def _squashed(values: Floats, scale: float) -> Floats:
    """Linear below `scale` and logarithmic above it."""
    return np.arcsinh(values / scale)
