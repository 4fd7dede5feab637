"""Scores for any pairs of customer and item, which compare between customers."""

import numpy as np
from torch.nn.functional import logsigmoid

from distrec.data.purchases import Purchases
from distrec.data.query import QueryBatch
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.data.schema import TIME
from distrec.recommend.customers.features import Offers
from distrec.recommend.customers.profiles import Profiles
from distrec.recommend.pipeline import RECENT_ITEMS, Pipeline
from distrec.recommend.second_stage.shortlist import FROM_MODEL
from distrec.retrieval.search import VectorSearch
from distrec.runtime.errors import InputError

_HORIZON, _HALF_LIFE, _PRIOR_BASKETS = 2, 6, 0.5  # in periods, and of a customer who has not come lately
_NEVER = -100.0


def pair_scores(ranker: Pipeline, histories: Purchases, items: Ints) -> Floats:
    """[customers, items]: the log of how often the customer should buy the item in the next two periods."""
    bundle = ranker.bundle
    if bundle.customer_ranker:
        offers = Offers(Profiles(bundle.customer_ranker.shop, histories), np.arange(len(histories)), items)
        in_a_basket = logsigmoid(bundle.customer_ranker.log_odds(offers)).numpy()
    else:
        in_a_basket = _by_model(ranker, histories.bought, items)
    return (in_a_basket + np.log(_expected_baskets(ranker, histories.bought))[:, None]).astype(np.float32)


def _by_model(ranker: Pipeline, bought: Purchases, items: Ints) -> Floats:
    first, scores = ranker.first_stage, np.full(items.shape, _NEVER, dtype=np.float32)
    if not isinstance(first, VectorSearch):
        raise InputError(f"{ranker.bundle.name}'s scores do not compare between customers. Train the default model.")
    if len(rows := bought.items.lengths.nonzero()[0]):
        contexts: Ragged = bought.items.last(RECENT_ITEMS).take(rows)
        queries = first.queries(contexts)
        best = first.search(
            queries, min(FROM_MODEL, len(first.eligible.codes)), QueryBatch.of(contexts, keep_seen=True)
        )
        scores[rows] = first.scores(queries, items[rows]) - np.logaddexp.reduce(best.scores, 1, keepdims=True)
    return scores


def _expected_baskets(ranker: Pipeline, bought: Purchases) -> np.ndarray:
    """By each customer's recent rate. With no clock, all are alike."""
    assert ranker.bundle.customers
    timeline, starts = ranker.bundle.customers.timeline, bought.baskets.offsets[:-1]
    if not timeline.has_clock:
        return np.ones(len(bought))
    now = ranker.bundle.customer_ranker.shop.cut if ranker.bundle.customer_ranker else timeline.end
    weights = np.exp2(-(now - bought[TIME][starts]).clip(min=0) / timeline.period / _HALF_LIFE)
    seen = _HALF_LIFE / np.log(2) * (1 - 2 ** (-max((now - timeline.first) / timeline.period, 1) / _HALF_LIFE))
    return (np.bincount(bought.items.rows[starts], weights, len(bought)) + _PRIOR_BASKETS) / seen * _HORIZON
