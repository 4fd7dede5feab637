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
from distrec.recommend.configurations import FROM_MODEL
from distrec.recommend.eligible import Eligible
from distrec.recommend.pipeline import RECENT_ITEMS, Pipeline
from distrec.recommend.rules.places import Entries, spread, within_caps
from distrec.recommend.rules.purchases import NEW_IN
from distrec.recommend.rules.rules import ItemRules
from distrec.recommend.rules.settings import require_room
from distrec.retrieval.candidates import Candidates
from distrec.retrieval.search import Gpus, IndexKind
from distrec.runtime.threads import slices

_ENTRIES_AT_ONCE, _DEEPER = 1 << 21, 8
_LEAST_SHARE_FOR_APPROXIMATION = 0.8  # of the items, which it was tuned on
_NARROW = 0.1  # an allow list with a smaller share of the items is scored directly
_POOL = 3  # times a draw's depth: the bestsellers that are left to a customer who has tried most kinds of item


class RuledPipeline:
    def __init__(self, pipeline: Pipeline, rules: ItemRules) -> None:
        self.pipeline, self.rules, self.bundle = pipeline, rules, pipeline.bundle

    @classmethod
    def of(
        cls, bundle: Bundle, rules: ItemRules, index: IndexKind = "exact", gpus: Gpus = (), novelty: float = 0
    ) -> Self:
        return cls(Pipeline(bundle, rules.eligible, index, gpus, novelty, rules.preferences), rules)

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
        return type(self)(self.pipeline.variant(self.bundle, self.pipeline.novelty, rules.preferences), rules)

    def among(self, codes: Ints) -> Self:
        """With a search of its own for these items, with or without events, as far as the rules permit them."""
        return self._over(np.isin(np.arange(len(self.bundle.vocabulary)), codes), self.rules) or self

    def bound(self, requests: QueryBatch, lists: pl.DataFrame) -> QueryBatch:
        """`lists` has what is known of each: its query, its user, and any columns such as its store."""
        requests = self.bundle.store.described(requests, lists)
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
        if not (rules.keyed or rules.by_purchases or rules.caps or rules.reserved):
            return self.pipeline.top_k(requests, k, kind, recent)
        for rule, bindings in zip(rules.keyed, requests.bindings, strict=True):
            tally[f"unbound {rule.name}"] += int((bindings == UNKNOWN).sum())
        return self._sifted(requests, k, kind, recent, np.zeros((len(requests), 0), dtype=np.int64), tally)

    def permits(self, items: Ints, request: QueryBatch) -> Mask:
        """Which of some items one `bound` request may get, whatever else its list holds."""
        is_permitted = items != UNKNOWN
        if self.rules.eligible.permitted is not None:
            is_permitted &= self.rules.eligible.permitted[items]
        return self._passes(np.where(is_permitted, items, MISSING)[None], request, 0, Counter())[0]

    def sift(self, items: Ints, request: QueryBatch) -> Ints:
        """The places in one finished list whose items keep to the rules."""
        listed = np.where(self.permits(items, request), items, MISSING)[None]
        places = within_caps(listed, self.rules.caps, listed[:, :0], len(items), Counter())[0]
        return places[places != MISSING]

    def _sifted(
        self, requests: QueryBatch, k: int, kind: Kind | None, recent: int, ahead: Ints, tally: Counter[str]
    ) -> tuple[Candidates, Mask]:
        """The items `ahead` count towards the caps."""
        rules, items = self.rules, len(self.rules.eligible.codes)
        reserved_places = sum(each.places for each in rules.reserved)
        length = min(k, rules.eligible.list_length(k) + reserved_places)
        require_room(reserved_places, spread_over := rules.spread_over or k)
        found, is_ranked = Candidates.none(len(requests), length), np.zeros((len(requests), length), dtype=bool)
        sizes, filled, is_narrow = (np.zeros(len(requests), dtype=each) for each in (np.int64, np.int64, bool))
        for rule, bindings in zip(rules.keyed, requests.bindings, strict=True):
            sizes += rule.sizes(bindings)
            is_narrow |= (rule.name != "deny") & (rule.sizes(bindings) < _NARROW * items)

        def draw(rows: Ints, depth: int, is_exact: bool, from_pool: bool = False) -> Ints:
            """Returns the rows that fell short."""
            short, counts = [rows[:0]], Counter[str]() if is_exact else tally
            widest = max(depth, sizes[rows].max(initial=0) * is_exact)
            for own in (rows[block] for block in slices(len(rows), max(_ENTRIES_AT_ONCE // widest, 1))):
                asked, has_more = requests.take(own), np.zeros(len(own), dtype=bool)
                filtered, has_more = self._in_pool(asked, _POOL * depth) if from_pool else (asked, has_more)
                for rule, bindings in zip(rules.keyed, asked.bindings, strict=True) if is_exact else ():
                    filtered = rule.applied_to(filtered, bindings)
                lists, marks = self.pipeline.at_depth(filtered, depth, kind, recent)
                has_more |= lists.items[:, -1] != MISSING
                entries = Entries(lists.items, lists.scores, marks).only(self._passes(lists.items, asked, k, counts))
                reserved = self._reserved(entries, asked, kind, recent, has_more | (kind != "again"))
                others, placed = entries.without(reserved.items), np.hstack([ahead[own], reserved.items])
                kept = others.at(within_caps(others.items, rules.caps, placed, length, counts))
                kept = spread(reserved, kept, rules.reserved, spread_over) if rules.reserved else kept
                found.put(own, Candidates(kept.items, kept.scores, lists.searches))
                is_ranked[own], filled[own] = kept.is_ranked, (reserved.items != MISSING).sum(1)
                short.append(own[(kept.items[:, -1] == MISSING) & has_more & (depth < items)])
            return np.concatenate(short)

        first_depth = min(max(2 * length, min(5 * length, FROM_MODEL)), items)
        needs_pool = self._have_tried_most(requests) & ~is_narrow & (kind != "again" and requests.among is None)
        needs_many = rules.keyed or rules.reserved or any(rule.name == NEW_IN for rule in rules.by_purchases)
        depth = first_depth if needs_many else min(2 * length, items)
        short = draw(np.flatnonzero(~is_narrow & ~needs_pool), depth, False)
        for rows, from_pool in (
            (np.append(short, np.flatnonzero(is_narrow)), False),
            (np.flatnonzero(needs_pool), True),
        ):
            depth = first_depth
            while len(rows):
                rows, depth = draw(rows, depth, True, from_pool), min(_DEEPER * depth, items)
        tally["reserved places"] += int(filled.sum())
        return found, is_ranked

    def _passes(self, items: Ints, requests: QueryBatch, k: int, tally: Counter[str]) -> Mask:
        keyed = zip(self.rules.keyed, requests.bindings, strict=True)
        verdicts = [(rule.name, rule.passes(bindings, items)) for rule, bindings in keyed]
        verdicts += [(rule.name, rule.passes(requests, items)) for rule in self.rules.by_purchases]
        passes = items != MISSING
        for name, verdict in verdicts:
            tally[f"removed by {name}"] += int((passes & ~verdict)[:, :k].sum())
            passes &= verdict
        return passes

    def _reserved(
        self, drawn: Entries, requests: QueryBatch, kind: Kind | None, recent: int, may_lack: Mask
    ) -> Entries:
        """The best items for each reservation. Where too few were drawn, its items are searched by themselves."""
        taken = drawn.at(drawn.items[:, :0])
        for (places, mask), own_search in zip(self.rules.reserved, self._for_reserved, strict=True):
            meeting = drawn.only(mask[drawn.items] & drawn.is_ranked).without(taken.items)
            best = meeting.at(within_caps(meeting.items, self.rules.caps, taken.items, places, Counter()))
            if own_search and len(rows := np.flatnonzero((best.items[:, -1] == MISSING) & may_lack)):
                asked = requests.take(rows).barring(Ragged.without(MISSING, taken.items[rows]))
                found, is_ranked = own_search._sifted(asked, places, kind, recent, taken.items[rows], Counter())
                at = np.s_[rows, : is_ranked.shape[1]]
                best.items[at], best.scores[at], best.is_ranked[at] = found.items, found.scores, is_ranked
            taken = taken.followed_by(best)
        return taken

    @cached_property
    def _for_reserved(self) -> list[Self | None]:
        return [self._over(each.mask, replace(self.rules, reserved=())) for each in self.rules.reserved]

    def _over(self, mask: Mask, rules: ItemRules) -> Self | None:
        """None if the rules permit none of those items."""
        permitted = self.rules.eligible.permitted
        if not len(codes := np.flatnonzero(mask := mask if permitted is None else mask & permitted)):
            return None
        return self.of(self.bundle, replace(rules, eligible=Eligible(codes, (), mask)), novelty=self.pipeline.novelty)

    def _have_tried_most(self, requests: QueryBatch) -> Mask:
        """The customers with no cart to whom `new-in` leaves under half of the bestsellers, and so few candidates."""
        is_own_list = requests.is_known & (requests.context.lengths == 0)
        rules = [rule for rule in self.rules.by_purchases if rule.name == NEW_IN and is_own_list.any()]
        shares = [rule.passes(requests, self._bestsellers[None, :FROM_MODEL]).mean(1) for rule in rules]
        return is_own_list & (np.prod(shares, 0) < 0.5)

    def _in_pool(self, requests: QueryBatch, size: int) -> tuple[QueryBatch, Mask]:
        """Limited to so many bestsellers that keep to the rules, and whether there are further ones."""
        pool, has_more = self._bestsellers[None], np.zeros(len(requests), dtype=bool)
        for rule in (each for each in self.rules.by_purchases if each.name == NEW_IN):
            places = rule.first_passing(requests, pool, min(size, pool.shape[1]))
            has_more |= (places[:, -1] != MISSING) & (size < pool.shape[1])
            pool = np.where(places == MISSING, MISSING, np.take_along_axis(pool, places, 1))
        return replace(requests, among=Ragged.without(MISSING, pool)), has_more

    @cached_property
    def _bestsellers(self) -> Ints:
        statistics, codes = self.bundle.store.customers, self.rules.eligible.codes
        sales = statistics.shares if statistics else self.bundle.vocabulary.counts
        return codes[np.argsort(-sales[codes], kind="stable")]
