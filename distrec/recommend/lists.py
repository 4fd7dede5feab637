"""From a table of queries to the table of their lists: between the user's ids and a model's codes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from distrec.data.query import Kind, QueryBatch
from distrec.data.ragged import MISSING, Ragged
from distrec.data.schema import EVENT, ITEM, ITEMS, QUERY, RANK, SCORE, SEEN, SOURCE, TIME, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.recommend.bundle import Bundle
from distrec.recommend.pipeline import RECENT_ITEMS
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.retrieval.candidates import Search

_SOURCES = pl.Series(["popular", "model"])
NO_HISTORIES = (
    "This model has no customers' histories: its log had no users, an earlier version trained it, or its run has lost "
    "the folder `prepared`. Leave out the users, or train again."
)


def requests_for(bundle: Bundle, queries: pl.DataFrame, keep_seen: bool) -> QueryBatch:
    """From ITEMS and any USER. Ids that the model lacks are left out."""
    requests = QueryBatch.of(contexts_of(bundle, queries), keep_seen)
    return with_customers(requests, bundle, queries[USER]) if USER in queries else requests


def contexts_of(bundle: Bundle, queries: pl.DataFrame) -> Ragged:
    """With their events' types and times, where the queries have those and the model can read them."""

    def flat(column: str) -> pl.Series:
        return queries[column].filter(queries[ITEMS].list.len() > 0).explode()

    columns = bundle.event_types.columns(flat(EVENT)) if bundle.event_types and EVENT in queries else {}
    if TIME in queries and bundle.clock == ("numbers" if flat(TIME).dtype.is_integer() else "dates"):
        columns[TIME] = flat(TIME).to_physical().to_numpy()
    return known_codes(bundle.vocabulary, queries[ITEMS], columns)


def with_customers(requests: QueryBatch, bundle: Bundle, users: pl.Series) -> QueryBatch:
    if bundle.customers is None or not users.count():
        return requests
    histories, rows = bundle.customers.find(users)
    histories = histories.recoded(bundle.history_codes)
    if bundle.recent:
        histories, rows = bundle.recent.added_to(histories, rows, users)
    return replace(requests, customers=rows, histories=histories)


def per_user_requests(bundle: Bundle, users: pl.DataFrame, kind: Kind | None, recent: int) -> QueryBatch:
    """From a prepared log's user queries. Their ITEMS serve only where the log kept no purchases."""
    if bundle.customers is not None:
        return requests_for(bundle, users.select(pl.col(ITEMS).list.head(0), pl.col(QUERY).alias(USER)), False)
    items = known_codes(bundle.vocabulary, users[ITEMS])
    if kind in ("next", "again"):
        return QueryBatch(items.last(recent), Ragged.empty(len(items)), items.distinct() if kind == "again" else None)
    return QueryBatch(items.last(recent), items.followed_by(known_codes(bundle.vocabulary, users[SEEN])))


def lists_for(
    ranker: RuledPipeline,
    queries: pl.DataFrame,
    requests: QueryBatch,
    k: int,
    kind: Kind | None = None,
    recent: int = RECENT_ITEMS,
    tally: Counter[str] | None = None,
) -> pl.DataFrame:
    """`tally` gets the counts of queries, of how their lists were found, and of what the rules took from them."""
    found, from_model = ranker.top_k(ranker.bound(requests, queries), k, kind, recent, tally)
    if tally is not None:
        is_read = (requests.context.lengths > 0) | requests.is_known | from_model.any(1)
        tally.update(queries=len(queries), popular=int((~is_read).sum()))
        tally.update({way.name.lower(): int((found.searches[is_read] == way).sum()) for way in Search})
    rows, ranks = (found.items != MISSING).nonzero()
    return pl.DataFrame(
        {
            QUERY: queries[QUERY][rows],
            RANK: (ranks + 1).astype(np.int32),
            ITEM: ranker.bundle.vocabulary.decode(found.items[rows, ranks]),
            SCORE: found.scores[rows, ranks],
            SOURCE: _SOURCES[from_model[rows, ranks].astype(np.uint32)],
        }
    )


def known_codes(vocabulary: Vocabulary, lists: pl.Series, columns: Mapping[str, Any] = {}) -> Ragged:
    """From lists of ids, less those that the vocabulary lacks."""
    arrow = lists.to_arrow()
    ids, lengths = pl.Series(arrow.flatten()), np.diff(arrow.offsets.to_numpy())
    codes = Ragged.from_lengths(vocabulary.encode(ids) if len(ids) else [], lengths).with_columns(columns)
    return codes.keep(codes.values != UNKNOWN)
