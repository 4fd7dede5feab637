"""The customer ranker, as a bundle holds it, and its lists."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.models.base import Tensors, prefixed, without_prefix
from distrec.recommend.customers.features import LEARNED, Offers
from distrec.recommend.customers.network import PurchaseNetwork
from distrec.recommend.customers.profiles import Profiles
from distrec.recommend.customers.shop import ShopStatistics
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.popular import Popular
from distrec.retrieval.sparse import best_for
from distrec.runtime.threads import slices

_OWN, _BESTSELLERS, _FROM_MODEL, _FROM_SIMILAR = 150, 60, 100, 40  # candidates
_CANDIDATES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class CustomerRanker:
    shop: ShopStatistics
    features: list[str]
    network: PurchaseNetwork
    counting_only: PurchaseNetwork | None = None  # learned with no next-basket model, for the report

    @classmethod
    def from_weights(cls, weights: Tensors, features: list[str]) -> Self:
        own, other = (without_prefix(prefix, weights) for prefix in ("network.", "counting."))
        networks = PurchaseNetwork.from_weights(own), PurchaseNetwork.from_weights(other) if other else None
        return cls(ShopStatistics.from_weights(weights), features, *networks)

    def weights(self) -> Tensors:
        other = prefixed("counting.", self.counting_only.state_dict()) if self.counting_only else {}
        return self.shop.weights() | prefixed("network.", self.network.state_dict()) | other

    def without_model(self) -> Self:
        assert self.counting_only
        return type(self)(self.shop, [name for name in self.features if name != LEARNED], self.counting_only)

    def on(self, device: torch.device) -> Self:
        return replace(self, network=deepcopy(self.network).to(device))

    def log_odds(self, offers: Offers, wanted: Mask | None = None) -> torch.Tensor:
        """That the customer's next basket holds the item."""
        inputs = torch.from_numpy(offers.inputs(self.features)[0])
        if wanted is None:
            return self.network.apply_to(inputs)
        mask = torch.from_numpy(wanted)
        return torch.zeros(mask.shape).masked_scatter_(mask, self.network.apply_to(inputs[mask]))


class CandidateSources:
    def __init__(self, shop: ShopStatistics, eligible: Mask, uses_model: bool) -> None:
        """`eligible` is over the shop's items."""
        self._eligible, self._uses_model = eligible, uses_model
        self._bestsellers = Popular(shop.shares, eligible.nonzero()[0])

    def __call__(self, profiles: Profiles, requests: QueryBatch, k: int = 0) -> Ints:
        """[customers, candidates], with a request for each customer. There are k or more, if so many are eligible."""
        eligible = self._eligible
        found = Ragged.without(MISSING, best_for(profiles.own, _OWN, eligible, requests).items)

        def added(items: Ints) -> Ragged:
            return found.followed_by(Ragged.without(MISSING, items))

        def bestsellers(count: int, rest: QueryBatch) -> Ints:
            return self._bestsellers.top_k(count, rest.exclude, rest.among).items

        # Only the last source may bring a customer's further items, so that a list is full.
        others = requests.barring(profiles.habits.pairs)
        found = added(bestsellers(_BESTSELLERS, others))
        if self._uses_model:
            rest = others.barring(found)
            found = added(
                best_for(profiles.by_model(_FROM_MODEL, eligible, rest.exclude), _FROM_MODEL, eligible, rest).items
            )
        count = _FROM_SIMILAR + _FROM_MODEL * (not self._uses_model)
        found = added(best_for(profiles.selling_among_similar(), count, eligible, others.barring(found)).items)
        if found.lengths.min() < (wanted := max(k, _FROM_MODEL)):
            lacking = np.arange(wanted) < (wanted - found.lengths)[:, None]
            found = added(np.where(lacking, bestsellers(wanted, requests.barring(found)), MISSING))
        return found.padded(MISSING, max(found.lengths.max(), 1))


class CustomerSearch:
    """A score is the log probability that the customer's next basket holds the item, less the item's penalty."""

    def __init__(self, ranker: CustomerRanker, eligible: Mask, penalties: Floats) -> None:
        self._ranker, self._penalties = ranker, penalties
        self._sources = CandidateSources(ranker.shop, eligible, LEARNED in ranker.features)

    def top_k(self, requests: QueryBatch, k: int) -> Candidates:
        found = Candidates.none(len(requests), k)
        for rows in slices(len(requests), max(_CANDIDATES_AT_ONCE // max(k, _OWN + _FROM_MODEL), 1)):
            block = requests.take(np.arange(rows.start, rows.stop))
            profiles = Profiles(self._ranker.shop, block.history_of_each())
            items = self._sources(profiles, block, k)
            offers = Offers(profiles, np.arange(len(items)), items.clip(min=0))
            scores = logsigmoid(self._ranker.log_odds(offers, items != MISSING)).numpy() - self._penalties[items]
            found.put(rows, Candidates.best(items, scores, items != MISSING, k))
        return found
