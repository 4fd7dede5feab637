"""Tuning the baselines that count customers' histories, on a replay of the validation slice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.query import ListKind
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.backtest import Backtest
from distrec.evaluation.metrics import Hits
from distrec.models.baselines.base import Corpus
from distrec.models.baselines.counted import RecentPopular
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.retrieval.sparse import best_for
from distrec.runtime.threads import in_threads, slices
from distrec.training.validation import K

_FEWEST_CUSTOMERS, _MOST_CUSTOMERS, _AT_ONCE = 30, 1500, 128


def tuned_settings(name: str, settings: Any, prepared: Prepared, kinds: Sequence[ListKind]) -> dict[ListKind, Any]:
    """For each kind of list, the best by recall and nDCG together. With few customers to go by, the first."""
    model_class, timeline, vocabulary = BASELINES[name], prepared.timeline, prepared.full_vocabulary()
    assert timeline and issubclass(model_class, RecentPopular)
    candidates = list(model_class.candidates(settings, _corpus(prepared, vocabulary, timeline.validation)))
    replay = Backtest.of(prepared, timeline.validation, timeline.test, _MOST_CUSTOMERS, held_out_only=False)
    eligible = np.ones(len(vocabulary), dtype=bool)

    def merits(block: slice) -> np.ndarray:
        rows = np.arange(block.start, block.stop)
        part, shared = replay.take(rows), dict[Any, Any]()
        asked = [(part.has_truths(kind), part.cases(kind)) for kind in kinds]
        limited = [cases.batch.limited_to(cases.kind) if len(cases) else None for _, cases in asked]
        totals = np.zeros((len(kinds), len(candidates)))
        for column, model in enumerate(candidates):
            scores = model.scores_of(part.histories, shared)
            for row, ((customers, cases), requests) in enumerate(zip(asked, limited, strict=True)):
                if requests:
                    hits = Hits(best_for(scores[customers], K, eligible, requests).items, cases.truths)
                    totals[row, column] = (hits.recall(K) + hits.ndcg(K)).sum()
        return totals

    blocks = slices(len(replay) * (len(replay) >= _FEWEST_CUSTOMERS), _AT_ONCE)
    best = sum(in_threads(merits, blocks), np.zeros((len(kinds), len(candidates)))).argmax(1)
    return {kind: candidates[place].settings for kind, place in zip(kinds, best, strict=True)}


def counted_as_of(name: str, settings: Any, prepared: Prepared, vocabulary: Vocabulary, cut: int) -> Bundle:
    corpus = _corpus(prepared, vocabulary, cut)
    counts = sum(np.bincount(part.items.values, minlength=len(vocabulary)) for part in corpus.histories)
    model = BASELINES[name].fit(settings, corpus, lambda candidates: next(iter(candidates)))
    return Bundle(name, model, Vocabulary(vocabulary.ids, np.asarray(counts)))


def _corpus(prepared: Prepared, vocabulary: Vocabulary, cut: int) -> Corpus:
    codes = vocabulary.codes_of(prepared.full_vocabulary())
    return Corpus([], codes, vocabulary.counts, purchases=prepared.histories(cut, codes))
