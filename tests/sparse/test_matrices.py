"""Sparse pruning and products, against dense arithmetic."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from distrec.data.ragged import Ragged
from distrec.sparse.matrices import largest, product, product_at, values_at


@pytest.mark.parametrize("k", [1, 5, 40])
def test_each_row_keeps_its_largest_allowed_positive_entries_and_of_equals_the_lower_columns(k):
    rng = np.random.default_rng(0)
    dense, eligible, barred = (
        rng.integers(-2, 4, (200, 30)).astype(np.float32),
        rng.random(30) < 0.8,
        rng.random((200, 30)) < 0.2,
    )
    unsorted = csr_array(dense) @ csr_array(np.eye(30, dtype=np.float32))
    assert not unsorted.has_sorted_indices
    found = largest(unsorted, k, eligible, Ragged.from_lengths(barred.nonzero()[1], barred.sum(1)))
    dense *= eligible & ~barred & (dense > 0)
    np.testing.assert_array_equal(found.toarray(), dense * (np.argsort(-dense, kind="stable").argsort() < k))


@pytest.mark.parametrize("width", [20, 300_000])
@pytest.mark.parametrize("density", [0, 0.3])
def test_products_and_picks_are_the_dense_ones_at_any_width(width, density):
    rng = np.random.default_rng(0)
    left, table, used = rng.random((6, 9)), np.zeros((9, width)), rng.choice(width, 15, replace=False)
    left *= rng.random(left.shape) < density
    table[:, used] = rng.random((9, 15)) * (rng.random((9, 15)) < 0.5)
    found, columns = product(csr_array(left), csr_array(table)), rng.choice([*used, 0, width - 1], (6, 8))
    np.testing.assert_allclose(found.toarray(), left @ table, rtol=1e-5)
    for picked in (values_at(found, columns), product_at(csr_array(left), csr_array(table), columns)):
        np.testing.assert_allclose(picked, np.take_along_axis(left @ table, columns, 1), rtol=1e-5)
