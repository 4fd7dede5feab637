"""A dozen customers of the replayed night, with the lists that they would have got."""

from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.ragged import MISSING, Ints
from distrec.data.schema import IS_TARGET
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.backtest_measures import BacktestSet
from distrec.recommend.reasons import reasons_for
from distrec.recommend.rules.pipeline import RuledPipeline

_CUSTOMERS, _RANKS_SHOWN, _PURCHASES_SHOWN = 12, 10, 8


class Entry(NamedTuple):
    rank: int
    item: str
    reason: str
    hit: bool


class Customer(NamedTuple):
    user: str
    orders: int
    cart: list[str]
    recent: list[str]  # newest first
    listed: list[Entry]  # the first ones, and any hit below them
    wanted: int  # items of the next basket that such a list can hold


def customers_of(ranker: RuledPipeline, night: BacktestSet, in_log: Vocabulary, k: int, recent: int) -> list[Customer]:
    """Evenly spaced from the fewest orders to the most, however the model did on them."""
    rows = np.unique(night.cases.customers, return_index=True)[1]
    rows, count = rows[np.argsort(night.orders[rows], kind="stable")], min(_CUSTOMERS, len(rows))
    rows = rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
    cases, vocabulary = night.cases.take(rows), ranker.bundle.vocabulary
    own = cases.recoded(vocabulary.codes_of(in_log))
    lists = ranker.top_k(ranker.bound(own.batch, cases.described), k, cases.kind, recent)[0].items
    carts, purchases = cases.batch.context.to_lists(), cases.batch.history_of_each().bought.items.where(IS_TARGET)
    latest, truths = purchases.distinct().last(_PURCHASES_SHOWN).to_lists(), own.truths.to_lists()

    def entries(row: int, items: Ints) -> list[Entry]:
        hits = np.isin(items, truths[row])
        ranks = np.flatnonzero((items != MISSING) & (hits | (np.arange(len(items)) < _RANKS_SHOWN)))
        reasons = reasons_for(own.batch.take(np.array([row])).history_of_each(), items[ranks], ranker.pipeline)
        return list(map(Entry, (ranks + 1).tolist(), _ids(vocabulary, items[ranks]), reasons, hits[ranks].tolist()))

    return [
        Customer(
            str(cases.users[row]),
            int(night.orders[rows[row]]),
            _ids(in_log, np.array(carts[row][-_PURCHASES_SHOWN:], dtype=np.int64)),
            _ids(in_log, np.array(latest[row][::-1], dtype=np.int64)),
            entries(row, lists[row]),
            len(truths[row]),
        )
        for row in range(count)
    ]


def _ids(vocabulary: Vocabulary, codes: Ints) -> list[str]:
    return vocabulary.decode(codes).cast(pl.String).to_list()
