"""ATEM-mix's loss over every ordered pair of two items of one basket, and over the noise items."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from distrec._kernels import atem_mix as kernels
from distrec._kernels.jit import KernelLoss, compiles
from distrec._models.baskets import Baskets
from distrec._models.devices import product

_MASKED = -1e4  # finite, so that an item whose noise is all masked has no NaN in its gradient


@dataclass(frozen=True)
class WeightedBaskets:
    baskets: Baskets
    weights: Tensor  # [baskets]: of each one's instances in the loss

    @property
    def instances(self) -> int:
        return self.baskets.instances


def pair_loss(batch: WeightedBaskets, vectors: Tensor, terms: Tensor, ridge: float) -> Tensor:
    """`terms`, [3, n], has each item's attention logit, its noise mass, and its bias less log(K · Q)."""
    if compiles(vectors):
        return KernelLoss.apply(kernels.loss_and_gradients, vectors, terms, batch.baskets.offsets, batch.weights, ridge)
    attention, mass, shifts = terms
    target, other = batch.baskets.pairs()

    def over_context(values: Tensor) -> Tensor:
        zeros = values.new_zeros(batch.instances)
        tops = zeros.scatter_reduce(0, target, values.detach(), "amax", include_self=False)
        return zeros.index_add(0, target, (values - tops.index_select(0, target)).exp()).log() + tops

    products = torch.linalg.vecdot(vectors.index_select(0, target), vectors.index_select(0, other))
    true = over_context(attention.index_select(0, other) + products) + shifts  # attention's normaliser cancels
    false = over_context((attention + mass).index_select(0, other))
    losses = softplus(false - true) + ridge * torch.linalg.vecdot(vectors, vectors)
    return losses @ batch.weights.index_select(0, batch.baskets.basket)


def noise_mass(baskets: Baskets, vectors: Tensor, noise: Tensor, noise_vectors: Tensor, shifts: Tensor) -> Tensor:
    """[n]: the logsumexp of `vectors @ noise_vectors.T + shifts`, over the noise items outside an item's basket."""
    return _NoiseMass.apply(vectors, noise_vectors, shifts, baskets, noise)


class _NoiseMass(torch.autograd.Function):
    """Holds one [n, K] array, and scales the narrower ones instead of it."""

    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, noise_vectors: Tensor, shifts: Tensor, baskets: Baskets, noise: Tensor
    ) -> Tensor:
        weights = product(vectors, noise_vectors.T)
        if compiles(vectors):
            tops, totals = vectors.new_empty(2, len(vectors))
            kernels.noise_weights(weights, shifts, baskets.items, baskets.offsets, noise, _MASKED, tops, totals)
        else:
            tops = weights.add_(shifts).masked_fill_(baskets.holding(noise), _MASKED).amax(1)
            totals = weights.sub_(tops[:, None]).clamp_(min=-60).exp_().sum(1)  # subnormal numbers are slow
        ctx.save_for_backward(vectors, noise_vectors, weights, totals)
        return totals.log() + tops

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        vectors, noise_vectors, weights, totals = ctx.saved_tensors
        scales = grads / totals
        d_vectors = product(weights, noise_vectors).mul_(scales[:, None])
        return d_vectors, product(weights.T, vectors * scales[:, None]), scales @ weights, None, None
