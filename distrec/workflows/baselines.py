"""Fitting the baselines that stand beside a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from distrec.data.prepared import Prepared
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, ModelSpec
from distrec.models.baselines.base import Baseline
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.retrieval.search import Gpus
from distrec.runtime.threads import in_idle_time
from distrec.training.baselines import fit_on_train_slice, fit_on_whole_log
from distrec.workflows.parts import MOST_ROWS_HERE, in_parts, stays_here
from distrec.workflows.run import Run

Result = TypeVar("Result")
_FEWEST_ROWS_TO_SHARE = 100_000


def add_baselines(run: Run, job: EvaluationJob, whole_log: bool = False) -> tuple[dict[str, Any], dict[str, str]]:
    """For anonymous cases. Returns each one's settings and caveat, and why the others were skipped."""
    prepared, counts, fitted = job.prepared, job.prepared.train_vocabulary().counts, {}
    wanted = [name for name in job.settings.baseline_names if name not in job.tasks[ANONYMOUS]]
    if ahead := run.begun.pop((tuple(wanted), job.keep_seen, whole_log), None):
        bundles, skipped = ahead.result()
    else:
        names, skipped = _applicable(wanted, prepared, job.keep_seen)
        fits = {name: partial(_fit, name, prepared, job.keep_seen, whole_log) for name in names}
        bundles = fitted_side_by_side(run, prepared, fits)
    for sentence in skipped.values():
        run.console.say(f"  {sentence}")
    for name, bundle in bundles.items():
        job.tasks[ANONYMOUS][name] = ModelSpec(bundle)
        assert isinstance(bundle.model, Baseline)
        caveat = bundle.model.caveat(counts)
        fitted[name] = {"settings": asdict(bundle.model.settings), "caveat": caveat and f"{name} {caveat}."}
    return fitted, skipped


def begin_baselines(run: Run, prepared: Prepared) -> None:
    """Those that this process would fit for the report. Training leaves a core idle for about as long as they take."""
    config, rows = run.config, prepared.manifest["log"]["rows"]
    keep_seen = config.score.keep_seen if "score.keep_seen" in config.given else config.train.keep_seen
    if rows >= _FEWEST_ROWS_TO_SHARE and stays_here(run, rows > MOST_ROWS_HERE):
        names, skipped = _applicable(wanted := config.evaluate.baseline_names, prepared, keep_seen)
        run.begun[tuple(wanted), keep_seen, False] = in_idle_time(
            lambda: ({name: _fit(name, prepared, keep_seen, False) for name in names}, skipped)
        )


def fitted_side_by_side(run: Run, log: Prepared, fits: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
    """By name. A small log's are fitted before an actor would have started."""
    rows, job = log.manifest["log"]["rows"], list(fits.items())
    if not job or rows < _FEWEST_ROWS_TO_SHARE:
        return {name: fit() for name, fit in job}
    with run.console.working(lambda: f"Fitting {', '.join(fits)}"):
        found = dict(in_parts(run, _Fitter, job, len(job), rows > MOST_ROWS_HERE))
    return {name: found[name] for name in fits}


class _Fitter:
    def __init__(self, fits: Sequence[tuple[str, Callable[[], Any]]], _: Gpus) -> None:
        self._fits = fits

    def __call__(self, part: int) -> tuple[str, Any]:
        name, fit = self._fits[-1 - part]  # the slowest come last in a list of baselines, and should start first
        return name, fit()


def _applicable(wanted: Sequence[str], prepared: Prepared, keep_seen: bool) -> tuple[list[str], dict[str, str]]:
    """And why each other one is skipped."""
    names, skipped, counts = [], {}, prepared.train_vocabulary().counts
    for name in wanted:
        baseline = BASELINES[name]
        if baseline.needs_users or (baseline.lists_only_seen and not keep_seen):
            continue
        obstacle = baseline.obstacle(baseline.Settings(), counts)
        if baseline.reads not in (None, prepared.unit):
            obstacle = f"reads {baseline.reads}, not {prepared.unit}"
        if obstacle:
            skipped[name] = f"Skipped {name}, which {obstacle}."
        else:
            names.append(name)
    return names, skipped


def _fit(name: str, prepared: Prepared, keep_seen: bool, whole_log: bool) -> Bundle:
    bundle = fit_on_train_slice(name, BASELINES[name].Settings(), prepared, keep_seen)
    return fit_on_whole_log(bundle, prepared) if whole_log else bundle
