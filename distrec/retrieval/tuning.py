"""Choosing between exact and approximate lists, and how hard to search, on a sample of a job's own queries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.schema import ITEM, QUERY, SOURCE
from distrec.retrieval.retriever import Approximation, Retriever

AUTO_ITEMS, AUTO_QUERIES = 200_000, 1000  # with fewer of either, `auto` is exact
MOST_AUTO_SHARE = 1 / 4  # of the lists. Probing more saves too little to be worth a wrong list.
POOL_A_SAMPLED = 50  # queries, of which a stratified sample takes one
_MOST_DEPTH = 512
_STANDARD_ERRORS = 1.645  # one-sided 95%
_CLOSE_ENOUGH = 1.2  # times a number of probes that was too few


@dataclass(frozen=True)
class Tuning:
    probes: int | None = None  # None for exact lists
    cells: int | None = None  # IVF lists, by the name that manifests have
    depth: int | None = None
    recall: float = 1.0  # the share of the exact lists that the sampled queries got
    sampled_queries: int = 0

    @property
    def kind(self) -> str:
        return "exact" if self.probes is None else "ann"


class _Trial(NamedTuple):
    search: Approximation
    recalls: np.ndarray
    is_enough: bool


def tune(retriever: Retriever, lists: Callable[[], pl.DataFrame], target: float, most_share: float = 1) -> Tuning:
    """Gives the retriever about the least search at which `lists` is 95% sure to reach the target, if any does.

    Those are the finished lists of a `stratified_sample`: after filters, a ranker and novelty.
    """
    retriever.approximation = None
    exact, ivf_lists = lists().filter(pl.col(SOURCE) == "model"), retriever.index.lists
    if exact.is_empty():
        return Tuning()

    def tried(search: Approximation) -> _Trial:
        retriever.approximation = search
        recalls = recalls_of(lists(), exact)
        return _Trial(search, recalls, recalls.mean() - _STANDARD_ERRORS * _standard_error(recalls) >= target)

    best, too_few, most = tried(Approximation(1)), 0, max(int(most_share * ivf_lists), 1)
    while not best.is_enough:
        search = best.search
        wider = [replace(search, probes=min(4 * search.probes, most))] * (search.probes < most)
        deeper = [replace(search, depth=2 * search.depth)] * (search.depth < _MOST_DEPTH)
        if not (wider or deeper):
            retriever.approximation = None
            return Tuning()
        best = max(map(tried, wider + deeper), key=lambda trial: trial.recalls.mean())
        too_few = search.probes if best.search.probes > search.probes else too_few
    while best.search.probes > max(_CLOSE_ENOUGH * too_few, too_few + 1):
        fewer = tried(replace(best.search, probes=(too_few + best.search.probes) // 2))
        best, too_few = (fewer, too_few) if fewer.is_enough else (best, fewer.search.probes)
    retriever.approximation = best.search
    return Tuning(
        best.search.probes, ivf_lists, best.search.depth, round(float(best.recalls.mean()), 4), len(best.recalls)
    )


def recalls_of(lists: pl.DataFrame, exact: pl.DataFrame) -> np.ndarray:
    """For each query of `exact`, in its order, the share of its items that `lists` has too."""
    found = lists.select(QUERY, ITEM, found=True)
    marked = exact.join(found, on=[QUERY, ITEM], how="left", nulls_equal=True, maintain_order="left")
    return marked.group_by(QUERY, maintain_order=True).agg(pl.col("found").is_not_null().mean())["found"].to_numpy()


def _standard_error(recalls: np.ndarray) -> float:
    """Of the mean of a `stratified_sample`: by the differences between neighbours, and the spread in its pool."""
    within = np.square(np.diff(recalls)).sum() / max(2 * (len(recalls) - 1), 1)
    return math.sqrt((within + recalls.var() / POOL_A_SAMPLED) / len(recalls))
