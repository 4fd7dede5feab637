"""Reordering the head of a model's list: by a second stage, towards less popular items, or both."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.data.schema import HISTORIES
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.second_stage.context import Context
from distrec.recommend.second_stage.shortlist import FROM_MODEL, Shortlist
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import VectorSearch
from distrec.runtime.errors import InputError

MAX_NOVELTY = 10


def check_novelty(novelty: float, model: str) -> None:
    """The penalty is in the units of a log probability, which a baseline's scores are not."""
    if isinstance(novelty, bool) or not isinstance(novelty, Real) or not 0 <= novelty <= MAX_NOVELTY:
        raise InputError(f"novelty must be a number from 0 to {MAX_NOVELTY}, not {novelty!r}.")
    if novelty and model in BASELINES:
        raise InputError(f"{model} cannot trade accuracy for novelty. Leave novelty at 0, or train the default model.")


class Reranker:
    def __init__(self, first: VectorSearch, bundle: Bundle, penalties: Floats, knows_customers: bool = False) -> None:
        """Each item's penalty is taken from its score. If it `knows_customers`, it is only for their carts."""
        self._first, self._bundle, self._penalties, device = first, bundle, penalties, first.retriever.items.device
        stage, ranker = bundle.cart_stage if knows_customers else bundle.second_stage, bundle.customer_ranker
        self._customers = ranker.on(device) if ranker and knows_customers else None
        new = bundle.new_item_stage if first.eligible.codes[-1] >= bundle.trained_items else None
        self._stage, self._new_item_stage = stage and stage.on(device), new and new.on(device)

    def explain(self, request: QueryBatch, items: Ints) -> dict[str, list[Any]]:
        return self._stage.explain(self._shortlist(request), items) if self._stage else {}

    def _shortlist(self, requests: QueryBatch, k: int = 0) -> Shortlist:
        bundle, stage = self._bundle, self._stage or self._new_item_stage
        assert bundle.statistics and stage
        context = Context(bundle.statistics, requests, bundle.model.reads == HISTORIES, self._customers, bundle.content)
        return Shortlist.of(self._first, context, stage.features, k)

    def _scores(self, shortlist: Shortlist) -> Floats:
        """New items are ordered among themselves, and together keep the probability that the model gave them."""
        scores = self._stage.scores(shortlist) if self._stage else shortlist.log_probabilities.numpy()
        if not self._new_item_stage:
            return scores
        is_new = shortlist.items >= self._bundle.trained_items
        together = np.logaddexp.reduce(scores, 1, keepdims=True, where=is_new, initial=-np.inf)
        return np.where(is_new, together + self._new_item_stage.scores(shortlist.of_new_items(is_new)), scores)

    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        if self._stage or self._new_item_stage:
            shortlist = self._shortlist(requests, k)
            own, items, scores = shortlist.first_stage, shortlist.items, self._scores(shortlist)
        else:
            own = self._first.top_k(requests, min(max(k, FROM_MODEL), len(self._first.eligible.codes)))
            items, scores = own.items[:, :FROM_MODEL], own.scores[:, :FROM_MODEL]
        scores = scores - self._penalties[items]
        if k > FROM_MODEL:
            items, scores = _followed_by_rest(items, scores, own)
        return replace(Candidates.best(items, scores, items != MISSING, k), searches=own.searches)


def _followed_by_rest(items: Ints, scores: Floats, own: Candidates) -> tuple[Ints, Floats]:
    """The model's further items keep their order and their gaps, below the last of the reordered ones."""
    head = Ragged.from_lengths(items.ravel(), np.full(len(items), items.shape[1]))
    rest = np.where(head.contains(np.arange(len(items))[:, None], own.items), MISSING, own.items)
    lowest = scores.min(1, keepdims=True, where=items != MISSING, initial=0)
    last = own.scores[:, FROM_MODEL - 1 : FROM_MODEL]
    return np.hstack([items, rest]), np.hstack(
        [scores, own.scores + (lowest - 1 - np.where(np.isfinite(last), last, 0))]
    )
