"""Baselines that count a customer's past: recent bestsellers, their own most-bought items, and TIFU-KNN."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product as combinations
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.clock import decayed
from distrec.data.purchases import Purchases
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.schema import IS_TARGET, TIME
from distrec.models.base import Tensors, reasons_from_contributions
from distrec.models.baselines.base import Choose, Corpus, SparseModel, choices
from distrec.models.baselines.neighbourhood import Neighbourhood
from distrec.runtime.settings import setting
from distrec.sparse.matrices import as_matrix, largest, unit_rows

_BESTSELLERS, _VOTES, _HOLDERS_AN_ITEM = 1000, 2000, 5000
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class RecentSettings:
    half_life: float | None = setting(None, "Of a sale, in periods, which are weeks in most shops. Unset: tuned.", gt=0)
    other_events: float | None = setting(None, "What one of an unpredicted type weighs. Unset: tuned.", gt=0, le=1)


@dataclass(frozen=True)
class OwnTopSettings(RecentSettings):
    fading: float | None = setting(None, "A basket weighs this times the next one. Unset: tuned.", gt=0, le=1)


@dataclass(frozen=True)
class TifuSettings(OwnTopSettings):
    own_share: float | None = setting(None, "The rest goes to the neighbours' habits. Unset: tuned.", ge=0, le=1)
    bestsellers: float | None = setting(None, "The weight of an item's share of recent sales. Unset: tuned.", ge=0)
    neighbours: int = setting(300, "Similar customers.", ge=1)


class RecentPopular(SparseModel):
    Settings: ClassVar[type[Any]] = RecentSettings
    needs_users = True

    def __init__(self, settings: Any, shares: Floats, neighbourhood: Neighbourhood | None = None) -> None:
        self.settings, self._shares, self._neighbourhood = settings, shares, neighbourhood
        best = np.argsort(-shares, kind="stable")[:_BESTSELLERS]
        self._best = np.sort(best[shares[best] > 0])

    @classmethod
    def fit(cls, settings: Any, corpus: Corpus, choose: Choose) -> Self:
        return choose(cls.candidates(settings, corpus))

    @classmethod
    def candidates(cls, settings: Any, corpus: Corpus) -> Iterator[Self]:
        """One for each setting that is worth trying."""
        for each in _weights_and_half_lives(settings, corpus, 1.0, 0.05, 0.25, 4.0, 16.0):
            yield cls(each, _recent_shares(corpus, each))

    @classmethod
    def from_weights(cls, settings: Any, weights: Tensors) -> Self:
        return cls(
            settings, weights["shares"].numpy(), Neighbourhood.from_weights(weights) if len(weights) > 1 else None
        )

    def weights(self) -> Tensors:
        return {"shares": torch.from_numpy(self._shares)} | (
            self._neighbourhood.weights() if self._neighbourhood else {}
        )

    def scores(self, contexts: Ragged) -> csr_array:
        """With no customer, the context stands for a past of one basket."""
        return self.scores_of(Purchases.of(contexts))

    def scores_of(self, histories: Purchases, shared: dict[Any, Any] | None = None) -> csr_array:
        """[customers, items]. Candidates that score the same histories keep what they have in common in `shared`."""
        return self._bestsellers(len(histories))

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        read = np.unique(context)
        scores = self.scores(Ragged(read, np.arange(len(read) + 1)))[:, items].toarray().T
        return reasons_from_contributions(read, scores - self.scores(Ragged.empty(1))[:, items].toarray().T)

    def _bestsellers(self, rows: int) -> csr_array:
        items = Ragged.from_lengths(np.tile(self._best, rows), np.full(rows, len(self._best)))
        return as_matrix(items, len(self._shares), self._shares[items.values])


class OwnTop(RecentPopular):
    """Recent bestsellers fill the list."""

    Settings: ClassVar[type[Any]] = OwnTopSettings

    @classmethod
    def candidates(cls, settings: Any, corpus: Corpus) -> Iterator[Self]:
        for each in _weights_and_half_lives(settings, corpus, 1.0):
            shares = _recent_shares(corpus, each)
            for fading in choices(settings.fading, 0.95, 1.0, 0.85, 0.6):
                yield cls(replace(each, fading=fading), shares)

    def scores_of(self, histories: Purchases, shared: dict[Any, Any] | None = None) -> csr_array:
        return _habits(histories, self.settings, len(self._shares)) + _TIE_BREAK * self._bestsellers(len(histories))


class TifuKnn(RecentPopular):
    """Hu et al. (2020), with one rate of fading, neighbours by cosine, and a part for recent bestsellers."""

    Settings: ClassVar[type[Any]] = TifuSettings

    @classmethod
    def candidates(cls, settings: Any, corpus: Corpus) -> Iterator[Self]:
        sample = corpus.histories.sample()
        blends = choices(settings.own_share, 0.7, 0.3, 0.1, 0.9), choices(settings.bestsellers, 1.0, 0.0, 0.3, 3.0)
        for each in _weights_and_half_lives(settings, corpus, 1.0):
            shares = _recent_shares(corpus, each)
            for fading in choices(settings.fading, 0.9, 1.0):
                habits = _habits(sample, replace(each, fading=fading), corpus.items)
                neighbourhood = Neighbourhood.of(habits, habits, _HOLDERS_AN_ITEM)
                for own, best in combinations(*blends):
                    yield cls(replace(each, fading=fading, own_share=own, bestsellers=best), shares, neighbourhood)

    def scores_of(self, histories: Purchases, shared: dict[Any, Any] | None = None) -> csr_array:
        assert self._neighbourhood
        settings, shared = self.settings, {} if shared is None else shared
        if (key := (settings.fading, settings.other_events)) not in shared:
            own = _habits(histories, settings, len(self._shares))
            theirs = largest(self._neighbourhood.votes(own, settings.neighbours), _VOTES)
            theirs.sort_indices()
            shared[key] = own, theirs, self._bestsellers(len(histories))
        own, theirs, best = shared[key]
        return settings.own_share * own + (1 - settings.own_share) * theirs + (settings.bestsellers + _TIE_BREAK) * best


def _weights_and_half_lives(settings: Any, corpus: Corpus, *half_lives: float) -> Iterator[Any]:
    """Whether views foretell purchases differs from shop to shop."""
    has_types = IS_TARGET in next(iter(corpus.histories)).items.columns
    weights = choices(settings.other_events, 0.2, 1.0, 0.01) if has_types else [settings.other_events]
    for weight, half_life in combinations(weights, choices(settings.half_life, *half_lives)):
        yield replace(settings, other_events=weight, half_life=half_life)


def _weights(bought: Purchases, settings: RecentSettings) -> Any:
    return np.where(bought.items.columns.get(IS_TARGET, True), 1.0, settings.other_events or 1.0)


def _habits(histories: Purchases, settings: OwnTopSettings, items: int) -> csr_array:
    bought = histories.bought
    assert settings.fading
    weights = settings.fading**bought.baskets_back * _weights(bought, settings)
    matrix = as_matrix(bought.items, items, np.maximum(weights, 1e-20))
    matrix.sum_duplicates()
    return unit_rows(matrix, 1)


def _recent_shares(corpus: Corpus, settings: RecentSettings) -> Floats:
    assert settings.half_life
    sold = np.zeros(corpus.items)
    for bought in corpus.histories:
        ages = (corpus.histories.cut - bought[TIME]) / corpus.histories.period
        np.add.at(sold, bought.items.values, decayed(ages, settings.half_life) * _weights(bought, settings))
    return (sold / max(sold.sum(), 1e-30)).astype(np.float32)
