"""The part of `evaluate` that replays a night for the log's customers."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.query import LIST_KINDS
from distrec.data.schema import TEST
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.backtest import CART
from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import EvaluationJob, ModelSpec
from distrec.evaluation.measures import Figure
from distrec.evaluation.settings import RECENT_POPULAR
from distrec.evaluation.verdict import describe, verdict
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.training.counting import counted_as_of, tuned_settings
from distrec.workflows.baselines import fitted_side_by_side
from distrec.workflows.run import Run

COUNTING = (RECENT_POPULAR, "own-top", "tifu-knn")
TITLES = {
    "next": "the next basket",
    "new": "items new to the customer",
    "again": "items bought before",
    CART: "a known customer's cart",
}
_NO_CUSTOMER = "no customer"
_NOTABLE_REPEATS = 0.2


def add_backtest(
    run: Run, job: EvaluationJob, bundle: Bundle, manifest: BundleManifest, novelty: float, only: str | None = None
) -> dict[str, dict[str, Any]]:
    """Enter the model and the tuned baselines in the job. Returns the baselines' settings, by task."""
    log, timeline = job.prepared, job.prepared.timeline
    tasks = [task for task, cases in job.backtest_sets.items() if cases.groups and only in (None, task)]
    if not (timeline and tasks):
        return {}
    # A model with no customers' statistics has seen nothing after the validation cut, and so neither have its rivals.
    is_current = bundle.store.customers or bundle.model.needs_users or TEST in manifest["slices"]
    cut = job.cut if is_current else timeline.validation
    own = ModelSpec(manifest, novelty=novelty)
    for task in tasks:
        job.tasks[task] = {bundle.name: own}
        if task == CART:
            job.tasks[task][f"{bundle.name}, {_NO_CUSTOMER}"] = replace(own, without="customer")
    chosen: dict[str, dict[str, Any]] = {task: {} for task in tasks}
    # Nor do they list the items that the model cannot know, which were first sold after its cut.
    knows_all = TEST in manifest["slices"] or bundle.model.needs_users
    fit = partial(_tuned_and_counted, log, log.full_vocabulary() if knows_all else log.train_vocabulary(), cut)
    bestsellers = fit(RECENT_POPULAR, None)
    others = {name: partial(fit, name, bestsellers["next"].model.settings.half_life) for name in COUNTING[1:]}
    for name, rivals in ({RECENT_POPULAR: bestsellers} | fitted_side_by_side(run, log, others)).items():
        for task in tasks if name != bundle.name else ():
            rival = rivals["next" if task == CART else task]
            job.tasks[task][name] = ModelSpec(rival)
            chosen[task][name] = {"settings": asdict(rival.model.settings), "caveat": None}
    return chosen


def _tuned_and_counted(
    log: Prepared, vocabulary: Vocabulary, cut: int, name: str, half_life: float | None
) -> dict[str, Bundle]:
    """For each kind of list."""
    tuned = tuned_settings(name, BASELINES[name].Settings(half_life=half_life), log, LIST_KINDS)
    bundles = {each: counted_as_of(name, each, log, vocabulary, cut) for each in set(tuned.values())}
    return {kind: bundles[each] for kind, each in tuned.items()}


def backtest_results(
    job: EvaluationJob, measured: dict[str, Bootstrap], model: str, baselines: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """metrics.json's `customers`. Each task has the keys that the anonymous cases have at the top of that file."""
    results, headline = {}, job.settings.headline
    for task, rivals in baselines.items():
        bootstrap, cases = measured[task], job.backtest_sets[task]
        found = verdict(bootstrap, headline, model, list(rivals), cases.groups, "customers", RECENT_POPULAR)
        notes = [
            f"With {_NO_CUSTOMER}, {headline} is {bootstrap.estimate(name, Figure(headline)).value:.4f} "
            f"({describe(bootstrap.estimate(name, Figure(headline), minus=model))})."
            for name in job.tasks[task].keys() & {f"{model}, {_NO_CUSTOMER}"}
        ]
        results[task] = {
            "title": TITLES[task],
            "verdict": f"For {TITLES[task]}: {found.sentence}",
            "standing": found.standing,
            "notes": notes,
            "best_baseline": found.best_baseline,
            "above_popularity": found.above_popularity,
            "cases": len(cases.cases),
            "groups": cases.groups,
            **bootstrap.summary(),
            "difference": bootstrap.differences(model, found.best_baseline or model),
            "against_bestsellers": bootstrap.differences(model, RECENT_POPULAR)[headline],
            "baselines": rivals,
        }
    return results


def advice(customers: dict[str, dict[str, Any]], judged: str) -> list[str]:
    targets = {each["label"]: each["count"] for each in customers.get("next", {}).get("slices", {}).get("targets", [])}
    share = targets.get("repeats", 0) / max(sum(targets.values()), 1)
    if judged != "new" or share < _NOTABLE_REPEATS:
        return []
    return [
        f"{share:.0%} of what customers bought next, they had bought before. To list those items too, add --list next."
    ]
