"""PBRS, the ATEM paper's pattern-based rival: frequent item sets, read as rules from all their items but one.

An item's score is the highest confidence among the rules for it whose conditions the context holds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from distrec.data.ragged import Ints, Ragged
from distrec.data.schema import BASKETS
from distrec.models.base import Tensors, reasons_from_contributions
from distrec.models.baselines.base import Choose, Corpus, SparseModel, choices
from distrec.runtime.settings import setting
from distrec.sparse.matrices import as_matrix, from_tensors, only, rows_of, to_tensors

_MOST_CONDITIONS = 50_000  # of each length; the most frequent stay
_ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class PbrsSettings:
    min_support: float | None = setting(
        None, "The share of baskets that must hold a pattern. Unset: tuned.", gt=0, le=1
    )
    max_length: int = setting(3, "The most items in a pattern.", ge=2, le=10)


class Pbrs(SparseModel):
    Settings = PbrsSettings
    reads = BASKETS

    def __init__(self, settings: PbrsSettings, conditions: csr_array, confidences: csr_array) -> None:
        """Both are [rules, items]: the items that a rule needs, and how often each other item comes with them."""
        self.settings, self.conditions, self.confidences = settings, conditions, confidences

    @classmethod
    def fit(cls, settings: PbrsSettings, corpus: Corpus, choose: Choose) -> Self:
        baskets = sum(len(part) for part in corpus.parts())
        return choose(
            cls(replace(settings, min_support=share), *_mine(corpus, math.ceil(share * baskets), settings.max_length))
            for share in choices(settings.min_support, 1e-4, 1e-2, 1e-3, 3e-4, 3e-5)
        )

    @classmethod
    def from_weights(cls, settings: PbrsSettings, weights: Tensors) -> Self:
        return cls(settings, from_tensors("conditions", weights), from_tensors("confidences", weights))

    def weights(self) -> Tensors:
        return to_tensors("conditions", self.conditions) | to_tensors("confidences", self.confidences)

    def scores(self, contexts: Ragged) -> csr_array:
        items = self.conditions.shape[1]
        met = _meeting(as_matrix(contexts.distinct(), items), self.conditions)
        offers = self.confidences[met.indices]
        keys, places = np.unique(rows_of(met)[rows_of(offers)] * items + offers.indices, return_inverse=True)
        best = np.zeros(len(keys), dtype=np.float32)
        np.maximum.at(best, places, offers.data)
        return csr_array((best, divmod(keys, items)), shape=(len(contexts), items))

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        """The conditions of an item's best rule share its confidence."""
        read = Ragged.from_lengths(context, [len(context)]).distinct()
        met = _meeting(as_matrix(read, self.conditions.shape[1]), self.conditions).indices
        contributions = np.zeros((len(items), len(read.values)))
        if len(met):
            confidences = self.confidences[met][:, items].toarray()
            needed = self.conditions[met[confidences.argmax(0)]][:, read.values].toarray()
            contributions = needed * (confidences.max(0) / needed.sum(1))[:, None]
        return reasons_from_contributions(read.values, contributions)


def _mine(corpus: Corpus, least: int, max_length: int) -> tuple[csr_array, csr_array]:
    """Apriori: the patterns of one length are the conditions of the next."""
    least = max(least, 2)
    patterns = np.arange(corpus.items)[:, None]
    supports = np.asarray(sum(matrix.sum(0) for matrix in corpus.matrices()))
    all_conditions, all_confidences = [], []
    for length in range(1, max_length):
        kept = np.argsort(-supports, kind="stable")[: min(_MOST_CONDITIONS, (supports >= least).sum())]
        patterns, supports = patterns[kept], supports[kept]
        conditions = as_matrix(Ragged.from_lengths(patterns.ravel(), np.full(len(kept), length)), corpus.items)
        counts = sum(_extensions(corpus, conditions), csr_array(conditions.shape, dtype=np.float32))
        counts = only(counts, (counts.data >= least) & (patterns[rows_of(counts)] != counts.indices[:, None]).all(1))
        rules = rows_of(counts)
        all_conditions.append(conditions)
        all_confidences.append(counts.multiply(1 / supports[:, None]).tocsr())
        once = counts.indices > patterns[rules, -1]  # a longer pattern is made only by adding its last item
        patterns, supports = np.column_stack([patterns[rules], counts.indices])[once], counts.data[once]
    return vstack(all_conditions, format="csr"), vstack(all_confidences, format="csr")


def _extensions(corpus: Corpus, conditions: csr_array) -> Iterator[csr_array]:
    """For each shard, the baskets that meet each condition and hold each item."""
    for matrix in corpus.matrices():
        starts = range(0, matrix.shape[0], _ROWS_AT_ONCE)
        if starts:
            yield vstack([_meeting(matrix[at : at + _ROWS_AT_ONCE], conditions) for at in starts]).T.tocsr() @ matrix


def _meeting(baskets: csr_array, conditions: csr_array) -> csr_array:
    """[baskets, rules]: 1 where the basket holds all that the rule needs."""
    shared = baskets @ conditions.T
    return only(shared, shared.data == np.diff(conditions.indptr)[shared.indices]).sign()
