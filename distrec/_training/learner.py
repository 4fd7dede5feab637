"""A model with its optimizers: one step, and the state that a checkpoint holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distrec._models.base import Tensors
from distrec._models.learned import TABLE_PREFIX, LearnedModel, Recipe
from distrec._models.noise import Noise
from distrec._training.layout import Layout, Replicated, Route
from distrec._training.ranks import let_gloo_wait_its_turn, world_size
from distrec._training.tables import AdagradTable, AdamTable, Table

_DENSE_STATE, TABLE_STATE = "optimizer.dense.", "optimizer.tables."


@contextmanager
def _subnormals_as_zero() -> Iterator[None]:
    """A sharp softmax fills its gradient with numbers below 1e-38, on which Intel processors are many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@dataclass(frozen=True)
class Step:
    batch: Any
    noise: Noise
    routes: dict[str, Route]  # by table


class Learner:
    def __init__(self, model: LearnedModel, recipe: Recipe, layout: Layout | None = None) -> None:
        """Takes the model to the layout's device, and leaves it only this rank's rows."""
        let_gloo_wait_its_turn()
        self.layout = layout or Replicated(model.device)
        model.tables = {name: self.layout.share(whole).contiguous() for name, whole in model.tables.items()}
        self.model, self._rate = model.move_to(self.layout.device), recipe.learning_rate
        adam = recipe.optimizer == "adam"
        self._tables: dict[str, Table] = {
            name: (AdamTable if adam else AdagradTable)(weights)
            for name, weights in model.tables.items()
            if name not in model.frozen
        }
        dense = list(model.parameters())
        self._optimizer = (torch.optim.Adam if adam else torch.optim.Adagrad)([{"params": dense}])
        self._forward: nn.Module = DistributedDataParallel(model) if dense and world_size() > 1 else model

    def plan(self, coming: Sequence[tuple[Any, Noise]]) -> list[Step]:
        """Agree with the other ranks on the traffic of all these steps, so that no step has to."""
        if not coming:
            return []
        lookups = [self.model.lookups(batch, noise) for batch, noise in coming]
        routes: dict[int, Sequence[Route]] = {}  # tables that are asked for the very same ids share theirs
        for name, first_ids in lookups[0].items():
            if id(first_ids) not in routes:
                routes[id(first_ids)] = self.layout.routes([ids[name] for ids in lookups])
        return [
            Step(batch, noise, {name: routes[id(ids)][step] for name, ids in lookups[0].items()})
            for step, (batch, noise) in enumerate(coming)
        ]

    @_subnormals_as_zero()
    def take(self, step: Step, rate_factor: float = 1.0) -> Tensor:
        """Learn from one batch on each rank, and return this rank's summed loss."""
        rows = {
            name: route.fetch(self.model.tables[name]).requires_grad_(name in self._tables)
            for name, route in step.routes.items()
        }
        loss = self._forward(step.batch, step.noise, rows)
        loss.backward()
        rate = self._rate * rate_factor
        for name, table in self._tables.items():
            route = step.routes[name]
            table.apply(route.groups, route.deliver(_grad(rows[name])), rate)
        if world_size() > 1:
            for parameter in self.model.parameters():
                _grad(parameter).mul_(world_size())  # DDP averages, while tables sum
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.detach()

    def snapshot(self) -> Tensors:
        """A copy, on the CPU, of the weights and the optimizers' state. Rank 0's is whole in any layout."""
        dense = {
            f"{_DENSE_STATE}{index}.{name}": value
            for index, state in self._optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        by_item = {TABLE_PREFIX + name: table for name, table in self.model.tables.items()} | self._table_state()
        copies = {name: value.to("cpu", copy=True) for name, value in (self.model.state_dict() | dense).items()}
        return copies | {name: self.layout.whole(share) for name, share in by_item.items()}

    def restore(self, snapshot: Tensors, except_items: Tensor) -> None:
        """Continue from a snapshot. Frozen tables stay as they are, as do items that it lacks, which come last.

        Without a state for it, an optimizer starts afresh.
        """
        self.model.load_state_dict({name: snapshot[name] for name in self.model.state_dict()})
        trained = {TABLE_PREFIX + name: self.model.tables[name] for name in self._tables}
        places = self.layout.places(except_items)
        for name, rows in (trained | self._table_state()).items():
            if name in snapshot:
                excepted, stored = rows[places], self.layout.share(snapshot[name])
                rows[: len(stored)] = stored
                rows[places] = excepted
        dense: dict[int, Tensors] = defaultdict(dict)
        for name, value in snapshot.items():
            if name.startswith(_DENSE_STATE):
                index, key = name.removeprefix(_DENSE_STATE).split(".")
                dense[int(index)][key] = value.clone()
        if dense:
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dense})

    def _table_state(self) -> Tensors:
        return {
            f"{TABLE_STATE}{table_name}.{name}": value
            for table_name, table in self._tables.items()
            for name, value in table.state.items()
        }


def weights_in(snapshot: Tensors) -> Tensors:
    return {name: value for name, value in snapshot.items() if not name.startswith((_DENSE_STATE, TABLE_STATE))}


def optimizer_state_in(snapshot: Tensors) -> Tensors:
    return {name: value for name, value in snapshot.items() if name.startswith((_DENSE_STATE, TABLE_STATE))}


def _grad(leaf: Tensor) -> Tensor:
    assert leaf.grad is not None, "the loss must use every lookup and every parameter"
    return leaf.grad
