"""Sparse pruning and products, against dense arithmetic."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from distrec._baselines.sparse import largest
from distrec._baselines.wide import Picker, product


@pytest.mark.parametrize("rows", [10, 2000], ids=["row by row", "rows of a length together"])
def test_each_row_keeps_its_largest_positive_entries_and_of_equals_the_lower_columns(rows):
    rng = np.random.default_rng(0)
    dense, counts = rng.integers(-2, 4, (rows, 12)).astype(np.float32), rng.integers(1, 9, rows)
    ranks = np.argsort(-dense, kind="stable").argsort()
    unsorted = csr_array(dense) @ csr_array(np.eye(12, dtype=np.float32))
    assert not unsorted.has_sorted_indices
    np.testing.assert_array_equal(largest(unsorted, counts).toarray(), dense * (ranks < counts[:, None]) * (dense > 0))


@pytest.mark.parametrize("width", [20, 300_000])
@pytest.mark.parametrize("density", [0, 0.3])
def test_products_and_picks_are_the_dense_ones_at_any_width(width, density):
    rng = np.random.default_rng(0)
    left, table, used = rng.random((6, 9)), np.zeros((9, width)), rng.choice(width, 15, replace=False)
    left *= rng.random(left.shape) < density
    table[:, used] = rng.random((9, 15)) * (rng.random((9, 15)) < 0.5)
    found, columns = product(csr_array(left), csr_array(table)), rng.choice([*used, 0, width - 1], (6, 8))
    np.testing.assert_allclose(found.toarray(), left @ table)
    np.testing.assert_allclose(Picker(columns, width)(found), np.take_along_axis(left @ table, columns, 1))
