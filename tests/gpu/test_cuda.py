"""Needs a GPU, pytest, torch, numpy and pyarrow, and nothing else:

python -m pytest --noconftest tests/gpu
"""

import numpy as np
import pytest
import torch

from distrec.data.ragged import Ragged
from distrec.data.shards import Sequences, Windows
from distrec.models import precision as devices
from distrec.models.batches import Rows, entry
from distrec.models.mdn import model as mdn
from distrec.models.noise import NoiseSampler
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.retriever import Retriever
from distrec.retrieval.scan import scan
from distrec.retrieval.tiled_index import TiledIndex
from distrec.training.capacity import Capacities
from distrec.training.cuda_graph import GraphedSteps
from distrec.training.layout import Replicated
from tests.training.steps import COUNTS, CPU, MODELS, STEPS, new_step, planned

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")]
GPU = torch.device("cuda")


def losses(name, device):
    step, inputs = planned(name, device)
    return [step(entry(inputs, number)).item() for number in range(STEPS)]


@pytest.mark.parametrize("name", MODELS)
def test_steps_give_the_losses_that_a_cpu_does(name, monkeypatch):
    expected = losses(name, CPU)
    assert losses(name, GPU) == pytest.approx(expected, rel=0.03)
    for module in (devices, mdn):
        monkeypatch.setattr(module, "has_fast_bf16", lambda device: False)
    assert losses(name, GPU) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_gives_the_eager_losses_and_the_host_never_waits_for_it(name):
    (step, inputs), warnings = planned(name, GPU), []
    graph = GraphedSteps(step, STEPS, warnings.append)
    assert graph.ready_for(inputs), warnings
    torch.cuda.set_sync_debug_mode("error")
    try:
        total = graph(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert total.item() == pytest.approx(sum(losses(name, GPU)), rel=0.002)


@pytest.mark.parametrize("name", ["atem", "atem-mix", "cbow", "mdn"])
def test_batches_that_are_packed_on_the_gpu_hold_every_instance(name):
    step, generator = new_step(name, Replicated(GPU)), torch.Generator(GPU).manual_seed(0)
    rows = Ragged.from_lists([range(first, first + 5) for first in range(0, 300, 5)])
    sequences = Sequences.whole(rows, Windows(1, sliding=True) if name == "mdn" else None)
    batches = step.model.batches(Rows.on(GPU, sequences), 4, 75, generator)
    batch = step.inputs(batches, 0, torch.ones(4, device=GPU), generator, Capacities(GPU, steady=True)).batch
    targets = batch.futures if name == "mdn" else batch.items
    assert targets[targets >= 0].sort().values.tolist() == [item for item in range(300) if item % 5 or name != "mdn"]


def test_noise_is_drawn_on_the_device_by_its_distribution():
    drawn = NoiseSampler(torch.from_numpy(COUNTS).to(GPU), 1000).draw(10, 100, torch.Generator(GPU)).items
    assert drawn.is_cuda
    shares = drawn.flatten().bincount(minlength=len(COUNTS)).cpu().numpy() / drawn.numel()
    np.testing.assert_allclose(shares, COUNTS**0.75 / (COUNTS**0.75).sum(), atol=4e-4)


@pytest.mark.parametrize("name", ["atem", "atem-mix", "mdn"])
def test_the_scan_and_the_search_give_a_cpus_scores(name):
    model_class, settings = MODELS[name]
    vectors = torch.randn(300_000, settings.dim, generator=torch.Generator().manual_seed(0))
    model = model_class.untrained(settings, np.ones(len(vectors), np.int64), 0, vectors).eval()
    for table in model.tables.values():
        table.normal_()
    contexts = Ragged.from_lists([[299], [5, 298, 7], list(range(280, 300))])
    scores = model.queries(contexts).scores(model.item_vectors())
    scores[contexts.rows, contexts.values] = -torch.inf
    every_gpu = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    queries, items = model.queries_on(GPU)(contexts), ItemMatrix.on(every_gpu, model.item_vectors())
    for found in (scan(queries, items, 10, contexts), Retriever(items, TiledIndex(items)).top_k(queries, 10, contexts)):
        for each in (torch.from_numpy(found.scores), scores.gather(1, torch.from_numpy(found.items))):
            torch.testing.assert_close(each, scores.topk(10).values, rtol=1e-4, atol=1e-4)
