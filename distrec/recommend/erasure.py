"""A model's tables that hold single baskets and customers, brought into line with a log that has lost some."""

from collections import Counter

import numpy as np
import torch

from distrec.data.prepared import Prepared
from distrec.data.ragged import Ints, Mask
from distrec.data.schema import SLICES, TEST, TRAIN
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.basket_statistics import stored_baskets
from distrec.features.corpus import TimedCorpus
from distrec.models.base import Tensors, prefixed, without_prefix
from distrec.models.baselines.neighbourhood import Neighbourhood, signatures_of
from distrec.recommend.bundle import vocabulary_of
from distrec.runtime.artifacts import Draft, Manifest
from distrec.runtime.migrations.tensors import personal_tables
from distrec.runtime.tensor_files import is_packed, load_tensors, save_tensors
from distrec.sparse.matrices import as_matrix, to_tensors


def keep_to_log(model: Manifest, log: Prepared, draft: Draft) -> None:
    """Into a `revising` draft. Sums over customers stay as they are, as do the weights."""
    for file, (baskets, index, customers) in personal_tables(model.content).items():
        with model.on_disk([file]) as folder:
            tensors, revised = load_tensors(folder / file), Tensors()
            if f"{baskets}.shape" in tensors:
                tables = stored_baskets(_corpus(model, log, int(tensors[f"{baskets}.shape"][1])))
                revised |= to_tensors(baskets, tables[0]) | to_tensors(index, tables[1])
            if f"{customers}signatures" in tensors:
                revised |= prefixed(customers, _neighbourhood(without_prefix(customers, tensors), model, log).weights())
            if not all(torch.equal(each, tensors[name]) for name, each in revised.items()):
                with draft.file(file).written_on_disk() as path:
                    save_tensors(tensors | revised, path, is_packed(folder / file))


def _codes(model: Manifest, in_log: Vocabulary) -> list[Ints]:
    """For each of the log's items: the code that it has learned by, and then those that earlier formats counted by."""
    codes = vocabulary_of(model).codes_of(in_log)
    return [np.where(codes < model["items"] - model["new_items"], codes, UNKNOWN), codes, np.arange(len(in_log))]


def _corpus(model: Manifest, log: Prepared, items: int) -> TimedCorpus:
    is_whole = TEST in model["slices"]
    codes = _codes(model, log.full_vocabulary())[0]
    return TimedCorpus(log.shards(*(SLICES if is_whole else [TRAIN])), codes, np.zeros(items, np.int64), is_whole)


def _neighbourhood(tensors: Tensors, model: Manifest, log: Prepared) -> Neighbourhood:
    """Of the stored customers whose set of items is still that of somebody in the log."""
    stored, timeline = Neighbourhood.from_weights(tensors), log.timeline
    kept = np.zeros(len(stored.signatures), dtype=bool)
    if timeline:
        cut = timeline.end if TEST in model["slices"] else timeline.test
        ways = {each.tobytes(): each for each in _codes(model, log.full_vocabulary())}.values()
        kept = max((_still_there(stored, log, cut, codes) for codes in ways), key=np.count_nonzero)
    rows = np.flatnonzero(kept)
    return (
        stored
        if kept.all()
        else Neighbourhood(stored.inverted_index[:, rows], stored.habits[rows], stored.signatures[rows])
    )


def _still_there(stored: Neighbourhood, log: Prepared, cut: int, codes: Ints) -> Mask:
    """Of customers with the same items, all go when one does."""
    missing, width = Counter(stored.signatures.tolist()), int(codes.max()) + 1
    for bought in log.histories(cut, codes):
        missing.subtract(signatures_of(as_matrix(bought.items.distinct(), width)).tolist())
    return ~np.isin(stored.signatures, list(+missing))
