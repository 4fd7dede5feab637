"""How each item has been selling up to a cut: sums that add up over shards, and the tables that are made of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from distrec.data.clock import decayed
from distrec.data.ragged import Floats, Ints
from distrec.features.pair_aggregates import PairAggregates, Values
from distrec.sparse.matrices import rows_of

HALF_LIVES = (1 / 14, 2 / 7, 1, 4, np.inf)  # in periods
LATELY, RECENTLY, EVER = 1, 2, 4  # places among them
_BESTSELLERS, _BEYOND_CHANCE = 20, 3  # standard deviations
_MOST_TURNOVER = 0.5  # so that the ranker always has its say
_PERIODS, _SETTLED = 52, 8  # whose sales are kept apart, and past which an item's age says no more
Sums = dict[str, Any]  # an entry for each item


def sums_of(pairs: PairAggregates, items: int) -> Sums:
    sold, periods = pairs.bought.items.values[pairs.ages < _PERIODS], pairs.ages[pairs.ages < _PERIODS].astype(np.int32)
    by_period = coo_array((np.ones(len(sold), np.float32), (sold.astype(np.int32), periods)), shape=(items, _PERIODS))
    sums = {name: np.bincount(codes, values, items) for name, codes, values in _terms(pairs)}
    return sums | {"by period": by_period.tocsr()}


def added(sums: Sums, more: Sums) -> Sums:
    return sums | {name: sums[name] + each if name in sums else each for name, each in more.items()}


def sales_tables(total: Sums, items: int) -> dict[str, Floats]:
    """Tables of [items, columns]. `totals` holds what the others are made from: sales, and the mean log price."""
    sums = defaultdict(lambda: np.zeros(items), total)
    sales, recent = sums[f"sold {np.inf}"], _log_shares(sums["sold 1"], 0.1)
    usual_price = _shrunk(sums, "price", f"priced {np.inf}", 1e-3)
    tables = {
        "totals": [sales, usual_price],
        "bestsellers": [_log_shares(sums[f"sold {each}"], 0.1) for each in HALF_LIVES],
        "sales rank": [_log_ranks(sums[f"sold {each}"]) for each in HALF_LIVES[1:]],
        "lifecycle": _lifecycle(sums["by period"]),
        "repurchase": [
            np.log(_shrunk(sums, "span", "repeats", 2) + 1e-2),
            np.log(_shrunk(sums, "repeats", "chances", 20) + 1e-4),
            np.log(_shrunk(sums, "loyal buyers", "buyers", 3) + 1e-3),
            _log_shares(sums["basket share"], 0.01) - recent,
            *(_shrunk(sums, each, f"sold {np.inf}", 3) for each in ("basket size", "units")),
        ],
        "price": [
            usual_price,
            *(
                (sums[f"price {h}"] - usual_price * sums[f"priced {h}"]) / (sums[f"priced {h}"] + 0.3)
                for h in (1 / 7, 1)
            ),
            np.sqrt((sums["price²"] - usual_price * sums["price"]).clip(min=0) / (sums[f"priced {np.inf}"] + 2)),
        ],
    }
    return {name: np.stack(columns, 1, dtype=np.float32) for name, columns in tables.items()}


def _terms(pairs: PairAggregates) -> Iterator[tuple[str, Ints, Values]]:
    """What is summed for each item, over its sales or over its buyers."""
    sold, (prices, is_priced) = pairs.bought.items.values.astype(np.int64), pairs.log_prices
    for half_life in HALF_LIVES:
        yield f"sold {half_life}", sold, decayed(pairs.ages, half_life)
    yield "basket share", sold, decayed(pairs.ages, 1) / pairs.basket_sizes
    yield "basket size", sold, np.log(pairs.basket_sizes)
    if pairs.log_units.any():
        yield "units", sold, pairs.log_units
    if is_priced.any():
        yield from (("price", sold, prices), ("price²", sold, prices**2), (f"priced {np.inf}", sold, is_priced))
        for half_life in (1 / 7, 1):
            weights = decayed(pairs.ages, half_life) * is_priced
            yield from ((f"priced {half_life}", sold, weights), (f"price {half_life}", sold, weights * prices))
    items, first_ages = pairs.items.values.astype(np.int64), pairs.first(pairs.ages)
    yield "buyers", items, np.ones(len(items))
    yield "loyal buyers", items, pairs.counts > 1
    yield "repeats", items, pairs.counts - 1
    yield "chances", items, pairs.first(pairs.bought.baskets_back)
    yield "span", items, first_ages - pairs.last(pairs.ages)


def turnover(sums: Sums) -> float:
    """The share of a period's bestsellers' sales that they lose in the next to items that have sold before.

    It is a mean over the latest periods. Losses that chance explains, and losses to new items, are no promotions.
    """
    latest = sums["by period"][:, : _SETTLED + 2].toarray()
    totals, sold_since = latest.sum(0), latest.cumsum(1)
    shares, is_whole, ever = latest / totals.clip(min=1), totals > totals.max() / 2, sums["by period"].sum(1)
    lost, to_old_items = [], []
    for period in np.flatnonzero(is_whole[1:-1] & is_whole[:-2]):
        later, earlier = shares[:, period : period + 2].T
        falling, rising = (np.argsort(-each, kind="stable")[:_BESTSELLERS] for each in (earlier, later))
        losses = (earlier - later)[falling]
        noise = np.sqrt(earlier[falling] / totals[period + 1] + later[falling] / totals[period])
        lost.append(losses[losses > _BEYOND_CHANCE * noise].sum() / earlier[falling].sum())
        if totals[period + 2] and (gains := (later - earlier)[rising].clip(min=0)).any():
            to_old_items.append(gains[ever[rising] > sold_since[rising, period + 1]].sum() / gains.sum())
    return min(float(np.mean(lost) * np.mean(to_old_items)), _MOST_TURNOVER) if to_old_items else 0.0


def _lifecycle(by_period: csr_array) -> list[Values]:
    """An item's best period and the one before last, and how long ago it first sold, sold best and last sold."""
    totals = by_period.sum(0)
    shares = csr_array(by_period.multiply(1 / totals.clip(min=max(totals.max() / 2, 1))))
    shares.sort_indices()
    is_sold, periods = np.diff(shares.indptr) > 0, np.append(shares.indices, 0)
    first, last = (np.where(is_sold, periods[at], _SETTLED) for at in (shares.indptr[1:] - 1, shares.indptr[:-1]))
    floor, peaks = 0.1 / max(totals.max(), 1), shares.max(1).toarray().ravel()
    when, is_peak = np.full(len(peaks), _SETTLED), shares.data == peaks[rows_of(shares)]
    np.minimum.at(when, rows_of(shares)[is_peak], shares.indices[is_peak])  # SciPy's argmax is a loop in Python
    return [
        *(np.log(each + floor) for each in (peaks, shares[:, [1]].toarray()[:, 0])),
        *(np.log1p(np.minimum(each, _SETTLED)) for each in (first, when, last)),
    ]


def _log_shares(counts: Values, prior: float) -> Values:
    return np.log((counts + prior) / (counts.sum() + prior))


def _log_ranks(counts: Values) -> Values:
    return np.log(len(counts) - np.searchsorted(np.sort(counts), counts) + 3)


def _shrunk(sums: Sums, amount: str, count: str, prior: float) -> Values:
    """A ratio, drawn towards that of all items by so large a `prior` count."""
    return (sums[amount] + prior * sums[amount].sum() / max(sums[count].sum(), 1)) / (sums[count] + prior)
