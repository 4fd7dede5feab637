"""Why an item is on a customer's list, in words."""

import numpy as np
import torch

from distrec.data.purchases import Purchases
from distrec.data.ragged import Ints
from distrec.data.schema import IS_TARGET
from distrec.recommend.customers.features import LEARNED, Offers, usual_intervals
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.customers.profiles import Profiles

_LAST_ORDERS, _DUE = 10, 0.8  # of the usual interval
_CHEAPER, _MARKED = np.log(0.9), np.log(1.5)
_LEADING_SELLERS = 50


def reasons_for(past: Purchases, items: Ints, ranker: CustomerRanker | None) -> list[str | None]:
    """For one customer. Each is a fact of the log or of the ranker's inputs; with no ranker, only of repeats."""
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
    if ranker and len(items):
        for own, more in zip(facts, _from_inputs(Profiles(ranker.shop, past), items, ranker), strict=True):
            own += more
    return [", and ".join(each[:2]) or None for each in facts]


def _from_inputs(profiles: Profiles, items: Ints, ranker: CustomerRanker) -> list[list[str]]:
    habits, shop = profiles.habits, profiles.shop
    offers = Offers(profiles, np.zeros(1, dtype=np.int64), items[None])
    is_due = (habits.counts > 1) & (habits.last(habits.ages) >= _DUE * usual_intervals(profiles))
    is_new, shares = offers.pairs[0] == 0, shop.shares[items]
    lifts = offers.inputs([LEARNED])[0][0, :, 0] * (LEARNED in ranker.features)
    least = torch.from_numpy(shop.shares).topk(min(_LEADING_SELLERS, 1 + len(shop) // 10)).values[-1].item()
    holds = {
        "due": (offers.of_pairs([is_due])[0, :, 0] > 0) & np.isin(items, habits.bought.repeatable.values),
        "like what they buy": is_new & (lifts > _MARKED),
        "popular with similar customers": is_new & (offers.votes[0] > np.exp(_MARKED) * shares),
        "cheaper than usual": shop.sales["price"][items, 2] < _CHEAPER,
        "a bestseller now": shares >= least,
    }
    found = [[fact for fact, marks in holds.items() if marks[place]] for place in range(len(items))]
    return [each or ["selling well"] * bool(new) for each, new in zip(found, is_new, strict=True)]
