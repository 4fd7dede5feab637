"""An evaluation as one table, on the run's own test slice or on the user's rows."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.preparing.purchase_rules import PurchaseRules, Words
from distrec.data.preparing.returns import without_returned
from distrec.data.preparing.settings import DataSettings
from distrec.data.provenance import time_order
from distrec.data.reading.columns import find_column
from distrec.data.reading.id_repairs import IdRepairs
from distrec.data.reading.log import Log, Source
from distrec.data.schema import BASKET, PRICE, QUANTITY, TEST, TIME, USABLE, USER
from distrec.evaluation.evaluator import ANONYMOUS, ModelSpec
from distrec.evaluation.later_rows import LaterRowsJob
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.runtime.errors import InputError
from distrec.serving.batch.inputs import ScoreInputs
from distrec.workflows.backtesting import TITLES, add_backtest
from distrec.workflows.baselines import add_baselines
from distrec.workflows.measuring import keeps_seen, measure_models
from distrec.workflows.rule_costs import add_rules
from distrec.workflows.run import Run
from distrec.workflows.shipped import judged_list

TASKS = (*TITLES, ANONYMOUS)


def of_test_slice(results: dict[str, Any], task: str | None) -> pl.DataFrame:
    """From metrics.json. With no `task`, that of the verdict."""
    sections = results.get("customers", {}) | {ANONYMOUS: results}
    task = task or results.get("judged", ANONYMOUS)
    if not sections.get(task, {}).get("metrics"):
        others = [name for name, each in sections.items() if each["metrics"]]
        remedy = f"It has some for {', '.join(others)}." if others else "The log is too small, or data.test_share is 0."
        raise InputError(f"The run's test slice has no cases for list={task!r}. {remedy}")
    return _table(sections[task]["metrics"], task, sections[task]["cases"])


def of_later_rows(run: Run, model: BundleManifest, given: Any, task: str | None) -> pl.DataFrame:
    """With no `task`, the lists that the run ships or, where those have no cases, anonymous ones."""
    prepared, bundle, score = run.prepared_for(model), Bundle.load(model), run.config.score
    rows, keep_seen = _read(run, prepared, given), keeps_seen(run, model)
    job = LaterRowsJob(prepared, {}, run.config.evaluate, keep_seen, recent_items=score.recent_items, rows=rows)
    wanted = [task] if task else [judged_list(run, prepared, model), ANONYMOUS]
    found = [
        each for each in wanted if (each == ANONYMOUS or each in job.backtest_sets) and len(job.set_of(each).cases)
    ]
    if not found:
        raise InputError(
            f"The test rows have no cases for list={wanted[0]!r}. Customers' lists need a user column with the run's "
            "customers, and anonymous ones need baskets or users with two items or more."
        )
    if (task := found[0]) == ANONYMOUS:
        job.tasks[task] = {bundle.name: ModelSpec(model, novelty=score.novelty)}
        add_baselines(run, job, whole_log=TEST in model["slices"])
    else:
        add_backtest(run, job, bundle, model, score.novelty, only=task)
        if unknown := rows[USER].drop_nulls().n_unique() - job.backtest_sets["next"].groups:
            warnings.warn(f"{unknown:,} users of the test rows are not the run's, and are left out.", stacklevel=4)
    given_rules = ScoreInputs.open(score, run.config.log_like(model["log_settings"]), None, run.scratch).rules
    for note in add_rules(job, bundle, replace(given_rules, spread_over=score.k)):
        warnings.warn(note, stacklevel=4)
    return _table(measure_models(run, job)[task].summary()["metrics"], task, len(job.set_of(task).cases))


def _read(run: Run, prepared: Prepared, given: Any) -> pl.DataFrame:
    """As the run's log was, but it need not have all of that log's columns."""
    stored, dropped = prepared.manifest["settings"], Counter[str]()
    data, settings = (
        DataSettings(**stored["data"]),
        replace(run.config.log_like(stored["log"]), orders=None, weight_col=None, sql=run.config.log.sql),
    )
    source = Source.of_log(given, settings, run.scratch)
    for role in (BASKET, USER, TIME, QUANTITY, PRICE):
        named = settings.column_for(role)
        if (
            named
            and named.lower() != "none"
            and not any(find_column(source.tables[0], each) for each in (named, *named.split(",")))
        ):
            settings = replace(settings, **dict[str, Any]({f"{role}_col": None}))
    log = Log.of_events(source, settings, data.filter_roles)
    log = log.repaired(IdRepairs.from_record(prepared.manifest["id_repairs"]))
    rules, words = PurchaseRules.for_log(log, data, reads_context=bool(prepared.event_types)), Words()
    rows = rules.marked(pl.concat(log.batches()), dropped, words)
    rules.require_plain(words)
    rows = without_returned(rows, USER if USER in rows else BASKET).filter(USABLE)
    for reason, count in (+dropped).items():
        warnings.warn(f"{count:,} test rows {reason}, and are left out.", stacklevel=5)
    last = prepared.manifest["last_time"]
    if last and TIME in rows and len(rows) and rows[TIME].dtype.is_integer() == last.isdigit():
        first: Any = rows[TIME].min()
        if time_order(str(first) if last.isdigit() else first.isoformat(last[10])) < time_order(last):
            warnings.warn(
                f"The test rows begin at {first}, within the run's log, so the model may know them.", stacklevel=5
            )
    return rows


def _table(metrics: dict[str, dict[str, float]], task: str, cases: int) -> pl.DataFrame:
    return pl.DataFrame([{"model": name, "list": task, "cases": cases, **row} for name, row in metrics.items()])
