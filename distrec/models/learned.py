"""What a model supplies to the shared training loop."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from distrec.data.ragged import Ints, Ragged
from distrec.models.base import Tensors, VectorModel
from distrec.models.batches import Batches, Rows
from distrec.models.noise import Noise
from distrec.models.queries import Queries

Optimizer = Literal["adagrad", "adam"]
TABLE_PREFIX = "tables."
_ITEMS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Hyperparameters:
    """How a model trains where the user has not said."""

    epochs: int
    final_epochs: int
    batch_size: int
    learning_rate: float
    optimizer: Optimizer
    validation_cases: int
    # The evaluated model runs every epoch with a rate that falls to zero. The final one follows the same schedule,
    # and is then so like it that one ranker suits both.
    fixed_schedule: bool = False


class Gradients(NamedTuple):
    loss: Tensor
    rows: Tensors  # by table
    dense: Tensor | None  # of all parameters, one after another


class LearnedModel(nn.Module, VectorModel):
    """Dense parameters are the module's own and are the same on every rank.

    Item tables, with a row an item, are plain tensors in `tables`. The loop looks rows up, hands them to
    `forward` and updates only those, so a step's cost does not depend on the size of the catalog.
    """

    stops_on: ClassVar[str] = "recall"
    content_gain: ClassVar[float] = 0.2  # scales the item encoder's maps, and so their steps
    usual_batch_size: ClassVar[int] = 2048
    steps_of_a_large_log: ClassVar[int] = 1000  # in an epoch, at the least, when the batch grows past the usual one

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.tables: Tensors = {}
        self.frozen: set[str] = set()  # the tables that do not train

    @classmethod
    def untrained(cls, settings: Any, counts: Ints, seed: int, vectors: Tensor | None = None) -> Self:
        """A new model of items with these counts. One seed gives the same weights on every rank."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = cls(settings)
            model.tables = model.new_tables(torch.from_numpy(counts), vectors)
        return model

    @classmethod
    def from_weights(cls, settings: Any, weights: Tensors) -> Self:
        with torch.random.fork_rng(devices=[]):
            model = cls(settings)
        tables = {name for name in weights if name.startswith(TABLE_PREFIX)}
        model.tables = {name.removeprefix(TABLE_PREFIX): weights[name] for name in tables}
        model.load_state_dict({name: value for name, value in weights.items() if name not in tables})
        return model.eval()

    def weights(self) -> Tensors:
        return self.state_dict() | {TABLE_PREFIX + name: table for name, table in self.tables.items()}

    def move_to(self, device: torch.device) -> Self:
        self.tables = {name: table.to(device) for name, table in self.tables.items()}
        return self.to(device)

    def queries_on(self, device: torch.device) -> Callable[[Ragged], Queries]:
        reader = self.from_weights(self.settings, self.weights()).to(device)
        return partial(
            reader.queries_from, lambda ids: {name: rows[ids].to(device) for name, rows in self.tables.items()}
        )

    def queries_from(self, fetch: Callable[[Tensor], Tensors], contexts: Ragged) -> Queries:
        """`queries`, where the tables lie elsewhere. `fetch` gives each one's rows for some items."""
        codes, places = np.unique(contexts.values, return_inverse=True)
        reader, ids = copy(self), torch.from_numpy(codes)
        reader.tables = fetch(ids)
        queries = reader.queries(contexts.with_values(places))
        return queries if queries.keys is None else replace(queries, keys=ids.to(queries.keys.device)[queries.keys])

    @property
    def device(self) -> torch.device:
        return next(iter(self.tables.values())).device

    @property
    def half_life(self) -> float | None:
        """For a model that weighs rows by their age: the share of the log over which a weight halves."""
        return None

    @classmethod
    def wants_second_stage(cls, settings: Any) -> bool:
        """Where the user has not said. A paper's own model is left as the paper has it."""
        return False

    @abstractmethod
    def new_tables(self, counts: Tensor, vectors: Tensor | None) -> Tensors: ...

    @classmethod
    def batch_size(cls, instances: int, steps: int = 200) -> int:
        """A small log gets so many `steps` an epoch. A large one gets up to 8 usual batches at once, to fill a GPU."""
        grown = min(instances // (cls.usual_batch_size * cls.steps_of_a_large_log), 8) * cls.usual_batch_size
        return max(min(instances // steps, cls.usual_batch_size), grown, 64)

    @classmethod
    @abstractmethod
    def hyperparameters(cls, instances: int, items: int) -> Hyperparameters:
        """Defaults for a train slice of so many instances and items."""

    @abstractmethod
    def batches(self, rows: Rows, count: int, size: int, generator: torch.Generator) -> Batches:
        """Exactly `count` batches, which have about `size` instances each."""

    @property
    def noise_items(self) -> int:
        """K: how many each block of a batch draws."""
        return self.settings.noise_items

    @abstractmethod
    def lookups(self, batch: Any, noise: Noise) -> Tensors:
        """For each table, the rows that `forward` needs, along the last axis. It is given many batches at once."""

    @abstractmethod
    def forward(self, batch: Any, noise: Noise, rows: Tensors, log_expected: Tensor) -> Tensor:
        """The loss, summed over the batch's instances. No shape may depend on a value, nor any value be read.

        `rows` answers `lookups`, with any row for PADDING. `log_expected` has log(K · Q) of every item.
        """

    def gradients(self, batch: Any, noise: Noise, rows: Tensors, log_expected: Tensor) -> Gradients:
        """Of `forward`. A model may have a faster way than autograd."""
        trained = {name: each.requires_grad_() for name, each in rows.items() if name not in self.frozen}
        loss = self(batch, noise, rows, log_expected)
        grads = torch.autograd.grad(loss, [*trained.values(), *self.parameters()], materialize_grads=True)
        dense = [grad.flatten() for grad in grads[len(trained) :]]
        return Gradients(loss.detach(), dict(zip(trained, grads, strict=False)), torch.cat(dense) if dense else None)

    @abstractmethod
    def scoring_side(self, rows: Tensors) -> Tensor:
        """From the same items' rows of each table to their item vectors."""

    def item_vectors(self) -> Tensor:
        """Made a block at a time, so that the only copy is the result."""
        items = len(next(iter(self.tables.values())))

        def side(block: slice) -> Tensor:
            return self.scoring_side({name: table[block] for name, table in self.tables.items()})

        vectors = (sample := side(slice(1))).new_empty(items, sample.shape[1])
        for first in range(0, items, _ITEMS_AT_ONCE):
            vectors[first : first + _ITEMS_AT_ONCE] = side(slice(first, first + _ITEMS_AT_ONCE))
        return vectors
