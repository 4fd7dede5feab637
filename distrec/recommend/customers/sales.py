"""How each item has been selling up to a cut, summed a shard at a time."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from distrec.data.clock import decayed
from distrec.data.purchases import Histories
from distrec.data.ragged import Floats, Ints
from distrec.recommend.customers.habits import Habits, Values

HALF_LIVES = (1 / 14, 2 / 7, 1, 4, np.inf)  # in periods
LATELY, RECENTLY, EVER = 1, 2, 4  # places among them
_Sums = dict[str, Values]


def item_sales(histories: Histories, items: int) -> dict[str, Floats]:
    """Tables of [items, columns]. `totals` holds what the others are made from: sales, and the mean log price."""
    sums: _Sums = defaultdict(lambda: np.zeros(items))
    for bought in histories:
        for name, codes, values in _terms(Habits(bought, histories.cut, histories.period)):
            sums[name] += np.bincount(codes, values, items)
    sales, recent = sums[f"sold {np.inf}"], _log_shares(sums["sold 1"], 0.1)
    usual_price = _shrunk(sums, "price", f"priced {np.inf}", 1e-3)
    tables = {
        "totals": [sales, usual_price],
        "bestsellers": [_log_shares(sums[f"sold {each}"], 0.1) for each in HALF_LIVES],
        "staple": [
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


def _terms(habits: Habits) -> Iterator[tuple[str, Ints, Values]]:
    """What is summed for each item, over its sales or over its buyers."""
    sold, (prices, is_priced) = habits.bought.items.values.astype(np.int64), habits.log_prices
    for half_life in HALF_LIVES:
        yield f"sold {half_life}", sold, decayed(habits.ages, half_life)
    yield "basket share", sold, decayed(habits.ages, 1) / habits.basket_sizes
    yield "basket size", sold, np.log(habits.basket_sizes)
    if habits.log_units.any():
        yield "units", sold, habits.log_units
    if is_priced.any():
        yield from (("price", sold, prices), ("price²", sold, prices**2), (f"priced {np.inf}", sold, is_priced))
        for half_life in (1 / 7, 1):
            weights = decayed(habits.ages, half_life) * is_priced
            yield from ((f"priced {half_life}", sold, weights), (f"price {half_life}", sold, weights * prices))
    items, first_ages = habits.pairs.values.astype(np.int64), habits.first(habits.ages)
    yield "buyers", items, np.ones(len(items))
    yield "loyal buyers", items, habits.counts > 1
    yield "repeats", items, habits.counts - 1
    yield "chances", items, habits.first(habits.bought.baskets_back)
    yield "span", items, first_ages - habits.last(habits.ages)


def _log_shares(counts: Values, prior: float) -> Values:
    return np.log((counts + prior) / (counts.sum() + prior))


def _shrunk(sums: _Sums, amount: str, count: str, prior: float) -> Values:
    """A ratio, drawn towards that of all items by so large a `prior` count."""
    return (sums[amount] + prior * sums[amount].sum() / max(sums[count].sum(), 1)) / (sums[count] + prior)
