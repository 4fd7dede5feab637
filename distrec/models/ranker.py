"""The one ranker class: a prior, plus a correction that a small network learns from named features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, relu, silu, softplus

from distrec.models.base import Tensors

_CANDIDATES_AT_ONCE = 2048
_SURE = 0.1  # a prior probability from which the floor holds in full


@dataclass(frozen=True)
class RankerSpec:
    """What a bundle's manifest says of a ranker."""

    features: Sequence[str]
    # `softmax` where one candidate completes the query, and `sigmoid` where any number may be bought.
    link: Literal["softmax", "sigmoid"]
    widths: Sequence[int] = (64, 32)
    activation: Literal["relu", "silu"] = "silu"
    knows_repeats: bool = True  # or else an item of the context keeps its prior
    knows_new_items: bool = False  # likewise for one with no events
    floor: float = 0.0  # the least probability of an item that the prior is sure of
    bound: float | None = None  # on a standardised input. One that hardly varied in training may be huge later.


class Ranker(nn.Module):
    """`prior + mlp(z) + w·z`, where z is the standardised inputs. It starts with no correction."""

    means: Tensor
    scales: Tensor

    def __init__(self, spec: RankerSpec, inputs: int, seed: int = 0) -> None:
        super().__init__()
        self.spec, sizes, generator = spec, [inputs, *spec.widths, 1], torch.Generator().manual_seed(seed)

        def uniform(*shape: int, bound: float) -> nn.Parameter:
            return nn.Parameter(bound * (2 * torch.rand(shape, generator=generator, dtype=torch.float32) - 1))

        layers = [(ins, outs, (outs > 1) / math.sqrt(ins)) for ins, outs in pairwise(sizes)]
        self.matrices = nn.ParameterList(uniform(outs, ins, bound=bound) for ins, outs, bound in layers)
        self.biases = nn.ParameterList(uniform(outs, bound=bound) for _, outs, bound in layers)
        self.direct = uniform(inputs, bound=0)
        self.register_buffer("means", torch.zeros(inputs, dtype=torch.float32))
        self.register_buffer("scales", torch.ones(inputs, dtype=torch.float32))

    @classmethod
    def from_weights(cls, spec: RankerSpec, weights: Tensors) -> Self:
        ranker = cls(spec, len(weights["means"]))
        ranker.load_state_dict(weights)
        return ranker.requires_grad_(False)

    def forward(self, prior: Tensor, inputs: Tensor) -> Tensor:
        """Logits, from [...] and [..., inputs]."""
        scaled, bound = (inputs - self.means).mul_(self.scales), self.spec.bound
        hidden = scaled.clamp_(-bound, bound) if bound else scaled
        for number, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            hidden = (relu if self.spec.activation == "relu" else silu)(hidden) if number else hidden
            hidden = nn.functional.linear(hidden, matrix, bias)
        return prior + hidden[..., 0] + scaled @ self.direct

    def logits(self, prior: Tensor, inputs: Tensor) -> Tensor:
        """`forward` for [queries, candidates], a few queries at a time, which then stay in a core's cache."""
        size = max(_CANDIDATES_AT_ONCE // prior.shape[1], 1)
        return torch.cat([self(*each) for each in zip(prior.split(size), inputs.split(size), strict=True)])

    def log_probabilities(self, prior: Tensor, inputs: Tensor) -> Tensor:
        """[queries, candidates], with minus infinity where the prior has it. A softmax keeps each query's mass."""
        logits = self.logits(prior, inputs)
        if self.spec.link == "sigmoid":
            return logsigmoid(logits)
        result = _with_mass_of(prior, logits)
        if self.spec.floor:  # the network has seen few rare items, and would bury what the retriever knows of them
            least = math.log(self.spec.floor) + 2 * (prior - math.log(_SURE)).clamp(max=0)
            result = _with_mass_of(prior, result.maximum(least))
        return result

    def main_causes(self, inputs: Tensor, features: Sequence[str], ignored: str) -> list[str]:
        """For each of one query's candidates, the feature that it would miss most, were that the candidates' mean."""
        names = [name for name in dict.fromkeys(features) if name != ignored]
        own = torch.tensor([[name == each for each in features] for name in names])[:, None]
        without = self(torch.zeros(()), torch.where(own, inputs.mean(0), inputs))
        return [names[at] for at in without.argmin(0).tolist()]


def ranking_loss(link: str, logits: Tensor, labels: Tensor, weights: Tensor, queries: Tensor, count: int) -> Tensor:
    """Summed over candidates, each of which belongs to one of `count` queries.

    For a softmax it is the cross-entropy. For a sigmoid it is Bai et al.'s regression-compatible ranking loss (2022):
    the binary cross-entropy, plus a listwise one over the probabilities. Both are least at the true probabilities.
    """
    terms = logsigmoid(logits) if link == "sigmoid" else logits
    tops = terms.new_full([count], -torch.inf).scatter_reduce_(0, queries, terms.detach(), "amax")
    shifted = terms - tops[queries]
    totals = terms.new_zeros(count).index_add(0, queries, shifted.exp())
    losses = labels * (totals[queries].log() - shifted)
    return weights @ (losses + softplus(logits) - labels * logits if link == "sigmoid" else losses)


def _with_mass_of(reference: Tensor, logits: Tensor) -> Tensor:
    return logits - (logits.logsumexp(1, keepdim=True) - reference.logsumexp(1, keepdim=True)).nan_to_num()
