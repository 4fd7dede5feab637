"""Scoring several models on one run's test cases, in this process or on Ray."""

from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import EvaluationJob, Evaluator
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import KIND, BundleManifest, bundle_manifest
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.workflows.parts import in_parts
from distrec.workflows.run import Run

_MOST_SCORES_HERE = 10**10  # cases times items: a few minutes on one core


def evaluated_manifest(folder: Location, classes: UserModels = ()) -> BundleManifest:
    manifest, final = bundle_manifest(folder / EVALUATED, classes), Manifest.find(folder / FINAL, KIND)
    if final and final.fingerprint != manifest.fingerprint:
        raise InputError(f"Training in {folder} was interrupted while saving. Run the same command again.")
    return manifest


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
