"""The ranker: one hidden layer, whose output is added to the model's log probability."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from distrec.models.base import Tensors
from distrec.models.optimizers import DenseOptimizer

_HIDDEN = 32
_EPOCHS, _FEWEST_STEPS, _BATCH = 4, 200, 64
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.01


class Standardised(nn.Module):
    """From [..., inputs] to [...]. It starts with no correction, and so with the order that it was given."""

    means: Tensor
    scales: Tensor

    def __init__(self, inputs: int, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.build(inputs)
        self.register_buffer("means", torch.zeros(inputs))
        self.register_buffer("scales", torch.ones(inputs))
        self.float()

    def build(self, inputs: int) -> None:
        raise NotImplementedError

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        network = cls(len(weights["means"]))
        network.load_state_dict(weights)
        return network

    def standardise(self, sample: Tensor) -> None:
        deviations, self.means = torch.std_mean(sample, 0)
        self.scales = torch.where(deviations > 1e-6, 1 / deviations, 0)  # an input that never varied is ignored

    @torch.no_grad()
    def apply_to(self, inputs: Tensor) -> Tensor:
        """On its own device, from and to the CPU."""
        return self(inputs.to(self.means.device)).cpu()


class Network(Standardised):
    def build(self, inputs: int) -> None:
        self.hidden, self.output = nn.Linear(inputs, _HIDDEN), nn.Linear(_HIDDEN, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    @classmethod
    def fit(cls, log_probabilities: Tensor, inputs: Tensor, right: Tensor, seed: int) -> Self:
        """By a softmax over each case's candidates. `right` marks its truths, of which every case has some."""
        network, generator = cls(inputs.shape[2], seed).to(inputs.device), torch.Generator().manual_seed(seed)
        network.standardise(inputs[log_probabilities.isfinite()])
        steps = max(_EPOCHS * len(inputs) // _BATCH, _FEWEST_STEPS)
        optimizer = DenseOptimizer(list(network.parameters()), "adam", inputs.device)
        order = torch.cat(
            [torch.randperm(len(inputs), generator=generator) for _ in range(1 + steps * _BATCH // len(inputs))]
        )
        rates = torch.linspace(_LEARNING_RATE, 0, steps + 1, device=inputs.device)[:-1]
        for cases, rate in zip(order.to(inputs.device).split(_BATCH), rates, strict=False):
            scores = (log_probabilities[cases] + network(inputs[cases])).log_softmax(1)
            optimizer.descend(-scores.where(right[cases], 0).sum() / right[cases].sum(), rate, _WEIGHT_DECAY)
        return network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden((inputs - self.means) * self.scales).relu())[..., 0]

    def main_causes(self, inputs: Tensor, features: Sequence[str], ignored: str = "") -> list[str]:
        """For each of one request's candidates, the feature that it would miss most, were that the candidates' mean."""
        names = [name for name in dict.fromkeys(features) if name != ignored]
        own = torch.tensor([[name == each for each in features] for name in names])[:, None]
        return [names[at] for at in self.apply_to(torch.where(own, inputs.mean(0), inputs)).argmin(0).tolist()]
