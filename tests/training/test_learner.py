import numpy as np
import pytest
import torch

from distrec._kernels import jit
from distrec._models.atem import Atem
from distrec._models.baskets import Baskets
from distrec._models.learned import Recipe
from distrec._models.noise import NoiseSampler
from distrec._ragged import Ragged
from distrec._training.groups import UNUSED, grouped
from distrec._training.layout import Replicated
from distrec._training.learner import Learner
from distrec._training.sharded import Sharded
from distrec._training.tables import AdamTable
from tests.models.equations import atem_weights, nce_objective
from tests.training.spawn import on_ranks

COUNTS = np.arange(1, 201)
RATE = 0.3
# For each step, each rank's batch. Items repeat within and across ranks, and one batch is empty.
STEPS = [
    ([[0, 1, 2], [1, 3]], [[2, 1], [4, 5, 6, 0]]),
    ([[0, 4, 7]], []),
    ([[5, 1], [2, 3, 4]], [[0, 1, 2, 3]]),
]


def new_model():
    return Atem.untrained(Atem.Settings(dim=4, noise_items=3, noise_sharing=4), COUNTS, seed=0)


def noise_for(step, rank):
    return NoiseSampler(torch.from_numpy(COUNTS), (2, 3), seed=10 * step + rank).draw()


def train_one_rank(rank, layout, compiled):
    jit.AVAILABLE = compiled
    learner = Learner(new_model(), Recipe(1, 1, 8, RATE, "adagrad", 1), layout(torch.device("cpu")))
    batches = [Baskets.on(torch.device("cpu"), Ragged.from_lists(by_rank[rank])) for by_rank in STEPS]
    steps = [(batch, noise_for(step, rank)) for step, batch in enumerate(batches)]
    for step in learner.plan(steps):
        learner.take(step)
    return learner.snapshot(), len(learner.model.tables["input"])


def train_in_every_way(rank):
    return [train_one_rank(rank, layout, compiled) for layout in (Replicated, Sharded) for compiled in (True, False)]


def train_one_process_on_both_batches():
    """Dense gradients of the plain equations, and Adagrad written out."""
    weights = {name: value.double().requires_grad_() for name, value in new_model().weights().items()}
    inputs, outputs, attention = weights["tables.input"], weights["tables.output"], weights["attention"]
    squares = {"tables.input": 0.1, "tables.output": 0.1, "attention": 0}
    q = torch.from_numpy(COUNTS**0.75 / (COUNTS**0.75).sum())
    for step, batches in enumerate(STEPS):
        loss = sum(
            nce_objective(
                batch, inputs, outputs, lambda rows, t: atem_weights(rows, attention, t), noise_for(step, rank).items, q
            )
            for rank, batch in enumerate(batches)
        )
        for (name, value), grad in zip(weights.items(), torch.autograd.grad(loss, list(weights.values())), strict=True):
            squares[name] += grad.square().mean(1, keepdim=True) if grad.ndim == 2 else grad.square()
            value.data -= RATE * grad / (squares[name].sqrt() + 1e-10)
    return weights


def test_two_ranks_end_identical_and_equal_one_process_given_both_batches(tmp_path):
    results = on_ranks(2, tmp_path, train_in_every_way)
    assert [[rows for _, rows in each] for each in results] == [[200, 200, 100, 100]] * 2
    first, second = ([snapshot for snapshot, _ in each] for each in results)
    torch.testing.assert_close(first[:2], second[:2], rtol=0, atol=0)  # the replicas
    for name, expected in train_one_process_on_both_batches().items():
        for snapshot in first:
            assert not torch.equal(snapshot[name], new_model().weights()[name])
            torch.testing.assert_close(snapshot[name].double(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_a_step_changes_only_the_rows_that_it_touched(optimizer):
    model = new_model()
    model.tables["input"] = model.tables["input"].T.contiguous().T  # stored by column, as a frame's numbers are
    learner = Learner(model, Recipe(1, 1, 8, RATE, optimizer, 1))
    learner.model.tables["output"].normal_()
    for step, basket in enumerate([[0, 1, 2], [5, 6]]):
        before, noise = learner.snapshot(), noise_for(step, 0)
        learner.take(*learner.plan([(Baskets.on(torch.device("cpu"), Ragged.from_lists([basket])), noise)]))
        for table, touched in (("input", basket), ("output", basket + noise.items.flatten().tolist())):
            changed = (learner.model.tables[table] != before[f"tables.{table}"]).any(1).nonzero()[:, 0]
            assert set(changed.tolist()) == set(touched)


def test_lazy_adam_is_torchs_adam_on_each_row_by_itself(either_step):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(3, 4, generator=generator)
    rows = [row.clone().requires_grad_() for row in weights]
    table, adam = AdamTable(weights), torch.optim.Adam(rows, lr=0.1)
    for ids in ([0, 1], [1, 1, 2], [0], [2, 1]):
        grads = torch.randn(len(ids), 4, generator=generator)
        adam.zero_grad()
        sum(rows[row] @ grad for row, grad in zip(ids, grads, strict=True)).backward()
        adam.step()
        table.apply(*grouped([torch.tensor(ids)]), grads, 0.1)
    torch.testing.assert_close(weights, torch.stack(rows))


@pytest.mark.parametrize("catalog", [7, 2**31 - 1])
def test_groups_sum_each_steps_rows_by_id(catalog):
    rng = np.random.default_rng(0)
    steps = [rng.choice([UNUSED, 0, 3, catalog - 1], size) for size in (9, 0, 1, 30, 0)]
    for ids, groups in zip(steps, grouped([torch.from_numpy(ids) for ids in steps]), strict=True):
        rows = torch.randn(len(ids), 2)
        assert groups.ids.tolist() == sorted(set(ids) - {UNUSED})
        for each, total in zip(groups.ids.tolist(), groups.sums(rows), strict=True):
            torch.testing.assert_close(total, rows[ids == each].sum(0))
