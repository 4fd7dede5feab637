"""From plain functions of arrays to compiled functions of tensors."""

from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor

Array = Any  # a kernel's caller passes a tensor, and its body sees a NumPy array
F = TypeVar("F", bound=Callable[..., Any])

AVAILABLE = find_spec("numba") is not None
# Sums may be reordered, so that they vectorise. NaN keeps its meaning, so that divergence shows.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_unregistered: list[Callable[..., Any]] = []


def compiles(tensor: Tensor) -> bool:
    return AVAILABLE and tensor.is_cpu and tensor.dtype == torch.float32


def inlined(function: F) -> F:
    """For a function that kernels call."""
    _unregistered.append(function)
    return function


def kernel(function: F) -> F:
    """Tensors that it writes must be contiguous. Numba is slow to import, so it loads at the first call."""

    @cache
    def compiled() -> Any:
        import numba.extending

        while _unregistered:
            numba.extending.register_jitable(forceinline=True, **_OPTIONS)(_unregistered.pop())
        return numba.njit(function, cache=True, nogil=True, **_OPTIONS)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*map(_as_array, arguments))

    return call  # type: ignore[return-value]


def _as_array(value: Any) -> Any:
    return value.contiguous().numpy(force=True) if isinstance(value, Tensor) else value


class KernelLoss(torch.autograd.Function):
    """For a kernel that takes two tensors, other arguments and room for the two's gradients, and returns a loss."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., float], first: Tensor, second: Tensor, *others: Any) -> Tensor:
        ctx.grads, ctx.others = (first.new_empty(first.shape), second.new_empty(second.shape)), len(others)
        return first.new_tensor(function(first, second, *others, *ctx.grads))

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None  # autograd copies a gradient that something else holds
        return None, *(grads if scale == 1 else (grad * scale for grad in grads)), *[None] * ctx.others
