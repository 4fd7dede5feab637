"""A model with its optimizers: the train step, and the state that a checkpoint holds.

A step is made of micro-batches. On a CPU each has a thread. On several GPUs, one is computed while the rows of
another are exchanged. Dense gradients are summed over the ranks as in DDP, but not by torch's wrapper, whose hooks
serve neither threads nor a graph that is captured at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from distrec.data.ragged import Ints
from distrec.models import item_encoder
from distrec.models.base import Tensors
from distrec.models.batches import Batches, Capacity, entry, map_tensors
from distrec.models.item_encoder import ItemEncoder
from distrec.models.learned import TABLE_PREFIX, Gradients, LearnedModel, Optimizer
from distrec.models.noise import Noise, NoiseSampler
from distrec.models.optimizers import DenseOptimizer
from distrec.runtime.process_group import Pending, all_reduce, let_gloo_wait_its_turn
from distrec.runtime.threads import Map
from distrec.training.layout import Layout, Route
from distrec.training.tables import AdagradTable, AdamTable, Table

_DENSE_STATE, TABLE_STATE = "optimizer.dense.", "optimizer.tables."
_CONTENT = "content of "


@dataclass(frozen=True)
class StepInputs:
    """All that differs from one step to the next. Those of many steps have a leading axis more."""

    batch: Any  # with a leading axis of micro-batches
    noise: Noise  # likewise
    routes: dict[str, Route]  # by table
    rate: Tensor


class TrainStep:
    def __init__(
        self,
        model: LearnedModel,
        counts: Ints,
        optimizer: Optimizer,
        layout: Layout,
        parts: int = 1,
        encoder: ItemEncoder | None = None,
        content: Tensor | None = None,
    ) -> None:
        """Takes the model to the layout's device, and leaves it only this rank's rows. `parts` are micro-batches.

        An `encoder` comes with every item's `content`.
        """
        let_gloo_wait_its_turn()
        model.tables = {name: layout.share(whole).contiguous() for name, whole in model.tables.items()}
        self.model, self.layout, self.parts = model.move_to(layout.device), layout, parts
        self.tables: dict[str, Table] = {
            name: (AdamTable if optimizer == "adam" else AdagradTable)(weights)
            for name, weights in model.tables.items()
            if name not in model.frozen
        }
        self._encoder = (encoder or ItemEncoder({}, 0)).to(layout.device)
        self._content = (
            layout.share(content).contiguous().to(layout.device) if encoder and content is not None else torch.empty(0)
        )
        self._dense = DenseOptimizer([*model.parameters(), *self._encoder.parameters()], optimizer, layout.device)
        self._sampler = NoiseSampler(torch.from_numpy(counts).to(layout.device), model.noise_items)

    def inputs(
        self, batches: Batches, first: int, rates: Tensor, generator: torch.Generator, capacity: Capacity
    ) -> StepInputs:
        """For a step at each of the learning `rates`, from the `first` on. Ranks agree here on all their traffic."""
        batch = batches.pack(first * self.parts, (first + len(rates)) * self.parts, capacity)
        noise = self._sampler.draw(len(rates) * self.parts, batch.blocks, generator)
        batch, noise = (map_tensors(lambda each: each.unflatten(0, (-1, self.parts)), both) for both in (batch, noise))
        lookups = self.model.lookups(batch, noise)
        routes: dict[int, Route] = {}  # tables that are asked for the very same ids share theirs
        for name, ids in lookups.items():
            if id(ids) not in routes:
                routes[id(ids)] = self.layout.routes(ids, capacity, name)
        return StepInputs(batch, noise, {name: routes[id(ids)] for name, ids in lookups.items()}, rates)

    def __call__(self, step: StepInputs, map_: Map = map) -> Tensor:
        """Learn from one step's inputs on each rank, and return this rank's summed loss."""
        parts = range(self.parts)
        fetched = [
            {name: way.fetch(self.model.tables[name], part) for name, way in step.routes.items()}
            | {_CONTENT + name: step.routes[name].fetch(self._content, part) for name in self._encoder.maps}
            for part in parts
        ]
        found: list[Gradients] = []
        delivered: dict[str, list[Pending]] = {name: [] for name in self.tables}
        for part, gradients in enumerate(map_(lambda part: self._gradients(step, part, fetched[part]), parts)):
            found.append(gradients)
            for name, grad in gradients.rows.items():
                delivered[name].append(step.routes[name].deliver(grad, part))
        dense = [each.dense for each in found if each.dense is not None]
        dense_grad = all_reduce(_summed(dense)) if dense else None
        arrived = {name: tuple(wait() for wait in each) for name, each in delivered.items()}

        def update(part: int) -> None:
            with _subnormals_as_zero():
                for name, table in self.tables.items():
                    table.apply(step.routes[name].groups, arrived[name], step.rate, part, self.parts)

        updates = map_(update, parts)
        if dense_grad:
            self._dense.apply(dense_grad(), step.rate)
        list(updates)
        return _summed([each.loss for each in found])

    def _gradients(self, step: StepInputs, part: int, fetched: dict[str, Pending]) -> Gradients:
        batch, noise, rows = (
            entry(step.batch, part),
            entry(step.noise, part),
            {name: wait() for name, wait in fetched.items()},
        )
        content = {name: rows.pop(_CONTENT + name) for name in self._encoder.maps}
        ids = self.model.lookups(batch, noise) if content else {}
        with _subnormals_as_zero():
            kept = {
                name: self._encoder.encode_(name, rows[name], content[name], ids[name], noise.seed) for name in content
            }
            found = self.model.gradients(batch, noise, rows, self._sampler.log_expected)
            of_maps = [self._encoder.backward_(name, found.rows[name], content[name], kept[name]) for name in content]
        return (
            found._replace(dense=torch.cat(([] if found.dense is None else [found.dense]) + of_maps))
            if of_maps
            else found
        )

    def encoded_model(self) -> LearnedModel:
        """With whole item vectors in its tables."""
        model = copy(self.model)
        model.tables = self._encoder.summed(self.model.tables, self._content)
        return model

    def dense_state(self) -> Tensors:
        """The dense weights and their optimizer's state themselves, by their names in a snapshot."""
        own = len(list(self.model.parameters()))  # a warm start carries over only those, as content is made anew

        def named(name: str) -> str:
            return (_DENSE_STATE if int(name.partition(".")[0]) < own else f"{item_encoder.PREFIX}optimizer.") + name

        return (
            self.model.state_dict()
            | self._encoder.weights()
            | {named(key): each for key, each in self._dense.state.items()}
        )

    def table_state(self, table: str) -> Tensors:
        """Likewise for this rank's rows of a table."""
        state = self.tables[table].state if table in self.tables else {}
        own = {TABLE_PREFIX + table: self.model.tables[table]}
        return own | {f"{TABLE_STATE}{table}.{name}": value for name, value in state.items()}

    def snapshot(self) -> Tensors:
        """A copy, on the CPU, of the weights and the optimizers' state. Rank 0's is whole in any layout."""
        copies = {name: value.to("cpu", copy=True) for name, value in self.dense_state().items()}
        for table in self.model.tables:
            copies |= {name: self.layout.whole(share) for name, share in self.table_state(table).items()}
        return copies

    def restore(self, snapshot: Tensors, except_items: Tensor) -> None:
        """Continue from a snapshot. Frozen tables stay as they are, as do items that it lacks, which come last.

        Without a state for it, an optimizer starts afresh.
        """
        for name, value in self.dense_state().items():
            value.copy_(snapshot.get(name, value))
        places = self.layout.places(except_items)
        for name, rows in (each for table in self.tables for each in self.table_state(table).items()):
            if name in snapshot:
                excepted, stored = rows[places], self.layout.share(snapshot[name])
                rows[: len(stored)] = stored
                rows[places] = excepted


def weights_in(snapshot: Tensors) -> Tensors:
    """The model's own."""
    others = _DENSE_STATE, TABLE_STATE, item_encoder.PREFIX
    return {name: value for name, value in snapshot.items() if not name.startswith(others)}


def optimizer_state_in(snapshot: Tensors) -> Tensors:
    return {name: value for name, value in snapshot.items() if name.startswith((_DENSE_STATE, TABLE_STATE))}


def settled(snapshot: Tensors) -> Tensors:
    """Adagrad then takes a fifth of its steps for what has been learned, and whole ones for a new item.

    Whole steps for all would bring back the noise that a falling rate has averaged out.
    """
    return {name: 25 * each if name.endswith((".squares", ".sum")) else each for name, each in snapshot.items()}


def _summed(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.stack(parts).sum(0)


@contextmanager
def _subnormals_as_zero() -> Iterator[None]:
    """A sharp softmax fills its gradient with numbers below 1e-38, on which Intel processors are many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
