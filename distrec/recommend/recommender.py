"""A loaded model, for use from Python."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from distrec.data.query import LIST_KINDS, Kind, QueryBatch, list_kind
from distrec.data.ragged import Ragged
from distrec.data.reading.formats.columnar import is_frame
from distrec.data.reading.log import LogSettings, open_recent_events
from distrec.data.reading.names import read_names
from distrec.data.recent.events import EventReader
from distrec.data.recent.histories import RecentEvents
from distrec.data.schema import ITEM, QUERY, RANK, SCORE, USER, VECTOR
from distrec.data.vocabulary import UNKNOWN
from distrec.models.base import VectorModel
from distrec.recommend.arguments import Ids, as_filter, as_given, as_queries, as_text, as_users, id_column
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.card import model_card
from distrec.recommend.eligible import Eligible
from distrec.recommend.lists import NO_HISTORIES, contexts_of, lists_for, requests_for
from distrec.recommend.pairs import pair_scores
from distrec.recommend.pipeline import Pipeline
from distrec.recommend.reasons import reasons_for
from distrec.recommend.rerank import Id, rerank
from distrec.recommend.rules.lasting import published_rules
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import Rules
from distrec.runtime.caller import library_call
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.threads import slices

_PAIRS_AT_ONCE = 512
_ORDER_TYPES = pl.Schema({"first_rank": pl.Int32, "lift": pl.Float32, "lifted_by": pl.String})


class Origin(NamedTuple):
    folder: Location  # the run or the store
    manifest: BundleManifest


class Reranked(pl.DataFrame):
    unknown: list[Id]
    removed: list[Id]


class Recommender:
    """A trained model with its catalog. Get one from `distrec.fit` or `distrec.load`."""

    def __init__(
        self,
        bundle: Bundle,
        log_settings: LogSettings | None = None,
        origin: Origin | None = None,
        rules: Rules | None = None,
    ) -> None:
        self._bundle, self._log_settings, self._origin = bundle, log_settings or LogSettings(), origin
        self._published = published_rules(origin.manifest.folder.parent) if origin else rules or Rules()

    def __repr__(self) -> str:
        facts = [self._bundle.name, f"{len(self._bundle.vocabulary):,} items", *self._published.bars]
        return f"<distrec.Recommender: {', '.join(facts)}>"

    def _repr_html_(self) -> str:
        return model_card(self._bundle, self._origin.manifest.content if self._origin else {})

    @library_call()
    def recommend(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        users: Any = None,
        list: Kind | None = None,
        keep_seen: bool = False,
        events: Any = None,
        **rules: Any,
    ) -> pl.DataFrame:
        """The k best items for each query, which is a list of item ids, oldest first.

        The columns are `query` (its position in `queries`), `rank`, `item`, `score` and `source`. Unknown ids are
        skipped, and a query with no known id gets the popular items. A query's own items are left out of its list
        unless `keep_seen` is set. A `novelty` above 0, such as 0.3, trades accuracy for less popular items.

        `queries`, `users`, `allow` and `deny` may also be frames, laid out as the files of `distrec score` are. `query`
        is then the frame's own id. A dict as `allow` or `deny` has the items for each `query`. The other `rules` mean
        what their flags do, as in `where="price < 100", max_per={"brand": 2}, new_in="aisle", value="price - cost"`.

        `users` has the customer whose cart each query is, and adds the column `user`. An unknown one, or None, gets
        the anonymous list. With no items, or no `queries` at all, a known one gets their own `list`: `new` (the
        default), `next` or `again`. `events` is a frame of what users have bought since the log was exported.
        """
        frame = self._frame(queries, users, list)
        lists = self._lists(frame, k, list, keep_seen, rules, {QUERY: queries, USER: users}, events)
        return lists if users is None else lists.join(frame[QUERY, USER], on=QUERY, how="left", maintain_order="left")

    @library_call()
    def rerank(
        self, items: Ids, *, user: str | int | None = None, cart: Ids = (), events: Any = None, **rules: Any
    ) -> Reranked:
        """Each of up to 1,000 `items` once, best first for that customer and cart: `rank`, `item` and `score`.

        Items that the model does not know come last, with no score. The result's `unknown` names them, and its
        `removed` those that a rule keeps out. `events` and the `rules` are `recommend`'s.
        """
        frame = self._frame([as_text(cart, "cart")], None if user is None else [user], None)
        ranker, request = self._under(rules, {}, frame), requests_for(self._with(events, frame), frame, False)
        page = rerank(ranker, as_given(items, "items"), request, frame)
        ranks = pl.int_range(1, len(page.items) + 1, dtype=pl.Int32, eager=True).alias(RANK)
        result = Reranked([ranks, id_column(ITEM, page.items), pl.Series(SCORE, page.scores, pl.Float32)])
        result.unknown, result.removed = page.unknown, page.removed
        return result

    def _lists(
        self,
        frame: pl.DataFrame,
        k: int,
        chosen: Kind | None,
        keep_seen: bool,
        rules: Mapping[str, Any],
        described: Mapping[str, Any],
        events: Any = None,
    ) -> pl.DataFrame:
        if isinstance(k, bool) or not isinstance(k, Integral):
            raise InputError(f"k must be a whole number, not {k!r}.")
        kind, ranker = list_kind(chosen, keep_seen), self._under(rules, described, frame)
        return lists_for(ranker, frame, requests_for(self._with(events, frame), frame, keep_seen), k, kind)

    def _with(self, events: Any, frame: pl.DataFrame) -> Bundle:
        if events is None:
            return self._bundle
        if self._bundle.customers is None or USER not in frame:
            raise InputError(NO_HISTORIES if USER in frame else "events add to customers' histories. Give users too.")
        reader = EventReader(self._bundle.customers, self._bundle.vocabulary)
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            read = reader.read_table(open_recent_events(events, self._log_settings, Path(scratch)))
        return replace(self._bundle, recent=RecentEvents.of(reader, read))

    def _under(self, arguments: Mapping[str, Any], described: Mapping[str, Any], frame: pl.DataFrame) -> RuledPipeline:
        written = {name: each for name, each in arguments.items() if each is not None}
        novelty, allow, deny = written.pop("novelty", 0.0), written.pop("allow", None), written.pop("deny", None)
        rules = replace(
            Rules.from_arguments(written),
            allow=as_filter(allow, "allow", self._log_settings, described, frame),
            deny=as_filter(deny, "deny", self._log_settings, described, frame),
        )
        if not (written or rules) and novelty == 0:
            return self._ranker
        item_rules = rules.beside(self._published).for_items_of(self._bundle)
        if rules.tables or rules.where or novelty != 0:
            return RuledPipeline.online(self._bundle, item_rules, novelty=novelty)
        return self._ranker.under(item_rules)

    @library_call()
    def explain(
        self,
        items: Ids = (),
        k: int = 10,
        *,
        user: str | int | None = None,
        list: Kind | None = None,
        keep_seen: bool = False,
    ) -> pl.DataFrame:
        """Why one query gets its list: a row for each pair of a listed item and a query item that the model read.

        The columns are `rank`, `item`, `because` (the query item) and `weight` (the attention that it got). ATEM and
        TEM add `contribution`, its part of the score. MDN adds the `component` behind the listed item, from 1, and
        that component's `share` of it. A ranker adds the item's `first_rank` before it, the `lift` that it gave
        to the item's log probability, and the kind of input that the item was most `lifted_by`. There are no rows when
        the model knows none of `items`.

        A known `user` adds a `reason` in words. For their own list, that is the only column beside `rank` and `item`.
        """
        vocabulary, query, users = self._bundle.vocabulary, as_text(items, "A query"), None if user is None else [user]
        request = requests_for(self._bundle, self._frame([query], users, list), keep_seen)
        context, past = request.context.values, request.history_of_each() if request.is_known[0] else None
        listed = self.recommend([query], k, users=users, list=list, keep_seen=keep_seen)
        listed = listed.filter(len(context) > 0 or past is not None).select(RANK, ITEM)
        codes = vocabulary.encode(listed[ITEM])
        if past is not None:
            listed = listed.with_columns(
                pl.Series("reason", reasons_for(past, codes, self._ranker.pipeline), pl.String)
            )
            if not len(context):
                return listed
        if not len(context):  # with nothing listed, any context gives the right columns and no rows
            context = np.zeros(1, dtype=np.int64)
            request = QueryBatch.of(Ragged.from_lists([[0]]))
        columns = self._bundle.model.explain(context, codes)
        reasons = pl.DataFrame(columns).with_columns(because=vocabulary.decode(columns["because"]))
        # A history may hold an item several times.
        additive = pl.selectors.by_name("weight", "contribution", require_all=False)
        reasons = reasons.with_columns(additive.sum().over("position", "because"))
        reasons = reasons.unique(["position", "because"], maintain_order=True)
        order = pl.DataFrame(self._ranker.pipeline.explain_order(request, codes, list_kind(list, keep_seen)))
        order = order.cast({name: _ORDER_TYPES[name] for name in order.columns})
        table = listed[reasons["position"]].hstack(reasons.drop("position"))
        table = table.with_columns(column.gather(reasons["position"]) for column in order)
        return table.sort(RANK, "weight", descending=[False, True], maintain_order=True)

    @library_call()
    def similar_items(self, items: Ids, k: int = 10, **rules: Any) -> pl.DataFrame:
        """Each item's substitutes, by behaviour and content. `query` is that item. The rules are `recommend`'s."""
        given = as_text(items, "items")
        if unknown := self._unknown(given):
            raise InputError(f"The model does not know the item {unknown[0]!r}.")
        vocabulary, ids = self._bundle.vocabulary, pl.Series(given, dtype=pl.String)
        frame = as_queries([[item] for item in given], self._log_settings)
        frame = frame.with_columns(vocabulary.decode(vocabulary.encode(ids)).alias(QUERY))
        return self._lists(frame, k, "similar", False, rules, {})

    @library_call()
    def score_pairs(self, users: Any, items: Ids) -> pl.DataFrame:
        """`user`, `item` and `score` for each user and the item beside it. The score is null if either is unknown.

        It is the log of the number of purchases to expect in the next two periods, and so compares between customers.
        """
        frame, wanted = self._frame(None, users, None), pl.Series(ITEM, as_text(items, "items"), dtype=pl.String)
        if len(wanted) != len(frame):
            raise InputError(f"There are {len(frame):,} users and {len(wanted):,} items. Give one item for each user.")
        requests, codes = requests_for(self._bundle, frame, False), self._bundle.vocabulary.encode(wanted)
        scores, pairs = (
            np.full(len(frame), np.nan, dtype=np.float32),
            np.flatnonzero(requests.is_known & (codes != UNKNOWN)),
        )
        pairs = pairs[np.argsort(requests.customers[pairs], kind="stable")] if requests.customers is not None else pairs
        for block in slices(len(pairs), _PAIRS_AT_ONCE):
            own = requests.take(pairs[block])
            assert own.histories is not None and own.customers is not None
            by_customer = Ragged.from_lengths(codes[pairs[block]], np.bincount(own.customers))
            found = pair_scores(self._pair_ranker, own.histories, by_customer.padded(0))
            scores[pairs[block]] = found[by_customer.rows, by_customer.positions]
        return pl.DataFrame([frame[USER].cast(pl.String), wanted, pl.Series(SCORE, scores).fill_nan(None)])

    @library_call()
    def query_vectors(self, queries: Any) -> pl.DataFrame:
        """What to search a vector database with, once it holds `distrec export-vectors RUN --for-search`.

        The columns are `query` (its position in `queries`), `vector` and `offset`. An item's score, before any
        ranker, is the logsumexp over a query's rows of `vector · item vector + offset`. A query with no known id has
        no rows.
        """
        model = self._bundle.model
        if not isinstance(model, VectorModel):
            raise InputError(f"{self._bundle.name} has no vectors. Train a model that has, such as atem or mdn.")
        frame = as_queries(queries, self._log_settings)
        contexts = contexts_of(self._bundle, frame)
        readable = contexts.lengths.nonzero()[0]
        # With nothing to read, any context gives the right columns.
        asked = model.queries(contexts.take(readable) if len(readable) else Ragged.from_lists([[0]]))[: len(readable)]
        used = asked.offsets.isfinite().numpy()
        vectors, offsets = asked.vectors.numpy()[used], asked.offsets.numpy()[used]
        return pl.DataFrame(
            {QUERY: frame[QUERY].gather(readable[used.nonzero()[0]]), VECTOR: vectors, "offset": offsets}
        )

    def _frame(self, queries: Any, users: Any, kind: str | None) -> pl.DataFrame:
        if users is None and queries is None:
            raise InputError("Give queries, or users, or both.")
        names = None if users is None else as_users(users, self._log_settings)
        frame = as_queries([[]] * len(names) if queries is None and names is not None else queries, self._log_settings)
        if names is not None and USER in frame:
            if not is_frame(users):
                raise InputError("The queries have a user column already. Leave out users, or that column.")
            return frame  # as with --users, the frame says only what store or region each user has
        if names is not None and len(names) != len(frame):
            raise InputError(f"There are {len(frame):,} queries and {len(names):,} users. Give one for each, or None.")
        if names is not None and names.count() and self._bundle.customers is None:
            raise InputError(NO_HISTORIES)
        frame = frame if names is None else frame.with_columns(names)
        if kind in LIST_KINDS and USER not in frame:
            raise InputError(f"list={kind!r} is for known customers. Give users too.")
        return frame

    def _knows_user(self, user: str) -> bool:
        return bool(requests_for(self._bundle, self._frame(None, [user], None), False).is_known[0])

    def _names(self, ids: pl.Series) -> pl.Series:
        """From the catalog, or nulls."""
        names, table = dict[str, str](), self._bundle.table
        if table is not None and len(ids):
            rows = table[self._bundle.vocabulary.encode(ids)].select(~pl.selectors.nested())
            with suppress(InputError):  # a catalog need not have names
                names = read_names(rows.unique(ITEM), None, LogSettings(), ids, Path()).by_id
        return pl.Series("name", [names.get(str(id_)) for id_ in ids], dtype=pl.String)

    def _unknown(self, ids: list[str]) -> list[str]:
        codes = self._bundle.vocabulary.encode(pl.Series(ids, dtype=pl.String))
        return [id_ for id_, code in zip(ids, codes, strict=True) if code == UNKNOWN]

    @cached_property
    def _ranker(self) -> RuledPipeline:
        return RuledPipeline.online(self._bundle, self._published.for_items_of(self._bundle))

    @cached_property
    def _pair_ranker(self) -> Pipeline:
        return Pipeline(self._bundle, Eligible(np.arange(len(self._bundle.vocabulary))))
