"""The results of searches for vectors that many queries share, so that each is searched only once."""

from collections.abc import Callable

import torch
from torch import Tensor

from distrec.runtime.hardware import free_memory

_SHARE_OF_FREE_MEMORY = 0.25
_BYTES_A_NEIGHBOUR = 8


class NeighbourCache:
    """Holds the lowest keys that fit. Those are items' codes, which follow popularity. Threads may share it."""

    def __init__(self, search: Callable[[Tensor], tuple[Tensor, Tensor]], keys: int, depth: int, device: torch.device):
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory()
        self._search, self.size = search, min(keys, int(_SHARE_OF_FREE_MEMORY * free) // (_BYTES_A_NEIGHBOUR * depth))
        self._known = torch.zeros(self.size + 1, dtype=torch.bool, device=device)  # the last row is for all others
        self._scores = torch.empty(self.size + 1, depth, device=device)
        self._rows = torch.empty(self.size + 1, depth, dtype=torch.int32, device=device)

    def __call__(self, keys: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and rows that each of some distinct keys' vectors finds."""
        slots = keys.clamp(max=self.size)
        new = (~self._known[slots]).nonzero()[:, 0]
        scores, rows = self._scores.index_select(0, slots), self._rows.index_select(0, slots)
        if len(new):
            found = self._search(vectors[new])
            scores[new], rows[new] = found[0], found[1].int()
            kept = new[slots[new] < self.size]
            self._scores[keys[kept]], self._rows[keys[kept]] = scores[kept], rows[kept]
            self._known[keys[kept]] = True
        return scores, rows
