"""A learned second stage, as a bundle holds it."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from distrec.data.ragged import Floats, Ints
from distrec.models.base import Tensors, without_prefix
from distrec.recommend.second_stage.network import Network
from distrec.recommend.second_stage.shortlist import MODEL, Shortlist

_NETWORK, _KNOWS_REPEATS, _HAS_FLOOR = "network.", "knows_repeats", "has_floor"
# An item that the model is this sure of keeps this probability, and so a place in the top 20.
_SURE, _KEPT = 0.1, 0.05


@dataclass(frozen=True)
class SecondStage:
    network: Network
    features: list[str]
    knows_repeats: bool  # some of its training cases had a truth that the request held
    has_floor: bool = True  # which format version 1 lacked

    @classmethod
    def from_weights(cls, weights: Tensors, features: list[str]) -> Self:
        network = Network.from_weights(without_prefix(_NETWORK, weights))
        return cls(network, features, bool(weights[_KNOWS_REPEATS]), bool(weights.get(_HAS_FLOOR)))

    def weights(self) -> Tensors:
        flags = {_KNOWS_REPEATS: torch.tensor(self.knows_repeats), _HAS_FLOOR: torch.tensor(self.has_floor)}
        return dict(self.network.state_dict(prefix=_NETWORK)) | flags

    def on(self, device: torch.device) -> Self:
        return replace(self, network=deepcopy(self.network).to(device))

    @torch.no_grad()
    def scores(self, shortlist: Shortlist) -> Floats:
        """Log probabilities among each request's candidates."""
        spared = shortlist.spared(self.knows_repeats)
        before = shortlist.log_probabilities.masked_fill(spared, -torch.inf)
        after = _with_mass_of(before, before + self.network.apply_to(shortlist.inputs))
        if self.has_floor:  # the network has seen few rare items, and would bury what the model knows of them
            after = _with_mass_of(before, after.maximum(math.log(_KEPT) + 2 * (before - math.log(_SURE)).clamp(max=0)))
        return torch.where(spared, shortlist.log_probabilities, after).numpy()

    @torch.no_grad()
    def explain(self, shortlist: Shortlist, items: Ints) -> dict[str, list[Any]]:
        """What it did to each of `items`, for a shortlist of one request. An item that was no candidate gets None."""
        real = shortlist.log_probabilities[0].isfinite()
        causes = self.network.main_causes(shortlist.inputs[0, real], shortlist.features, ignored=MODEL)
        lifts = self.scores(shortlist)[0, real] - shortlist.log_probabilities[0, real].numpy()
        rows = {
            item: (place + 1, float(lifts[place]), causes[place] if lifts[place] > 0 else None)
            for place, item in enumerate(shortlist.items[0, real].tolist())
        }
        found = [rows.get(item, (None, None, None)) for item in items.tolist()]
        return {name: [row[at] for row in found] for at, name in enumerate(("first_rank", "lift", "lifted_by"))}


def _with_mass_of(reference: Tensor, logits: Tensor) -> Tensor:
    return logits - (logits.logsumexp(1, keepdim=True) - reference.logsumexp(1, keepdim=True)).nan_to_num()
