"""A few test cases, with the lists that the evaluated model made for them and its reasons."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from distrec.data.schema import ITEM, RANK, SOURCE
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.evaluation.cases import Cases
from distrec.recommend.bundle import Bundle
from distrec.recommend.recommender import Recommender
from distrec.recommend.rules.rules import Rules

_EXAMPLES = 6
_RANKS_SHOWN = 5  # and any hit below them
_CONTEXT_SHOWN = 6
_REASONS_SHOWN = 2
_BECAUSE, _WEIGHT, _CONTRIBUTION = "because", "weight", "contribution"


class Given(NamedTuple):
    item: str
    times: int
    known: bool
    weight: float | None  # where it is the same for every listed item


class Truth(NamedTuple):
    item: str
    known: bool
    rank: int | None


class Listed(NamedTuple):
    rank: int
    item: str
    hit: bool
    from_model: bool
    facts: dict[str, float]  # such as the mixture component behind it
    reasons: list[tuple[str, float]]


@dataclass(frozen=True)
class Example:
    context: list[Given]
    omitted: int  # other items of the context
    truths: list[Truth]
    listed: list[Listed]
    by_contribution: bool  # whether a reason's number is its part of the score, and not its weight


def examples(
    bundle: Bundle, cases: Cases, in_cases: Vocabulary, k: int, keep_seen: bool, rules: Rules | None = None
) -> list[Example]:
    """The middle case of each equal stretch of `cases`, however the model did on it."""
    count = min(_EXAMPLES, len(cases))
    recommender, found = Recommender(bundle, rules=rules), []
    for place in range(count):
        case = cases[np.array([(2 * place + 1) * len(cases) // (2 * count)])]
        context, truths = (in_cases.decode(rows.values).cast(pl.String) for rows in (case.contexts(), case.truths()))
        ids = pl.concat([context, truths])
        known = set(ids.filter(bundle.vocabulary.encode(ids) != UNKNOWN))
        in_order = cases.sequences.windows is not None
        found.append(_example(recommender, context.to_list(), truths.to_list(), known, k, in_order, keep_seen))
    return found


def _example(
    recommender: Recommender,
    context: list[str],
    truths: list[str],
    known: set[str],
    k: int,
    in_order: bool,
    keep_seen: bool,
) -> Example:
    listed = recommender.recommend([context], k, keep_seen=keep_seen).select(RANK, pl.col(ITEM).cast(pl.String), SOURCE)
    shown = listed.filter((pl.col(RANK) <= _RANKS_SHOWN) | pl.col(ITEM).is_in(truths))
    reasons = recommender.explain(context, k, keep_seen=keep_seen).with_columns(pl.col(ITEM, _BECAUSE).cast(pl.String))
    measure = _CONTRIBUTION if _CONTRIBUTION in reasons else _WEIGHT
    facts, rows = _item_columns(reasons), []
    for rank, item, source in shown.rows():
        own = reasons.filter(pl.col(ITEM) == item)
        strongest = own.filter(pl.col(measure) > 0).sort(measure, descending=True, maintain_order=True)
        values = {name: own[name][0] for name in facts if own.height and own[name][0] is not None}
        because = strongest.head(_REASONS_SHOWN).select(_BECAUSE, measure).rows()
        rows.append(Listed(rank, item, item in truths, source == "model", values, because))

    times, weights = Counter(context), _shared_weights(reasons)
    given = [Given(item, times[item], item in known, weights.get(item)) for item in dict.fromkeys(reversed(context))]
    if not in_order:
        given.sort(key=lambda each: -(each.weight or 0))
    ranks = dict(listed.select(ITEM, RANK).rows())
    return Example(
        context=given[:_CONTEXT_SHOWN],
        omitted=len(given[_CONTEXT_SHOWN:]),
        truths=[Truth(item, item in known, ranks.get(item)) for item in dict.fromkeys(truths)],
        listed=rows,
        by_contribution=measure == _CONTRIBUTION,
    )


def _item_columns(reasons: pl.DataFrame) -> list[str]:
    """The model's further numbers that describe a listed item as a whole."""
    numbers = reasons.select(pl.selectors.numeric()).drop(RANK, _WEIGHT, _CONTRIBUTION, strict=False).columns
    return [name for name in numbers if reasons.n_unique([ITEM, name]) == reasons.n_unique(ITEM)]


def _shared_weights(reasons: pl.DataFrame) -> dict[str, float]:
    """Each context item's weight, if the model weighs the context once for the whole list."""
    weights = reasons.select(_BECAUSE, _WEIGHT).unique()
    is_shared = weights[_BECAUSE].is_unique().all() and weights[_WEIGHT].sum() > 0
    return dict(weights.rows()) if is_shared and weights.height > 1 else {}
