"""Which of a customer's earlier baskets are like their cart."""

import numpy as np

from distrec.data.ragged import Ints, Ragged
from distrec.features.user_sums import UserSums
from distrec.sparse.matrices import as_matrix, product

_DECAY = 0.98  # a basket weighs this times the next one


class CartSums:
    def __init__(self, users: UserSums, customers: Ints, contexts: Ragged) -> None:
        pairs, carts = users.pairs, contexts.distinct()
        baskets = pairs.bought.baskets
        self.baskets = as_matrix(baskets, len(users.statistics))  # [the customers' baskets, items]
        # An item that the customer buys seldom says more of which kind of basket this is.
        places = users.pairs_at(customers, carts.padded(0))[carts.rows, carts.positions]
        bought = carts.with_values(places - 1).keep(places > 0)
        weights = _DECAY**pairs.bought.baskets_back / np.sqrt(pairs.basket_sizes)
        of_pairs = as_matrix(pairs.by_pair(baskets.rows), len(baskets), pairs.by_pair(weights).values)
        self.alike = product(as_matrix(bought, len(pairs.counts), 1 / pairs.counts[bought.values]), of_pairs)
        self.repeated = (bought.lengths / carts.lengths)[:, None]  # the share of the cart that they have bought before
