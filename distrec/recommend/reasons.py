"""Why an item is on a customer's list, in words. Each reason is a fact of the log, or of the feature store."""

import numpy as np

from distrec.data.purchases import Purchases
from distrec.data.query import QueryBatch
from distrec.data.ragged import Floats, Ints
from distrec.data.schema import IS_TARGET, TIME
from distrec.features.view import Pairs
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval.sources import SOURCES

_LAST_ORDERS, _FEWEST_PURCHASES = 10, 3  # two intervals are the fewest of which one is usual
_DUE, _GIVEN_UP = 0.8, 3  # times the usual interval
_CHEAPER, _MARKED = np.log(0.9), 1.5
_LEADING, _NEAREST = 50, 10  # items, though no more than a tenth of all


def reasons_for(past: Purchases, items: Ints, pipeline: Pipeline) -> list[str]:
    """For one customer."""
    statistics, bought = pipeline.bundle.store.customers, Purchases(past.bought.items.where(IS_TARGET))
    now = statistics.cut if statistics else None
    facts = [
        _of_purchases(bought, item, now) or ["seen before"] * (item in past.items.values) for item in items.tolist()
    ]
    if statistics and len(items):
        pairs = Pairs(pipeline.view(QueryBatch.of_customers(past)), items[None])
        facts = [own + more for own, more in zip(facts, _of_sales(pairs, pipeline), strict=True)]
    return [", and ".join(each[:2]) or "new to them" for each in facts]


def _of_purchases(bought: Purchases, item: int, now: int | None) -> list[str]:
    is_item, orders = bought.items.values == item, min(len(bought.baskets), _LAST_ORDERS)
    if not is_item.any():
        return []
    back, times = np.unique(bought.baskets_back[is_item]), np.unique(bought[TIME][is_item])
    if not (lately := int((back < orders).sum())):
        return [f"last bought {back[0] + 1} orders ago"]
    facts = [f"bought in {lately} of the last {orders} orders" if orders > 1 else "in the only order"]
    if now is None or len(times) < _FEWEST_PURCHASES:
        return facts
    return facts + ["due"] * bool(_DUE <= (now - times[-1]) / np.diff(times).mean() <= _GIVEN_UP)


def _of_sales(pairs: Pairs, pipeline: Pipeline) -> list[list[str]]:
    (items,), (votes,), view, store = pairs.items, pairs.votes, pairs.view, pairs.view.statistics
    is_new, shares, sold = pairs.places[0] == 0, store.shares[items], store.sales["totals"][:, 0] > 0
    nearest = SOURCES["retriever"](pipeline.indexes, view, view.batch, _NEAREST).items
    leading = min(_LEADING, 1 + int(sold.sum()) // 10)
    is_bestseller = shares > _after(store.shares, leading)
    is_favourite = (votes > _after(view.users.votes.data, leading)) & (votes > _MARKED * shares)
    holds = {
        "goes with what they buy": np.isin(items, nearest) & (votes > 0),
        "popular with similar customers": is_new & is_favourite,
        "cheaper than usual": store.sales["price"][items, 1:3].max(1) < _CHEAPER,  # over the last days, and weeks
        "a bestseller now": is_bestseller,
        "selling well": is_new & ~is_bestseller & (shares > _after(store.shares, int(sold.sum()) // 5)),
        "not sold yet": is_new & ~sold[items] & (view.counts[items] == 0),
    }
    return [[fact for fact, marks in holds.items() if marks[place]] for place in range(len(items))]


def _after(values: Floats, count: int) -> float:
    """The largest value after so many, which no more than those can exceed."""
    return -np.partition(-values, count)[count] if count < len(values) else 0
