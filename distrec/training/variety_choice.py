"""How much variety a kind of list can afford, by validation data."""

from collections.abc import Sequence

import numpy as np

from distrec.data.ragged import MISSING, Mask
from distrec.evaluation.metrics import Floats, Hits
from distrec.retrieval.candidates import Candidates
from distrec.runtime.process_group import ProcessGroup
from distrec.training.examples import Labelled
from distrec.training.validation import K

Listed = tuple[Labelled, Candidates, Mask]  # deep lists with no variety, and which entries are no backfill
_VARIETIES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_MOST_COST = 0.02


def affordable_variety(listed: Sequence[Listed], group: ProcessGroup) -> tuple[float, float]:
    """And the share by which it changes recall."""
    recalls = np.hstack(group.map(_recalls, listed)).mean(1)
    changes = recalls / max(recalls[0], 1e-9) - 1
    best = np.flatnonzero(changes > -_MOST_COST).max(initial=0)
    return _VARIETIES[best], float(changes[best])


def _recalls(listed: Listed) -> Floats:
    block, lists, is_ranked = listed
    items, found = np.where(is_ranked, lists.items, MISSING), []
    for variety in _VARIETIES:
        scores = block.pipeline.varied(block.batch, items, lists.scores, variety, K)
        found.append(Hits(Candidates.best(items, scores, is_ranked, K).items, block.truths).recall(K))
    return np.stack(found)
