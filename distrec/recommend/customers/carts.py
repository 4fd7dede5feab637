"""What a customer's past adds to their cart, for the second stage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints
from distrec.recommend.customers.features import LEARNED, Offers
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.customers.profiles import Profiles
from distrec.sparse.matrices import as_matrix, largest, product, product_at, unit_rows, with_values

_OWN, _TOGETHER, _LIKELY = 60, 20, 20  # candidates
_FADING = 0.98  # a basket weighs this times the next one


class Carts:
    def __init__(self, ranker: CustomerRanker, requests: QueryBatch) -> None:
        assert requests.histories is not None and requests.customers is not None
        self._ranker, self._customers, self._profiles = (
            ranker,
            requests.customers,
            Profiles(ranker.shop, requests.histories),
        )
        habits, carts = self._profiles.habits, requests.items.distinct()
        baskets, events = habits.bought.baskets, len(habits.ages)
        self._baskets = as_matrix(baskets, len(ranker.shop))
        # An item that the customer buys seldom says more of which kind of basket this is.
        pairs = self._profiles.pairs_at(self._customers, carts.padded(0))[carts.rows, carts.positions]
        bought = carts.with_values(pairs - 1).keep(pairs > 0)
        weights = _FADING**habits.bought.baskets_back / np.sqrt(habits.basket_sizes)
        of_pairs = as_matrix(
            habits.by_pair(baskets.rows), len(baskets), weights[habits.by_pair(np.arange(events)).values]
        )
        self._alike = product(as_matrix(bought, len(habits.counts), 1 / habits.counts[bought.values]), of_pairs)
        self._repeated = (bought.lengths / carts.lengths)[:, None]

    def suggestions(self) -> list[tuple[csr_array, int]]:
        profiles = self._profiles
        likely = largest(profiles.selling_among_similar(), 10 * _LIKELY)[self._customers]
        return [
            (profiles.own[self._customers], _OWN),
            (product(self._alike, self._baskets), _TOGETHER),
            (likely, _LIKELY),
        ]

    def likelihoods(self, items: Ints) -> list[NDArray[Any]]:
        """How likely the customer is to buy each item with no regard to the cart, and what that rests on."""
        offers, profiles = Offers(self._profiles, self._customers, items), self._profiles
        own = offers.of_pairs([np.ones(len(profiles.habits.counts)), np.log(profiles.habits.counts)])
        shown = ["similar customers", *[LEARNED] * (LEARNED in self._ranker.features)]
        return [
            self._ranker.log_odds(offers).numpy(),
            *np.moveaxis(np.concatenate([own, offers.inputs(shown)[0]], 2), 2, 0),
            np.log(profiles.shop.shares[items]),
            np.log1p(profiles.habits.baskets)[self._customers, None],
            self._repeated,
        ]

    def bought_with(self, items: Ints) -> list[NDArray[Any]]:
        """How often each item was in the customer's baskets that are like the cart, and in those most like it."""
        sharper = unit_rows(with_values(self._alike, self._alike.data**3), 1)
        return [product_at(each, self._baskets, items) for each in (self._alike, sharper)]
