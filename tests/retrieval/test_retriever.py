import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distrec._errors import InputError
from distrec._queries import Queries
from distrec._ragged import Ragged
from distrec._retrieval.cell_index import CellIndex
from distrec._retrieval.cells import Cells
from distrec._retrieval.faiss_index import agrees_with_scan, flat_index
from distrec._retrieval.popular import Popular
from distrec._retrieval.retriever import Retriever


def problem(items, components, queries=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    vectors, directions, offsets = (
        torch.randn(shape, generator=generator)
        for shape in ((items, 8), (queries, components, 8), (queries, components))
    )
    return vectors, Queries(directions, offsets)


def brute_force(vectors, queries, k, exclude):
    terms = np.einsum("qmd,id->qmi", queries.vectors.double(), vectors.double()) + queries.offsets.numpy()[..., None]
    ranked = np.argsort(-np.logaddexp.reduce(terms, axis=1), axis=1).tolist()
    lists = [
        [item for item in row if item not in banned][:k] for row, banned in zip(ranked, map(set, exclude), strict=True)
    ]
    return [row + [-1] * (k - len(row)) for row in lists]


INDEXES = {"faiss": flat_index, "kernel": lambda vectors: CellIndex(Cells.single(vectors)), "scan": lambda _: None}


@pytest.mark.parametrize("index", INDEXES)
@given(st.sampled_from([3, 40, 700]), st.integers(1, 4), st.integers(1, 50), st.integers(0, 99))
def test_lists_equal_brute_force(index, items, components, k, seed):
    vectors, queries = problem(items, components, seed=seed)
    rng = np.random.default_rng(seed)
    exclude = [rng.choice(items, rng.integers(items + 1), replace=False).tolist() for _ in range(len(queries))]
    found = Retriever(vectors, INDEXES[index](vectors.numpy())).top_k(queries, k, Ragged.from_lists(exclude))
    assert found.items.tolist() == brute_force(vectors, queries, k, exclude)


@pytest.mark.parametrize(("owned", "way"), [(0, "proved"), (50, "proved"), (3000, "scanned")])
@pytest.mark.parametrize("components", [1, 3])
def test_a_user_who_owns_the_best_items_still_gets_the_exact_list(owned, way, components):
    vectors, queries = problem(40_000, components, queries=3)
    exclude = brute_force(vectors, queries, owned, [[]] * 3)
    retriever = Retriever(vectors, flat_index(vectors.numpy()))
    found = retriever.top_k(queries, 20, Ragged.from_lists(exclude))
    assert found.items.tolist() == brute_force(vectors, queries, 20, exclude)
    assert +retriever.tally == {way: 3}


def test_an_item_that_is_near_the_top_of_no_component_is_still_found():
    spread = torch.linspace(0, 0.1, 100)[:, None]
    specialists = torch.cat([torch.tensor([[1.0, -9]]) + spread, torch.tensor([[-9.0, 1]]) + spread])
    vectors = torch.cat([specialists, torch.tensor([[0.9, 0.9]]), -torch.ones(1000, 2)])
    retriever = Retriever(vectors, flat_index(vectors.numpy()))
    assert retriever.top_k(Queries(torch.eye(2)[None], torch.zeros(1, 2)), 1, Ragged.empty(1)).items.tolist() == [[200]]
    assert +retriever.tally == {"proved": 1}


@pytest.mark.parametrize("index", INDEXES)
def test_nan_scores_are_an_error(index):
    vectors, queries = problem(100, 1)
    queries.vectors[3] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        Retriever(vectors, INDEXES[index](vectors.numpy())).top_k(queries, 5, Ragged.empty(len(queries)))


def test_the_start_up_check_tells_a_sound_index_from_a_wrong_one():
    vectors = problem(3000, 1)[0].numpy()
    cells = Cells.of(vectors)
    assert agrees_with_scan(flat_index(vectors), vectors)
    assert not agrees_with_scan(flat_index(vectors[::-1].copy()), vectors)  # right scores for the wrong items
    assert not agrees_with_scan(CellIndex(cells, probes=1), cells.vectors)


def test_popular_lists_skip_excluded_items_and_may_run_out():
    found = Popular(np.array([1, 5, 3, 1])).top_k(3, Ragged.from_lists([[], [1, 1], [0, 1, 2]]))
    assert found.items.tolist() == [[1, 2, 0], [2, 0, 3], [3, -1, -1]]
    assert found.scores[0] == pytest.approx([0.5, 0.3, 0.1])
