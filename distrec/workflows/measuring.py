"""Scoring several models on one run's test cases, in this process or on Ray."""

from dataclasses import replace

from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import EvaluationJob, Evaluator
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import KIND, Bundle, BundleManifest, bundle_manifest, optimizer_state
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.training.refreshing import recounted
from distrec.workflows.parts import in_parts
from distrec.workflows.run import Run

REFRESHED = "refreshed"  # a key that only such a model's manifest has
_MOST_SCORES_HERE = 10**10  # cases times items: a few minutes on one core


def evaluated_manifest(folder: Location, classes: UserModels = ()) -> BundleManifest:
    manifest, final = bundle_manifest(folder / EVALUATED, classes), Manifest.find(folder / FINAL, KIND)
    if final and final.fingerprint != manifest.fingerprint:
        raise InputError(f"Training in {folder} was interrupted while saving. Run the same command again.")
    return manifest


def count_for_judging(run: Run) -> None:
    """A refresh leaves the evaluated model's feature store to the first command that reads it."""
    stored = evaluated_manifest(run.folder, run.config.classes)
    if not (refreshed := stored.content.get(REFRESHED, {})).get("uncounted"):
        return
    run.console.say("Counting the log up to its test slice", style="bold")
    bundle = replace(Bundle.load(stored), optimizer_state=optimizer_state(stored))
    recounted(bundle, run.prepared_for(stored), EVALUATED, refreshed["uncounted"]).save(
        Artifact(stored.folder, KIND, stored.fingerprint, stored["recipe"]),
        stored.content | {REFRESHED: refreshed | {"uncounted": []}},
    )


def keeps_seen(run: Run, evaluated: Manifest) -> bool:
    """A model that was validated with seen items in its lists is tested so too, unless the command says."""
    given = "score.keep_seen" in run.config.given
    return run.config.score.keep_seen if given else evaluated["train_settings"]["keep_seen"]


def measure_models(run: Run, job: EvaluationJob) -> dict[str, Bootstrap]:
    """For each task that has cases."""
    sets, parts = {task: job.set_of(task) for task in job.tasks}, len(job.blocks)
    if not (cases := sum(len(each.cases) for each in sets.values())):
        return {}
    is_large = cases * job.prepared.manifest["items"]["all"] > _MOST_SCORES_HERE
    blocks = in_parts(run, Evaluator, job, parts, is_large, job.stored_bundles)
    return job.bootstraps(run.console.track(blocks, cases, "cases", lambda done: sets[done[0]].block_size))
