"""What one scoring actor does. It reads queries and writes lists itself, so that neither passes through Ray."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from distrec.data.schema import ARM, ITEMS, QUERY, USER
from distrec.models.base import VectorModel
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.lists import lists_for, per_user_requests, requests_for
from distrec.recommend.rules.pipeline import RuledPipeline
from distrec.recommend.rules.rules import ItemRules
from distrec.retrieval.search import Gpus, IndexKind
from distrec.retrieval.tuning import AUTO_ITEMS, AUTO_QUERIES, MOST_AUTO_SHARE, Tuning, tune
from distrec.runtime.artifacts import Draft, Manifest, fingerprint
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PART
from distrec.serving.batch.parts import Part, stratified_sample
from distrec.serving.batch.settings import ScoreSettings

_COUNTS = "distrec.counts."  # a key of a part's Parquet metadata, which ends in a digest of its queries
_ASKED_AN_ITEM = 3  # times on average by one actor, at which nearly every item will be


@dataclass(frozen=True)
class ScoringJob:
    bundle: BundleManifest | Bundle  # a node's actors share either: as mapped files, or in Ray's object store
    rules: ItemRules
    settings: ScoreSettings
    per: str  # user, item or query
    parts: Sequence[Part]
    draft: Draft
    workers: int = 1
    first_part: int = 0  # an experiment's arms number their files on from each other's

    @property
    def part_names(self) -> list[str]:
        return [f"{PART}{self.first_part + part:05}.parquet" for part in range(len(self.parts))]

    def lists(self, ranker: RuledPipeline, queries: pl.DataFrame, tally: Counter[str] | None = None) -> pl.DataFrame:
        settings, tally = self.settings, Counter() if tally is None else tally
        if self.per == "user":
            queries = queries.with_columns(pl.col(QUERY).alias(USER))
            requests = per_user_requests(ranker.bundle, queries, settings.kind, settings.recent_items)
        else:
            requests = requests_for(ranker.bundle, queries, settings.keep_seen)
            tally["unknown_items"] += int(queries[ITEMS].list.len().sum()) - len(requests.context.values)
            if USER in queries:
                tally["unknown_users"] += int(queries[USER].count() - requests.is_known.sum())
        return lists_for(
            ranker,
            queries,
            requests,
            settings.k,
            settings.kind if self.per != "item" else settings.list or "together",
            settings.recent_items,
            tally,
        )


class Scored(NamedTuple):
    counts: Counter[str]
    tuning: Tuning
    warnings: list[str]


class Scorer:
    """Each actor tunes its own search, on the same sample of the job's queries."""

    def __init__(self, job: ScoringJob, gpus: Gpus) -> None:
        self._job, self._tuning, self._warnings = job, Tuning(), list[str]()
        bundle = Bundle.load(job.bundle) if isinstance(job.bundle, Manifest) else job.bundle
        kind, queries = job.settings.index, sum(part.queries for part in job.parts)
        is_large = len(job.rules.eligible.codes) >= AUTO_ITEMS and queries >= AUTO_QUERIES
        shares_vectors = isinstance(bundle.model, VectorModel) and bundle.model.queries_are_items
        # A GPU reads every item fast enough. What it cannot afford is the proof for a long mixture.
        may_err = bundle.ivf and (kind == "ann" or (kind == "auto" and is_large and (shares_vectors or not gpus)))
        index: IndexKind = "ann" if may_err and (kind == "ann" or not gpus) else "exact"
        self._ranker = RuledPipeline.of(bundle, job.rules, index, gpus, job.settings.novelty)
        if may_err and job.settings.kind not in ("again", "similar"):
            self._tune(queries, shares_vectors, on_gpu=bool(gpus))

    def __call__(self, part: int) -> Scored:
        """Writes the part's lists, unless an earlier try has."""
        queries, file = self._job.parts[part].read(), self._job.draft.file(self._job.part_names[part])
        key = _COUNTS + fingerprint(queries[QUERY].to_list())
        if counts := _counts_in(file, key):
            counts["kept_queries"] = len(queries)
        else:
            lists = self._job.lists(self._ranker, queries, counts := Counter())
            if ARM in queries:
                lists = lists.join(queries[QUERY, ARM], on=QUERY, how="left", maintain_order="left")
            counts["rows"] = len(lists)
            with file.replacing() as target, target.create() as sink:
                lists.write_parquet(sink, metadata={key: json.dumps(counts)})
        return Scored(counts, self._tuning, self._warnings)

    def _tune(self, queries: int, shares_vectors: bool, on_gpu: bool) -> None:
        job, first = self._job, self._ranker.pipeline.indexes.vectors()
        most = job.settings.recent_items if job.per == "user" else None
        lengths = job.parts[0].read()[ITEMS].list.len().clip(upper_bound=most).to_numpy()
        vectors, items = float(lengths.mean()) if shares_vectors else 1, len(job.rules.eligible.codes)
        sample = stratified_sample(job.parts, 0 if on_gpu else vectors * items)
        most_share = MOST_AUTO_SHARE if job.settings.index == "auto" else 1
        self._tuning = tune(first.retriever, lambda: job.lists(self._ranker, sample), job.settings.recall, most_share)
        self._warnings = first.warnings
        if self._tuning.probes and shares_vectors and vectors * queries >= _ASKED_AN_ITEM * items * job.workers:
            first.search_every_item(job.per == "user" and self._ranker.bundle.store.customers is not None)


def _counts_in(file: Location, key: str) -> Counter[str] | None:
    """None for a file that is missing, was cut short by a loss of power, or lists other queries."""
    with suppress(FileNotFoundError, pa.ArrowInvalid), file.open() as source:
        if note := pq.read_metadata(source).metadata.get(key.encode()):
            return Counter(json.loads(note))
    return None
