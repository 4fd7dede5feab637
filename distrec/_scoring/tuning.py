"""Choosing between exact and approximate lists, and how many cells to probe, on a sample of a job's own queries."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from distrec._bundle import Bundle
from distrec._lister import Lister
from distrec._schema import ITEM, QUERY, SOURCE
from distrec._scoring.parts import sample_of
from distrec._scoring.scorer import ScoringJob

AUTO_ITEMS, AUTO_QUERIES = 200_000, 1000  # with fewer of either, `auto` is exact
_MOST_AUTO_SHARE = 1 / 4  # of the cells. Probing more saves too little to be worth a wrong list.
_LEAST_SAMPLE, _MOST_SAMPLE, _QUERIES_A_SAMPLED = 200, 1000, 50
_STANDARD_ERRORS = 1.645  # one-sided 95%
_CLOSE_ENOUGH = 1.05  # times a number of probes that was too few


@dataclass(frozen=True)
class Tuning:
    probes: int | None = None  # None for exact lists
    cells: int | None = None
    recall: float = 1.0  # the share of the exact lists that the sampled queries got
    sampled_queries: int = 0

    @property
    def kind(self) -> str:
        return "exact" if self.probes is None else "ann"


def tune(job: ScoringJob, bundle: Bundle, use_gpu: bool) -> Tuning:
    """Recall is that of the finished lists: after filters, a second stage and novelty."""
    settings, queries = job.settings, sum(part.queries for part in job.parts)
    is_large = len(job.eligible.codes) >= AUTO_ITEMS and queries >= AUTO_QUERIES
    if bundle.cells is None or not (settings.index == "ann" or (settings.index == "auto" and is_large and not use_gpu)):
        return Tuning()
    sample = sample_of(job.parts, min(max(queries // _QUERIES_A_SAMPLED, _LEAST_SAMPLE), _MOST_SAMPLE))
    lister = Lister(bundle, job.eligible, "ann", novelty=settings.novelty)
    most_share = _MOST_AUTO_SHARE if settings.index == "auto" else 1
    return tune_on(lister, lambda: job.lists(lister, sample), settings.recall, most_share)


def tune_on(lister: Lister, lists: Callable[[], pl.DataFrame], target: float, most_share: float = 1) -> Tuning:
    """About the fewest probes at which `lists` is 95% sure to reach the target, or else an exact search."""
    index = lister.cell_index
    index.probes = None
    exact = lists().filter(pl.col(SOURCE) == "model")
    best, too_few, probes = Tuning(), 0, 1
    while len(exact) and probes > _CLOSE_ENOUGH * too_few:
        index.probes = probes
        recalls = recalls_of(lists(), exact)
        if recalls.mean() - _STANDARD_ERRORS * recalls.std() / math.sqrt(len(recalls)) >= target:
            best = Tuning(probes, len(index), round(float(recalls.mean()), 4), len(recalls))
        else:
            too_few = probes
        probes = (too_few + best.probes) // 2 if best.probes else min(2 * probes, int(most_share * len(index)))
    index.probes = best.probes
    return best


def recalls_of(lists: pl.DataFrame, exact: pl.DataFrame) -> np.ndarray:
    """For each query of `exact`, the share of its items that `lists` has too."""
    marked = exact.join(lists.select(QUERY, ITEM, found=True), on=[QUERY, ITEM], how="left", nulls_equal=True)
    return marked.group_by(QUERY).agg(pl.col("found").is_not_null().mean())["found"].sort().to_numpy()
