"""The network that corrects the counted blend, its first input, to the log odds of a purchase."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from distrec.models.optimizers import DenseOptimizer
from distrec.recommend.second_stage.network import Standardised

_WIDTHS = (64, 32)
_EPOCHS, _FEWEST_STEPS, _BATCH, _SMALLEST_BATCH = 2, 300, 2048, 256
_LEARNING_RATE = 0.003


class PurchaseNetwork(Standardised):
    def build(self, inputs: int) -> None:
        self.first, self.second = nn.Linear(inputs, _WIDTHS[0]), nn.Linear(*_WIDTHS)
        self.output, self.direct = nn.Linear(_WIDTHS[1], 1), nn.Linear(inputs, 1, bias=False)
        for each in (*self.output.parameters(), self.direct.weight):
            nn.init.zeros_(each)

    def forward(self, inputs: Tensor) -> Tensor:
        scaled = (inputs - self.means) * self.scales
        return inputs[..., 0] + (self.output(silu(self.second(silu(self.first(scaled))))) + self.direct(scaled))[..., 0]

    @classmethod
    def fit(cls, inputs: Tensor, bought: Tensor, weights: Tensor, shift: float, weight_decay: float, seed: int) -> Self:
        """From [pairs, inputs]. Sampling the pairs has raised their log odds by `shift`."""
        network, generator = cls(inputs.shape[1], seed).to(inputs.device), torch.Generator().manual_seed(seed)
        network.standardise(inputs[:: 1 + len(inputs) // 200_000].float())
        parameters, steps = list(network.parameters()), max(_EPOCHS * len(inputs) // _BATCH, _FEWEST_STEPS)
        optimizer = DenseOptimizer(parameters, "adam", inputs.device)
        size = min(max(_EPOCHS * len(inputs) // _FEWEST_STEPS, _SMALLEST_BATCH), _BATCH)
        batches = torch.randint(len(inputs), (steps, size), generator=generator)
        rates = _LEARNING_RATE * torch.linspace(1, 0, steps).minimum(torch.arange(1, steps + 1) / 20)
        for batch, rate in zip(batches.to(inputs.device), rates.to(inputs.device), strict=True):
            logits = network(inputs[batch].float()) + shift
            loss = binary_cross_entropy_with_logits(logits, bought[batch].float(), weights[batch])
            optimizer.descend(loss, rate, weight_decay)
        return network.requires_grad_(False)
