"""The second stage's inputs, by the names that a bundle records and `--explain` prints.

Each takes [requests, candidates] of items, and gives columns that broadcast to that shape. Stored networks have
learned from these very numbers, so a changed feature needs a new name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrec.data.ragged import Floats, Ints
from distrec.recommend.second_stage.context import HALF_LIVES, Context, as_shares
from distrec.sparse.matrices import as_matrix, largest, product_at, values_at, with_values

Columns = list[NDArray[Any]]


def context_(context: Context, items: Ints) -> Columns:
    return [np.log(context.requests.items.lengths[:, None]), context.seen(items)]


def popularity(context: Context, items: Ints) -> Columns:
    return [np.log1p(context.statistics.counts[items, 0])]


def recent_popularity(context: Context, items: Ints) -> Columns:
    return [np.log1p(context.statistics.counts[items, column]) for column in (1, 2)]


def neighbours(context: Context, items: Ints) -> Columns:
    """The cosine of j and t and, which is that times t's norm over j's, the probability of t given j."""
    norms = context.statistics.norms
    given = product_at(context.weighed(context.weights / norms[context.read.values]), context.statistics.cosines, items)
    return [squashed(values_at(context.cosines, items), 0.02), squashed(given * norms[items], 0.02)]


def regression(context: Context, items: Ints) -> Columns:
    return [squashed(product_at(context.weighed(context.weights), context.statistics.regression, items), 0.005)]


def similar_baskets(context: Context, items: Ints) -> Columns:
    sharper = as_shares(with_values(context.near_baskets, context.near_baskets.data**4))
    votes = values_at(context.votes, items), product_at(sharper, context.statistics.baskets, items)
    return [squashed(each, 0.01) for each in votes]


def shared_pairs(context: Context, items: Ints) -> Columns:
    return [squashed(product_at(context.pair_baskets, context.statistics.baskets, items), 0.1)]


def sequence(context: Context, items: Ints) -> Columns:
    ways = context.weights, context.lags == 0, np.ones(len(context.lags))
    return [squashed(product_at(context.weighed(each), context.statistics.sequence, items), 0.005) for each in ways]


def selling_then(context: Context, items: Ints) -> Columns:
    """What sold just before the request's last event."""
    shares = (product_at(context.stretches(each), context.statistics.sales, items) for each in HALF_LIVES)
    return [context.times[:, None] > 0, *(squashed(each, 2e-4) for each in shares)]


def earlier_events(context: Context, items: Ints) -> Columns:
    """How lately and how often the request holds the candidate, as when it was viewed."""
    every = context.requests.items.last(100)
    counts = values_at(as_matrix(every, len(context.statistics)), items)
    return [values_at(context.weighed(context.weights), items), np.log1p(counts)]


def content(context: Context, items: Ints) -> Columns:
    """Cosines with the request's items, by tokens and by content vectors."""
    assert context.content
    read, vectors = context.read, context.content.vectors
    cosines, starts = context.content.cosines(read, items), read.offsets[:-1]
    weights = (context.weights / np.bincount(read.rows, context.weights)[read.rows]).astype(np.float32)[:, None]
    means = [np.add.reduceat(weights * cosines**power, starts) for power in (1, 3)]
    taste = np.einsum("qid,qd->qi", vectors[items], np.add.reduceat(weights * vectors[read.values], starts))
    return [
        *(squashed(each, 0.02) for each in means),
        np.maximum.reduceat(cosines, starts),
        cosines[read.offsets[1:] - 1],
        taste,
    ]


def similar_items(context: Context, items: Ints) -> Columns:
    """What counting says of the items whose content is like the candidate's."""
    assert context.content
    statistics, pointers = context.statistics, context.content.pointers
    distinct, places = np.unique(items, return_inverse=True)
    similar = context.content.neighbours[distinct][:, : len(statistics)]
    known = (similar @ (~statistics.untouched).astype(np.float32) + 0.05)[places].reshape(items.shape)
    sales = (similar @ np.log1p(statistics.counts[:, 0]))[places].reshape(items.shape)
    spread = (product_at(each, pointers, items) / known for each in (context.followers, largest(context.votes, 100)))
    return [np.log(known), sales / known, *(squashed(each, 0.003) for each in spread)]


def customer(context: Context, items: Ints) -> Columns:
    assert context.carts
    return context.carts.likelihoods(items)


def own_baskets(context: Context, items: Ints) -> Columns:
    assert context.carts
    return [squashed(each, 0.02) for each in context.carts.bought_with(items)]


def squashed(values: Floats, scale: float) -> Floats:
    """Linear below `scale` and logarithmic above it."""
    return np.arcsinh(values / scale)


FEATURES: dict[str, Callable[[Context, Ints], Columns]] = {
    "context": context_,
    "popularity": popularity,
    "recent popularity": recent_popularity,
    "neighbours": neighbours,
    "regression": regression,
    "similar baskets": similar_baskets,
    "shared pairs": shared_pairs,
    "sequence": sequence,
    "selling then": selling_then,
    "earlier events": earlier_events,
    "content": content,
    "similar items": similar_items,
    "the customer": customer,
    "own baskets": own_baskets,
}
CONTENT_FEATURES = ["content", "similar items"]
NEW_ITEM_FEATURES = ["context", *CONTENT_FEATURES]
CART_FEATURES = ["the customer", "own baskets"]  # that a known customer adds


def anonymous_features(in_order: bool, recent: bool = True) -> list[str]:
    """With `recent`, these are also the features of every bundle of format version 1."""
    names = ["context", "popularity", *["recent popularity"] * recent, "neighbours", "regression"]
    return [*names, "similar baskets", "shared pairs", *["sequence"] * in_order]
