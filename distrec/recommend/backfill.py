"""Filling a list that its ranked candidates leave short."""

from collections.abc import Callable

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import MISSING, Floats, Ints, Ragged
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.popular import Popular


def followed_by_rest(items: Ints, scores: Floats, deeper: Candidates, depth: int) -> tuple[Ints, Floats]:
    """A source's items beyond `depth` keep their order and their gaps, below the last of the ranked ones."""
    head = Ragged.from_lengths(items.ravel(), np.full(len(items), items.shape[1]))
    rest = np.where(head.contains(np.arange(len(items))[:, None], deeper.items), MISSING, deeper.items)
    lowest, last = scores.min(1, keepdims=True, where=items != MISSING, initial=0), deeper.scores[:, depth - 1 : depth]
    shifted = deeper.scores + (lowest - 1 - np.where(np.isfinite(last), last, 0))
    return np.hstack([items, rest]), np.hstack([scores, shifted])


def backfilled(lists: Candidates, batch: QueryBatch, popular: Callable[[], Popular]) -> Candidates:
    """In place, with the most popular items that the queries' filters leave."""
    is_empty = lists.items == MISSING
    if len(short := is_empty[:, -1].nonzero()[0]):
        listed = Ragged.without(MISSING, lists.items[short])
        rest = batch.take(short).barring(listed)
        filling = popular().top_k(is_empty.shape[1], rest.exclude, rest.among)
        rows, ranks = is_empty[short].nonzero()
        gaps, fillers = (short[rows], ranks), (rows, ranks - listed.lengths[rows])
        lists.items[gaps], lists.scores[gaps] = filling.items[fillers], filling.scores[fillers]
    return lists
