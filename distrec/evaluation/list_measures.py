"""What a merchandiser asks of lists beside their accuracy: their variety, their share of bestsellers, their value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.reading.formats.headers import fold
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.evaluation.metrics import held
from distrec.models.base import VectorModel
from distrec.recommend.bundle import Bundle
from distrec.recommend.rules.columns import values_of

_BESTSELLERS = 100  # though no more than a tenth of the items
_MOST_VECTORS = 100_000  # of the most frequent items. Variety passes over the others.


@dataclass(frozen=True)
class ItemFacts:
    """In the log's codes, whose first are the train slice's most frequent. Every ranker is measured by the same."""

    bestsellers: int
    vectors: Floats | None  # of unit length or zero, as the last one is
    values: Floats | None
    value_of: str | None  # in words

    @classmethod
    def of(cls, bundle: Bundle, in_log: Vocabulary, value: str | None = None) -> Self:
        """`value` is the rule's. With none, an item's value is its price, where the catalog or the log has it."""
        codes, vectors = bundle.vocabulary.codes_of(in_log), _vectors(bundle)
        if vectors is not None:
            first = np.append(codes[:_MOST_VECTORS], UNKNOWN)
            vectors = vectors[first] * (first != UNKNOWN)[:, None]
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
        values, value_of = _values(bundle, value)
        values = None if values is None else np.where(codes == UNKNOWN, 0, values[codes])
        return cls(min(_BESTSELLERS, 1 + len(in_log) // 10), vectors, values, value_of)

    def measure(self, lists: Ints, truths: Ragged) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """A numerator and a denominator for each list."""
        is_listed = lists >= 0
        found = {"bestsellers": ((is_listed & (lists < self.bestsellers)).sum(1), is_listed.sum(1))}
        if self.vectors is not None:
            vectors = self.vectors[lists.clip(max=len(self.vectors) - 1)]
            items = vectors.any(2).sum(1)
            pairs, cosines = items * (items - 1), np.square(vectors.sum(1)).sum(1) - items
            found["variety"] = (pairs - cosines) * (pairs > 0), pairs
        if self.values is not None:
            found["value"] = (self.values[lists] * held(lists, truths)).sum(1), np.ones(len(lists))
        return found


def _vectors(bundle: Bundle) -> Floats | None:
    if bundle.store.content:
        return bundle.store.content.vectors
    if not isinstance(bundle.model, VectorModel):
        return None
    vectors, counts = bundle.model.embeddings().numpy(), bundle.vocabulary.counts.astype(np.float32)
    return vectors - counts @ vectors / counts.sum()


def _values(bundle: Bundle, value: str | None) -> tuple[Floats | None, str | None]:
    table, statistics = bundle.whole_table, bundle.store.customers
    if table is not None and value:
        return values_of(table, value), value
    for prices in table.select(pl.selectors.numeric()) if table is not None else ():
        if fold(prices.name) in ("price", "unitprice") and prices.count():
            return np.nan_to_num(prices.cast(pl.Float32).to_numpy(), posinf=0, neginf=0), "the catalog's price"
    if statistics and (log_prices := statistics.sales["totals"][:, 1]).any():
        return np.exp(log_prices), "the usual price in the log"
    return None, None
