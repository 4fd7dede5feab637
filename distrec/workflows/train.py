"""The `train` stage."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.vectors import read_vectors
from distrec.features.content.catalog import Catalog
from distrec.models.learned import LearnedModel
from distrec.models.registry import BASELINES
from distrec.models.user_model import UserModel
from distrec.recommend.bundle import KIND, Bundle, bundle_manifest
from distrec.recommend.side_inputs import require_shared_stores
from distrec.runtime.artifacts import Artifact, Manifest, Recipe, fingerprint, note_job, remove_if_ours
from distrec.runtime.errors import InputError
from distrec.runtime.run_layout import BESIDE_CHECKPOINTS, CHECKPOINTS, EVALUATED, FINAL, JOB_RECIPE, LISTS
from distrec.training.baselines import fit_on_train_slice, fit_on_whole_log
from distrec.training.checkpoint_store import CheckpointStore
from distrec.training.counting import counted_as_of, tuned_settings
from distrec.training.job import ModelJob
from distrec.training.saving import save_bundles
from distrec.training.settings import UNDECIDING
from distrec.training.warm_start import WarmStart
from distrec.workflows.catalog import CatalogSource
from distrec.workflows.evaluate import own_reports
from distrec.workflows.launch import launch
from distrec.workflows.run import Run
from distrec.workflows.vectors import VectorSource


class Plan:
    """What a config asks to have trained. Its fingerprint is known before any work."""

    def __init__(self, run: Run, prepared: Prepared) -> None:
        self._run, self._prepared, config = run, prepared, run.config
        self.model = name, kind, settings = config.model(prepared.unit)
        if config.train.customers and not prepared.timeline:
            raise InputError(f"train.customers needs customers' purchases, but {prepared.why_no_purchases}")
        self._source = source = VectorSource(run, prepared, settings.dim) if kind.needs_vectors else None
        self._items = items = CatalogSource(run, prepared) if config.catalog.file else None
        self._side = run.side_inputs(config.log_like(prepared.manifest["settings"]["log"]))
        if config.score.offers and name in BASELINES:
            raise InputError(f"{name} reads no offers. Leave out --offers, or train the default model.")
        code = kind.source() if issubclass(kind, UserModel) else None
        inputs = {
            "prepared": prepared.manifest.fingerprint,
            "vectors": source and source.artifact.fingerprint,
            "catalog": items and items.artifact.fingerprint,
            "model": name,
            "code": code and fingerprint(code),
            "warm_start": None,
            **(self._side.digests if name not in BASELINES else {}),
        }
        sections = {"model": settings, "train": config.train, "customers": config.customers}
        self.recipe, self._warm = _start(
            run, prepared, name, Recipe(KIND, inputs, sections, UNDECIDING, {"source": code})
        )
        final, evaluated = self.recipe.artifacts(
            run.folder / FINAL, run.folder / EVALUATED, overwrite=run.overwrite, checkpoints=run.folder / CHECKPOINTS
        )
        self.artifacts, self.fingerprint = {EVALUATED: evaluated, FINAL: final}, final.fingerprint

    def catalog(self) -> Catalog | None:
        return self._items.make() if self._items else None

    def job(self, artifacts: dict[str, Artifact]) -> ModelJob:
        """For a learned model. It makes the catalog and the vectors."""
        (name, kind, settings), run, warm, catalog = self.model, self._run, self._warm, self.catalog()
        assert issubclass(kind, LearnedModel)
        log, side = self._prepared, self._side
        basics = name, self.fingerprint, log, settings, run.config.train, kind, run.config.customers, artifacts
        job = ModelJob(
            *basics, None, warm=warm, catalog=catalog, attributes=side.read_attributes(log.customers(), run.console.say)
        )
        if side.offers:
            first_cut = min(job.cutoffs(), default=log.timeline.validation if log.timeline else 0)
            job = replace(job, offers=side.read_offers(log.timeline, first_cut, log.full_vocabulary()))
            require_shared_stores(job.attributes, job.offers)
            if not job.ranks_for_customers:
                raise InputError(
                    "Only the customer ranker reads offers. Add --set train.customers=true, or leave them out."
                )
        vectors, learned = (self._source.make(), self._source.learned) if self._source else (None, False)
        job = replace(job, vectors=vectors, cbow=self._source.cbow if self._source and learned else None).fitted()
        if warm:
            given = read_vectors(vectors, EVALUATED) if vectors and not learned else None
            warm.check(job.model_settings, self._prepared, given)
            run.console.say(f"Starting from the model in {warm.earlier.folder.parent}.")
        if not job.learns_from_catalog:
            _note_idle_catalog(run, name, catalog)
        return job


def train(run: Run, prepared: Prepared, final: bool = True, meanwhile: Callable[[], None] = lambda: None) -> None:
    """`meanwhile` begins other work, if a model is to be learned."""
    run.claim()
    plan, last = Plan(run, prepared), FINAL if final else EVALUATED
    finished = {phase: artifact.finished(run.overwrite) for phase, artifact in plan.artifacts.items()}
    if finished[EVALUATED] and finished[last]:
        run.console.say(f"Already trained: {run.folder / last}", style="bold")
        return
    # They must not pass for this model's.
    outdated = own_reports(run.folder)
    artifacts = {phase: plan.artifacts[phase] for phase in (EVALUATED, last)}
    if plan.model.name in BASELINES:
        _note_idle_catalog(run, plan.model.name, catalog := plan.catalog())
        _fit_baseline(run, prepared, plan.model.name, plan.model.settings, artifacts, catalog)
    else:
        job = plan.job(artifacts)
        note_job(run.folder / CHECKPOINTS, artifacts[last])
        meanwhile()
        launch(run, job)
    for each in outdated:
        each.remove()
    if not final and not finished[FINAL]:
        remove_if_ours(run.folder / FINAL)
    _remove_other_checkpoints(run, plan.fingerprint)
    manifest = bundle_manifest(run.folder / last)
    if manifest["best_epoch"]:
        run.console.say(f"  Kept epoch {manifest['best_epoch']} as the evaluated model.")
    run.console.say(f"  The {last} model is in {manifest.folder}.")
    if (run.folder / LISTS).exists():
        run.console.say(f"  {run.folder / LISTS} holds an earlier model's lists until it is scored again.")


def _note_idle_catalog(run: Run, name: str, catalog: Catalog | None) -> None:
    if catalog and catalog.manifest["features"]:
        run.console.say(f"  {name} learns nothing from the catalog here. Its columns still serve for names and rules.")


def _start(run: Run, prepared: Prepared, name: str, cold: Recipe) -> tuple[Recipe, WarmStart | None]:
    """The model's recipe, given that of a cold start, and the model that it goes on from."""
    if run.config.train.warm_start is None:
        return cold, None
    warm = WarmStart.find(run.config.train.warm_start, name, run.config.classes)
    if warm.may_have_seen_test_rows_of(prepared):
        run.console.say(
            f"Starting cold: the model in {warm.earlier.folder.parent} may have learned from this run's test rows. "
            "A warm start needs a log with times that goes on from the earlier one."
        )
        return cold, None

    def after(earlier: str | None) -> Recipe:
        return replace(cold, inputs={**cold.inputs, "warm_start": earlier})

    # Once a run is published, its store holds the run itself. The same command then has nothing left to do.
    own = Manifest.find(run.folder / EVALUATED, KIND)
    if own and own.fingerprint == warm.earlier.fingerprint and after(own["warm_start"]).made(own.content):
        return after(own["warm_start"]), warm if own["warm_start"] else None
    return after(warm.earlier.fingerprint), warm


def _fit_baseline(
    run: Run, prepared: Prepared, name: str, settings: Any, artifacts: dict[str, Artifact], catalog: Catalog | None
) -> None:
    if obstacle := BASELINES[name].obstacle(settings, prepared.full_vocabulary().counts):
        raise InputError(f"{name} {obstacle}.")
    if asked := [key for key in ("second_stage", "customers") if getattr(run.config.train, key)]:
        raise InputError(f"{name} cannot have a second stage. Remove train.{asked[0]}, or choose a learned model.")
    run.console.say(f"Fitting {name} in this process", style="bold")
    if BASELINES[name].needs_users:
        bundles = _counted(prepared, name, settings)
    else:
        evaluated = fit_on_train_slice(name, settings, prepared, run.config.train.keep_seen)
        bundles = {EVALUATED: evaluated} | (
            {FINAL: fit_on_whole_log(evaluated, prepared)} if FINAL in artifacts else {}
        )
    chosen = asdict(bundles[EVALUATED].model.settings)
    if tuned := [f"model.{key} = {chosen[key]:g}" for key, value in asdict(settings).items() if value != chosen[key]]:
        run.console.say(f"  Chose {', '.join(tuned)}.")
    bundles = {phase: replace(bundle, catalog=catalog) for phase, bundle in bundles.items()}
    save_bundles(bundles, artifacts, prepared, run.config.train)


def _counted(prepared: Prepared, name: str, settings: Any) -> dict[str, Bundle]:
    if not (timeline := prepared.timeline):
        raise InputError(f"{name} counts customers' purchases, but {prepared.why_no_purchases}")
    settings, vocabulary = tuned_settings(name, settings, prepared, ["next"])["next"], prepared.full_vocabulary()
    cuts = {EVALUATED: timeline.test, FINAL: timeline.end}
    return {phase: counted_as_of(name, settings, prepared, vocabulary, cut) for phase, cut in cuts.items()}


def _remove_other_checkpoints(run: Run, identity: str) -> None:
    others = [info.base_name for info in (run.folder / CHECKPOINTS).children() if info.base_name != identity]
    for name in others:
        store = CheckpointStore(run.folder / CHECKPOINTS, name)
        if store.is_ours or (store.folder / JOB_RECIPE).exists():
            remove_if_ours(store.folder, [BESIDE_CHECKPOINTS])
