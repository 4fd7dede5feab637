import numpy as np
import pytest
from scipy.sparse import csr_array

from distrec.features.sales import turnover


def turnover_of(by_period):
    return turnover({"by period": csr_array(np.pad(by_period, ((0, 0), (0, 12))))})


def promoting(count, usual_sales):
    """Twenty bestsellers, of which `count` are others in each period."""
    by_period = np.full((200, 6), usual_sales, dtype=float)
    by_period[: 20 - count] = 1000
    for period in range(6):
        by_period[20 + 20 * period :][:count, period] = 1000
    return by_period


@pytest.mark.parametrize(("promoted", "expected"), [(0, 0), (5, 0.25), (20, 0.5)])
def test_turnover_is_the_share_of_bestsellers_that_change_up_to_a_half(promoted, expected):
    assert turnover_of(promoting(promoted, usual_sales=1)) == pytest.approx(expected, abs=0.001)


def test_a_range_that_changes_is_no_turnover():
    assert turnover_of(promoting(20, usual_sales=0)) == 0


def test_chance_is_no_turnover():
    assert turnover_of(np.random.default_rng(0).poisson(0.2, (5000, 8))) < 0.02
