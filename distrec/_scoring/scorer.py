"""What one scoring actor does. It reads queries and writes lists itself, so that neither passes through Ray."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from distrec._bundle import Bundle
from distrec._data.vectors import ItemVectors
from distrec._lister import Eligible, Lister
from distrec._scoring.parts import Part
from distrec._scoring.settings import ScoreSettings
from distrec._stage import Draft, Manifest


@dataclass(frozen=True)
class ScoringJob:
    bundle: Manifest
    new_items: ItemVectors | None
    eligible: Eligible
    settings: ScoreSettings
    recent_items: int | None
    parts: Sequence[Part]
    draft: Draft
    probes: int | None = None  # None for exact lists


class Scorer:
    def __init__(self, job: ScoringJob, use_gpu: bool) -> None:
        self._job = job
        bundle = Bundle.load(job.bundle).with_items(job.new_items)
        self._lister = Lister(bundle, job.eligible, "ann" if job.probes else "exact", use_gpu, job.settings.novelty)
        if job.probes:
            self._lister.cell_index.probes = job.probes

    def __call__(self, part: int) -> Counter[str]:
        """Writes the part's lists, and returns its counts."""
        job = self._job
        self._lister.tally.clear()
        lists = self._lister.lists(job.parts[part].read(), job.settings.k, job.settings.keep_seen, job.recent_items)
        # A retried part overwrites its own file, so no query is listed twice.
        with job.draft.file(f"part-{part:05}.parquet").create() as sink:
            lists.write_parquet(sink)
        return self._lister.tally + Counter(rows=len(lists))
