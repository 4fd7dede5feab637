"""Learning to order items that have no events, from copies of the log's items that are given none."""

from dataclasses import replace

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.data.schema import HISTORIES, RANKER, VALIDATION
from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.models.base import VectorModel
from distrec.recommend.bundle import Bundle
from distrec.recommend.new_items import with_content
from distrec.recommend.second_stage.context import Context
from distrec.recommend.second_stage.features import NEW_ITEM_FEATURES
from distrec.recommend.second_stage.shortlist import Shortlist
from distrec.retrieval.search import Gpus, Subset, VectorSearch
from distrec.runtime.threads import in_threads
from distrec.training.ranks import ProcessGroup
from distrec.training.second_stage import Labelled, RankerData

_FOLDS, _MOST_COPIES_A_FOLD, _MOST_CASES = 5, 4000, 12_000


def new_item_data(evaluated: Bundle, prepared: Prepared, gpus: Gpus, team: ProcessGroup, seed: int) -> RankerData:
    """A case's candidates are the copies in its truth's fold. `evaluated` has statistics, and every item's content."""
    assert evaluated.content and evaluated.statistics
    known, codes = len(evaluated.vocabulary), evaluated.vocabulary.codes_of(prepared.full_vocabulary())
    cases = [Cases.of(read_all(prepared.shards(name)), _MOST_CASES) for name in (RANKER, VALIDATION)]
    blocks = [[block.requests(codes) for block in each.blocks()] for each in cases]
    wanted = np.unique(np.concatenate([codes[each.truths().values] for each in cases]))
    random, room = np.random.default_rng(seed), _FOLDS * _MOST_COPIES_A_FOLD
    others = np.setdiff1d(random.permutation(evaluated.trained_items)[:room], wanted)
    originals = random.permutation(
        np.append(random.permutation(wanted)[: room // 2], random.permutation(others))[:room]
    )
    copied = with_content(
        evaluated, evaluated.content.with_copies(originals), evaluated.vocabulary.ids.gather(originals)
    )
    copy_of = np.full(known, -1)
    copy_of[originals] = known + np.arange(len(originals))
    model, statistics, content = copied.model, copied.statistics, copied.content
    assert isinstance(model, VectorModel) and statistics
    folds = [np.arange(known + fold, len(copied.vocabulary), _FOLDS) for fold in range(min(_FOLDS, len(originals)))]
    searches = [VectorSearch(model, Subset(fold, len(copied.vocabulary)), "exact", gpus) for fold in folds]

    def copies(items: Ragged, first: VectorSearch) -> Ragged:
        found = items.with_values(copy_of[items.values])
        return found.keep((found.values >= 0) & first.eligible.mask[found.values])

    def label(block: tuple[QueryBatch, Ragged]) -> Labelled:
        labelled = []
        for first in searches:
            truths = copies(block[1].keep(~block[0].items.contains(block[1].rows, block[1].values)), first)
            if len(rows := np.flatnonzero(truths.lengths * block[0].items.lengths)):
                requests = block[0].take(rows)
                requests = replace(requests, exclude=copies(requests.items, first))
                context = Context(statistics, requests, prepared.unit == HISTORIES, content=content)
                shortlist = Shortlist.of(first, context, NEW_ITEM_FEATURES)
                labelled.append((shortlist.of_new_items(shortlist.items >= known), truths.take(rows)))
        return labelled

    train, held_out = (
        team.gather([one for some in in_threads(label, team.share(each)) for one in some]) for each in blocks
    )
    return RankerData(NEW_ITEM_FEATURES, train, held_out)
