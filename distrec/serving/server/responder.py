"""One loaded model, and its answers to a batch of requests."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from distrec.data.query import ITEM_LIST_KINDS, Kind, ListKind, QueryBatch
from distrec.data.ragged import MISSING, Ints, Ragged
from distrec.data.schema import ITEM, RANK, SCORE, SOURCE, STORE, USER
from distrec.data.vocabulary import UNKNOWN
from distrec.features.offers import EVERY_STORE
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.lists import with_customers
from distrec.recommend.reasons import reasons_for
from distrec.recommend.rerank import rerank
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.search import Gpus
from distrec.runtime.artifacts import fingerprint
from distrec.runtime.errors import InputError
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server.body import Question, RequestBody, RerankBody

Json = dict[str, Any]
_KEPT_RULES, _REASONS_SHOWN = 32, 3


class Responder:
    """It has answered once by the time it is made, so it works and its kernels are compiled."""

    def __init__(
        self, manifest: BundleManifest, bundle: Bundle, settings: ScoreSettings, rules: Rules, gpus: Gpus
    ) -> None:
        self.manifest, self.bundle, self.settings = manifest, bundle, settings
        # The manifest's fingerprint is of data and settings, from which other workers or machines get other weights.
        checksums = {name: [entry["bytes"], entry.get("crc32")] for name, entry in manifest["files"].items()}
        self.identity = {"run": manifest.folder.parent.name, "model": fingerprint(manifest.fingerprint, checksums)}
        self.rules, self.bars = rules, rules.bars
        self._ranker = RuledPipeline.online(bundle, rules.for_items_of(bundle), gpus, settings.novelty, settings.index)
        self._under = lru_cache(_KEPT_RULES)(self._with_own_rules)
        items, user = bundle.vocabulary.ids.head(2).to_list(), bundle.customers.any_user() if bundle.customers else None
        trials = [RequestBody(items=own, user=who) for own in (items, []) for who in {None, user}]
        for failure in (each for each in self.answer(trials) if isinstance(each, InputError)):
            raise failure

    def answer(self, bodies: Sequence[Question]) -> list[Json | InputError]:
        """Requests with the same k, kind of list and rules are searched together."""
        groups, answers = defaultdict[Any, dict[int, RequestBody]](dict), dict[int, Json | InputError]()
        for row, body in enumerate(bodies):
            if refusal := self._refusal_of(body.store):
                answers[row] = refusal
                continue
            if isinstance(body, RerankBody):
                answers[row] = self._reranked(body)
                continue
            allows = None if body.allow is None else row if self._allows_new_items(body) else -1
            groups[body.k or self.settings.k, body.list or self.settings.kind, body.rules, allows][row] = body
        for (k, kind, rules, _), rows in groups.items():
            try:
                answers.update(zip(rows, self._alike(self._under(rules), k, kind, [*rows.values()]), strict=True))
            except InputError as error:
                answers.update(dict.fromkeys(rows, error))
        return [answers[row] for row in range(len(bodies))]

    def sifted(self, rows: pl.DataFrame, user: str, store: str | None, kind: ListKind | None) -> list[Json]:
        """A published list, less what the rules now keep out and what no longer belongs in a list of that `kind`."""
        if store is not None and not any(rule.key == STORE for rule in self._ranker.rules.keyed):
            raise InputError("No allow or deny table of this server has a store column. Leave out store.")
        if refusal := self._refusal_of(store):
            raise refusal
        if self.bars or kind:
            request, described = self._request_of(user, store, [])
            codes, is_kept = self.bundle.vocabulary.encode(rows[ITEM]), np.zeros(len(rows), dtype=bool)
            is_kept[self._ranker.sift(codes, self._ranker.bound(request, described)) if self.bars else ...] = True
            if kind and request.is_known[0]:
                request, own = request.limited_to(kind), np.zeros_like(codes)
                is_kept &= ~request.exclude.contains(own, codes)
                is_kept &= request.among is None or request.among.contains(own, codes)
            rows = rows.filter(is_kept)
        return rows.with_columns(pl.int_range(1, pl.len() + 1).alias(RANK)).to_dicts()

    def has_attributes(self, user: str) -> bool:
        segments = self.bundle.store.segments
        return bool(segments and segments.attributes.find(_as_text(USER, [user]))[0] != UNKNOWN)

    def _reranked(self, body: RerankBody) -> Json | InputError:
        request, described = self._request_of(body.user, body.store, body.cart)
        try:
            page = rerank(self._under(body.rules), body.items, request, described, self.settings.recent_items)
        except InputError as error:
            return error
        known = {} if body.user is None else {"known_user": bool(request.is_known[0])}
        return {"items": page.entries, "unknown": page.unknown, "removed": page.removed} | self.identity | known

    def _request_of(
        self, user: str | int | None, store: str | int | None, cart: list[str | int]
    ) -> tuple[QueryBatch, pl.DataFrame]:
        described = pl.DataFrame([_as_text(USER, [user]), _as_text(STORE, [store])])
        return with_customers(QueryBatch.of(_known(self._encode([cart]))), self.bundle, described[USER]), described

    def _refusal_of(self, store: str | int | None) -> InputError | None:
        """A deny table need not name every store."""
        given = _as_text(STORE, [store])
        for rule in self._ranker.rules.keyed if store is not None else ():
            if rule.table and rule.key == STORE and rule.bindings(given.to_frame())[0] == UNKNOWN:
                try:
                    rule.table.require_no_twin(given)
                except InputError as error:
                    return error
                if rule.name == "allow":
                    return InputError(f"The allow table has no rows for the store {given[0][:60]!r}.")
        return None

    def _allows_new_items(self, body: RequestBody) -> bool:
        """The server's own search lacks them, so such a request is searched alone."""
        if not (body.allow and self.bundle.new_items):
            return False
        return bool((self._encode([body.allow]).values >= self.bundle.trained_items).any())

    def _with_own_rules(self, as_json: str) -> RuledPipeline:
        if not (given := json.loads(as_json)):
            return self._ranker
        return self._ranker.under(self.rules.with_request(given, self._ranker.rules, self.bundle))

    def _alike(self, ranker: RuledPipeline, k: int, kind: Kind | None, bodies: list[RequestBody]) -> list[Json]:
        asked, denied = self._encode([body.items for body in bodies]), self._encode([body.deny for body in bodies])
        keep_seen = self.settings.keep_seen and kind not in ITEM_LIST_KINDS
        requests = QueryBatch.of(_known(asked), keep_seen).barring(_known(denied))
        if bodies[0].allow is not None:
            among = _known(self._encode([body.allow or [] for body in bodies])).distinct()
            requests = replace(requests, among=among)
            ranker = ranker.among(among.values) if self._allows_new_items(bodies[0]) else ranker
        lists = pl.DataFrame(
            [_as_text(USER, [body.user for body in bodies]), _as_text(STORE, [body.store for body in bodies])]
        )
        requests = ranker.bound(with_customers(requests, self.bundle, lists[USER]), lists)
        found, from_model = ranker.top_k(requests, k, kind, self.settings.recent_items)

        answers: list[Json] = [{"items": [], "unknown": []} | self.identity for _ in bodies]
        rows, ranks = listed = (found.items != MISSING).nonzero()
        ids = self.bundle.vocabulary.decode(found.items[listed]).to_list()
        entries = zip(
            rows.tolist(), ranks.tolist(), ids, found.scores[listed].tolist(), from_model[listed], strict=True
        )
        for row, rank, id_, score, is_models in entries:
            answers[row]["items"].append(
                {RANK: rank + 1, ITEM: id_, SCORE: score, SOURCE: "model" if is_models else "popular"}
            )
        for row, (answer, body) in enumerate(zip(answers, bodies, strict=True)):
            answer["unknown"] = [
                id_ for id_, code in zip(body.items, asked[row : row + 1].values, strict=True) if code == UNKNOWN
            ]
            if body.user is not None:
                answer["known_user"] = bool(requests.is_known[row])
            if body.store is not None:
                by_store = (
                    bound[row]
                    for rule, bound in zip(ranker.rules.keyed, requests.bindings, strict=True)
                    if rule.key == STORE
                )
                has_offers = requests.stores is not None and bool(requests.stores[row] > EVERY_STORE)
                answer["known_store"] = has_offers or any(each != UNKNOWN for each in by_store)
            if body.explain:
                self._explain(answer["items"], requests.take(np.array([row])), found.items[row, : len(answer["items"])])
        return answers

    def _explain(self, entries: list[Json], request: QueryBatch, items: Ints) -> None:
        """Adds `because`, the query's items that weighed most, and for a known customer a `reason` in words."""
        if request.histories is not None:
            for entry, reason in zip(
                entries, reasons_for(request.histories, items, self._ranker.pipeline), strict=True
            ):
                entry["reason"] = reason
        if len(request.context.values) and len(items):
            columns = self.bundle.model.explain(request.context.values, items)
            table = pl.DataFrame({"position": columns["position"], "weight": columns["weight"]})
            table = table.with_columns(because=self.bundle.vocabulary.decode(columns["because"])).filter(
                pl.col("weight") > 0
            )
            strongest = (
                pl.col("because").sort_by("weight", descending=True).unique(maintain_order=True).head(_REASONS_SHOWN)
            )
            found = dict(table.group_by("position").agg(strongest).rows())
            for position, entry in enumerate(entries):
                entry["because"] = found.get(position, [])

    def _encode(self, lists: list[list[str | int]]) -> Ragged:
        ids = _as_text(ITEM, [id_ for ids in lists for id_ in ids])
        return Ragged.from_lengths(self.bundle.vocabulary.encode(ids), [len(ids) for ids in lists])


def _as_text(name: str, ids: list[Any]) -> pl.Series:
    return pl.Series(name, [None if id_ is None else str(id_) for id_ in ids], dtype=pl.String)


def _known(codes: Ragged) -> Ragged:
    return codes.keep(codes.values != UNKNOWN)
