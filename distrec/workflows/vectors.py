"""The `vectors` stage: item vectors for a model that needs them, from CBOW, another run or the user's file."""

from distrec.data.prepared import Prepared
from distrec.data.provenance import Provenance
from distrec.data.vectors import SuppliedVectors, write_vectors
from distrec.data.vocabulary import UNKNOWN
from distrec.models.mdn.cbow import CbowSettings
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.artifacts import Manifest, Recipe, note_job
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import CHECKPOINTS, EVALUATED, FINAL, VECTORS
from distrec.training.job import CbowJob
from distrec.training.settings import TrainSettings
from distrec.workflows.launch import launch
from distrec.workflows.run import Run

KIND = "vectors"


class VectorSource:
    """Its fingerprint is known before any work, so that a mismatch in a later stage can be refused first."""

    def __init__(self, run: Run, prepared: Prepared, dim: int) -> None:
        self._run, self._prepared = run, prepared
        settings, item_col = run.config.vectors, prepared.manifest["settings"]["log"]["item_col"]
        self._supplied = SuppliedVectors.find(settings.file, item_col, run.scratch) if settings.file else None
        phases = (EVALUATED, FINAL) if settings.run else ()
        self._bundles = {
            phase: bundle_manifest(Location.parse(settings.run or "") / phase, run.config.classes) for phase in phases
        }
        self.cbow = (
            CbowSettings(dim, window=settings.window),
            TrainSettings(settings.epochs, seed=run.config.train.seed),
        )
        self.learned = not (settings.file or settings.run)
        source = [self._supplied and self._supplied.fingerprint(), *(b.fingerprint for b in self._bundles.values())]
        inputs = {"prepared": prepared.manifest.fingerprint, "source": None if self.learned else source}
        recipe = Recipe(KIND, inputs, dict(zip(("cbow", "train"), self.cbow, strict=True)) if self.learned else {})
        (self.artifact,) = recipe.artifacts(
            run.folder / VECTORS, overwrite=run.overwrite, checkpoints=run.folder / CHECKPOINTS
        )

    def make(self) -> Manifest:
        if self.artifact.finished(self._run.overwrite):
            self._run.console.say(f"Item vectors are ready: {self.artifact.folder}", style="bold")
        elif self.learned:
            note_job(self._run.folder / CHECKPOINTS, self.artifact)
            launch(
                self._run,
                CbowJob("CBOW item vectors", self.artifact.fingerprint, self._prepared, *self.cbow, self.artifact),
            )
        else:
            self._copy()
        manifest = Manifest.find(self.artifact.folder, KIND)
        assert manifest is not None
        for warning in manifest["warnings"]:
            self._run.console.say(f"  {warning}")
        return manifest

    def _copy(self) -> None:
        """The evaluated model gets another run's evaluated vectors: its final ones may have seen our test rows."""
        self._run.console.say("Reading item vectors", style="bold")
        found = {phase: Bundle.load(bundle).vectors().normalised() for phase, bundle in self._bundles.items()}
        if self._supplied:
            supplied = self._supplied.read()
            found[FINAL] = supplied.spelled_as(self._prepared.full_vocabulary())
        in_log = self._prepared.full_vocabulary()
        found = {phase: vectors.with_ids_as(in_log.ids.dtype) for phase, vectors in found.items()}
        ids = found[FINAL].ids
        if (self._prepared.train_vocabulary().encode(found.get(EVALUATED, found[FINAL]).ids) != UNKNOWN).sum() < 2:
            raise InputError(
                "Fewer than two of the train slice's items have a vector. "
                f"Check that the ids match: the log has {in_log.ids[0]!r}, and the vectors have {ids[0]!r}."
            )
        codes = in_log.encode(ids)
        covered = codes[codes != UNKNOWN]
        items, rows = len(in_log) - len(covered), int(in_log.counts.sum() - in_log.counts[covered].sum())
        warnings = {
            f"{items:,} of the log's items, in {rows:,} rows, have no vector and are left out.": items > 0,
            "Some of the vectors' ids are not integers, so all ids come out as text.": (
                in_log.ids.dtype.is_integer() and not ids.dtype.is_integer()
            ),
            "The item vectors may have learned from this run's test rows, so its metrics may be far too high.": (
                self._may_leak()
            ),
        }
        write_vectors(
            self.artifact,
            found,
            [warning for warning, holds in warnings.items() if holds],
            items_without_vector=items,
            rows_without_vector=rows,
            items_without_events=len(ids) - len(covered),
        )
        self._run.console.say(
            f"  {len(ids):,} items have a vector, {len(ids) - len(covered):,} of them with no events."
        )

    def _may_leak(self) -> bool:
        sources = self._supplied.provenances() if self._supplied else [Provenance.of(self._bundles[EVALUATED])]
        return any(source.may_include_test_rows_of(self._prepared.manifest) for source in sources)
