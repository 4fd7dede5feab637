"""Item tables with an optimizer that reads and writes only the rows that a step touched."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from distrec._kernels import tables as kernels
from distrec._kernels.jit import compiles
from distrec._models.base import Tensors
from distrec._training.groups import Groups

# About ten instances' worth of squared gradient. Without it, an item's first instance would take a full step.
_ADAGRAD_START = 0.1
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class Table(ABC):
    """The rows that this rank holds."""

    state: Tensors  # the optimizer's, with a row an item

    def __init__(self, weights: Tensor) -> None:
        self._weights = weights

    def apply(self, groups: Groups, grads: Tensor, learning_rate: float) -> None:
        """Step each of the groups' rows on the sum of its gradients."""
        direction = self._direction(groups.ids, groups.sums(grads))
        rows = self._weights.index_select(0, groups.ids).sub_(direction, alpha=learning_rate)
        self._weights.index_copy_(0, groups.ids, rows)

    @abstractmethod
    def _direction(self, ids: Tensor, grads: Tensor) -> Tensor:
        """Update the state of these distinct rows, and return their step at a learning rate of one."""


class AdagradTable(Table):
    """Row-wise Adagrad, which keeps one number a row: the sum of its mean squared gradients."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights)
        self.state = {"squares": weights.new_zeros(len(weights))}

    def apply(self, groups: Groups, grads: Tensor, learning_rate: float) -> None:
        if not compiles(grads):
            return super().apply(groups, grads, learning_rate)
        gathered = groups.ids, groups.members, groups.offsets, grads
        return kernels.adagrad(self._weights, self.state["squares"], *gathered, learning_rate, _ADAGRAD_START)

    def _direction(self, ids: Tensor, grads: Tensor) -> Tensor:
        squares = self.state["squares"].index_select(0, ids)
        squares += torch.linalg.vector_norm(grads, dim=1).square_() / grads.shape[1]
        self.state["squares"].index_copy_(0, ids, squares)
        return grads.mul_(squares.add_(_ADAGRAD_START).rsqrt_()[:, None])


class AdamTable(Table):
    """Lazy Adam: a row's moments and step count advance only when it is touched."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights)
        self.state = {
            "mean": torch.zeros_like(weights),
            "square": torch.zeros_like(weights),
            "steps": weights.new_zeros(len(weights), 1),
        }

    def apply(self, groups: Groups, grads: Tensor, learning_rate: float) -> None:
        if not compiles(grads):
            return super().apply(groups, grads, learning_rate)
        moments = self.state["mean"], self.state["square"], self.state["steps"]
        gathered = groups.ids, groups.members, groups.offsets, grads
        return kernels.adam(self._weights, *moments, *gathered, learning_rate, _BETAS, _EPSILON)

    def _direction(self, ids: Tensor, grads: Tensor) -> Tensor:
        rows = {name: values.index_select(0, ids) for name, values in self.state.items()}
        mean = rows["mean"].lerp_(grads, 1 - _BETAS[0])
        square = rows["square"].lerp_(grads.square_(), 1 - _BETAS[1])
        steps = rows["steps"].add_(1)
        for name, values in rows.items():
            self.state[name].index_copy_(0, ids, values)
        return mean.div_(1 - _BETAS[0] ** steps).div_(square.div_(1 - _BETAS[1] ** steps).sqrt_().add_(_EPSILON))
