"""A run's bundles, brought up to a newer log with no training.

Items keep their weights under new codes, and the feature store is counted again. An item that the weights lack is
folded in: its rows are a mean of those of the items that it is bought with.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array

from distrec.data.prepared import Prepared
from distrec.data.ragged import Ints, Mask
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.content.content import shares_of_neighbours
from distrec.features.offers import Offers
from distrec.features.segments import Attributes
from distrec.features.store import FeatureStore
from distrec.features.taste import Taste
from distrec.models.base import Tensors
from distrec.models.baselines.base import Corpus
from distrec.models.learned import TABLE_PREFIX
from distrec.recommend.bundle import Bundle
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.sparse.matrices import largest, rows_of, with_values
from distrec.training.feature_store import corpus_of, count_baskets, count_customers, count_segments
from distrec.training.ranking import Bundles
from distrec.training.step import TABLE_STATE

_NEIGHBOURS = 32


@dataclass(frozen=True)
class _Items:
    """One phase's view of the items of both the bundles and the log."""

    rows: Ints  # in the earlier bundle, or UNKNOWN
    counts: Ints  # in the log
    are_listed: Mask  # by default: all but those of a catalog that have never had an event

    @classmethod
    def of(cls, rows: Ints, bundle: Bundle, every: Vocabulary, sold: Vocabulary) -> Self:
        counts = np.append(sold.counts, 0)[sold.encode_exactly(every.ids)]
        return cls(rows, counts, (counts > 0) | ((rows != UNKNOWN) & (rows < bundle.trained_items)))


def recoded(bundles: Bundles, earlier: Prepared, log: Prepared) -> Bundles:
    """With the log's items and counts. Their feature stores are still to be `recounted`."""
    final, sold = bundles[FINAL], {EVALUATED: log.train_vocabulary(), FINAL: log.full_vocabulary()}
    every, items = _all_items(final.vocabulary, earlier.full_vocabulary(), sold[FINAL]), {}
    for phase, bundle in bundles.items():
        rows = bundle.vocabulary.codes_of(final.vocabulary)
        rows = np.pad(rows, (0, len(every) - len(rows)), constant_values=UNKNOWN)
        items[phase] = _Items.of(rows, bundle, every, sold[phase])
    # Both phases read one catalog, so they share an order, in which each one's listed items come first.
    order = np.lexsort((~items[FINAL].are_listed, ~items[EVALUATED].are_listed))
    content = final.store.content and final.store.content.take(items[FINAL].rows[order])
    found = {}
    for phase, bundle in bundles.items():
        own, listed = items[phase], np.count_nonzero(items[phase].are_listed)
        kept = order if content else order[:listed]
        rows = own.rows[kept]
        learned = np.append(bundle.vocabulary.learned, UNKNOWN)[rows]
        bundle = replace(
            bundle,
            vocabulary=Vocabulary(every.decode(kept), own.counts[kept], learned),
            store=FeatureStore(content=content),
            new_items=int(len(kept) - listed),
            optimizer_state=bundle.optimizer_state and _state_by_row(bundle.optimizer_state, rows[:listed]),
            ivf=None,
        )
        weights = _folded_in(bundle.model.weights(), rows, learned == UNKNOWN, corpus_of(bundle, log, phase))
        found[phase] = replace(bundle, model=bundle.model.from_weights(bundle.model.settings, weights))
    return found


def recounted(bundle: Bundle, log: Prepared, phase: str, parts: list[str], taste: Taste | None = None) -> Bundle:
    """With those `parts` of its feature store, as of the cut that the phase ends at."""
    group, timeline, store = ProcessGroup(), log.timeline, bundle.store
    if "customers" in parts:
        assert timeline
        counted = count_customers(bundle, log, timeline.end if phase == FINAL else timeline.test, group)
        store = replace(store, customers=replace(counted, taste=taste))
    if "baskets" in parts:
        store = replace(store, baskets=count_baskets(bundle, log, phase, group))
    return replace(bundle, store=store)


def with_side_tables(
    bundle: Bundle, log: Prepared, phase: str, attributes: Attributes | None, offers: Offers | None
) -> Bundle:
    """With what each segment of the `attributes` buys in this log."""
    if not (timeline := log.timeline):
        return bundle
    segments = count_segments(
        bundle, attributes, log, timeline.end if phase == FINAL else timeline.test, ProcessGroup()
    )
    return replace(bundle, store=replace(bundle.store, segments=segments, offers=offers))


def counted_parts(store: FeatureStore) -> list[str]:
    return [name for name in ("baskets", "customers") if getattr(store, name)]


def taste_for(bundle: Bundle, earlier: Bundle) -> Taste | None:
    """It was trained, and so is carried over like the weights."""
    if not (taste := earlier.store.customers and earlier.store.customers.taste):
        return None
    codes = bundle.vocabulary.encode_exactly(bundle.vocabulary.respelled(earlier.vocabulary.ids))
    rows = np.zeros(len(bundle.vocabulary), taste.rows.dtype)
    rows[codes] = taste.rows
    return replace(taste, rows=rows, pool=codes[taste.pool])


def _all_items(known: Vocabulary, earlier: Vocabulary, sold: Vocabulary) -> Vocabulary:
    """The model's, spelled as the newer log spells them, and then that log's new ones.

    One that training saw and left out, for lack of a supplied vector, stays out.
    """
    ids, in_log = sold.respelled(known.ids), sold.ids.cast(pl.String)
    seen = pl.concat([ids, sold.respelled(earlier.ids)])
    ids = pl.concat([ids, in_log.filter(~in_log.is_in(seen.implode()))])
    typed = ids.cast(sold.ids.dtype, strict=False)
    return Vocabulary(typed if typed.cast(pl.String).equals(ids) else ids, np.zeros(len(ids), np.int64))


def _folded_in(weights: Tensors, rows: Ints, are_new: Mask, corpus: Corpus) -> Tensors:
    """A model's weights, with each table's `rows`. Each refresh places the new ones again, as their sales grow."""
    tables = {name: table[rows] for name, table in weights.items() if name.startswith(TABLE_PREFIX)}
    if len(new := np.flatnonzero(are_new)):
        shares = shares_of_neighbours(largest(_squared_cosines(corpus, new), _NEIGHBOURS, ~are_new))
        for table in (each.numpy() for each in tables.values()):
            table[new] = shares @ table + (1 - shares.sum(1))[:, None] * table[~are_new].mean(0)
    return weights | tables


def _squared_cosines(corpus: Corpus, items: Ints) -> csr_array:
    """[those items, all items], by the baskets that hold them."""
    pairs, squares = csr_array((len(items), corpus.items), dtype=np.float32), np.zeros(corpus.items, np.float32)
    for baskets in corpus.matrices():
        pairs += (baskets[:, items].T @ baskets).tocsr()
        squares += baskets.power(2).sum(0)
    return with_values(pairs, pairs.data**2 / (squares[items][rows_of(pairs)] * squares[pairs.indices]))


def _state_by_row(state: Tensors, rows: Ints) -> Tensors:
    """For a later warm start. An item that has taken no step has none."""

    def taken(table: torch.Tensor) -> torch.Tensor:
        padded = torch.cat([table, torch.zeros_like(table[:1])])
        return padded[np.minimum(rows, len(table))]

    return {name: taken(each) if name.startswith(TABLE_STATE) else each for name, each in state.items()}
