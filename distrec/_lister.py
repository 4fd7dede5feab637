"""From queries to lists. Id mapping, filters and the popular fallback happen here, once for every model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from distrec._bundle import Bundle
from distrec._errors import InputError
from distrec._ragged import Ints, Mask, Ragged
from distrec._rankers import IndexKind, Subset, VectorRanker, ranker_for
from distrec._reranker import Reranker, check_novelty
from distrec._retrieval.candidates import MISSING, Candidates
from distrec._retrieval.cell_index import CellIndex
from distrec._retrieval.popular import Popular
from distrec._schema import ITEM, ITEMS, QUERY, RANK, SCORE, SEEN, SOURCE
from distrec._vocabulary import UNKNOWN, Vocabulary

MAX_K = 10_000


@dataclass(frozen=True)
class Eligible:
    """The codes of the items that may be recommended, in rising order."""

    codes: Ints
    unknown_ids: tuple[str, ...] = ()  # in the allow and deny lists

    @classmethod
    def among(cls, vocabulary: Vocabulary, allow: pl.Series | None, deny: pl.Series | None) -> "Eligible":
        if allow is not None and allow.is_empty():
            raise InputError("The allow list is empty. List the items to allow, or leave it out to allow all.")
        mask = np.full(len(vocabulary), allow is None)
        unknown: list[str] = []
        for ids, verdict in ((allow, True), (deny, False)):
            if ids is not None:
                text = ids.drop_nulls().unique(maintain_order=True).cast(pl.String)
                codes = vocabulary.encode(text)  # as written first, since a log's ids may be padded
                codes = np.where(codes == UNKNOWN, vocabulary.encode(text.str.strip_chars()), codes)
                mask[codes[codes != UNKNOWN]] = verdict
                unknown += text.filter(codes == UNKNOWN).to_list()
        if not mask.any():
            raise InputError(
                "The allow and deny lists leave no item that the model knows. "
                f"Check that their ids are written as in the log, such as {vocabulary.ids[0]!r}."
            )
        return cls(mask.nonzero()[0], tuple(unknown))

    def list_length(self, k: int) -> int:
        length = min(k, len(self.codes))
        if not 1 <= length <= MAX_K:
            raise InputError(f"k must be between 1 and {MAX_K:,}, not {k:,}.")
        return length


class Lister:
    def __init__(
        self,
        bundle: Bundle,
        eligible: Eligible | None = None,
        index: IndexKind = "exact",
        use_gpu: bool = False,
        novelty: float = 0.0,
    ) -> None:
        self._vocabulary = bundle.vocabulary
        self._eligible = eligible or Eligible(np.arange(len(bundle.vocabulary)))
        self._subset = Subset(self._eligible.codes, len(self._vocabulary))
        self._ranker = self._first = ranker_for(bundle.model, self._subset, index, use_gpu, bundle.cells)
        check_novelty(novelty, bundle.name)
        if bundle.second_stage or novelty:
            assert isinstance(self._ranker, VectorRanker)
            penalties = (novelty * np.log1p(self._vocabulary.counts)).astype(np.float32)
            self._ranker = Reranker(self._ranker, bundle.second_stage, penalties)
        self.tally = self._ranker.tally

    @property
    def cell_index(self) -> CellIndex:
        """Of a lister that was made for "ann". Its lists are exact until the index is given `probes`."""
        assert isinstance(self._first, VectorRanker)
        assert isinstance(self._first.index, CellIndex)
        return self._first.index

    def lists(self, queries: pl.DataFrame, k: int, keep_seen: bool, recent: int | None = None) -> pl.DataFrame:
        """The output table for a frame of QUERY and ITEMS. The model reads at most the `recent` latest items."""
        known = seen = known_codes(self._vocabulary, queries[ITEMS])
        if keep_seen:
            seen = Ragged.empty(len(known))
        elif SEEN in queries and queries[SEEN].list.len().sum():
            seen = known.followed_by(known_codes(self._vocabulary, queries[SEEN]))
        found, from_model = self.top_k(known if recent is None else known.last(recent), k, seen)
        self.tally.update(queries=len(queries), unknown_items=int(queries[ITEMS].list.len().sum()) - len(known.values))
        rows, ranks = (found.items != MISSING).nonzero()
        return pl.DataFrame(
            {
                QUERY: queries[QUERY].gather(rows),
                RANK: (ranks + 1).astype(np.int32),
                ITEM: self._vocabulary.decode(found.items[rows, ranks]),
                SCORE: found.scores[rows, ranks],
                SOURCE: pl.Series(["popular", "model"]).gather(from_model[rows, ranks].astype(np.uint32)),
            }
        )

    def top_k(self, contexts: Ragged, k: int, seen: Ragged) -> tuple[Candidates, Mask]:
        """Lists of item codes for contexts of known codes, and which of their entries are the model's."""
        k = self._eligible.list_length(k)
        found, readable = Candidates.none(len(contexts), k), contexts.lengths.nonzero()[0]
        if len(readable):
            found.put(readable, self._ranker.top_k(contexts.take(readable), k, seen.take(readable)))
        self.tally["popular"] += len(contexts) - len(readable)
        from_model = found.items != MISSING
        if len(short := (~from_model[:, -1]).nonzero()[0]):
            listed = Ragged.from_lengths(found.items[short][from_model[short]], from_model[short].sum(1))
            taken = self._subset.narrow(seen.take(short).followed_by(listed))
            filling = self._subset.widen(self._popular.top_k(k, taken))
            rows, ranks = (~from_model[short]).nonzero()
            gaps, fillers = (short[rows], ranks), (rows, ranks - listed.lengths[rows])
            found.items[gaps], found.scores[gaps] = filling.items[fillers], filling.scores[fillers]
        return found, from_model

    def explain_order(self, context: Ints, items: Ints, keep_seen: bool) -> dict[str, list[Any]]:
        """What a second stage did to each of `items`, as columns. There are none with no second stage."""
        if not isinstance(self._ranker, Reranker):
            return {}
        contexts = Ragged.from_lengths(context, [len(context)])
        return self._ranker.explain(contexts, Ragged.empty(1) if keep_seen else contexts, items)

    @cached_property
    def _popular(self) -> Popular:
        return Popular(self._vocabulary.counts[self._eligible.codes])


def known_codes(vocabulary: Vocabulary, lists: pl.Series) -> Ragged:
    """From lists of ids, less those that the vocabulary lacks."""
    codes = Ragged.from_lengths(vocabulary.encode(lists.explode()), lists.list.len().to_numpy())
    return codes.keep(codes.values != UNKNOWN)
