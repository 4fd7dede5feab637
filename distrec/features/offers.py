"""The feature store's dated offers, and what they come to on the day that lists are for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from distrec.data.ragged import Floats, Ints
from distrec.data.reading.amounts import AmountReader
from distrec.data.reading.offers import as_stores
from distrec.data.schema import END, ITEM, PRICE, START, STORE
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.customer_statistics import CustomerStatistics
from distrec.runtime.errors import InputError
from distrec.runtime.threads import once
from distrec.sparse.matrices import largest

_DAY = 86_400_000_000  # in the microseconds of a cut
_PAST_PERIODS = 4  # in which an offer may have swollen the sales that other features read
_MOST_DETAILS, _MOST_VALUES, _KEPT_OF_A_STORE = 6, 10, 500
_ROLES = ITEM, STORE, START, END, PRICE
# A query's store is one of these, or a later number. Under the first, the stores' offers are averaged.
ANY_STORE, EVERY_STORE = 0, 1
Details = dict[str, list[str] | None]  # for each further column, its commonest values. None if it holds numbers.


def day_after(cut: int) -> int:
    return cut // _DAY + 1


def first_day_read(cut: int, period: int) -> int:
    return day_after(cut) - _PAST_PERIODS * _days(period)


@dataclass(frozen=True)
class OffersOnDay:
    keys: Ints  # of a store and an item, in order, and then one larger than any
    values: Floats  # [keys, features]. The last row is of zeros.
    leading: csr_array  # [stores, items]: the offers that should sell most

    def of(self, stores: Ints, items: Ints) -> Floats:
        """[..., features]. The arguments broadcast. A store has its own offers, and those of every store."""
        own, shared = (self._at(each, items) for each in (stores, np.full_like(stores, EVERY_STORE)))
        return np.where(own != 0, own, shared)

    def _at(self, stores: Ints, items: Ints) -> Floats:
        places = self.keys.searchsorted(wanted := (stores << 32) + items)
        return self.values[np.where(self.keys[places] == wanted, places, -1)]


def appeal(values: Floats) -> Floats:
    """From `OffersOnDay.of`: a guess at an offer's effect, by which candidates are picked. A lasting one has little."""
    now, coming, _, usually, _, *price_cuts = (values[..., column] for column in range(7))
    return (now + coming) * (1.05 - usually) * np.exp(4 * np.maximum(*price_cuts))


@dataclass(frozen=True)
class Offers:
    rows: pl.DataFrame  # as `offer_chunks` gives them, with categories for text and floats for numbers
    details: Details
    digest: str
    day: int | None = None  # unless it is the one after the cut
    _by_day: dict[tuple[int, int], Callable[[], OffersOnDay]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, chunks: Iterable[pl.DataFrame], since: int, digest: str, details: Details | None = None) -> Self:
        """Those that had not ended by that day. A ranker that is trained already has its own `details`."""
        kept = [each.filter(pl.col(END) >= since).cast({pl.String: pl.Categorical}) for each in chunks]
        rows = pl.concat(kept, how="diagonal") if kept else pl.DataFrame()
        if rows.is_empty():
            raise InputError(f"No offer lasts until {pl.Series([since]).cast(pl.Date)[0]}, or later. Give recent ones.")
        details = _details_of(rows.drop(_ROLES)) if details is None else details
        for name in details.keys() - rows.columns:
            raise InputError(f"The offers have no column {name!r}, which the ranker learned from. Add it.")
        numbers = (_as_numbers(rows[name]) for name, values in details.items() if values is None)
        return cls(rows.select(*_ROLES, *details).with_columns(numbers), details, digest)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_day": {}}

    def since(self, day: int) -> Self:
        return replace(self, rows=self.rows.filter(pl.col(END) >= day))

    def spelled_as(self, known: Vocabulary) -> Self:
        ids = self.rows[ITEM].unique().cast(pl.String)
        if (known.encode(spelled := known.respelled(ids)) == UNKNOWN).all():
            raise InputError(
                f"The offers name none of the log's items: they have ids such as {ids[0]!r}, and the log has "
                f"{known.ids[0]!r}. Write the ids as the log does."
            )
        return replace(self, rows=self.rows.with_columns(_mapped(self.rows[ITEM], ids, spelled.cast(pl.Categorical))))

    @cached_property
    def stores(self) -> Vocabulary:
        names = self.rows[STORE].drop_nulls().unique().cast(pl.String).sort()
        return Vocabulary(names, np.zeros(len(names), dtype=np.int64))

    def store_numbers(self, names: pl.Series) -> Ints:
        codes = self.stores.encode(as_stores(names))
        return np.where(names.is_null().to_numpy(), ANY_STORE, EVERY_STORE + 1 + codes)

    def on(self, statistics: CustomerStatistics, vocabulary: Vocabulary) -> OffersOnDay:
        """Only the latest day's is kept."""
        day = day_after(statistics.cut) if self.day is None else self.day
        if (found := self._by_day.get(key := (day, len(vocabulary)))) is None:
            self._by_day.clear()
            found = self._by_day.setdefault(key, once(lambda: self._on(day, statistics, vocabulary)))
        return found()

    def _on(self, day: int, statistics: CustomerStatistics, vocabulary: Vocabulary) -> OffersOnDay:
        period, (sales, usual_prices) = _days(statistics.period), statistics.sales["totals"].T
        rows = self.rows.filter(pl.col(END) >= day - _PAST_PERIODS * period, pl.col(START) < day + period)
        ids, names = (rows[each].drop_nulls().unique().cast(pl.String) for each in (ITEM, STORE))
        rows = rows.with_columns(
            _mapped(rows[ITEM], ids, pl.Series(vocabulary.encode(ids))),
            _mapped(rows[STORE], names, pl.Series(self.store_numbers(names))).fill_null(EVERY_STORE),
        ).filter(pl.col(ITEM).is_between(0, len(statistics) - 1))
        own = _features(rows, day, period, self.details, usual_prices)
        by_store, stores = own.filter(pl.col(STORE) != EVERY_STORE).drop(STORE), len(self.stores)
        averaged = (
            by_store.group_by(ITEM)
            .sum()
            .with_columns(pl.exclude(ITEM) / max(stores, 1), pl.lit(ANY_STORE).alias(STORE))
        )
        table = pl.concat([own, averaged], how="diagonal_relaxed").sort(STORE, ITEM)
        store, item = (table[each].cast(pl.Int64).to_numpy() for each in (STORE, ITEM))
        values = np.pad(table.drop(STORE, ITEM).cast(pl.Float32).to_numpy(order="c"), ((0, 1), (0, 0)))
        worth = (appeal(values[:-1]) * np.sqrt(1 + sales[item])).astype(np.float32)
        leading = csr_array((worth, (store.astype("i"), item.astype("i"))), (stores + 2, len(statistics)))
        keys = np.append((store << 32) + item, np.iinfo(np.int64).max)
        return OffersOnDay(keys, values, largest(leading, _KEPT_OF_A_STORE))


def _features(rows: pl.DataFrame, day: int, period: int, details: Details, usual_prices: Floats) -> pl.DataFrame:
    """For each store and item: when it is on offer, how much cheaper than before and than in the log, and details."""

    def share(first: int, days: int) -> pl.Expr:
        overlap = pl.min_horizontal(END, first + days - 1) - pl.max_horizontal(START, first) + 1
        return overlap.clip(lower_bound=0) / days

    now, coming, past = share(day, 1), share(day, period), share(day - _PAST_PERIODS * period, _PAST_PERIODS * period)
    price = pl.when(pl.col(PRICE) > 0).then(pl.col(PRICE).log())
    weight = (now + coming) / 2
    in_log = pl.lit(pl.Series(usual_prices)).gather(pl.col(ITEM)) if usual_prices.any() else price
    earlier = ((price * past).sum() / (price.is_not_null() * past).sum()).over(STORE, ITEM).fill_nan(None)
    spans = now, coming, share(day - period, period), past, weight * price.is_not_null()
    cuts = [weight * (each - price).clip(-2, 2) for each in (earlier, in_log)]
    further = [
        weight * each
        for name, values in details.items()
        for each in ([pl.col(name) == value for value in values] if values else [pl.col(name).arcsinh()])
    ]
    columns = (each.cast(pl.Float32).fill_null(0).alias(str(at)) for at, each in enumerate([*spans, *cuts, *further]))
    summed = rows.lazy().select(STORE, ITEM, *columns).group_by(STORE, ITEM).sum()
    return summed.with_columns(pl.col(map(str, range(len(spans)))).clip(upper_bound=1)).collect()


def _details_of(rows: pl.DataFrame) -> Details:
    """A column whose values are many and rare, as ids and slogans are, says nothing that could be learned."""
    found: Details = {}
    for column in rows:
        counts = column.drop_nulls().cast(pl.String).value_counts(name="=")
        values, times = counts.sort("=", column.name, descending=[True, False]).get_columns()
        if len(values) > _MOST_VALUES and AmountReader.find(values).attempt(values)[0].count() == len(values):
            found[column.name] = None
        elif len(values) + column.has_nulls() > 1 and times.head(_MOST_VALUES).sum() > column.count() / 2:
            found[column.name] = values.head(_MOST_VALUES).to_list()
    return dict(list(found.items())[:_MOST_DETAILS])


def _as_numbers(column: pl.Series) -> pl.Series:
    text = column.drop_nulls().unique().cast(pl.String)
    return _mapped(column, text, AmountReader.find(text).attempt(text)[0].cast(pl.Float32))


def _mapped(categories: pl.Series, distinct: pl.Series, values: pl.Series) -> pl.Series:
    """Without turning every row into text."""
    pairs = pl.DataFrame({"old": distinct.cast(pl.Categorical), "new": values})
    joined = categories.to_frame("old").join(pairs, on="old", how="left", maintain_order="left")
    return joined["new"].alias(categories.name)


def _days(period: int) -> int:
    return max(round(period / _DAY), 1)
