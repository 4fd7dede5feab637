"""What one scoring actor does. It reads queries and writes lists itself, so that neither passes through Ray."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from distrec._bundle import Bundle
from distrec._lister import Eligible, Lister
from distrec._schema import QUERY
from distrec._scoring.parts import Part
from distrec._scoring.settings import ScoreSettings
from distrec._stage import Draft, Manifest, fingerprint
from distrec._storage import Location

_COUNTS = "distrec.counts."  # a key of a part's Parquet metadata, which ends in a digest of its queries


@dataclass(frozen=True)
class ScoringJob:
    bundle: Manifest | Bundle  # a node's actors share either: as mapped files, or in Ray's object store
    eligible: Eligible
    settings: ScoreSettings
    recent_items: int | None
    parts: Sequence[Part]
    draft: Draft
    probes: int | None = None  # None for exact lists

    def lists(self, lister: Lister, queries: pl.DataFrame) -> pl.DataFrame:
        return lister.lists(queries, self.settings.k, self.settings.keep_seen, self.recent_items)


class Scorer:
    def __init__(self, job: ScoringJob, use_gpu: bool) -> None:
        self._job = job
        bundle = Bundle.load(job.bundle) if isinstance(job.bundle, Manifest) else job.bundle
        self._lister = Lister(bundle, job.eligible, "ann" if job.probes else "exact", use_gpu, job.settings.novelty)
        if job.probes:
            self._lister.cell_index.probes = job.probes

    def __call__(self, part: int) -> Counter[str]:
        """Writes the part's lists, unless an earlier try has, and returns its counts."""
        queries, file = self._job.parts[part].read(), self._job.draft.file(part_name(part))
        key = _COUNTS + fingerprint(queries[QUERY].to_list())
        if counts := _counts_in(file, key):
            return counts + Counter(kept_queries=len(queries))
        self._lister.tally.clear()
        lists = self._job.lists(self._lister, queries)
        counts = self._lister.tally + Counter(rows=len(lists))
        with file.replacing() as target, target.create() as sink:
            lists.write_parquet(sink, metadata={key: json.dumps(counts)})
        return counts


def part_name(part: int) -> str:
    return f"part-{part:05}.parquet"


def _counts_in(file: Location, key: str) -> Counter[str] | None:
    """None for a file that is missing, was cut short by a loss of power, or lists other queries."""
    with suppress(FileNotFoundError, pa.ArrowInvalid), file.open() as source:
        if note := pq.read_metadata(source).metadata.get(key.encode()):
            return Counter(json.loads(note))
    return None
