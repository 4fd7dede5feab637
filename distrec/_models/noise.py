"""Noise items that instances share, and the NCE loss that tells targets from them.

A batch is cut into equal blocks of instances, and each block shares K noise items, so its loss is one matrix
product. One set for a whole large batch would draw a rare item far less often than it is a target: its score
then climbs unchecked between draws, and rare items flood the lists.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from distrec._kernels import nce as kernels
from distrec._kernels.jit import KernelLoss, compiles
from distrec._models.devices import product

_SMOOTHING = 0.75
_LOG_OF_NEVER = -100.0  # for an item with no count: finite, so that a weight of zero cancels it


@dataclass(frozen=True)
class Noise:
    items: Tensor  # [blocks, K], drawn from Q with replacement
    log_expected: Tensor  # [catalog]: log(K · Q(item))


class NoiseSampler:
    """Draws from Q ∝ count^0.75, by a float64 cumulative sum: `torch.multinomial` stops at 2^24 items."""

    def __init__(self, counts: Tensor, shape: tuple[int, int], seed: int = 0) -> None:
        weights = counts.double() ** _SMOOTHING
        shares = weights / weights.sum()
        self._shape = shape
        edges = shares.cumsum(0)
        self._upper_edges = edges / edges[-1]  # exactly 1 from the last counted item on, so no later one is drawn
        self._log_expected = (shape[1] * shares).log().float().clamp(min=_LOG_OF_NEVER)
        self._generator = torch.Generator(counts.device).manual_seed(seed)

    def draw(self) -> Noise:
        points = torch.rand(self._shape, generator=self._generator, dtype=torch.float64, device=self._generator.device)
        return Noise(torch.searchsorted(self._upper_edges, points, right=True), self._log_expected)


def in_blocks(rows: Tensor, blocks: int) -> Tensor:
    """[n, width] -> [blocks, ceil(n / blocks), width], filled up with zeros."""
    return pad(rows, (0, 0, 0, -len(rows) % blocks)).view(blocks, -(-len(rows) // blocks), rows.shape[1])


def nce_loss(contexts: Tensor, outputs: Tensor, log_expected: Tensor, blocks: int) -> Tensor:
    """Minus ATEM's Eq. 11, summed over instances.

    contexts: [n, dim]. outputs: [n + blocks · K, dim], each instance's target and then the noise items, with one
    more column where items have a bias. log_expected: log(K · Q) of the same items.
    """
    if compiles(contexts):
        return KernelLoss.apply(kernels.loss_and_gradients, contexts, outputs, log_expected, blocks)
    return _Nce.apply(contexts, outputs, log_expected, blocks)


class _Nce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, contexts: Tensor, outputs: Tensor, log_expected: Tensor, blocks: int) -> Tensor:
        n, dim = contexts.shape
        shifts = outputs[:, dim:].sum(1) - log_expected
        blocked, noise = in_blocks(contexts, blocks), outputs[n:, :dim].unflatten(0, (blocks, -1))
        # Eq. 10 is the sigmoid of these logits, S - log(K · Q).
        true = torch.linalg.vecdot(contexts, outputs[:n, :dim]).add_(shifts[:n])
        false = product(blocked, noise.mT).add_(shifts[n:].view(blocks, 1, -1))
        false.flatten(0, 1)[n:].fill_(-torch.inf)
        loss = softplus(-true).sum() + softplus(false).sum()
        ctx.save_for_backward(blocked, outputs, noise, true.sigmoid_().sub_(1), false.sigmoid_())  # Eq. 12
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        blocked, outputs, noise, d_true, d_false = ctx.saved_tensors
        n, dim = len(d_true), blocked.shape[2]
        d_true, d_false = (d_true * scale)[:, None], d_false * scale
        d_contexts = product(d_false, noise).flatten(0, 1)[:n].addcmul_(d_true, outputs[:n, :dim])
        d_outputs = torch.empty_like(outputs)
        torch.mul(d_true, blocked.flatten(0, 1)[:n], out=d_outputs[:n, :dim])
        d_outputs[n:, :dim] = product(d_false.mT, blocked).flatten(0, 1)
        d_outputs[:n, dim:] = d_true
        d_outputs[n:, dim:] = d_false.sum(1).view(-1, 1)
        return d_contexts, d_outputs, None, None
