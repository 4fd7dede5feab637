"""What FPMC, PRME and GRU4Rec share: they read items in order, and learn to rank the next one above noise items.

A basket is read in its stored order, like a history.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from distrec._models.base import Tensors, reasons_from_contributions
from distrec._models.learned import LearnedModel, Recipe
from distrec._models.mdn.windows import Batch, Pasts, shuffled_batches
from distrec._models.noise import Noise, in_blocks
from distrec._queries import Queries
from distrec._ragged import Ints, Ragged
from distrec._schema import setting
from distrec._shards import Sequences, Windows

INPUT, OUTPUT = "input", "output"  # a model with no output table scores the rows that it reads


@dataclass(frozen=True)
class NextItemSettings:
    window: int = setting(20, "How many of a context's latest items the model reads.", ge=1, le=1000)
    noise_items: int = setting(64, "Noise items that each instance is told apart from.", ge=1, le=4096)
    noise_sharing: int = setting(128, "Instances that share one draw of noise items.", ge=1)


@dataclass(frozen=True)
class Contest:
    """Each instance's target against its K noise items."""

    true: Tensor  # [instances, 1]: the target's score
    false: Tensor  # [instances, K]: the noise items' scores
    rivals: Tensor  # [instances, K]: false where a noise item is the target
    true_log_expected: Tensor  # [instances, 1]: log(K · Q)
    false_log_expected: Tensor  # [instances, K]
    catalog: int

    def uniform_bpr(self) -> Tensor:
        """[instances]: the mean of -log sigmoid(true - false) over the catalog, estimated without bias.

        BPR draws its rival uniformly. Unless weighed by 1 / Q, ours would teach a model to discount popularity.
        """
        weights = (-self.false_log_expected).exp() * self.rivals / self.catalog
        return torch.linalg.vecdot(weights, softplus(self.false - self.true))


class NextItemModel(LearnedModel):
    settings: NextItemSettings

    @abstractmethod
    def encode(self, read: Tensor, pasts: Pasts) -> Tensor:
        """The input table's rows, [events, columns] -> [instances, width]: each instance's one query."""

    @abstractmethod
    def losses(self, contest: Contest) -> Tensor:
        """[instances]."""

    def scoring_side(self, rows: Tensor) -> Tensor:
        """A table's rows, [items, columns] -> [items, width]."""
        return rows

    @property
    def ridge(self) -> float:
        return 0.0

    @classmethod
    def recipe(cls, instances: int, items: int) -> Recipe:
        batch_size = min(max(instances // 200, 64), 2048)
        return Recipe(20, 2, batch_size, learning_rate=0.01, optimizer="adam", validation_cases=5000)

    def batches(self, sequences: Sequences, steps: int, rng: np.random.Generator) -> Iterator[Batch]:
        each_next_item = replace(sequences, windows=Windows(future=1, sliding=True))
        return shuffled_batches(each_next_item, self.settings.window, True, steps, rng, self.device)

    def noise_shape(self, batch_size: int) -> tuple[int, int]:
        return math.ceil(batch_size / self.settings.noise_sharing), self.settings.noise_items

    def lookups(self, batch: Batch, noise: Noise) -> Tensors:
        read, scored = batch.pasts.items, torch.cat([batch.futures.flatten(), noise.items.flatten()])
        return {INPUT: read, OUTPUT: scored} if OUTPUT in self.tables else {INPUT: torch.cat([read, scored])}

    def forward(self, batch: Batch, noise: Noise, rows: Tensors) -> Tensor:
        count, (blocks, _) = len(batch.futures), noise.items.shape
        sizes = [len(batch.pasts.items), count + noise.items.numel()]
        read, scored = (rows[INPUT], rows[OUTPUT]) if OUTPUT in rows else rows[INPUT].split(sizes)
        queries = self.encode(read, batch.pasts)
        targets, others = self.scoring_side(scored).split([count, noise.items.numel()])
        blocked = in_blocks(queries, blocks)
        drawn = noise.items.repeat_interleave(blocked.shape[1], 0)[:count]
        contest = Contest(
            true=torch.linalg.vecdot(queries, targets)[:, None],
            false=(blocked @ others.unflatten(0, noise.items.shape).mT).flatten(0, 1)[:count],
            rivals=drawn != batch.futures,
            true_log_expected=noise.log_expected[batch.futures],
            false_log_expected=noise.log_expected[drawn],
            catalog=len(noise.log_expected),
        )
        losses = self.losses(contest)
        if self.ridge:
            # As in BPR's own updates, a row shrinks each time that an instance uses it, and the rival is uniform.
            shares = (-noise.log_expected[noise.items]).exp() / contest.catalog
            squares = scored.square().sum(1)
            rival = torch.linalg.vecdot(shares, squares[count:].view_as(shares)).repeat_interleave(blocked.shape[1])
            newest = batch.pasts.last(read.square().sum(1))
            losses = losses + self.ridge * (newest + squares[:count] + rival[:count])
        return losses @ batch.weights[:, 0]

    @torch.no_grad()
    def queries(self, contexts: Ragged) -> Queries:
        pasts = Pasts.whole(self.device, contexts.last(self.settings.window))
        return Queries.single(self.encode(self.tables[INPUT][pasts.items], pasts))

    def embeddings(self) -> Tensor:
        return self.tables[INPUT]

    def item_vectors(self) -> Tensor:
        return self.scoring_side(self._scored_table)

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        """An event's part is its row times the score's gradient there: exact, unless the query is a GRU's state."""
        pasts = Pasts.whole(self.device, Ragged.from_lengths(context, [len(context)]).last(self.settings.window))
        read = self.tables[INPUT][pasts.items]
        with torch.enable_grad():
            scores = self.scoring_side(self._scored_table[items]) @ self.encode(read.requires_grad_(), pasts)[0]
            parts = torch.empty(len(items), len(read))
            for place, score in enumerate(scores):
                (gradient,) = torch.autograd.grad(score, read, retain_graph=True)
                parts[place] = torch.linalg.vecdot(gradient, read.detach())
        return reasons_from_contributions(pasts.items.numpy(), parts.numpy())

    @property
    def _scored_table(self) -> Tensor:
        return self.tables.get(OUTPUT, self.tables[INPUT])


def mean_and_last(read: Tensor, pasts: Pasts) -> tuple[Tensor, Tensor]:
    """[events, 2 · dim] -> twice [instances, dim]: the first half's mean over a past, and its newest second half."""
    personal, sequential = read.chunk(2, 1)
    return pasts.sums(personal) / pasts.length[:, None], pasts.last(sequential)
