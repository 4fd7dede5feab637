"""From requests to lists. Which stage answers, and the popular fallback, are decided here, once for every model."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch

from distrec.data.query import Kind, QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.data.schema import EVENT, HISTORIES
from distrec.recommend.bundle import Bundle
from distrec.recommend.customers.model import CustomerSearch
from distrec.recommend.eligible import Eligible
from distrec.recommend.reranker import Reranker, check_novelty
from distrec.recommend.similar import SimilarItems
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.popular import Popular
from distrec.retrieval.search import Gpus, IndexKind, Recommends, Subset, VectorSearch, first_stage_for
from distrec.runtime.threads import in_threads, once, slices

RECENT_ITEMS = 50
_LIFT = 0.7
_CONTEXTS_AT_ONCE, _FEWEST_A_THREAD = 1024, 64


class Pipeline:
    def __init__(
        self,
        bundle: Bundle,
        eligible: Eligible | None = None,
        index: IndexKind = "exact",
        gpus: Gpus = (),
        novelty: float = 0.0,
        boosts: Floats | None = None,
    ) -> None:
        """Threads may share it."""
        self.bundle, self._gpus = bundle, gpus
        self.eligible = eligible or Eligible(np.arange(bundle.trained_items))
        self._subset = Subset(self.eligible.codes, len(bundle.vocabulary))
        self._first_stage = once(partial(first_stage_for, bundle.model, self._subset, index, gpus, bundle.ivf))
        self._set_penalties(novelty, boosts)

    def variant(self, bundle: Bundle, novelty: float, boosts: Floats | None = None) -> Self:
        """With the same model under other later stages, and no further copy of its vectors."""
        other = copy(self)
        other.bundle = bundle
        for name in ("_anonymous", "_for_carts", "_for_customers", "_together", "_similar", "_popular"):
            vars(other).pop(name, None)
        other._set_penalties(novelty, boosts)
        return other

    def _set_penalties(self, novelty: float, boosts: Floats | None) -> None:
        check_novelty(novelty, self.bundle.name)
        counts = self.bundle.vocabulary.counts
        penalties = novelty * np.log1p(counts) - (0 if boosts is None else boosts[: len(counts)])
        self.novelty, self._penalties, self._boosts = novelty, penalties.astype(np.float32), boosts

    @property
    def first_stage(self) -> Recommends:
        """Made when it is first needed, which for the customer ranker's lists is never."""
        return self._first_stage()

    def top_k(
        self, requests: QueryBatch, k: int, kind: Kind | None = None, recent: int = RECENT_ITEMS
    ) -> tuple[Candidates, Mask]:
        """Lists of item codes, and which of their entries are the model's.

        A customer's `kind` of list holds only for known ones. The model itself reads a past's `recent` latest events.
        """
        return self.at_depth(requests, self.eligible.list_length(k), kind, recent)

    def at_depth(self, requests: QueryBatch, k: int, kind: Kind | None, recent: int) -> tuple[Candidates, Mask]:
        """`top_k`, for any k up to the number of eligible items."""
        found, from_model = Candidates.none(len(requests), k), np.zeros((len(requests), k), dtype=bool)
        is_known, has_items = requests.is_known, requests.items.lengths > 0
        blocks = [
            rows[block]
            for rows in map(np.flatnonzero, (~is_known, is_known & has_items, is_known & ~has_items))
            for block in slices(len(rows), _block_size(len(rows)))
        ]

        def answer(rows: Ints) -> None:
            lists, from_model[rows] = self._filled(*self._routed(requests.take(rows), kind, recent), k)
            found.put(rows, lists)

        in_threads(answer, blocks)
        return found, from_model

    def explain_order(self, request: QueryBatch, items: Ints, kind: Kind | None = None) -> dict[str, list[Any]]:
        """What a second stage did to each of `items`, as columns. There are none with no second stage."""
        ordering, request = self._routed(request.take(np.arange(1)), kind, RECENT_ITEMS)
        return ordering.explain(request, items) if isinstance(ordering, Reranker) else {}

    def _routed(self, requests: QueryBatch, kind: Kind | None, recent: int) -> tuple[Recommends, QueryBatch]:
        """For requests that are all anonymous, all known customers' carts, or all for their own lists."""
        if kind == "together" or kind == "similar":
            return self._together if kind == "together" else self._similar, requests
        if requests.histories is None:
            return self._anonymous, requests
        bundle, is_cart = self.bundle, bool(requests.items.lengths.any())
        requests = requests.limited_to(kind or ("next" if is_cart else "new"))
        if bundle.model.needs_users:
            return self.first_stage, requests
        # Among only items with no events, the model knows more: it reads all their features.
        if not is_cart and bundle.customer_ranker and self.eligible.codes[0] < bundle.trained_items:
            return self._for_customers, requests
        if is_cart and bundle.model.reads != HISTORIES:
            return self._for_carts, requests
        assert requests.histories is not None and requests.customers is not None
        bought = (
            requests.histories.bought.items
        )  # beside a customer ranker, they hold items that an evaluated model lacks
        latest = bought.keep(bought.values < len(bundle.vocabulary)).last(recent).take(requests.customers)
        cart = requests.items
        if EVENT in latest.columns and EVENT not in cart.columns:  # or the past would lose its types
            cart = cart.with_columns({EVENT: np.zeros(len(cart.values), dtype=np.int8)})
        return self._anonymous, replace(requests, items=latest.followed_by(cart), are_current=True)

    def _filled(self, ordering: Recommends, requests: QueryBatch, k: int) -> tuple[Candidates, Mask]:
        if isinstance(ordering, CustomerSearch):
            found = ordering.top_k(requests, k)
            return found, found.items != MISSING
        if (items := len(self.bundle.vocabulary)) < len(self.bundle.listable):
            requests = requests.within(items)
        found = Candidates.none(len(requests), k)
        needs_users = requests.is_known & self.bundle.model.needs_users
        if len(readable := np.flatnonzero((requests.items.lengths > 0) | needs_users)):
            found.put(readable, ordering.top_k(requests.take(readable), k))
        from_model = found.items != MISSING
        if len(short := (~from_model[:, -1]).nonzero()[0]):
            listed = Ragged.without(MISSING, found.items[short])
            rest = requests.take(short).barring(listed)
            filling = self._popular.top_k(k, rest.exclude, rest.among)
            rows, ranks = (~from_model[short]).nonzero()
            gaps, fillers = (short[rows], ranks), (rows, ranks - listed.lengths[rows])
            found.items[gaps], found.scores[gaps] = filling.items[fillers], filling.scores[fillers]
        return found, from_model

    @cached_property
    def _anonymous(self) -> Recommends:
        if not (self.bundle.second_stage or self.bundle.new_item_stage or self._penalties.any()):
            return self.first_stage
        assert isinstance(self.first_stage, VectorSearch)
        return Reranker(self.first_stage, self.bundle, self._penalties)

    @cached_property
    def _for_carts(self) -> Recommends:
        bundle = self.bundle
        if not (bundle.cart_stage and bundle.customer_ranker):
            return self._anonymous
        assert isinstance(self.first_stage, VectorSearch)
        return Reranker(self.first_stage, bundle, self._penalties, knows_customers=True)

    @cached_property
    def _for_customers(self) -> Recommends:
        ranker = self.bundle.customer_ranker
        assert ranker
        # An evaluated model's has also seen the items that were first sold between the model's cut and its own.
        is_sold, permitted = ranker.shop.sales["totals"][:, 0] > 0, self.eligible.permitted
        if permitted is not None:
            is_sold &= np.pad(permitted, (0, len(is_sold) - len(permitted)))
        eligible = self._subset.mask_over(len(is_sold)) | is_sold
        penalties = np.pad(self._penalties, (0, len(eligible) - len(self._penalties)))
        if self._boosts is not None:
            penalties[len(self._penalties) : len(self._boosts)] = -self._boosts[len(self._penalties) :]
        return CustomerSearch(ranker.on(self._gpus[0]) if self._gpus else ranker, eligible, penalties)

    @cached_property
    def _together(self) -> Recommends:
        """Towards lift: items lose by their frequency, but only common ones, so that no rare one wins by chance."""
        if not isinstance(self.first_stage, VectorSearch):
            return self.first_stage
        counts = self.bundle.vocabulary.counts
        usual = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")  # that of the median event's item
        return Reranker(
            self.first_stage, self.bundle, self._penalties + (_LIFT * np.log1p(counts / usual)).astype(np.float32)
        )

    @cached_property
    def _similar(self) -> Recommends:
        return SimilarItems(self.bundle, self._subset, self._penalties)

    @cached_property
    def _popular(self) -> Popular:
        counts = self.bundle.vocabulary.counts
        weights = counts if self._boosts is None else counts * np.exp(self._boosts[: len(counts)])
        return Popular(weights, self.eligible.codes)


def _block_size(requests: int) -> int:
    return min(max(-(-requests // torch.get_num_threads()), _FEWEST_A_THREAD), _CONTEXTS_AT_ONCE)
