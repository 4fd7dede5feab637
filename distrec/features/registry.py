"""Every feature, by the name that a bundle records and `--explain` prints.

Stored rankers have learned from these very numbers, so a changed feature needs a new name.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from distrec.data.ragged import Floats
from distrec.features import context, history
from distrec.features.view import Columns, Pairs

MODEL, COUNTING, OFFERS, ATTRIBUTES = "model", "counting", "offers", "attributes"
FEATURES: dict[str, Callable[[Pairs], Columns]] = {
    # Of the context
    MODEL: context.model,
    "context": context.context,
    "popularity": context.popularity,
    "recent popularity": context.recent_popularity,
    "neighbours": context.neighbours,
    "ease": context.ease,
    "similar baskets": context.similar_baskets,
    "shared pairs": context.shared_pairs,
    "sequence": context.sequence,
    "selling then": context.selling_then,
    "earlier events": context.earlier_events,
    "content": context.content,
    "similar items": context.similar_items,
    # Of the history
    COUNTING: history.counting,
    "recent sales": history.recent_sales,
    "own top": history.own_top,
    "frequency": history.frequency,
    "timing": history.timing,
    "amounts": history.amounts,
    "event types": history.event_types,
    "customer": history.customer,
    "categories": history.categories,
    "similar customers": history.similar_customers,
    "customer ease": history.ease,
    "taste": history.taste,
    "retriever": history.retriever,
    # Of the day's offers, and of the customer's attributes
    OFFERS: history.offers,
    ATTRIBUTES: history.attributes,
    "segment sales": history.segment_sales,
    # Of the item's sales
    **{
        name: partial(history.of_item, name)
        for name in ("bestsellers", "sales rank", "lifecycle", "repurchase", "price")
    },
    # Of the context and the history
    "next basket": context.next_basket,
    "the customer": context.the_customer,
    "own baskets": context.own_baskets,
}


def inputs(pairs: Pairs, features: Sequence[str]) -> tuple[Floats, list[str]]:
    """[queries, candidates, inputs], and the feature that each input belongs to."""
    named = [(name, each if each.ndim == 3 else each[..., None]) for name in features for each in FEATURES[name](pairs)]
    names = [name for name, each in named for _ in range(each.shape[2])]
    result, at = np.empty((*pairs.items.shape, len(names)), dtype=np.float32), 0
    for _, each in named:
        result[..., at : (at := at + each.shape[2])] = each
    return result, names
