"""The customer ranker's inputs, by the names that a bundle records.

Each gives [requests, candidates, columns], or what broadcasts to that. Stored networks have learned from these very
numbers, so a changed feature needs a new name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from distrec.data.clock import decayed
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.schema import IS_TARGET
from distrec.recommend.customers.habits import Values
from distrec.recommend.customers.profiles import Profiles
from distrec.recommend.customers.sales import EVER
from distrec.recommend.customers.shop import tastes_of
from distrec.sparse.matrices import as_matrix, product_at, unit_rows

COUNTED, LEARNED = "counting", "next-basket model"
_DAY = 1 / 7  # of a period


@dataclass(frozen=True)
class Offers:
    """Some items for each of some customers."""

    profiles: Profiles
    customers: Ints  # [requests]: rows of the profiles
    items: Ints  # [requests, candidates]

    @cached_property
    def pairs(self) -> Ints:
        return self.profiles.pairs_at(self.customers, self.items)

    @cached_property
    def votes(self) -> Floats:
        return self.profiles.at(self.profiles.votes, self.customers, self.items)

    def of_pairs(self, columns: Sequence[Values]) -> Floats:
        """Zero where the customer has not bought the item."""
        return np.pad(np.stack(columns, 1, dtype=np.float32), ((1, 0), (0, 0)))[self.pairs]

    def inputs(self, features: Sequence[str]) -> tuple[Floats, list[str]]:
        """With the feature of each column."""
        groups = [FEATURES[name](self) for name in features]
        columns = [np.broadcast_to(each, (*self.items.shape, each.shape[2])) for each in groups]
        names = [name for name, each in zip(features, groups, strict=True) for _ in range(each.shape[2])]
        return np.concatenate(columns, 2, dtype=np.float32), names


def counting(offers: Offers) -> Floats:
    """A blend that needs no training, as a log probability. The network learns a correction to it."""
    profiles = offers.profiles
    sizes = (profiles.habits.bought.items.lengths + 1) / (profiles.habits.baskets + 1)
    others = sizes[offers.customers, None] * (0.15 * offers.votes + 0.35 * profiles.shop.shares[offers.items])
    evidence = profiles.habits.baskets / (profiles.habits.baskets + 3)
    own = offers.of_pairs([profiles.frequency(0.95) * evidence[profiles.habits.pairs.rows]])
    return np.log(0.5 * own + others[..., None] + 1e-9)


def habit(offers: Offers) -> Floats:
    habits = offers.profiles.habits
    back, counts = habits.bought.baskets_back, habits.counts
    in_time = (habits.total(decayed(habits.ages, half_life)) for half_life in (2, 8))
    of_basket = habits.total(0.97**back / habits.basket_sizes) * 0.03 / (1 - 0.97 ** habits.baskets[habits.pairs.rows])
    return offers.of_pairs(
        [
            np.ones(len(counts)),
            np.log(counts),
            np.log(counts / (habits.first(back) + 2)),
            *(np.log(offers.profiles.frequency(fading) + 1e-3) for fading in (0.97, 0.85, 0.5)),
            *(np.log(each + 1e-2) for each in in_time),
            np.log(of_basket + 1e-4),
        ]
    )


def timing(offers: Offers) -> Floats:
    habits = offers.profiles.habits
    since, first = habits.last(habits.ages), habits.first(habits.ages)
    baskets = np.log1p(habits.last(habits.bought.baskets_back))
    due = np.log((since + 3 * _DAY) / usual_intervals(offers.profiles))
    return offers.of_pairs([np.log1p(since / _DAY), np.log1p(first / _DAY), baskets, due])


def usual_intervals(profiles: Profiles) -> Values:
    """For each pair, in periods. The item's interval among all customers counts as one of the customer's own."""
    habits = profiles.habits
    of_all = np.exp(profiles.shop.sales["staple"][habits.pairs.values, 0])
    return (habits.first(habits.ages) - habits.last(habits.ages) + of_all) / habits.counts


def amounts(offers: Offers) -> Floats:
    habits, (prices, is_priced) = offers.profiles.habits, offers.profiles.habits.log_prices
    above_usual = (prices - offers.profiles.shop.sales["totals"][habits.bought.items.values, 1]) * is_priced
    means = (habits.total(each) / habits.counts for each in (habits.log_units, above_usual))
    return offers.of_pairs([*means, habits.last(habits.log_units)])


def event_types(offers: Offers) -> Floats:
    """How many of the pair's events were of a predicted type, and whether the last was."""
    habits = offers.profiles.habits
    is_target = habits.bought.items.columns.get(IS_TARGET, np.ones(len(habits.ages), dtype=bool))
    return offers.of_pairs([np.log1p(habits.total(is_target.astype(np.float32))), habits.last(is_target)])


def customer(offers: Offers) -> Floats:
    habits, sales = offers.profiles.habits, offers.profiles.shop.sales
    items, (prices, is_priced) = habits.bought.items, habits.log_prices
    events, usual_prices, ages = items.lengths, sales["totals"][items.values, 1], np.append(habits.ages, 0)
    newest, oldest = (np.where(events, ages[at], 0) for at in (items.offsets[1:] - 1, items.offsets[:-1]))
    tastes = usual_prices, (prices - usual_prices) * is_priced, sales["bestsellers"][items.values, EVER]
    columns = [
        np.log1p(habits.baskets),
        np.log((events + 1) / (habits.baskets + 1)),
        1 - (habits.pairs.lengths + 1) / (events + 1),
        np.log1p(newest / _DAY),
        np.log((oldest + 1) / (habits.baskets + 1)),
        *(habits.by_customer(each) / events.clip(min=1) for each in tastes),
    ]
    return np.stack(columns, 1)[offers.customers, None]


def of_item(table: str, offers: Offers) -> Floats:
    return offers.profiles.shop.sales[table][offers.items]


def categories(offers: Offers) -> Floats:
    """For each of the catalog's: the customer's taste for the item's value, ever and lately, and how common it is."""
    profiles, columns = offers.profiles, []
    habits, shop = profiles.habits, profiles.shop
    events, lately = habits.counts.astype(np.float32), habits.total(decayed(habits.ages, 2))
    for of_items in shop.categories.T:
        own, wanted = habits.pairs.with_values(of_items[habits.pairs.values]), of_items[offers.items]
        usual = shop.category_shares[wanted]

        def sums(weights: Values, own: Ragged = own, wanted: Ints = wanted) -> Floats:
            return profiles.at(as_matrix(own, len(shop.category_shares), weights), offers.customers, wanted)

        for weights in (events, lately):
            total = np.bincount(own.rows, weights, len(own))[offers.customers, None]
            columns.append(np.log((sums(weights) / usual + 5) / (total + 5)) * (wanted > 0))
        columns += [np.log(usual), np.log1p(sums(np.ones(len(events)))) * (wanted > 0)]
    return np.stack(columns, 2)


def similar_customers(offers: Offers) -> Floats:
    return np.log(offers.votes + 1e-5)[..., None]


def regression(offers: Offers) -> Floats:
    shop = offers.profiles.shop
    tastes = unit_rows(tastes_of(offers.profiles.habits, len(shop)), 2)[offers.customers]
    return np.arcsinh(300 * product_at(tastes, shop.regression, offers.items))[..., None]


def next_basket_model(offers: Offers) -> Floats:
    """The log of how much likelier the item is for this customer than for any, and how marked their taste is."""
    profiles = offers.profiles
    totals = profiles.pool_logits.logsumexp(1).numpy()[offers.customers, None]
    lifts = profiles.shop.model.affinities(profiles.queries[offers.customers], offers.items) - totals
    return np.stack(np.broadcast_arrays(lifts, totals), 2)


FEATURES: dict[str, Callable[[Offers], Floats]] = {
    COUNTED: counting,
    "habit": habit,
    "timing": timing,
    "amounts": amounts,
    "event types": event_types,
    "customer": customer,
    **{table: partial(of_item, table) for table in ("bestsellers", "staple", "price")},
    "categories": categories,
    "similar customers": similar_customers,
    "regression": regression,
    LEARNED: next_basket_model,
}
