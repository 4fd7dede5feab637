"""The searches that GPUs run, with CPUs standing in as the devices."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.data.vocabulary import Vocabulary
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import Eligible
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval import faiss_index, tiled_index
from distrec.retrieval.faiss_index import CpuIndex, GpuIvfIndex
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.scan import top_k
from distrec.retrieval.tiled_index import TiledIndex
from distrec.training.layout import Replicated
from tests.training.steps import COUNTS, CPU, new_step


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.sampled_from([1, 7, 256, 1000, 4096]), st.integers(1, 70))
def test_selecting_by_group_maxima_equals_a_sort(width, k):
    scores = normal(5, width, seed=k).round(decimals=1)
    values, columns = top_k(scores, k)
    assert torch.equal(values.sort(descending=True).values, scores.sort(descending=True).values[:, :k])
    assert torch.equal(scores.gather(1, columns), values)
    assert all(len(set(row)) == len(row) for row in columns.tolist())


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1), (300, 1), (0, 10**5), (0, 10**-7)], ids=["usual", "crowded", "overflow", "underflow"]
)
def test_half_precision_never_costs_the_exact_result(devices, offset, scale, monkeypatch):
    monkeypatch.setattr(tiled_index, "_TILE", 1024)
    vectors, asked = normal(5003, 9) * scale, normal(40, 9, seed=1)
    vectors[:, -1] += offset
    asked[:, -1] = 1
    scores, rows = TiledIndex(ItemMatrix.on([CPU] * devices, vectors * (0.01 if offset else 1) + offset)).search(
        asked, 10
    )
    products = asked.double() @ (vectors * (0.01 if offset else 1) + offset).double().T
    for found in (scores.double(), products.gather(1, rows)):
        torch.testing.assert_close(found, products.topk(10).values, rtol=2e-6, atol=1e-3 if offset else 0)


def test_usual_vectors_need_no_second_search(monkeypatch):
    kinds, search = [], tiled_index._largest_products
    monkeypatch.setattr(tiled_index, "_largest_products", lambda *given: kinds.append(given[-1]) or search(*given))
    TiledIndex(ItemMatrix([normal(5000, 64)])).search(normal(100, 64, seed=1), 20)
    assert kinds == [torch.float16]


def test_faisss_index_probes_the_stored_cells():
    ivf, asked = IvfLists.of(normal(5000, 8).numpy()), normal(50, 8, seed=1)
    one, two = (
        GpuIvfIndex(ItemMatrix.on([CPU] * count, torch.from_numpy(ivf.vectors)), ivf.centres, ivf.offsets)
        for count in (1, 2)
    )
    probed, exact = (CpuIndex(ivf).search(asked, 10, probes)[0] for probes in (2, None))
    assert not torch.allclose(probed, exact, atol=0.01)
    torch.testing.assert_close(one.search(asked, 10, 2)[0], probed, rtol=0, atol=0.01)
    torch.testing.assert_close(two.search(asked, 10, len(ivf))[0], exact, rtol=0, atol=0.01)
    torch.testing.assert_close(two.search(asked, 10)[0], exact)


def bundle_of(name):
    model = new_step(name, Replicated(CPU)).model.eval()
    for table in model.tables.values():
        table.copy_(normal(*table.shape))
    return Bundle(name, model, Vocabulary(pl.Series(np.arange(len(COUNTS))), COUNTS)).indexed()


@pytest.mark.parametrize("name", ["atem", "atem-mix", "mdn"])
@pytest.mark.parametrize("devices", [1, 2])
def test_filtered_lists_are_a_cpus_from_one_copy_of_the_eligible_vectors(name, devices):
    bundle, eligible = bundle_of(name), Eligible(np.arange(0, len(COUNTS), 2))
    contexts = Ragged.from_lists([[299], [4, 298, 7], list(range(200, 240))])
    ranker = Pipeline(bundle, eligible, gpus=[CPU] * devices)
    found, expected = (each.top_k(QueryBatch.of(contexts), 10)[0] for each in (ranker, Pipeline(bundle, eligible)))
    assert found.items.tolist() == expected.items.tolist()
    assert [len(shard) for shard in ranker.indexes.vectors().retriever.items.shards] == [150 // devices] * devices
    assert ranker.variant(ranker.bundle, novelty=0.3).indexes.vectors() is ranker.indexes.vectors()


def test_an_index_that_errs_on_the_gpu_is_given_up_with_a_warning(monkeypatch):
    def other_items(device, index):
        wrong = faiss_index.faiss.IndexFlatIP(index.d)
        wrong.add(normal(index.ntotal, index.d).numpy())
        return wrong

    monkeypatch.setattr(faiss_index, "_copy_to", other_items)
    first = Pipeline(bundle_of("atem-mix"), index="ann", gpus=[CPU]).indexes.vectors()
    assert isinstance(first.retriever.index, TiledIndex)
    assert "differ from those on the CPU" in first.warnings[0]
