"""The one path from a query to a list.

    query ─▶ sources ─▶ merge ─▶ prior ─▶ features ─▶ ranker ─▶ re-rank ─▶ backfill ─▶ list

A `Configuration` names the parts for each kind of query. Rules that differ from list to list are applied around it.
"""

from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from distrec.data.query import ITEM_LIST_KINDS, LIST_KINDS, Kind, QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.data.schema import HISTORIES
from distrec.features.likeness import Likeness
from distrec.features.registry import COUNTING, FEATURES, inputs
from distrec.features.view import FeatureView, Pairs
from distrec.models.base import VectorModel
from distrec.models.ranker import RankerSpec
from distrec.recommend.backfill import backfilled, followed_by_rest
from distrec.recommend.bundle import Bundle
from distrec.recommend.configurations import (
    ANONYMOUS,
    CART,
    CUSTOMER,
    NEW_ITEMS,
    NEWCOMER,
    SIMILARITY,
    Configuration,
    configurations,
)
from distrec.recommend.eligible import Eligible
from distrec.recommend.hedge import hedged
from distrec.recommend.penalties import Penalties, Preferences
from distrec.recommend.variety import varied
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.popular import Popular
from distrec.retrieval.search import Gpus, IndexKind, Subset, search_for
from distrec.retrieval.similar import SimilarItems
from distrec.retrieval.sources import MODEL, SOURCES, Indexes, merged
from distrec.runtime.errors import InputError
from distrec.runtime.threads import in_threads, once, slices, torch_threads

RECENT_ITEMS = 50
# A search gains from many contexts at once. A customer's features are wide, and gain from staying in the cache.
_CONTEXTS_AT_ONCE, _CUSTOMERS_AT_ONCE, _FEWEST_A_THREAD, _USUAL_CANDIDATES = 1024, 128, 64, 400
_FEWEST_SCORES_TO_SHARE = 200_000  # among torch's threads, which spin while they wait for each other


class Pipeline:
    """Threads may share it."""

    def __init__(
        self,
        bundle: Bundle,
        eligible: Eligible | None = None,
        index: IndexKind = "exact",
        gpus: Gpus = (),
        novelty: float = 0.0,
        preferences: Preferences | None = None,
    ) -> None:
        self.eligible = eligible or Eligible(np.arange(bundle.trained_items))
        subset = Subset(self.eligible.codes, len(bundle.vocabulary))
        self._indexes = partial(
            Indexes,
            subset,
            model=once(partial(search_for, bundle.model, subset, index, gpus, bundle.ivf)),
            similar=once(partial(_similar_items, bundle, subset)),
        )
        self._likeness = once(partial(_likeness, bundle))
        self._configure(bundle, novelty, preferences or Preferences())

    def variant(self, bundle: Bundle, novelty: float = 0.0, preferences: Preferences | None = None) -> Self:
        """With the same model, and no further copy of its vectors."""
        other = copy(self)
        other._configure(bundle, novelty, preferences or Preferences())
        return other

    def _configure(self, bundle: Bundle, novelty: float, preferences: Preferences) -> None:
        self.bundle, self.novelty, self._variety = bundle, novelty, preferences.variety
        self.indexes = self._indexes(bundle.store, bundle.vocabulary.counts, preferences.log_values)
        if self.eligible.codes[0] >= bundle.trained_items:  # of items with no events, the model knows more than counts
            by_counts = [kind for kind, each in bundle.configurations.items() if MODEL not in each.sources]
            bundle = bundle.without(*by_counts)
        if self.eligible.codes[-1] < bundle.trained_items:
            bundle = bundle.without(NEW_ITEMS)
        self.configurations = configurations(bundle.model, bundle.configurations, bool(bundle.store.content))
        self._penalties = Penalties(bundle, novelty, preferences)
        self._popular = once(partial(Popular, self._penalties.boosted_counts, self.eligible.codes))

    def top_k(
        self, batch: QueryBatch, k: int, kind: Kind | None = None, recent: int = RECENT_ITEMS
    ) -> tuple[Candidates, Mask]:
        """Lists of item codes, and which of their entries are not backfill.

        An unknown customer gets the anonymous list. A history that is read as a context has `recent` events.
        """
        return self.at_depth(batch, self.eligible.list_length(k), kind, recent)

    def at_depth(self, batch: QueryBatch, k: int, kind: Kind | None, recent: int) -> tuple[Candidates, Mask]:
        """`top_k`, for any k up to the number of eligible items."""
        found, is_ranked = Candidates.none(len(batch), k), np.zeros((len(batch), k), dtype=bool)
        is_known, has_context = batch.is_known, batch.context.lengths > 0
        is_stranger, is_newcomer = ~is_known & (kind != "again"), self._are_newcomers(batch)  # who has bought nothing
        groups = [
            (np.flatnonzero(is_stranger & ~is_newcomer), _CONTEXTS_AT_ONCE),
            (np.flatnonzero(is_stranger & is_newcomer), _CUSTOMERS_AT_ONCE),
            (np.flatnonzero(is_known & has_context), _CONTEXTS_AT_ONCE // 4),
            (np.flatnonzero(is_known & ~has_context), _CUSTOMERS_AT_ONCE),
        ]

        def answer(rows: Ints) -> None:
            configuration, own = self.configured(batch.take(rows), kind, recent)
            lists = Candidates.none(len(rows), k)
            readable = np.flatnonzero((own.context.lengths > 0) | configuration.reads_history)
            if len(readable) and configuration.sources:
                lists.put(readable, self._ranked(configuration, own.take(readable), k))
            is_ranked[rows] = lists.items != MISSING
            found.put(rows, backfilled(lists, own, self._popular))

        blocks = [rows[at] for rows, most in groups for at in slices(len(rows), _block_size(len(rows), most, k))]
        with torch_threads(1) if len(batch) * len(self.eligible.codes) < _FEWEST_SCORES_TO_SHARE else nullcontext():
            in_threads(answer, blocks)
        return found, is_ranked

    def configured(self, batch: QueryBatch, kind: Kind | None, recent: int) -> tuple[Configuration, QueryBatch]:
        """For queries that are all of one sort: anonymous, newcomers', known customers' carts, or their own lists."""
        if self._are_newcomers(batch).any():
            return self.configurations[NEWCOMER], batch
        if kind in ITEM_LIST_KINDS or batch.histories is None:
            return self.configurations[kind if kind in ITEM_LIST_KINDS else ANONYMOUS], batch
        is_cart = bool(batch.context.lengths.any())
        listed = next((each for each in LIST_KINDS if each == kind), "next" if is_cart else "new")
        configuration, batch = self.configurations[CART if is_cart else listed], batch.limited_to(listed)
        return configuration, batch.with_history_as_context(recent) if configuration.history_as_context else batch

    def _are_newcomers(self, batch: QueryBatch) -> Mask:
        """With no cart and no history, but with attributes."""
        if batch.attributes is None or not (segments := self.bundle.store.segments):
            return np.zeros(len(batch), dtype=bool)
        return ~batch.is_known & (batch.context.lengths == 0) & (segments.of(batch.attributes).lengths > 0)

    def view(self, batch: QueryBatch) -> FeatureView:
        bundle = self.bundle
        return FeatureView(bundle.store, batch, bundle.model, bundle.vocabulary, self.indexes.vectors, self.odds)

    def candidates(self, configuration: Configuration, batch: QueryBatch, k: int = 0) -> tuple[Pairs, Candidates]:
        """With their prior, and what the first source found."""
        sources, view = dict(configuration.sources), self.view(batch)
        if configuration.prior == SIMILARITY:
            sources |= {"similar vectors": max(sources["similar vectors"], k)}
        items, first = merged(self.indexes, view, sources, configuration.fewest and max(configuration.fewest, k))
        pairs = Pairs(view, items)
        if configuration.prior == SIMILARITY:
            prior = self.indexes.similar().scores(pairs)
        elif configuration.prior != MODEL:
            (prior,) = FEATURES[configuration.prior](pairs)
        else:
            prior = first.scores[:, : items.shape[1]]
            if (others := pairs.items[:, prior.shape[1] :]).size:
                prior = np.hstack([prior, self.indexes.vectors().scores(view.context_queries, others)])
            if len(sources) > 1 or configuration.ranker:
                return Pairs(view, items, _log_softmax(prior, items != MISSING), pairs.with_prior(prior).ranks), first
        return pairs.with_prior(prior), first

    def scores(self, configuration: Configuration, pairs: Pairs) -> Floats:
        """The ranker's. Items with no events are ordered among themselves, and together keep their probability."""
        assert pairs.prior is not None
        scores = self._corrected(configuration.ranker, pairs) if configuration.ranker else pairs.prior
        is_new = pairs.candidates >= self.bundle.trained_items
        if configuration.prior != MODEL or NEW_ITEMS not in self.configurations or not is_new.any():
            return scores
        new = Pairs(pairs.view, np.where(is_new, pairs.candidates, MISSING))
        among_new = self._corrected(NEW_ITEMS, new.with_prior(_log_softmax(pairs.prior, is_new)))
        together = np.logaddexp.reduce(scores, 1, keepdims=True, where=is_new, initial=-np.inf)
        return np.where(is_new, together + among_new, scores)

    def _corrected(self, name: str, pairs: Pairs) -> Floats:
        assert pairs.prior is not None
        ranker = self.bundle.rankers[name]
        spared = spared_by(ranker.spec, pairs)
        arrays = np.where(spared, -np.inf, pairs.prior), inputs(pairs, ranker.spec.features)[0]
        return np.where(spared, pairs.prior, ranker.log_probabilities(*map(torch.from_numpy, arrays)).numpy())

    def odds(self, pairs: Pairs) -> Floats:
        """The log odds that the customer's next basket holds each item."""
        (prior,) = FEATURES[COUNTING](pairs)
        if not (ranker := self.bundle.rankers.get(CUSTOMER)):
            return prior.astype(np.float32)
        return ranker.logits(
            torch.from_numpy(prior).float(), torch.from_numpy(inputs(pairs, ranker.spec.features)[0])
        ).numpy()

    def _ranked(self, configuration: Configuration, batch: QueryBatch, k: int) -> Candidates:
        if batch.from_caller:
            configuration = configuration.for_callers_items(k)
        elif self.indexes.log_values is not None:
            configuration = configuration.with_valuable_items()
        depth, is_reordered = configuration.sources.get(MODEL, k), self._penalties.apply_to(configuration)
        variety = configuration.variety if self._variety is None or configuration.prior == SIMILARITY else self._variety
        if list(configuration.sources) == [MODEL] and not (is_reordered or variety):
            configuration, depth = replace(configuration, sources={MODEL: k}), k
        pairs, first = self.candidates(configuration, batch, k)
        items, scores = pairs.candidates, self.scores(configuration, pairs)
        scores = hedged(pairs, scores) if configuration.hedged else scores
        scores = scores - self._penalties.of(configuration, items) if is_reordered else scores
        scores = self.varied(batch, items, scores, variety, k, not configuration.history_as_context)
        if k > depth:
            items, scores = followed_by_rest(items, scores, SOURCES[MODEL](self.indexes, pairs.view, batch, k), depth)
        return replace(Candidates.best(items, scores, items != MISSING, k), searches=first.searches)

    def varied(
        self, batch: QueryBatch, items: Ints, scores: Floats, variety: float, k: int, may_be_cart: bool = True
    ) -> Floats:
        if not variety:
            return scores
        carts = batch.context if may_be_cart and self.bundle.model.reads != HISTORIES else Ragged.empty(len(batch))
        return varied(self._likeness(), batch, carts, items, scores, variety, k)

    def explain_order(self, query: QueryBatch, items: Ints, kind: Kind | None = None) -> dict[str, list[Any]]:
        """What a ranker did to each of one context's `items`, as columns. An item that was no candidate gets None."""
        configuration, query = self.configured(query.take(np.arange(1)), kind, RECENT_ITEMS)
        if not configuration.ranker or configuration.prior != MODEL:
            return {}
        pairs, ranker = self.candidates(configuration, query)[0], self.bundle.rankers[configuration.ranker]
        values, names = inputs(pairs, ranker.spec.features)
        causes = ranker.main_causes(torch.from_numpy(values[0]), names, ignored=MODEL)
        assert pairs.prior is not None
        lifts = (self.scores(configuration, pairs) - pairs.prior)[0].tolist()
        rows = {
            item: (rank + 1, lift, cause if lift > 0 else None)
            for item, rank, lift, cause in zip(
                pairs.candidates[0].tolist(), pairs.ranks[0].tolist(), lifts, causes, strict=True
            )
        }
        found = [rows.get(item, (None, None, None)) for item in items.tolist()]
        return {name: [row[at] for row in found] for at, name in enumerate(("first_rank", "lift", "lifted_by"))}


def spared_by(spec: RankerSpec, pairs: Pairs) -> Mask:
    """Candidates that keep their prior, since the ranker has learned nothing of their kind."""
    spared = np.zeros(pairs.items.shape, dtype=bool) if spec.knows_repeats else pairs.in_context
    return spared if spec.knows_new_items else spared | pairs.view.context.lacks_counts(pairs.items)


def _log_softmax(scores: Floats, among: Mask) -> Floats:
    logits = torch.from_numpy(np.where(among, scores, -np.inf))
    return logits.log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf).numpy()


def _similar_items(bundle: Bundle, eligible: Subset) -> SimilarItems:
    if not isinstance(bundle.model, VectorModel):
        raise InputError(f"{bundle.name} has no item vectors, so it finds no similar items. Train the default model.")
    return SimilarItems(bundle.model.embeddings(), bundle.vocabulary.counts, eligible)


def _likeness(bundle: Bundle) -> Likeness:
    assert isinstance(bundle.model, VectorModel)
    categories = bundle.store.content.categories if bundle.store.content else None
    return Likeness.of(bundle.model.embeddings().numpy(), bundle.vocabulary.learned, categories)


def _block_size(queries: int, most: int, k: int) -> int:
    shared = max(-(-queries // torch.get_num_threads()), _FEWEST_A_THREAD)
    return min(shared, most * _USUAL_CANDIDATES // max(k, _USUAL_CANDIDATES))
