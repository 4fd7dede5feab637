"""Lists that keep to the rules which differ from list to list, and are still full.

A list is first drawn deeper than asked and then sifted, which costs little. The few that fall short are drawn again,
with their own filters and then ever deeper.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from distrec.data.query import Kind, QueryBatch
from distrec.data.ragged import MISSING, Ints, Mask, Ragged
from distrec.data.vocabulary import UNKNOWN
from distrec.recommend.bundle import Bundle
from distrec.recommend.configurations import CART, FROM_MODEL
from distrec.recommend.eligible import Eligible
from distrec.recommend.pipeline import RECENT_ITEMS, Pipeline
from distrec.recommend.rules.rules import NEEDS_FEATURES, ItemRules
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import Gpus, IndexKind
from distrec.runtime.errors import InputError
from distrec.runtime.jit import Array, kernel
from distrec.runtime.threads import slices

_ENTRIES_AT_ONCE, _DEEPER = 1 << 21, 8
_LEAST_SHARE_FOR_APPROXIMATION = 0.8  # of the items, which it was tuned on
_NARROW = 0.1  # an allow list with a smaller share of the items is scored directly


class RuledPipeline:
    def __init__(self, pipeline: Pipeline, rules: ItemRules) -> None:
        self.pipeline, self.rules, self.bundle = pipeline, rules, pipeline.bundle

    @classmethod
    def of(
        cls, bundle: Bundle, rules: ItemRules, index: IndexKind = "exact", gpus: Gpus = (), novelty: float = 0
    ) -> Self:
        return cls(Pipeline(bundle, rules.eligible, index, gpus, novelty, rules.boosts), rules)

    @classmethod
    def online(cls, bundle: Bundle, rules: ItemRules, gpus: Gpus = (), novelty: float = 0, index: str = "auto") -> Self:
        """For a few queries at a time. The search is the model's own approximation, where it has one that holds."""
        is_whole = len(rules.eligible.codes) >= _LEAST_SHARE_FOR_APPROXIMATION * bundle.trained_items
        if not (bundle.approximation and is_whole and index != "exact" and not gpus):
            return cls.of(bundle, rules, "exact", gpus, novelty)
        ruled = cls.of(bundle, rules, "ann", (), novelty)
        ruled.pipeline.indexes.vectors().retriever.approximation = bundle.approximation
        return ruled

    def under(self, rules: ItemRules) -> Self:
        """Other rules over the same eligible items."""
        return type(self)(self.pipeline.variant(self.bundle, self.pipeline.novelty, rules.boosts), rules)

    def among(self, codes: Ints) -> Self:
        """With a search of its own for these items, with or without events, as far as the rules permit them."""
        mask, permitted = np.isin(np.arange(len(self.bundle.vocabulary)), codes), self.rules.eligible.permitted
        if not (mask := mask if permitted is None else mask & permitted).any():
            return self
        return self.of(
            self.bundle,
            replace(self.rules, eligible=Eligible(mask.nonzero()[0], (), mask)),
            novelty=self.pipeline.novelty,
        )

    def bound(self, requests: QueryBatch, lists: pl.DataFrame) -> QueryBatch:
        """`lists` has what is known of each: its query, its user, and any columns such as its store."""
        return replace(requests, bindings=tuple(rule.bindings(lists) for rule in self.rules.keyed))

    def top_k(
        self,
        requests: QueryBatch,
        k: int,
        kind: Kind | None = None,
        recent: int = RECENT_ITEMS,
        tally: Counter[str] | None = None,
    ) -> tuple[Candidates, Mask]:
        """As `Pipeline`'s, for `bound` requests. `tally` gets how many places each rule took from their first items."""
        rules, tally = self.rules, Counter() if tally is None else tally
        if rules.new_slots > k:
            raise InputError(f"--new-slots {rules.new_slots} is more than the {k} places of a list. Lower it.")
        for rule, bindings in zip(rules.keyed, requests.bindings, strict=True):
            tally[f"unbound {rule.name}"] += int((bindings == UNKNOWN).sum())
        if rules.new_slots and not self.bundle.item_encoder:
            raise InputError(NEEDS_FEATURES)
        if not (self._for_new_items and kind != "again"):
            return self._sifted(requests, k, kind, recent, np.zeros((len(requests), 0), dtype=np.int64), tally)
        new, new_from_model = self._for_new_items._sifted(
            requests, rules.new_slots, kind, recent, np.zeros((len(requests), 0), np.int64), Counter()
        )
        usual, from_model = self._sifted(
            requests.barring(Ragged.without(MISSING, new.items)), k, kind, recent, new.items, tally
        )
        tally["new slots"] += int((new.items != MISSING).sum())
        # Each reserved place ends an equal stretch of the list.
        slots = (np.arange(new.items.shape[1]) + 1) * k // rules.new_slots - 1
        before = np.broadcast_to(slots - np.arange(len(slots)) - 0.5, new.items.shape)
        items, places = np.hstack([usual.items, new.items]), np.hstack([np.indices(usual.items.shape)[1], before])
        order = np.argsort(np.where(items == MISSING, np.inf, places), kind="stable")[:, :k]
        scores, marks = np.hstack([usual.scores, new.scores]), np.hstack([from_model, new_from_model])
        rows = np.arange(len(order))[:, None]
        return Candidates(items[rows, order], scores[rows, order], usual.searches), marks[rows, order]

    @cached_property
    def _for_new_items(self) -> Self | None:
        codes = np.arange(self.bundle.trained_items, len(self.bundle.vocabulary))
        codes = codes if self.rules.eligible.permitted is None else codes[self.rules.eligible.permitted[codes]]
        if not (self.rules.new_slots and len(codes)):
            return None
        rules = replace(self.rules, eligible=Eligible(codes), new_slots=0)
        return self.of(self.bundle.without(CART), rules, novelty=0)

    def sift(self, items: Ints, described: pl.DataFrame) -> Ints:
        """The places in one finished list whose items keep to the rules. `described` is as for `bound`."""
        is_permitted = items != UNKNOWN
        if self.rules.eligible.permitted is not None:
            is_permitted &= self.rules.eligible.permitted[items]
        request = self.bound(QueryBatch.of(Ragged.empty(1)), described)
        listed = np.where(is_permitted, items, MISSING)[None]
        places = self._kept(listed, request, listed[:, :0], len(items), Counter())[0]
        return places[places != MISSING]

    def _sifted(
        self, requests: QueryBatch, k: int, kind: Kind | None, recent: int, ahead: Ints, tally: Counter[str]
    ) -> tuple[Candidates, Mask]:
        """The items `ahead` count towards the caps."""
        rules, items = self.rules, len(self.rules.eligible.codes)
        if not (rules.keyed or rules.caps):
            return self.pipeline.top_k(requests, k, kind, recent)
        k = rules.eligible.list_length(k)
        found, from_model = Candidates.none(len(requests), k), np.zeros((len(requests), k), dtype=bool)
        sizes, is_narrow = np.zeros(len(requests), dtype=np.int64), np.zeros(len(requests), dtype=bool)
        for rule, bindings in zip(rules.keyed, requests.bindings, strict=True):
            sizes += rule.sizes(bindings)
            is_narrow |= (rule.name != "deny") & (rule.sizes(bindings) < _NARROW * items)

        def draw(rows: Ints, depth: int, is_exact: bool, counts: Counter[str]) -> Ints:
            """Returns the rows that fell short."""
            short = [rows[:0]]
            for block in slices(
                len(rows), max(_ENTRIES_AT_ONCE // max(depth, sizes[rows].max(initial=0) * is_exact), 1)
            ):
                own, asked = rows[block], requests.take(rows[block])
                for rule, bindings in zip(rules.keyed, asked.bindings, strict=True) if is_exact else ():
                    asked = rule.applied_to(asked, bindings)
                lists, marks = self.pipeline.at_depth(asked, depth, kind, recent)
                places = self._kept(lists.items, asked, ahead[own], k, counts)
                at, is_filled = (np.arange(len(own))[:, None], places), places != MISSING
                kept, scores = (
                    np.where(is_filled, lists.items[at], MISSING),
                    np.where(is_filled, lists.scores[at], -np.inf),
                )
                found.put(own, Candidates(kept, scores, lists.searches))
                from_model[own] = marks[at] & is_filled
                short.append(own[~is_filled[:, -1] & (lists.items[:, -1] != MISSING) & (depth < items)])
            return np.concatenate(short)

        depth = min(max(2 * k, min(5 * k, FROM_MODEL)), items)
        rows = draw(np.flatnonzero(~is_narrow), depth, False, tally)
        rows = np.append(rows, np.flatnonzero(is_narrow))
        while len(rows):
            rows, depth = draw(rows, depth, True, Counter()), min(_DEEPER * depth, items)
        return found, from_model

    def _kept(self, items: Ints, requests: QueryBatch, ahead: Ints, k: int, tally: Counter[str]) -> Ints:
        """[requests, k]: the places of the first items that keep to the rules, and then MISSING."""
        passes = items != MISSING
        for rule, bindings in zip(self.rules.keyed, requests.bindings, strict=True):
            passes, before = passes & rule.passes(bindings, items), passes
            tally[f"removed by {rule.name}"] += int((before & ~passes)[:, :k].sum())
        caps, every = self.rules.caps, np.hstack([ahead, np.where(passes, items, MISSING)])
        groups = np.stack([every * 0 - 1, *(cap.groups[every] for cap in caps)], 2)[..., 1:]
        places, refused = np.full((len(items), ahead.shape[1] + k), MISSING), np.zeros(len(caps), dtype=np.int64)
        _within_caps(
            every,
            np.ascontiguousarray(groups),
            np.array([cap.most for cap in caps], dtype=np.int64),
            ahead.shape[1],
            places,
            refused,
        )
        tally.update({f"removed by max-per {cap.column}": int(count) for cap, count in zip(caps, refused, strict=True)})
        return np.where(places == MISSING, MISSING, places - ahead.shape[1])[:, ahead.shape[1] :]


@kernel
def _within_caps(items: Array, groups: Array, most: Array, ahead: int, places: Array, refused: Array) -> None:
    """Takes items in order, unless so many of one of their `groups` are taken. The first `ahead` are taken as given."""
    for row in range(len(items)):
        taken = ahead
        for place in range(ahead):
            places[row, place] = place if items[row, place] != MISSING else MISSING
        for place in range(ahead, items.shape[1]):
            if taken == places.shape[1]:
                break
            fits = items[row, place] != MISSING
            for cap in range(len(most) * fits):
                group, alike = groups[row, place, cap], 0
                for earlier in places[row, : taken * (group >= 0)]:
                    alike += earlier != MISSING and groups[row, earlier, cap] == group
                if alike >= most[cap]:
                    refused[cap] += place < places.shape[1]
                    fits = False
                    break
            if fits:
                places[row, taken] = place
                taken += 1
