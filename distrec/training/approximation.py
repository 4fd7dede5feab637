"""How hard a large catalog is searched for one query at a time, when there is no job to sample queries from."""

from dataclasses import replace

import numpy as np
import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.schema import HELD_OUT, QUERY
from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.recommend.bundle import Bundle
from distrec.recommend.lists import lists_for
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.tuning import AUTO_ITEMS, MOST_AUTO_SHARE, tune
from distrec.training.validation import K

_QUERIES, _RECALL = 200, 0.95


def with_approximation(final: Bundle, prepared: Prepared) -> Bundle:
    """`final` has its IVF lists."""
    if final.trained_items < AUTO_ITEMS or not final.ivf:
        return final
    cases = Cases.of(read_all(prepared.shards(*HELD_OUT)), _QUERIES)
    if len(cases) < _QUERIES:
        return final
    requests, _ = cases[np.argsort(cases.context_lengths(), kind="stable")].requests(
        final.vocabulary.codes_of(prepared.full_vocabulary())
    )
    ranker, ids = (
        RuledPipeline.of(final, Rules().for_items_of(final), "ann"),
        pl.DataFrame({QUERY: range(len(requests))}),
    )
    retriever = ranker.pipeline.indexes.vectors().retriever
    tune(retriever, lambda: lists_for(ranker, ids, requests, K), _RECALL, MOST_AUTO_SHARE)
    return replace(final, approximation=retriever.approximation)
