"""The baselines that stand beside a model on anonymous cases."""

from dataclasses import asdict
from functools import partial
from typing import Any

from distrec.data.prepared import Prepared
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, ModelSpec
from distrec.models.baselines.base import Baseline
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.training.baselines import fit_on_train_slice, fit_on_whole_log
from distrec.workflows.parts import fitted_side_by_side
from distrec.workflows.run import Run


def add_baselines(run: Run, job: EvaluationJob, whole_log: bool = False) -> tuple[dict[str, Any], dict[str, str]]:
    """Fit them and enter them in the job. Returns each one's settings and caveat, and why the others were skipped."""
    fits, fitted, skipped = {}, {}, {}
    prepared, counts = job.prepared, job.prepared.train_vocabulary().counts
    for name in job.settings.baseline_names:
        baseline = BASELINES[name]
        if name in job.tasks[ANONYMOUS] or baseline.needs_users or (baseline.lists_only_seen and not job.keep_seen):
            continue
        obstacle = baseline.obstacle(baseline.Settings(), counts)
        if baseline.reads not in (None, prepared.unit):
            obstacle = f"reads {baseline.reads}, not {prepared.unit}"
        if obstacle:
            skipped[name] = f"Skipped {name}, which {obstacle}."
            run.console.say(f"  {skipped[name]}")
            continue
        fits[name] = partial(_fit, name, prepared, job.keep_seen, whole_log)
    for name, bundle in fitted_side_by_side(run, prepared, fits).items():
        job.tasks[ANONYMOUS][name] = ModelSpec(bundle)
        assert isinstance(bundle.model, Baseline)
        caveat = bundle.model.caveat(counts)
        fitted[name] = {"settings": asdict(bundle.model.settings), "caveat": caveat and f"{name} {caveat}."}
    return fitted, skipped


def _fit(name: str, prepared: Prepared, keep_seen: bool, whole_log: bool) -> Bundle:
    bundle = fit_on_train_slice(name, BASELINES[name].Settings(), prepared, keep_seen)
    return fit_on_whole_log(bundle, prepared) if whole_log else bundle
