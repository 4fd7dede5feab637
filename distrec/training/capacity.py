"""The sizes of a step's buffers, on which all ranks agree."""

import math

import torch

from distrec.runtime.process_group import largest, world_size


class Capacities:
    """A `Capacity`. If `steady`, a size has room to spare and is then kept, so that one graph serves every step."""

    def __init__(self, device: torch.device, steady: bool) -> None:
        self._device, self._steady = device, steady
        self._sizes: dict[str, int] = {}

    def __call__(self, name: str, needed: int) -> int:
        if world_size() > 1:
            (needed,) = largest(torch.tensor([needed], device=self._device))
        if not self._steady:
            return needed
        if needed > self._sizes.get(name, 0):
            roomy = needed + 4 * math.isqrt(needed)  # a count varies by about its square root
            self._sizes[name] = -(-roomy // 8) * 8  # which tensor cores like
        return self._sizes[name]
