"""What one actor does for `audience`: it scores a stretch of customers for some items, and keeps the best."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from distrec.data.query import ListKind, QueryBatch
from distrec.data.ragged import Ints
from distrec.data.schema import ITEM, SCORE, USER
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.eligible import Eligible
from distrec.recommend.pairs import pair_scores
from distrec.recommend.pipeline import Pipeline
from distrec.recommend.rules.purchases import PurchaseRule
from distrec.retrieval.search import Gpus
from distrec.runtime.threads import slices

CUSTOMERS_A_PART, _PAIRS_AT_ONCE, _MOST_CUSTOMERS_AT_ONCE = 4096, 1 << 16, 256


@dataclass(frozen=True)
class AudienceJob:
    model: BundleManifest
    items: Ints
    k: int
    kind: ListKind
    parts: list[tuple[int, slice]]  # a shard of the purchases, and its rows
    rules: tuple[PurchaseRule, ...] = ()


class AudienceScorer:
    def __init__(self, job: AudienceJob, gpus: Gpus = ()) -> None:
        self._job, bundle = job, Bundle.load(job.model)
        self._pipeline = Pipeline(bundle, Eligible(np.arange(len(bundle.vocabulary))), gpus=gpus)

    def __call__(self, part: int) -> pl.DataFrame:
        """ITEM is a place in the job's items."""
        job, bundle, (number, rows) = self._job, self._pipeline.bundle, self._job.parts[part]
        assert bundle.customers
        shard, found = bundle.customers.shard(number), []
        for block in slices(
            rows.stop - rows.start, min(max(_PAIRS_AT_ONCE // len(job.items), 1), _MOST_CUSTOMERS_AT_ONCE)
        ):
            customers = rows.start + np.arange(block.start, block.stop)
            histories, items = (
                shard.purchases.take(customers).recoded(bundle.history_codes),
                np.tile(job.items, (len(customers), 1)),
            )
            is_owned = histories.owned.contains(np.arange(len(items))[:, None], items)
            passes = np.ones_like(is_owned) if job.kind == "next" else is_owned == (job.kind == "again")
            for rule in job.rules:
                passes &= rule.passes(QueryBatch.of_customers(histories), items)
            own, places = passes.nonzero()
            scores = pair_scores(self._pipeline, histories, items)[own, places]
            found.append(pl.DataFrame({ITEM: places, USER: shard.users.gather(customers[own]), SCORE: scores}))
        return best_of(pl.concat(found), job.k)


def best_of(pairs: pl.DataFrame, k: int) -> pl.DataFrame:
    return pairs.sort(ITEM, SCORE, USER, descending=[False, True, False]).filter(pl.int_range(pl.len()).over(ITEM) < k)
