"""The part of `evaluate` that measures lists under the command's rules: what those cost, and how such lists stand."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import ANONYMOUS, NEW_ITEMS, EvaluationJob, ModelSpec
from distrec.evaluation.measures import Figure
from distrec.evaluation.settings import POPULAR, RECENT_POPULAR
from distrec.evaluation.verdict import describe, verdict
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import NothingEligibleError
from distrec.recommend.rules.rules import Rules
from distrec.workflows.backtesting import TITLES
from distrec.workflows.measuring import measure_models
from distrec.workflows.run import Run

_RULED = "{}, with the rules"
_VALUE_WEIGHTS = 0.0, 0.25, 0.5, 1.0, 2.0


def add_rules(job: EvaluationJob, bundle: Bundle, rules: Rules) -> list[str]:
    """Enter the model under the rules in the job's tasks. Returns a note if it cannot be."""
    if not rules:
        return []
    if not leave_items(rules, bundle):
        return ["The rules' cost is not measured: they leave no item that the evaluated model knows."]
    for task, models in job.tasks.items():
        if task != NEW_ITEMS:
            models[_RULED.format(bundle.name)] = replace(models[bundle.name], rules=rules)
    return []


def leave_items(rules: Rules, bundle: Bundle) -> bool:
    """Any other fault of theirs is raised."""
    try:
        rules.for_items_of(bundle)
    except NothingEligibleError:
        return False
    return True


def cost_of_rules(job: EvaluationJob, task: str, bootstrap: Bootstrap, model: str) -> list[str]:
    """In sentences."""
    ruled, figure = _RULED.format(model), Figure(job.settings.headline)
    if not (spec := job.tasks[task].get(ruled)) or not spec.rules:
        return []
    value, change = bootstrap.estimate(ruled, figure).value, bootstrap.estimate(ruled, figure, minus=model)
    notes = [f"With the rules, {job.settings.headline} is {value:.4f} ({describe(change)})."]
    for name, table in spec.rules.tables:
        if table.key and (share := table.binds(_described(job, task)).to_numpy().mean()) < 1:
            notes[0] += f" The {name} table's rows by {table.key} bind {share:.0%} of these cases."
    return notes


def binding(rules: Rules, job: EvaluationJob, task: str) -> Rules:
    """An allow table by a key that no case has, such as a query's, would leave them all empty lists."""
    is_idle = rules.allow and rules.allow.key and not rules.allow.binds(_described(job, task)).any()
    return replace(rules, allow=None) if is_idle else rules


def shipped_results(
    run: Run, job: EvaluationJob, task: str, bundle: Bundle, baselines: Collection[str], rules: Rules
) -> dict[str, Any]:
    """metrics.json's `shipped`: the model and the baselines under the same rules. It uses up the job's tasks.

    Under `--value` the verdict is on value, since recall is what that rule gives up.
    """
    model, specs, k = bundle.name, job.tasks[task], job.settings.k
    own = replace(specs[model], novelty=run.config.score.novelty, rules=rules)
    # A baseline has no chances to weigh, no items without events, and no catalog of its own.
    bars = replace(rules, boost=None, value=None, variety=None, new_slots=0)
    bars = replace(bars, catalog=bundle.whole_table) if bars.reads_catalog else bars
    rivals = {name: replace(specs[name], rules=bars) for name in baselines}
    if not all(isinstance(each.source, Bundle) and leave_items(bars, each.source) for each in rivals.values()):
        rivals = {}
    weights = {weight: f"value_weight {weight:g}" for weight in _VALUE_WEIGHTS if rules.value}
    weights |= {float(rules.value_weight): model} if rules.value else {}
    weighed = {name: replace(own, rules=replace(rules, value_weight=weight)) for weight, name in weights.items()}
    job.tasks.clear()
    job.tasks[task] = dict[str, ModelSpec]({model: own} | weighed | rivals)
    measured = measure_models(run, job)[task]
    curve = [
        {
            "weight": weight,
            **{each: measured.estimate(name, Figure(f"{each}@{k}")).value for each in ("recall", "value")},
        }
        for weight, name in sorted(weights.items())
    ]
    bootstrap, metric = measured.only([model, *rivals]), f"value@{k}" if rules.value else job.settings.headline
    unit, popular = (job.prepared.unit, POPULAR) if task == ANONYMOUS else ("customers", RECENT_POPULAR)
    found = verdict(bootstrap, metric, model, list(rivals), job.set_of(task).groups, unit, popular)
    scope = f"For {TITLES[task]}, under the rules" if task in TITLES else "Under the rules"
    return bootstrap.summary() | {
        "verdict": f"{scope}: {found.sentence}",
        "standing": found.standing,
        "best_baseline": found.best_baseline,
        "difference": bootstrap.differences(model, found.best_baseline) if found.best_baseline else {},
        "rules": [*rules.bars, *rules.preferred, *[f"novelty {own.novelty:g}"] * bool(own.novelty)],
        "value_weight": rules.value_weight,
        "value_curve": curve,
    }


def _described(job: EvaluationJob, task: str) -> pl.DataFrame:
    return job.backtest_sets[task].cases.described if task in job.backtest_sets else pl.DataFrame({"unknown": [None]})
