"""TEM: ATEM with attention replaced by weights that fall with distance from the target."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from distrec._models.baskets import Baskets
from distrec._models.pooled import PooledModel, PooledSettings
from distrec._schema import setting


@dataclass(frozen=True)
class TemSettings(PooledSettings):
    decay: float = setting(0.75, "An item d places from the target weighs exp(-decay · d).", ge=0, le=20)


class Tem(PooledModel):
    Settings = TemSettings
    settings: TemSettings

    def pooling_weights(self, baskets: Baskets, embeddings: Tensor) -> Tensor:
        """The item to recommend comes after the basket's last."""
        place = torch.arange(len(embeddings), device=embeddings.device)
        return baskets.softmax(self.settings.decay * (place - baskets.offsets[baskets.basket + 1]))

    def leave_one_out(self, baskets: Baskets, embeddings: Tensor) -> Tensor:
        terms = pad(embeddings, (0, 1), value=1.0)  # the last column adds up the weights
        sums = self._from_one_side(baskets, terms, 1) + self._from_one_side(baskets, terms, -1)
        return sums[:, :-1] / sums[:, -1:]

    def _from_one_side(self, baskets: Baskets, terms: Tensor, side: int) -> Tensor:
        """Each item's decayed sum of the terms before (1) or after (-1) it, by a scan that doubles its reach."""
        place = torch.arange(len(terms), device=terms.device)
        room = place - baskets.offsets[baskets.basket] if side > 0 else baskets.offsets[baskets.basket + 1] - 1 - place

        def shifted(values: Tensor, distance: int) -> Tensor:
            weights = (room >= distance).to(values.dtype) * math.exp(-self.settings.decay * distance)
            return values.roll(side * distance, 0) * weights[:, None]

        sums, reach = shifted(terms, 1), 1
        while reach < baskets.lengths.max(initial=0) - 1:
            sums, reach = sums + shifted(sums, reach), 2 * reach
        return sums
