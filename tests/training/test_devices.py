"""What a CPU can show of the step that a GPU takes."""

from contextlib import nullcontext

import pytest
import torch

from distrec._kernels import jit
from distrec._models import devices
from distrec._training.layout import Replicated
from distrec._training.learner import Learner
from tests.training.steps import COUNTS, MODELS, moved, planned


@pytest.mark.parametrize("name", MODELS)
def test_no_step_reads_a_value_on_the_host(name, monkeypatch):
    """A meta tensor has a shape and no values, so whatever would make a GPU's host wait raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which knows no meta device
    on_cpu, steps = planned(name, "cpu")
    meta = torch.device("meta")
    learner = Learner(on_cpu.model, on_cpu.model.recipe(1000, len(COUNTS)), Replicated(meta))
    assert learner.take(moved(steps[0], meta)).is_meta


@pytest.mark.parametrize("name", ["atem", "atem-mix", "cbow"])
def test_plain_torch_learns_what_the_kernels_do_and_bf16_products_stay_close(name, monkeypatch):
    def losses():
        learner, steps = planned(name, "cpu")
        return [learner.take(step).item() for step in steps], learner.model.tables

    compiled, compiled_tables = losses()
    monkeypatch.setattr(jit, "AVAILABLE", False)
    plain, plain_tables = losses()
    assert plain == pytest.approx(compiled, rel=1e-5)
    torch.testing.assert_close(plain_tables, compiled_tables, rtol=1e-3, atol=1e-4)
    monkeypatch.setattr(devices, "has_fast_bf16", lambda device: True)
    reduced, reduced_tables = losses()
    assert reduced == pytest.approx(plain, rel=1e-3)
    assert not any(torch.equal(reduced_tables[each], table) for each, table in plain_tables.items())
