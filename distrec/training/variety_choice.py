"""How much variety a kind of list can afford, by validation data.

A few thousand lists measure a change in recall only to within several percent. The scores' own probabilities tell it
far more steadily, so they decide, and the hits only overrule them.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch

from distrec.data.ragged import MISSING, Mask
from distrec.evaluation.metrics import Floats, Hits
from distrec.retrieval.candidates import Candidates
from distrec.runtime.process_group import ProcessGroup
from distrec.training.examples import Labelled
from distrec.training.validation import K

Listed = tuple[Labelled, Candidates, Mask]  # deep lists with no variety, and which entries are no backfill
_MOST, _MOST_BY_VECTORS = 50, 30  # hundredths. Of groceries with close vectors, only about half are of one type.
_MOST_COST, _STANDARD_ERRORS = 0.02, 2


def affordable_variety(listed: Sequence[Listed], group: ProcessGroup) -> tuple[float, float]:
    """And the share of recall that it should cost."""
    plain = np.hstack(group.map(partial(_recalls, 0.0), listed))

    @cache
    def costs(variety: float) -> tuple[float, float]:
        """The expected one, and the least that the hits allow."""
        losses = plain - np.hstack(group.map(partial(_recalls, variety), listed))
        expected, found = losses / plain.mean(1, keepdims=True).clip(min=1e-9)
        return float(expected.mean()), float(found.mean() - _STANDARD_ERRORS * found.std() / np.sqrt(len(found)))

    content = listed[0][0].pipeline.bundle.store.content
    steps = range(1, 1 + (_MOST if content and content.categories.size else _MOST_BY_VECTORS))
    best = bisect_left(steps, True, key=lambda each: max(costs(each / 100)) >= _MOST_COST) / 100
    return best, max(costs(best))


def _recalls(variety: float, listed: Listed) -> Floats:
    """[2, lists]: as the scores expect, and as found."""
    block, lists, is_ranked = listed
    items = np.where(is_ranked, lists.items, MISSING)
    scores = block.pipeline.varied(block.batch, items, lists.scores, variety, K)
    places = np.argsort(-np.where(is_ranked, scores, -np.inf), kind="stable")[:, :K]
    chances = torch.from_numpy(np.where(is_ranked, lists.scores, -np.inf)).softmax(1).nan_to_num().numpy()
    found = Hits(np.take_along_axis(items, places, 1), block.truths).recall(K)
    return np.stack([np.take_along_axis(chances, places, 1).sum(1), found])
