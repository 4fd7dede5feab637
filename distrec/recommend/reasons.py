"""Why an item is on a customer's list, in words."""

import numpy as np
import torch

from distrec.data.purchases import Purchases
from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints
from distrec.data.schema import IS_TARGET
from distrec.features import history
from distrec.features.view import Pairs
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval.sources import SOURCES

_LAST_ORDERS, _DUE = 10, 0.8  # of the usual interval
_CHEAPER, _MARKED = np.log(0.9), np.log(1.5)
_LEADING_SELLERS, _NEAREST = 50, 10


def reasons_for(past: Purchases, items: Ints, pipeline: Pipeline) -> list[str | None]:
    """For one customer. Each is a fact of the log or of the feature store."""
    seen = past.bought
    bought = Purchases(seen.items.where(IS_TARGET))
    orders = min(len(bought.baskets), _LAST_ORDERS)
    facts: list[list[str]] = []
    for item in items:
        back = bought.baskets_back[bought.items.values == item]
        if lately := int((back < orders).sum()):
            facts.append([f"bought in {lately} of the last {orders} orders" if orders > 1 else "in the only order"])
        elif len(back):
            facts.append([f"last bought {back.min() + 1} orders ago"])
        else:
            facts.append(["seen before"] if item in seen.items.values else [])
    if pipeline.bundle.store.customers and len(items):
        pairs = Pairs(pipeline.view(QueryBatch.of_customers(past)), items[None])
        for own, more in zip(facts, _from_features(pairs, pipeline), strict=True):
            own += more
    return [", and ".join(each[:2]) or None for each in facts]


def _from_features(pairs: Pairs, pipeline: Pipeline) -> list[list[str]]:
    (items,), own, store = pairs.items, pairs.view.users.pairs, pairs.view.statistics
    is_due = (own.counts > 1) & (own.last(own.ages) >= _DUE * history.usual_intervals(pairs.view.users))
    is_new, shares = pairs.places[0] == 0, store.shares[items]
    nearest = SOURCES["retriever"](pipeline.indexes, pairs.view, pairs.view.batch, _NEAREST).items
    least = torch.from_numpy(store.shares).topk(min(_LEADING_SELLERS, 1 + len(store) // 10)).values[-1].item()
    holds = {
        "due": (pairs.if_bought([is_due])[0, :, 0] > 0) & np.isin(items, own.bought.repeatable.values),
        "like what they buy": np.isin(items, nearest),
        "popular with similar customers": is_new & (pairs.votes[0] > np.exp(_MARKED) * shares),
        "cheaper than usual": store.sales["price"][items, 2] < _CHEAPER,
        "a bestseller now": shares >= least,
    }
    found = [[fact for fact, marks in holds.items() if marks[place]] for place in range(len(items))]
    return [each or ["selling well"] * bool(new) for each, new in zip(found, is_new, strict=True)]
