"""Counting a bundle's feature store over a prepared log, as training and a refresh both do."""

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.ragged import Ints
from distrec.data.schema import SLICES, TRAIN
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.basket_statistics import BasketStatistics
from distrec.features.corpus import TimedCorpus
from distrec.features.customer_statistics import CustomerStatistics
from distrec.features.segments import Attributes, Segments
from distrec.recommend.bundle import Bundle
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.run_layout import FINAL


def trained_codes(bundle: Bundle, in_log: Vocabulary) -> Ints:
    """For each of the log's items that the model has learned, the bundle's code."""
    codes = bundle.vocabulary.codes_of(in_log)
    return np.where(codes < bundle.trained_items, codes, UNKNOWN)


def corpus_of(bundle: Bundle, log: Prepared, phase: str) -> TimedCorpus:
    shards, codes = log.shards(*(SLICES if phase == FINAL else [TRAIN])), trained_codes(bundle, log.full_vocabulary())
    return TimedCorpus(shards, codes, bundle.vocabulary.counts, whole_log=phase == FINAL)


def count_baskets(bundle: Bundle, log: Prepared, phase: str, group: ProcessGroup) -> BasketStatistics:
    return BasketStatistics.count(corpus_of(bundle, log, phase), group)


def count_customers(bundle: Bundle, log: Prepared, cut: int, group: ProcessGroup) -> CustomerStatistics:
    items, content = len(bundle.vocabulary), bundle.store.content
    hashes = content.categories[:items] if content else np.zeros((items, 0), dtype=np.int64)
    histories = log.histories(cut, trained_codes(bundle, log.full_vocabulary()))
    return CustomerStatistics.count(histories, items, hashes, group)


def count_segments(
    bundle: Bundle, attributes: Attributes | None, log: Prepared, cut: int, group: ProcessGroup
) -> Segments | None:
    if not (attributes and (customers := log.customers())):
        return None
    codes = trained_codes(bundle, log.full_vocabulary())
    return Segments.count(attributes, customers, cut, codes, len(bundle.vocabulary), group)
