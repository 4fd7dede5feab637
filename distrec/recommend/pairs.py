"""Scores for any pairs of customer and item, which compare between customers."""

import numpy as np

from distrec.data.purchases import Purchases
from distrec.data.query import QueryBatch
from distrec.data.ragged import Floats, Ints
from distrec.data.schema import TIME
from distrec.features.view import Pairs
from distrec.recommend.configurations import FROM_MODEL
from distrec.recommend.pipeline import RECENT_ITEMS, Pipeline
from distrec.retrieval.search import VectorSearch
from distrec.runtime.errors import InputError

_HORIZON, _HALF_LIFE, _PRIOR_BASKETS = 2, 6, 0.5  # in periods, and of a customer who has not come lately
_NEVER = -100.0


def pair_scores(pipeline: Pipeline, histories: Purchases, items: Ints) -> Floats:
    """[customers, items]: the log of how often the customer should buy the item in the next two periods."""
    batch = QueryBatch.of_customers(histories)
    if pipeline.bundle.store.customers:  # the caller's items are the only candidates
        in_a_basket = -np.logaddexp(0, -pipeline.odds(Pairs(pipeline.view(batch), items)))
    else:
        in_a_basket = _by_model(pipeline, batch.with_history_as_context(RECENT_ITEMS), items)
    return (in_a_basket + np.log(_expected_baskets(pipeline, histories.bought))[:, None]).astype(np.float32)


def _by_model(pipeline: Pipeline, batch: QueryBatch, items: Ints) -> Floats:
    search, scores = pipeline.indexes.model(), np.full(items.shape, _NEVER, dtype=np.float32)
    if not isinstance(search, VectorSearch):
        raise InputError(f"{pipeline.bundle.name}'s scores do not compare between customers. Train the default model.")
    if len(rows := batch.context.lengths.nonzero()[0]):
        queries = search.queries(batch.context.take(rows))
        best = search.search(queries, min(FROM_MODEL, len(search.eligible.codes)), batch.take(rows))
        scores[rows] = search.scores(queries, items[rows]) - np.logaddexp.reduce(best.scores, 1, keepdims=True)
    return scores


def _expected_baskets(pipeline: Pipeline, bought: Purchases) -> np.ndarray:
    """By each customer's recent rate. With no clock, all are alike."""
    assert pipeline.bundle.customers
    timeline, starts = pipeline.bundle.customers.timeline, bought.baskets.offsets[:-1]
    if not timeline.has_clock:
        return np.ones(len(bought))
    now = statistics.cut if (statistics := pipeline.bundle.store.customers) else timeline.end
    weights = np.exp2(-(now - bought[TIME][starts]).clip(min=0) / timeline.period / _HALF_LIFE)
    seen = _HALF_LIFE / np.log(2) * (1 - 2 ** (-max((now - timeline.first) / timeline.period, 1) / _HALF_LIFE))
    return (np.bincount(bought.items.rows[starts], weights, len(bought)) + _PRIOR_BASKETS) / seen * _HORIZON
