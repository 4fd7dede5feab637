"""The `evaluate` stage: the evaluated model beside the baselines, on the test slice."""

from contextlib import suppress
from dataclasses import asdict, replace
from json import JSONDecodeError
from typing import Any

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.reading.names import ItemNames
from distrec.data.schema import RANKER, TRAIN, VALIDATION
from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.content_baseline import TF_IDF
from distrec.evaluation.evaluator import ANONYMOUS, NEW_ITEMS, EvaluationJob, ModelSpec
from distrec.evaluation.gate import log_warnings
from distrec.evaluation.list_measures import ItemFacts
from distrec.evaluation.verdict import NO_CASES, judged_task, shipped_figures, verdict
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts import FORMAT_VERSION, MANIFEST, Manifest, Recipe, fingerprint
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.migrations import migrated
from distrec.runtime.run_layout import METRICS, REPORT
from distrec.serving.batch.inputs import ScoreInputs
from distrec.workflows.backtesting import TITLES, add_backtest, advice, backtest_results
from distrec.workflows.baselines import add_baselines
from distrec.workflows.measuring import REFRESHED, count_for_judging, evaluated_manifest, keeps_seen, measure_models
from distrec.workflows.report import item_names, report_page
from distrec.workflows.rule_costs import add_rules, binding, cost_of_rules, leave_items, shipped_results
from distrec.workflows.run import Run
from distrec.workflows.shipped import judged_list
from distrec.workflows.summary import summarise
from distrec.workflows.variants import variants_of

_GENERATOR = "distrec evaluate"  # stands at the top of both files
_KIND, _NOTABLE_SHARE = "metrics", 0.05
_VERDICT = "verdict", "standing", "above_popularity"
# These change no figure, or count by what they lead to.
_OF_LISTS_ALONE = (
    "k",
    "queries",
    "per",
    "allow",
    "deny",
    "users",
    "offers",
    "on",
    "keep_seen",
    "list",
    "index",
    "recall",
)
_UNDECIDING = ["evaluate.items", *(f"score.{name}" for name in _OF_LISTS_ALONE)]


def evaluate(run: Run, lists_are_next: bool = False) -> dict[str, Any]:
    """If `lists_are_next`, the command is about to write the run's lists anew, and sums up after that."""
    evaluated_manifest(run.folder)  # so that a mistyped folder is not made
    run.claim()
    count_for_judging(run)
    reports, manifest = own_reports(run.folder), evaluated_manifest(run.folder, run.config.classes)
    prepared = run.prepared_for(manifest)
    names = item_names(run, prepared, manifest)
    judged = judged_list(run, prepared, manifest, lists_are_next)
    given = ScoreInputs.open(run.config.score, run.config.log_like(manifest["log_settings"]), None, run.scratch)
    recipe = _recipe(run, manifest, prepared, names, judged, given)
    if len(reports) == 2 and not run.overwrite and (results := _stored_results(run.folder, recipe)):
        run.console.say(f"Already evaluated: {run.folder / METRICS}", style="bold")
    else:
        results, page = _evaluation(run, manifest, prepared, names, judged, given.rules)
        results["recipe"] = recipe.record
        (run.folder / REPORT).write_text(page)
        (run.folder / METRICS).write_json(results | {"evaluation": fingerprint(manifest.fingerprint, results, page)})
    if not lists_are_next:
        summarise(run, results)
    return results


def results_for(folder: Location, model: Manifest) -> dict[str, Any] | None:
    """The run's metrics.json, if it is that model's."""
    try:
        results = (folder / METRICS).read_json() if folder / METRICS in own_reports(folder) else {}
    except (UnicodeDecodeError, JSONDecodeError):
        return None
    return results if results.get("fingerprint") == model.fingerprint and "above_popularity" in results else None


def current_results(run: Run) -> dict[str, Any]:
    """The run's metrics.json, which is made now unless it is this model's."""
    if results := results_for(run.folder, evaluated_manifest(run.folder)):
        return results
    evaluate(run)
    return (run.folder / METRICS).read_json()


def _recipe(
    run: Run, manifest: Manifest, prepared: Prepared, names: ItemNames, judged: str, given: ScoreInputs
) -> Recipe:
    inputs = {
        "model": fingerprint(manifest.fingerprint, manifest["files"]),
        "names": fingerprint(asdict(names)),
        "keep_seen": keeps_seen(run, manifest),
        "list": judged,
        "rules": given.fingerprint() if given.rules else None,
        "k": run.config.score.k if given.rules.reservations else None,
    }
    hints = {"manifest": manifest.folder / MANIFEST, "names": asdict(names), "rules": given.rules}
    sections = {"evaluate": run.config.evaluate, "score": run.config.score}
    return Recipe(_KIND, inputs, sections, _UNDECIDING, hints | {"has_timeline": bool(prepared.timeline)})


def _stored_results(folder: Location, recipe: Recipe) -> dict[str, Any] | None:
    """Provided that both files are whole, belong together, and were made by this recipe."""
    with suppress(ValueError, KeyError):
        results, page = (folder / METRICS).read_json(), (folder / REPORT).read_text()
        seal, current = results.pop("evaluation"), migrated(_KIND, results)
        if any(seal == fingerprint(each, results, page) for each in recipe.fingerprints(current)):
            return current
    return None


def _evaluation(
    run: Run, manifest: BundleManifest, prepared: Prepared, names: ItemNames, judged: str, rules: Rules
) -> tuple[dict[str, Any], str]:
    """The figures, and the report's page."""
    bundle = Bundle.load(manifest)
    rules = replace(rules, spread_over=run.config.score.k)
    are_measurable = leave_items(rules, bundle)  # a bad rule is refused before any work
    facts = ItemFacts.of(bundle, prepared.full_vocabulary(), rules.value)
    variants = variants_of(bundle, manifest, run.config.score.novelty)
    models = {bundle.name: ModelSpec(manifest)} | {each.name: each.spec for each in variants}
    score = run.config.score
    job = EvaluationJob(
        prepared,
        {ANONYMOUS: models},
        run.config.evaluate,
        keeps_seen(run, manifest),
        score.recent_items,
        judged=judged,
        facts=facts,
    )
    test_set = job.test_set
    groups, headline = test_set.groups, job.settings.headline
    run.console.say(f"Evaluating on {len(test_set.cases):,} test cases from {groups:,} {prepared.unit}", style="bold")
    figures: dict[str, Any] = {"metrics": {}, "intervals": {}, "slices": {}, "difference": {}}
    found, (baselines, skipped) = NO_CASES, add_baselines(run, job) if len(test_set.cases) else ({}, {})
    notes = [each["sentence"] for kind, each in manifest["decisions"].items() if kind == ANONYMOUS]
    if not job.keep_seen and (share := test_set.cases.repeated_share()) >= _NOTABLE_SHARE:
        notes.append(
            f"{share:.0%} of the targets repeat an item of their history, which no list may hold, and count as misses. "
            "To recommend repeats, train with train.keep_seen=true and score with --keep-seen."
        )
    counting = add_backtest(run, job, bundle, manifest, score.novelty)
    if bundle.new_items and len(test_set.cases) and len(job.new_item_set.cases):
        job.tasks[NEW_ITEMS] = {bundle.name: models[bundle.name], TF_IDF: ModelSpec(manifest, without="learning")}
    notes += add_rules(job, bundle, rules)
    measured = measure_models(run, job)
    customers = backtest_results(job, measured, bundle.name, counting)
    for task, each in measured.items():
        (customers[task]["notes"] if task in customers else notes).extend(cost_of_rules(job, task, each, bundle.name))
    if bootstrap := measured.get(ANONYMOUS):
        found = verdict(bootstrap, headline, bundle.name, list(baselines), groups, prepared.unit)
        figures |= bootstrap.summary()
        notes += [each.note(bundle.name, bootstrap, job.settings) for each in variants]
        if found.best_baseline:
            figures["difference"] = bootstrap.differences(bundle.name, found.best_baseline)
    codes = bundle.vocabulary.codes_of(prepared.full_vocabulary())
    results = {
        "generator": _GENERATOR,
        "format_version": FORMAT_VERSION,
        "model": bundle.name,
        "fingerprint": manifest.fingerprint,
        "verdict": found.sentence,
        "standing": found.standing,
        "warnings": [*log_warnings(prepared.manifest), *manifest["warnings"]],
        "notes": notes,
        "headline": headline,
        "best_baseline": found.best_baseline,
        "above_popularity": found.above_popularity,
        "cases": len(test_set.cases),
        "groups": groups,
        "keep_seen": job.keep_seen,
        "unknown_target_share": test_set.cases.unknown_share(np.where(codes < bundle.trained_items, codes, -1)),
        **figures,
        "baselines": baselines,
        "skipped": skipped,
        "bestsellers": facts.bestsellers,
        "value_of": facts.value_of,
        **_background(manifest, prepared),
    }
    if found_new := measured.get(NEW_ITEMS):
        results["new_items"] = _for_new_items(found_new, bundle, len(job.new_item_set.cases))
    if prepared.timeline:
        results |= _for_customers(results, customers, judged, manifest)
    task, rules = results.get("judged", ANONYMOUS), rules if are_measurable else Rules()
    binds = binding(rules, job, task)
    if task in measured and (binds or (score.novelty and task == ANONYMOUS)):
        # The gate goes on reading the figures with no rules, since a merchandiser's choice is no fault of the model.
        shipped = shipped_results(run, job, task, bundle, shipped_figures(results)["baselines"], binds)
        results.setdefault(ANONYMOUS, {key: results[key] for key in _VERDICT})
        results |= {"shipped": shipped, "verdict": shipped["verdict"], "standing": shipped["standing"]}
    return results, report_page(results, bundle, job, judged, rules, score.novelty, names)


def _for_new_items(bootstrap: Bootstrap, bundle: Bundle, cases: int) -> dict[str, Any]:
    figures = bootstrap.summary() | {"difference": bootstrap.differences(bundle.name, TF_IDF), "slices": {}}
    return figures | {"cases": cases, "items": bundle.new_items, "best_baseline": TF_IDF, "baselines": {TF_IDF: {}}}


def _for_customers(
    results: dict[str, Any], customers: dict[str, Any], shipped: str, manifest: Manifest
) -> dict[str, Any]:
    """The verdict is about the lists that ship, wherever enough customers came back to give one."""
    notes = [each["sentence"] for kind, each in manifest["decisions"].items() if kind in TITLES]
    judged, advised = judged_task(customers, shipped), advice(customers, shipped)
    if judged != shipped:
        too_few = "Too few known customers came back after the cut to judge their lists."
        advised.insert(0, customers[shipped]["verdict"] if shipped in customers else too_few)
    verdicts = {key: customers.get(judged, results)[key] for key in _VERDICT}
    anonymous = {key: results[key] for key in verdicts}
    about = {"customer_notes": notes + advised, "advice": advised}
    return verdicts | {"judged": judged, "customers": customers, ANONYMOUS: anonymous} | about


def own_reports(folder: Location) -> list[Location]:
    """The run's metrics and report, where they exist. A user's own file of either name is never replaced."""
    files = [file for file in (folder / METRICS, folder / REPORT) if file.exists()]
    for file in files:
        if file.is_folder() or _GENERATOR.encode() not in file.open().read(256):
            raise InputError(
                f"{file} was not written by distrec, which needs that name. Move it, or use another --out."
            )
    return files


def _background(manifest: Manifest, prepared: Prepared) -> dict[str, Any]:
    """The log, and what the evaluated model learned from it."""
    log = prepared.manifest
    rows = {name: summary["rows"] for name, summary in log["slices"].items()}
    has_second_stage = ANONYMOUS in manifest["rankers"]
    second_stage = (
        f"The ranker for anonymous queries learned from the ranker slice's {rows[RANKER]:,} rows. "
        if has_second_stage
        else ""
    )
    customers = (
        "Customers' lists were made from each one's past, and from all sales, up to the start of the test slice. "
        if prepared.timeline and prepared.timeline.has_clock
        else "Customers' lists were made from all but each one's last basket, which they were judged by. "
        if prepared.timeline
        else ""
    )
    when = (
        f"none of them with a time after {manifest['cutoff']}"
        if log["cut_by"] == "time"
        else "which a hash chose, so that some may be later than the test rows"
    )
    return {
        "unit": prepared.unit,
        "protocol": log["settings"]["data"]["protocol"],
        "cutoff": manifest["cutoff"],
        "seen": _seen_since_refresh(manifest[REFRESHED], rows[TRAIN], customers)
        if REFRESHED in manifest.content
        else (
            f"The evaluated model and the baselines learned from the train slice's {rows[TRAIN]:,} rows, {when}. "
            f"The validation slice's {rows[VALIDATION]:,} rows served to choose settings and stages"
            f"{', and to learn the ranker for known carts' * ('cart' in manifest['rankers'])}. "
            f"{second_stage}{customers}None saw a test row. "
            "The final model, which makes the lists, has learned from every row."
        ),
        "rows_read": log["log"]["rows"],
        "rows": rows,
        "dropped": log["dropped"],
        "model_settings": manifest["model_settings"],
        "best_epoch": manifest["best_epoch"],
        "history": manifest["history"],
    }


def _seen_since_refresh(refreshed: dict[str, Any], train_rows: int, customers: str) -> str:
    until = f", which ended at {refreshed['trained_until']}" * bool(refreshed["trained_until"])
    return (
        f"This run was refreshed: its weights and rankers are those that were trained on an earlier log{until}. "
        f"Its features were counted, and the baselines learned, from the train slice's {train_rows:,} rows. {customers}"
        "The test slice begins no earlier than that log's did, so none saw a test row."
    )
