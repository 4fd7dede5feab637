"""What every model supplies, however it was fitted, to be saved, scored and explained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.ragged import Ints, Ragged
from distrec.models.queries import Queries

Tensors = dict[str, Tensor]
Space = Mapping[str, Any]  # for each setting, a list of choices or a range: `low`, `high` and perhaps `log`
T = TypeVar("T")


def log_range(low: float, high: float) -> Space:
    return {"low": low, "high": high, "log": True}


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in named.items()}


def without_prefix(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Only those that have it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


class Model(ABC):
    Settings: ClassVar[type[Any]]
    reads: ClassVar[str | None] = None  # BASKETS or HISTORIES, or None for whichever the log offers
    needs_users: ClassVar[bool] = False  # and so needs a log with users
    needs_vectors: ClassVar[bool] = False  # from a stage before training
    space: ClassVar[Space] = {}  # that `tune` searches

    settings: Any

    @classmethod
    @abstractmethod
    def from_weights(cls, settings: Any, weights: Tensors) -> Self: ...

    @abstractmethod
    def weights(self) -> Tensors: ...

    @abstractmethod
    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        """Why one context ranks `items`, as equally long columns.

        `position` indexes `items`, `because` holds codes from the context and `weight` their shares.
        """


class VectorModel(Model):
    """A model in the scoring form."""

    queries_are_items: ClassVar[bool] = False  # a query has a vector for each item of its context, keyed by that item

    def queries_on(self, device: torch.device) -> Callable[[Ragged], Queries]:
        """`queries`, made on that device where the model can. It is sent only the rows that they read."""
        return self.queries

    @abstractmethod
    def queries(self, contexts: Ragged) -> Queries:
        """One query for each context, which is a non-empty list of known items, oldest first."""

    @abstractmethod
    def item_vectors(self) -> Tensor:
        """[items, width]: the other side of the scoring form."""

    @abstractmethod
    def embeddings(self) -> Tensor:
        """[items, dim]: the vectors by which the model reads items."""

    def add_items(self, vectors: Tensor) -> None:
        """Append items that have nothing but unit vectors. Only a model that `needs_vectors` can."""
        raise NotImplementedError


def reasons(because: Ints, weights: NDArray[Any], **others: NDArray[Any]) -> dict[str, Any]:
    """The result of `explain`, from arrays that broadcast to [listed items, items in `because`]."""
    named = {"position": np.arange(len(weights))[:, None], "because": because, "weight": weights, **others}
    return {name: np.broadcast_to(values, weights.shape).ravel() for name, values in named.items()}


def reasons_from_contributions(because: Ints, contributions: NDArray[Any]) -> dict[str, Any]:
    """For a score that is a sum of parts. A weight is its part's share of their sizes."""
    sizes = np.abs(contributions)
    return reasons(because, sizes / np.maximum(sizes.sum(1, keepdims=True), 1e-30), contribution=contributions)
