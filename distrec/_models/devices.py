"""What keeps a GPU busy: copies that the host does not wait for, and products in bf16."""

from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@cache
def has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def product(first: Tensor, second: Tensor) -> Tensor:
    """A matrix product with noise items. Their sampling error is far above bf16's."""
    if has_fast_bf16(first.device):
        return (first.bfloat16() @ second.bfloat16()).float()
    return first @ second
