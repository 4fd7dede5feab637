"""Needs a GPU, pytest, torch, numpy and pyarrow, and nothing else:

python -m pytest --noconftest tests/gpu
"""

import numpy as np
import pytest
import torch

from distrec._models import devices
from distrec._models.mdn import model as mdn
from distrec._models.noise import NoiseSampler
from distrec._ragged import Ragged
from distrec._retrieval.scan import scan
from tests.training.steps import COUNTS, MODELS, planned

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")]
GPU = "cuda"


def losses(name, device):
    learner, steps = planned(name, device)
    return [learner.take(step).item() for step in steps]


@pytest.mark.parametrize("name", MODELS)
def test_steps_give_the_losses_that_a_cpu_does(name, monkeypatch):
    expected = losses(name, "cpu")
    assert losses(name, GPU) == pytest.approx(expected, rel=0.03)
    for module in (devices, mdn):
        monkeypatch.setattr(module, "has_fast_bf16", lambda device: False)
    assert losses(name, GPU) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("name", MODELS)
def test_the_host_never_waits_in_a_step(name):
    learner, (first, *steps) = planned(name, GPU)
    learner.take(first)  # makes the optimizer's state
    torch.cuda.set_sync_debug_mode("error")
    try:
        total = sum(learner.take(step) for step in steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert total.isfinite()


def test_noise_is_drawn_on_the_device_by_its_distribution():
    drawn = NoiseSampler(torch.from_numpy(COUNTS).to(GPU), (1000, 1000)).draw().items
    assert drawn.device.type == GPU
    shares = drawn.flatten().bincount(minlength=len(COUNTS)).cpu().numpy() / drawn.numel()
    np.testing.assert_allclose(shares, COUNTS**0.75 / (COUNTS**0.75).sum(), atol=4e-4)


@pytest.mark.parametrize("name", ["atem", "atem-mix", "mdn"])
def test_the_scan_finds_the_best_unseen_items(name):
    learner, steps = planned(name, GPU)
    learner.take(steps[0])
    model, contexts = learner.model.eval(), Ragged.from_lists([[299], [5, 298, 7], list(range(280, 300))])
    queries, vectors = model.queries(contexts), model.item_vectors()
    scores = queries.to(torch.device("cpu")).scores(vectors.cpu())
    scores[contexts.rows, contexts.values] = -torch.inf
    found = scan(queries, vectors, 10, contexts)
    for each in (torch.from_numpy(found.scores), scores.gather(1, torch.from_numpy(found.items))):
        torch.testing.assert_close(each, scores.topk(10).values, rtol=1e-3, atol=1e-3)
