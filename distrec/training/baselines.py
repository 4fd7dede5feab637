"""Fitting a baseline in the calling process, with its unset settings tuned on the validation slice."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.schema import SLICES, TRAIN, VALIDATION
from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.evaluation.metrics import Hits
from distrec.models.baselines.base import B, Baseline, Corpus
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.pipeline import Pipeline
from distrec.training.validation import FEWEST_CASES, K

_TUNING_CASES = 4000


def fit_on_train_slice(name: str, settings: Any, prepared: Prepared, keep_seen: bool) -> Bundle:
    vocabulary = prepared.train_vocabulary()
    codes = vocabulary.codes_of(prepared.full_vocabulary())
    cases = Cases.of(read_all(prepared.shards(VALIDATION)), _TUNING_CASES)

    def merit(model: Baseline) -> float:
        """nDCG, which is less noisy than recall on a few thousand cases."""
        ranker, total = Pipeline(Bundle(name, model, vocabulary)), 0.0
        for requests, truths in (block.requests(codes, keep_seen) for block in cases.blocks()):
            found, _ = ranker.top_k(requests, K)
            total += Hits(found.items, truths).ndcg(K).sum()
        return total

    def choose(candidates: Iterable[B]) -> B:
        rest = iter(candidates)
        first = list(islice(rest, 2 if len(cases) >= FEWEST_CASES else 1))
        return first[0] if len(first) == 1 else max(chain(first, rest), key=merit)

    corpus = Corpus(prepared.shards(TRAIN), codes, vocabulary.counts)
    return Bundle(name, BASELINES[name].fit(settings, corpus, choose), vocabulary)


def fit_on_whole_log(evaluated: Bundle, prepared: Prepared) -> Bundle:
    """With the settings that were chosen for `evaluated`."""
    vocabulary = prepared.full_vocabulary()
    corpus = Corpus(prepared.shards(*SLICES), vocabulary.codes_of(vocabulary), vocabulary.counts, whole_log=True)
    model = BASELINES[evaluated.name].fit(evaluated.model.settings, corpus, lambda candidates: next(iter(candidates)))
    return Bundle(evaluated.name, model, vocabulary)
