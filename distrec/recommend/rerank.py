"""A caller's own page of items, best first: the pipeline with the caller as its only source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Mask, Ragged
from distrec.data.reading.id_tables import KEY
from distrec.data.schema import ITEM, RANK, SCORE
from distrec.data.vocabulary import UNKNOWN
from distrec.recommend.pipeline import RECENT_ITEMS
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.runtime.errors import InputError

MOST_ITEMS = 1000
Id = str | int


class Page(NamedTuple):
    """Ids are as the caller wrote them."""

    items: list[Id]  # best first, and then the unknown ones in their given order
    scores: list[float | None]  # None for those
    unknown: list[Id]
    removed: list[Id]  # by the rules

    @property
    def entries(self) -> list[dict[str, object]]:
        pairs = enumerate(zip(self.items, self.scores, strict=True), 1)
        return [{RANK: rank, ITEM: item, SCORE: score} for rank, (item, score) in pairs]


def rerank(
    ranker: RuledPipeline, given: Sequence[Id], request: QueryBatch, described: pl.DataFrame, recent: int = RECENT_ITEMS
) -> Page:
    """For one request, which `described` describes as for `RuledPipeline.bound`.

    What the request excludes, such as its cart's own items, comes after the other known ones.
    """
    if len(given) > MOST_ITEMS:
        raise InputError(f"items holds more than {MOST_ITEMS:,} ids. Send fewer.")
    ids = pl.Series([str(id_) for id_ in given], dtype=pl.String)
    codes, request = ranker.bundle.vocabulary.encode(ids), ranker.bound(request, described)
    is_known = codes != UNKNOWN
    is_first = np.where(is_known, pl.Series(codes).is_first_distinct(), ids.is_first_distinct()).astype(bool)
    places = np.flatnonzero(is_first & ranker.permits(codes, request))
    order, scores = _ordered(ranker, codes[places], request, recent)
    kept = ranker.sift(codes[places[order]], request)
    unknown = np.flatnonzero(is_first & ~is_known & _permits_unknown(ranker, ids, described))
    listed = np.append(places[order[kept]], unknown)
    return Page(
        [given[place] for place in listed.tolist()],
        [*scores[kept].tolist(), *[None] * len(unknown)],
        [given[place] for place in unknown.tolist()],
        [given[place] for place in np.setdiff1d(np.flatnonzero(is_first), listed)],
    )


def _ordered(ranker: RuledPipeline, codes: Ints, request: QueryBatch, recent: int) -> tuple[Ints, Floats]:
    """Places in `codes`, best first, and their scores."""
    if not len(codes):
        return codes, np.zeros(0, dtype=np.float32)
    if not ranker.pipeline.indexes.eligible.mask[codes].all():  # the usual search lacks the items with no events
        ranker = ranker.among(codes)
    request = replace(request, among=Ragged.from_lengths(codes, [len(codes)]), from_caller=True)
    found, is_ranked = ranker.pipeline.at_depth(request, len(codes), "next", recent)
    items, scores = found.items[0], found.scores[0]
    items[items == MISSING] = codes[~np.isin(codes, items)]
    # Backfill has scores of another kind, and excluded items have none.
    falling = np.minimum.accumulate(np.where(np.isfinite(scores), scores, np.inf))
    by_code = np.argsort(codes)
    places = by_code[np.searchsorted(codes, items, sorter=by_code)]
    return places, np.where(is_ranked[0], scores, np.nan_to_num(falling, posinf=0))


def _permits_unknown(ranker: RuledPipeline, ids: pl.Series, described: pl.DataFrame) -> Mask:
    """A recalled item stays out even if it has never sold."""
    permits = np.ones(len(ids), dtype=bool)
    for name, table in ranker.rules.strangers:
        key = pl.lit(table.keys_of(described)[0], pl.String)
        named = table.rows.filter(pl.col(KEY).is_null() | (pl.col(KEY) == key))[ITEM]
        permits &= ids.is_in(named.implode()).to_numpy() == (name == "allow")
    return permits
