"""A learner that takes its steps as the training loop has it do, with nothing else around them."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from distrec._models.learned import LearnedModel
from distrec._models.noise import NoiseSampler
from distrec._ragged import Ints
from distrec._shards import Sequences
from distrec._training.layout import Layout
from distrec._training.learner import Learner
from distrec._training.loop import STEPS_AT_ONCE

LARGE_LOG = 10**8  # instances, for which a model chooses its largest batch


class Stepper:
    def __init__(
        self, model: LearnedModel, counts: Ints, layout: Layout | None = None, seed: int = 0, **recipe: Any
    ) -> None:
        self.recipe = replace(model.recipe(LARGE_LOG, len(counts)), **recipe)
        self.learner, self._rng = Learner(model, self.recipe, layout), np.random.default_rng(seed)
        on_device = torch.from_numpy(counts).to(model.device)
        self._sampler = NoiseSampler(on_device, model.noise_shape(self.recipe.batch_size), seed)

    def run(self, rows: Sequences, steps: int | None = None, rates: tuple[float, float] = (1, 1)) -> None:
        """One pass, which includes making the batches. The rate's factor runs from and to `rates`."""
        steps = steps or -(-len(rows.instances().values) // self.recipe.batch_size)
        drawn = ((batch, self._sampler.draw()) for batch in self.learner.model.batches(rows, steps, self._rng))
        factors = iter(np.linspace(*rates, steps, endpoint=False).tolist())
        while coming := list(islice(drawn, STEPS_AT_ONCE)):
            for step in self.learner.plan(coming):
                self.learner.take(step, next(factors))
