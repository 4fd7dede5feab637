"""Re-ranking a customer's list against promotions that no feature foretells.

A ranker learns from a few periods, and is sure of an item that sold little in all of them. But in some shops half of
the bestsellers' sales change hands with every period, mostly to items that have sold well before. So that share of the
chance goes by the item's sales over the whole log.
"""

import numpy as np

from distrec.data.ragged import Floats
from distrec.features.sales import EVER
from distrec.features.view import Pairs


def hedged(pairs: Pairs, log_chances: Floats) -> Floats:
    """What a customer has bought before keeps at least its chance."""
    view, chances, is_own = pairs.view, np.exp(log_chances), pairs.places > 0
    own, turnover = view.users.pairs, view.statistics.turnover
    new_share = ((own.items.lengths + 1) / (own.bought.items.lengths + 1))[view.customers, None]
    sizes = view.users.basket_sizes[view.customers, None] * np.where(is_own, 1, new_share)
    in_the_long_run = -np.expm1(-sizes * np.exp(view.statistics.sales["bestsellers"][pairs.items, EVER]))
    mixed = np.log((1 - turnover) * chances + turnover * in_the_long_run + 1e-30).astype(np.float32)
    return np.where(is_own, np.maximum(mixed, log_chances), mixed)
