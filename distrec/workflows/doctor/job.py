"""A tiny log with a known answer, for a job from end to end."""

from pathlib import Path

import numpy as np
import polars as pl

from distrec.data.schema import BASKET, ITEM, QUERY, TIME
from distrec.runtime.errors import ClusterError

_GROUPS, _GROUP_SIZE, _BASKETS, _BASKET_SIZE, _K = 10, 10, 1500, 4, 3
SETTINGS = {"model.dim": 16, "train.epochs": 3, "score.k": _K, "evaluate.baselines": "popular"}
_LEAST_RIGHT = 0.9


def write_log(file: Path) -> None:
    """Each basket holds items of one group."""
    rng = np.random.default_rng(0)
    members = rng.random((_BASKETS, _GROUP_SIZE)).argsort(1)[:, :_BASKET_SIZE]
    items = rng.integers(_GROUPS, size=(_BASKETS, 1)) * _GROUP_SIZE + members
    baskets = np.repeat(np.arange(_BASKETS), _BASKET_SIZE)
    pl.DataFrame({BASKET: baskets, ITEM: items.ravel(), TIME: 10**9 + baskets}).write_parquet(file)


def check_lists(lists: pl.DataFrame) -> str:
    """Given a list for each item."""
    right = (lists[QUERY] // _GROUP_SIZE == lists[ITEM] // _GROUP_SIZE).sum() / (_GROUPS * _GROUP_SIZE * _K)
    if right < _LEAST_RIGHT:
        raise ClusterError(
            f"a tiny job ran, but only {right:.0%} of its lists' items are right. Check the GPUs' drivers."
        )
    return f"a tiny log was prepared, trained on, evaluated and scored, and {right:.0%} of the listed items are right"
