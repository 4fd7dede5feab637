"""How much of a GPU a model's items take while it trains."""

import torch

from distrec.models.learned import LearnedModel, Optimizer
from distrec.runtime.process_group import largest

_MOST_OF_A_GPU = 0.75
_SAMPLER_BYTES, _COUNTER_BYTES = 12, 4


def bytes_an_item(model: LearnedModel, optimizer: Optimizer) -> int:
    """Its rows, their optimizer's state, the noise sampler's share, and the item vector that validation scans."""
    rows = {name: table[:1] for name, table in model.tables.items()}
    trained = [row.nbytes for name, row in rows.items() if name not in model.frozen]
    state = sum(2 * size * (optimizer == "adam") + _COUNTER_BYTES for size in trained)
    vectors = model.item_vectors()
    scanned = 0 if any(vectors is table for table in model.tables.values()) else vectors[:1].nbytes
    return sum(row.nbytes for row in rows.values()) + state + _SAMPLER_BYTES + scanned


def needs_sharding(
    sample: LearnedModel, items: int, optimizer: Optimizer, device: torch.device, more_bytes: int = 0
) -> bool:
    """Whether so many items like those of `sample` are too large for any rank's GPU. All ranks must ask."""
    if device.type != "cuda":
        return False
    room = _MOST_OF_A_GPU * torch.cuda.get_device_properties(device).total_memory
    return bool(
        largest(torch.tensor([int(items * (bytes_an_item(sample, optimizer) + more_bytes) > room)], device=device))[0]
    )
