"""The part of `evaluate` that measures what the business rules cost."""

from dataclasses import replace

import polars as pl

from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import NEW_ITEMS, EvaluationJob
from distrec.evaluation.measures import Figure
from distrec.evaluation.verdict import describe
from distrec.recommend.bundle import Bundle
from distrec.recommend.eligible import NothingEligibleError
from distrec.recommend.rules.rules import Rules

_RULED = "{}, with the rules"


def add_rules(job: EvaluationJob, bundle: Bundle, rules: Rules) -> list[str]:
    """Enter the model under the rules in the job's tasks. Returns a note if it cannot be."""
    if not rules:
        return []
    try:
        rules.for_items_of(bundle)
    except NothingEligibleError:
        return ["The rules' cost is not measured: they leave no item that the evaluated model knows."]
    if sum(places for places, _ in rules.reservations) > job.settings.cutoffs[-1]:
        return ["The rules' cost is not measured: they reserve more places than evaluate.k."]
    for task, models in job.tasks.items():
        if task != NEW_ITEMS:
            models[_RULED.format(bundle.name)] = replace(models[bundle.name], rules=rules)
    return []


def cost_of_rules(job: EvaluationJob, task: str, bootstrap: Bootstrap, model: str) -> list[str]:
    """In sentences."""
    ruled, figure = _RULED.format(model), Figure(job.settings.headline)
    if not (spec := job.tasks[task].get(ruled)) or not spec.rules:
        return []
    value, change = bootstrap.estimate(ruled, figure).value, bootstrap.estimate(ruled, figure, minus=model)
    notes = [f"With the rules, {job.settings.headline} is {value:.4f} ({describe(change)})."]
    lists = job.backtest_sets[task].cases.described if task in job.backtest_sets else pl.DataFrame({"unknown": [None]})
    for name, table in (("allow", spec.rules.allow), ("deny", spec.rules.deny)):
        if table and table.key and (share := table.binds(lists).to_numpy().mean()) < 1:
            notes[0] += f" The {name} table's rows by {table.key} bind {share:.0%} of these cases."
    return notes
