"""Features of a candidate and the customer's history: of the pair, of the user, and of the item's sales."""

import numpy as np

from distrec.data.clock import decayed
from distrec.data.ragged import Floats
from distrec.data.schema import IS_TARGET
from distrec.features.pair_aggregates import Values
from distrec.features.sales import EVER
from distrec.features.user_sums import UserSums
from distrec.features.view import Columns, Pairs
from distrec.sparse.matrices import as_matrix, product_at, unit_rows, values_at

_DAY = 1 / 7  # of a period


def counting(pairs: Pairs) -> Columns:
    """A blend of own purchases, similar customers' and bestsellers that needs no training, as a log probability."""
    view, users = pairs.view, pairs.view.users
    others = users.basket_sizes[view.customers, None] * (
        0.15 * pairs.votes + 0.35 * view.statistics.shares[pairs.items]
    )
    return [np.log(0.5 * _own_chances(pairs) + others + 1e-9)]


def recent_sales(pairs: Pairs) -> Columns:
    """The log chance that a basket of the customer's usual size holds the item, were all customers alike."""
    view = pairs.view
    return [np.log(-np.expm1(-view.users.basket_sizes[view.customers, None] * view.statistics.shares[pairs.items]))]


def own_top(pairs: Pairs) -> Columns:
    """Own purchases, and then recent sales."""
    return [np.log(_own_chances(pairs) + 0.01 * np.exp(recent_sales(pairs)[0]))]


def _own_chances(pairs: Pairs) -> Floats:
    users, baskets = pairs.view.users, pairs.view.users.pairs.baskets
    return pairs.if_bought([users.frequency(0.95) * (baskets / (baskets + 3))[users.pairs.items.rows]])[..., 0]


def frequency(pairs: Pairs) -> Columns:
    users, own = pairs.view.users, pairs.view.users.pairs
    back, counts = own.bought.baskets_back, own.counts
    weights = 0.97 ** np.arange(own.baskets.max(initial=0) + 1)
    of_basket = own.total(weights[back] / own.basket_sizes) * 0.03 / (1 - weights[own.baskets][own.items.rows])
    columns = [
        np.ones(len(counts)),
        np.log(counts),
        np.log(counts / (own.first(back) + 2)),
        *(np.log(users.frequency(decay) + 1e-3) for decay in (0.97, 0.85, 0.5)),
        *(np.log(own.total(decayed(own.ages, half_life)) + 1e-2) for half_life in (2, 8)),
        np.log(of_basket + 1e-4),
    ]
    return [pairs.if_bought(columns)]


def timing(pairs: Pairs) -> Columns:
    own = pairs.view.users.pairs
    since, first = own.last(own.ages), own.first(own.ages)
    baskets = np.log1p(own.last(own.bought.baskets_back))
    due = np.log((since + 3 * _DAY) / usual_intervals(pairs.view.users))
    return [pairs.if_bought([np.log1p(since / _DAY), np.log1p(first / _DAY), baskets, due])]


def usual_intervals(users: UserSums) -> Values:
    """For each pair, in periods. The item's interval among all customers counts as one of the customer's own."""
    own = users.pairs
    of_all = np.exp(users.statistics.sales["repurchase"][own.items.values, 0])
    return (own.first(own.ages) - own.last(own.ages) + of_all) / own.counts


def amounts(pairs: Pairs) -> Columns:
    own = pairs.view.users.pairs
    prices, is_priced = own.log_prices
    above_usual = (prices - pairs.view.statistics.sales["totals"][own.bought.items.values, 1]) * is_priced
    means = (own.total(each) / own.counts for each in (own.log_units, above_usual))
    return [pairs.if_bought([*means, own.last(own.log_units)])]


def event_types(pairs: Pairs) -> Columns:
    """How many of the pair's events were of a predicted type, and whether the last was."""
    own = pairs.view.users.pairs
    is_target = own.bought.items.columns.get(IS_TARGET, np.ones(len(own.ages), dtype=bool))
    return [pairs.if_bought([np.log1p(own.total(is_target.astype(np.float32))), own.last(is_target)])]


def customer(pairs: Pairs) -> Columns:
    own, sales = pairs.view.users.pairs, pairs.view.statistics.sales
    items, (prices, is_priced) = own.bought.items, own.log_prices
    events, usual_prices, ages = items.lengths, sales["totals"][items.values, 1], np.append(own.ages, 0)
    newest, oldest = (np.where(events, ages[at], 0) for at in (items.offsets[1:] - 1, items.offsets[:-1]))
    leanings = usual_prices, (prices - usual_prices) * is_priced, sales["bestsellers"][items.values, EVER]
    columns = [
        np.log1p(own.baskets),
        np.log(pairs.view.users.basket_sizes),
        1 - (own.items.lengths + 1) / (events + 1),
        np.log1p(newest / _DAY),
        np.log((oldest + 1) / (own.baskets + 1)),
        *(own.by_customer(each) / events.clip(min=1) for each in leanings),
    ]
    return [np.stack(columns, 1, dtype=np.float32)[pairs.view.customers, None]]


def of_item(table: str, pairs: Pairs) -> Columns:
    return [pairs.view.statistics.sales[table].take(pairs.items, 0)]


def categories(pairs: Pairs) -> Columns:
    """For each of the catalog's: the customer's liking for the item's value, ever and lately, and how common it is."""
    view, own, columns = pairs.view, pairs.view.users.pairs, []
    shares, events, lately = view.statistics.category_shares, own.counts, own.total(decayed(own.ages, 2))
    for of_items in view.statistics.categories.T:
        bought, wanted = own.items.with_values(of_items[own.items.values]), of_items[pairs.items]
        ever, recent, distinct = (
            values_at(as_matrix(bought, len(shares), each), wanted, view.customers) for each in (events, lately, None)
        )
        for sums, weights in ((ever, events), (recent, lately)):
            total = np.bincount(bought.rows, weights, len(bought))[view.customers, None]
            columns.append(np.log((sums / shares[wanted] + 5) / (total + 5)) * (wanted > 0))
        columns += [np.log(shares[wanted]), np.log1p(distinct) * (wanted > 0)]
    return columns


def offers(pairs: Pairs) -> Columns:
    return [pairs.view.offers.of(pairs.view.stores[:, None], pairs.items)]


def attributes(pairs: Pairs) -> Columns:
    """How much likelier the item is among customers with these attributes, and whether there are any."""
    view = pairs.view
    assert view.store.segments
    return [np.arcsinh(view.store.segments.log_lifts(view.segments, pairs.items)), view.segments.lengths[:, None] > 0]


def segment_sales(pairs: Pairs) -> Columns:
    """The log of the item's share of the purchases of customers with these attributes, up to a constant."""
    segments = pairs.view.store.segments
    assert segments
    return [np.log(segments.shares[pairs.items]) + segments.log_lifts(pairs.view.segments, pairs.items)]


def similar_customers(pairs: Pairs) -> Columns:
    return [np.log(pairs.votes + 1e-5)]


def ease(pairs: Pairs) -> Columns:
    read = pairs.view.of_customers(unit_rows(pairs.view.users.interests, 2))
    return [np.arcsinh(300 * product_at(read, pairs.view.statistics.ease, pairs.items))]


def taste(pairs: Pairs) -> Columns:
    """The log of how much likelier the item is for this customer than for any, and how marked their taste is."""
    view, table, (means, logits) = pairs.view, pairs.view.statistics.taste, pairs.view.users.tastes
    assert table
    totals = logits.logsumexp(1).numpy()[view.customers, None]
    return [(table.vectors[table.rows[pairs.items]] @ means[view.customers, :, None])[..., 0] - totals, totals]


def retriever(pairs: Pairs) -> Columns:
    """The retriever's score for the history, its components' mean and best, and how well it knows the item."""
    (queries, is_read), counts = pairs.view.history_queries, pairs.view.counts[pairs.items]
    is_known = is_read[:, None] & (counts > 0)
    scores = pairs.view.retriever().summaries(queries, pairs.items)
    scores[..., 1:] -= scores[..., :1]
    return [np.where(is_known[..., None], scores, np.array([-12, 0, 0], "f")), counts / (counts + 10) * is_known]
