"""Adagrad and Adam for dense parameters, on one flat gradient that ranks add up in one all-reduce.

Torch's Adagrad cannot be captured in a CUDA graph, and its optimizers take seconds to import.
The state has their names.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from distrec.models.base import Tensors
from distrec.models.learned import Optimizer

BETAS, EPSILON = (0.9, 0.999), 1e-8
_ADAGRAD_EPSILON = 1e-10


class DenseOptimizer:
    def __init__(self, parameters: Sequence[Tensor], kind: Optimizer, device: torch.device) -> None:
        self._parameters, self._sizes = parameters, [each.numel() for each in parameters]
        names = ["exp_avg", "exp_avg_sq"] if kind == "adam" else ["sum"]
        self._moments = {name: torch.zeros(sum(self._sizes), device=device) for name in names}
        self._steps = torch.zeros((), device=device)

    @property
    def state(self) -> Tensors:
        """Views, by each parameter's number."""
        state = {f"{number}.step": self._steps for number in range(len(self._parameters))}
        for name, flat in self._moments.items():
            state |= {f"{number}.{name}": view for number, view in enumerate(self._by_parameter(flat))}
        return state

    @torch.no_grad()
    def apply(self, grad: Tensor, rate: Tensor) -> None:
        self._steps += 1
        if "sum" in self._moments:
            direction = grad / self._moments["sum"].addcmul_(grad, grad).sqrt().add_(_ADAGRAD_EPSILON)
        else:
            mean, square = self._moments.values()
            direction = adam_direction(
                mean.lerp_(grad, 1 - BETAS[0]), square.lerp_(grad.square(), 1 - BETAS[1]), self._steps
            )
        for parameter, change in zip(self._parameters, self._by_parameter(direction.mul_(rate)), strict=True):
            parameter.sub_(change)

    @torch.no_grad()
    def descend(self, rate: Tensor, weight_decay: float) -> None:
        """By the parameters' own gradients, which it clears."""
        grad = torch.cat([each.grad.flatten() for each in self._parameters if each.grad is not None])
        for parameter in self._parameters:
            parameter.mul_(1 - rate * weight_decay).grad = None
        self.apply(grad, rate)

    def _by_parameter(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split(self._sizes) if self._sizes else ()
        return [part.view_as(parameter) for part, parameter in zip(parts, self._parameters, strict=True)]


def adam_direction(mean: Tensor, square: Tensor, steps: Tensor) -> Tensor:
    first, second = ((steps * math.log(beta)).expm1_().neg_() for beta in BETAS)  # 1 - beta^steps
    return (mean / first).div_((square / second).sqrt_().add_(EPSILON))
