import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distrec.data.ragged import Ragged
from distrec.models.queries import Queries
from distrec.retrieval.candidates import Search
from distrec.retrieval.faiss_index import CpuIndex
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.popular import Popular
from distrec.retrieval.retriever import Retriever
from distrec.retrieval.tiled_index import TiledIndex
from distrec.runtime import jit
from distrec.runtime.errors import InputError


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


INDEXES = {
    "faiss": lambda items: CpuIndex(IvfLists.single(items.shards[0].numpy())),
    "two GPUs": TiledIndex,
}


def retriever_of(vectors, index="faiss", keys=0):
    items = ItemMatrix.on([torch.device("cpu")] * (1 + (index == "two GPUs")), vectors)
    return Retriever(items, INDEXES[index](items), keys=keys)


def keyed(vectors, contexts):
    """Queries whose vectors are those of some items."""
    items = torch.from_numpy(Ragged.from_lists(contexts).padded(-1))
    keys = items.where(items >= 0, items[:, :1])
    return Queries(
        2 * vectors, torch.where(items >= 0, -0.1 * (keys % 5), -torch.inf), keys, torch.arange(len(vectors))
    )


@pytest.mark.parametrize("index", INDEXES)
@given(
    st.sampled_from([3, 40, 700, 30_000]),
    st.integers(1, 4),
    st.integers(1, 50),
    st.integers(0, 99),
    st.booleans(),
    st.booleans(),
)
def test_lists_equal_brute_force(index, items, components, k, seed, shares_vectors, compiled):
    vectors, queries = problem(items, components, seed=seed)
    rng = np.random.default_rng(seed)
    if shares_vectors:
        queries = keyed(vectors, [rng.choice(min(items, 20), rng.integers(1, 4), replace=False) for _ in range(12)])
    exclude = [
        rng.choice(items, rng.integers(min(items, 700) + 1), replace=False).tolist() for _ in range(len(queries))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "AVAILABLE", compiled)
        found = retriever_of(vectors, index, keys=10).top_k(queries, k, Ragged.from_lists(exclude))
    assert found.items.tolist() == brute_force(vectors, queries, k, exclude)


@pytest.mark.parametrize(("owned", "way"), [(0, Search.PROVED), (50, Search.PROVED), (3000, Search.SCANNED)])
@pytest.mark.parametrize("components", [1, 3])
def test_a_user_who_owns_the_best_items_still_gets_the_exact_list(owned, way, components):
    vectors, queries = problem(40_000, components, queries=3)
    exclude = brute_force(vectors, queries, owned, [[]] * 3)
    found = retriever_of(vectors).top_k(queries, 20, Ragged.from_lists(exclude))
    assert found.items.tolist() == brute_force(vectors, queries, 20, exclude)
    assert found.searches.tolist() == [way] * 3


def test_an_item_that_is_near_the_top_of_no_component_is_still_found():
    spread = torch.linspace(0, 0.1, 100)[:, None]
    specialists = torch.cat([torch.tensor([[1.0, -9]]) + spread, torch.tensor([[-9.0, 1]]) + spread])
    vectors = torch.cat([specialists, torch.tensor([[0.9, 0.9]]), -torch.ones(1000, 2)])
    assert retriever_of(vectors).top_k(
        Queries(torch.eye(2)[None], torch.zeros(1, 2)), 1, Ragged.empty(1)
    ).items.tolist() == [[200]]


def counting_searches(retriever):
    counts, search = [], retriever.index.search
    retriever.index.search = lambda vectors, *others, **named: (
        counts.append(len(vectors)) or search(vectors, *others, **named)
    )
    return counts


@pytest.mark.usefixtures("either_step")
def test_a_shared_vector_is_searched_once_however_many_lists_hold_it():
    vectors, rng = torch.nn.functional.normalize(problem(100_000, 1)[0]) * 3, np.random.default_rng(0)
    retriever = retriever_of(vectors, keys=len(vectors))
    searched = counting_searches(retriever)
    for _ in range(3):
        contexts = [rng.choice(40, 4, replace=False).tolist() for _ in range(20)]
        found = retriever.top_k(queries := keyed(vectors, contexts), 5, Ragged.from_lists(contexts))
        assert found.items.tolist() == brute_force(vectors, queries, 5, contexts)
    assert sum(searched) == 40


def test_scores_do_not_depend_on_which_query_first_searched_a_vector():
    vectors = torch.randn(30_000, 129, generator=torch.Generator().manual_seed(0))
    contexts, found = [[each] for each in range(40)], []
    for earlier in ([], contexts[:2]):
        retriever = retriever_of(vectors, keys=40)
        for batch in filter(None, (earlier, contexts)):
            lists = retriever.top_k(keyed(vectors, batch), 5, Ragged.from_lists(batch))
        found.append(lists.scores.tolist())
    assert found[0] == found[1]


def test_a_search_that_proves_too_few_lists_is_given_up_after_a_pilot():
    vectors, queries = problem(60_000, 16, queries=300)
    retriever, queries = retriever_of(vectors), Queries(queries.vectors / 20, queries.offsets * 0)
    searched = counting_searches(retriever)
    found = retriever.top_k(queries, 20, Ragged.empty(300))
    assert (found.searches == Search.SCANNED).all()
    assert searched == [64 * 16]


@pytest.mark.parametrize("index", INDEXES)
def test_nan_scores_are_an_error(index):
    vectors, queries = problem(100, 1)
    queries.vectors[3] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        retriever_of(vectors, index).top_k(queries, 5, Ragged.empty(len(queries)))


def test_popular_lists_skip_excluded_items_and_may_run_out():
    found = Popular(np.array([1, 5, 3, 1]), np.arange(4)).top_k(3, Ragged.from_lists([[], [1, 1], [0, 1, 2]]))
    assert found.items.tolist() == [[1, 2, 0], [2, 0, 3], [3, -1, -1]]
    assert found.scores[0] == pytest.approx([0.5, 0.3, 0.1])
