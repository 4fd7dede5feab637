"""The classic recommenders, tuned on one split and judged on another. They share no code with distrec's baselines.

Each may favour recent rows, as distrec does. Two are the `implicit` package's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from benchmarks.rivals.search import Choices, best_settings
from benchmarks.split import K, Split

_QUERIES_AT_ONCE, _LAGS = 512, 10
Scores = Callable[[slice], np.ndarray | sparse.csr_matrix]  # of every item, for some of the queries


class Matrices:
    """A split with its items as columns."""

    def __init__(self, split: Split) -> None:
        log = pl.read_parquet(split.log)
        self.split, self.ids = split, log["item"].unique().sort()
        self.key = "basket" if "basket" in log else "user"
        column = pl.col("item").replace_strict(self.ids, np.arange(len(self.ids)), default=None)
        self.log = log.select(row=pl.col(self.key).rank("dense") - 1, column=column, time="time")
        asked = split.queries.with_row_index("row").explode("item")
        later = pl.int_range(pl.len()).reverse().over("row")
        self._asked = asked.select("row", column=column, later=later).drop_nulls()

    def matrix(self, entries: pl.DataFrame, value: pl.Expr, height: int) -> sparse.csr_matrix:
        values, *places = entries.select(value.cast(pl.Float32).alias("value"), "row", "column")
        return sparse.csr_matrix((values, places), (height, len(self.ids)))

    def rows(self, half_life: float = np.inf) -> sparse.csr_matrix:
        """Of the log. A product of two entries of a row halves with each such share of the log that came later."""
        age = 1 - pl.col("time").rank() / pl.len()
        return self.matrix(self.log, 0.5 ** (age / half_life / 2), self.log["row"].max() + 1)

    def contexts(self, recency: float = 1) -> sparse.csr_matrix:
        """An item weighs `recency` times the next."""
        return self.matrix(self._asked, float(recency) ** pl.col("later"), len(self.split.queries))

    def judge(self, scores_of: Scores) -> tuple[float, float]:
        """Seen items are left out, and popularity breaks ties."""
        seen, counts, tops = self.contexts(), np.bincount(self.log["column"]), []
        tie_break = (1e-9 * counts / counts.max()).astype(np.float32)
        for first in range(0, seen.shape[0], _QUERIES_AT_ONCE):
            scores = scores_of(block := slice(first, first + _QUERIES_AT_ONCE))
            losses = -tie_break - (scores.toarray() if sparse.issparse(scores) else scores)
            losses[seen[block].nonzero()] = np.inf
            best = losses.argpartition(K)[:, :K]
            tops.append(np.take_along_axis(best, np.take_along_axis(losses, best, 1).argsort(), 1))
        queries, ranks = np.indices((seen.shape[0], K)).reshape(2, -1)
        lists = pl.DataFrame({"query": queries, "rank": ranks + 1, "item": self.ids[np.concatenate(tops).ravel()]})
        return self.split.judge(self.split.named(lists))


def _times(contexts: sparse.csr_matrix, weights: np.ndarray | sparse.csr_matrix) -> Scores:
    return lambda block: contexts[block] @ weights


def popular(data: Matrices, half_life: float) -> Scores:
    sales = np.asarray(data.rows(half_life).power(2).sum(0))
    return _times(sparse.csr_matrix(np.ones((len(data.split.queries), 1), np.float32)), sales)


def item_knn(data: Matrices, half_life: float, shrink: float, own: float, other: float) -> Scores:
    """Co-occurrences over powers of both items' counts: a cosine at 0.5 and 0.5, and a probability at 1 and 0."""
    rows = data.rows(half_life)
    together = rows.T @ rows
    counts = together.diagonal() + shrink
    return _times(data.contexts(), (sparse.diags(counts**-own) @ together @ sparse.diags(counts**-other)).toarray())


def ease(data: Matrices, half_life: float, ridge: float) -> Scores:
    """Steck, 2019. The diagonal is left in, since it scores only seen items."""
    rows = data.rows(half_life)
    gram = (rows.T @ rows + ridge * sparse.eye(len(data.ids), dtype=np.float32)).toarray()
    inverse = linalg.inv(gram, overwrite_a=True, assume_a="pos")
    return _times(data.contexts(), np.ascontiguousarray(inverse / -inverse.diagonal()))


def item_cf(data: Matrices, recency: float, lag_power: float, backward: float, shrink: float, other: float) -> Scores:
    """How often an item comes soon after a query's items, or before them."""
    follows = 0
    for lag in range(1, _LAGS + 1):
        pairs = data.log.select(row=pl.col("column").shift(lag).over("row"), column="column").drop_nulls()
        follows += data.matrix(pairs, pl.lit(lag**-lag_power), len(data.ids))
    near = follows + backward * follows.T
    sources, targets = (np.asarray(near.sum(axis)).ravel() + shrink for axis in (1, 0))
    return _times(data.contexts(recency), sparse.diags(1 / sources) @ near @ sparse.diags(targets**-other))


def bm25(data: Matrices, half_life: float, k1: float, b: float) -> Scores:
    model = BM25Recommender(K=500, K1=k1, B=b)
    model.fit(data.rows(half_life), show_progress=False)
    return _times(data.contexts(), model.similarity)


def als(data: Matrices, confidence: float, ridge_a_confidence: float) -> Scores:
    with threadpool_limits(1, "blas"):  # it has threads of its own
        model = AlternatingLeastSquares(256, ridge_a_confidence * confidence, confidence, iterations=10, random_state=0)
        model.fit(data.rows(), show_progress=False)
        queries = model.recalculate_user(np.arange(len(data.split.queries)), data.contexts())
    return lambda block: queries[block] @ model.item_factors.T


class Rival(NamedTuple):
    name: str
    fit: Callable[..., Scores]
    choices: Choices

    def tuned_on(self, data: Matrices) -> dict[str, float]:
        return best_settings(self.choices, lambda **settings: data.judge(self.fit(data, **settings))[1])


_HALF_LIFE = (0.01, 0.03, 0.1, 0.25, 0.5, 1, np.inf), 0.5
_SHRINK = (1, 5, 20, 100, 500), 20
_POWERS = 0, 0.1, 0.2, 0.35, 0.5, 0.75, 1
_POPULAR = Rival("popularity", popular, {"half_life": _HALF_LIFE})
FOR_BASKETS = [
    _POPULAR,
    Rival(
        "item-kNN",
        item_knn,
        {"half_life": _HALF_LIFE, "shrink": _SHRINK, "own": (_POWERS, 0.5), "other": (_POWERS, 0.35)},
    ),
    Rival("EASE", ease, {"half_life": _HALF_LIFE, "ridge": ((3, 10, 30, 100, 300, 1000, 3000), 100)}),
    Rival(
        "`implicit` BM25",
        bm25,
        {"half_life": _HALF_LIFE, "k1": ((0.3, 1.2, 5, 20, 100), 5), "b": ((0, 0.2, 0.4, 0.6, 0.8, 1), 0.6)},
    ),
    Rival("`implicit` ALS", als, {"confidence": ((3, 10, 30, 100), 30), "ridge_a_confidence": ((1, 3, 10, 30), 3)}),
]
FOR_HISTORIES = [
    _POPULAR,
    Rival(
        "item-CF",
        item_cf,
        {
            "recency": ((0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9), 0.4),
            "lag_power": ((0, 0.5, 1, 1.5, 2, 3), 1),
            "backward": ((0, 0.1, 0.3, 1), 0.1),
            "shrink": _SHRINK,
            "other": (_POWERS, 0),
        },
    ),
]
