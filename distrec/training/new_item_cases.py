"""Cases for ordering items that have no events, from copies of the log's items that are given none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import Eligible
from distrec.recommend.new_items import with_content
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval.search import Gpus
from distrec.training.examples import Labelled

_FOLDS, _MOST_COPIES_A_FOLD = 5, 4000


class Copies:
    """A case's candidates are the copies in its truth's fold."""

    def __init__(self, bundle: Bundle, cases: Sequence[Labelled], gpus: Gpus, seed: int) -> None:
        assert bundle.store.content
        wanted = np.unique(np.concatenate([each.truths.values for each in cases]))
        known, wanted = len(bundle.vocabulary), wanted[wanted < bundle.trained_items]
        random, room = np.random.default_rng(seed), _FOLDS * _MOST_COPIES_A_FOLD
        others = np.setdiff1d(random.permutation(bundle.trained_items)[:room], wanted)
        chosen = np.append(random.permutation(wanted)[: room // 2], random.permutation(others))[:room]
        originals = random.permutation(chosen)
        copied = with_content(
            bundle, bundle.store.content.with_copies(originals), bundle.vocabulary.ids.gather(originals)
        )
        self._copy_of = np.full(known + 1, -1)
        self._copy_of[originals] = known + np.arange(len(originals))
        folds = (np.arange(known + fold, len(copied.vocabulary), _FOLDS) for fold in range(min(_FOLDS, len(originals))))
        self._pipelines = [Pipeline(copied, Eligible(fold), gpus=gpus) for fold in folds]

    def of(self, cases: Sequence[Labelled]) -> list[Labelled]:
        found = []
        for _, batch, truths, _ in cases:
            unseen = truths.keep(~batch.context.contains(truths.rows, truths.values))
            for pipeline in self._pipelines:
                wanted = self._copies(unseen, pipeline)
                if len(rows := np.flatnonzero(wanted.lengths * batch.context.lengths)):
                    own: QueryBatch = batch.take(rows)
                    own = replace(own, exclude=self._copies(own.context, pipeline))
                    found.append(Labelled(pipeline, own, wanted.take(rows)))
        return found

    def _copies(self, items: Ragged, pipeline: Pipeline) -> Ragged:
        found = items.with_values(self._copy_of[items.values.clip(max=len(self._copy_of) - 1)])
        return found.keep((found.values >= 0) & pipeline.indexes.eligible.mask[found.values])
