"""Several runs' evaluated models, scored afresh on the test cases that they share."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.schema import TEST
from distrec.data.shards import read_all
from distrec.evaluation.bootstrap import Bootstrap, Estimate
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, ModelSpec
from distrec.evaluation.list_measures import ItemFacts
from distrec.evaluation.verdict import FEWEST_GROUPS, RELATIONS, describe, standing_of
from distrec.recommend.bundle import Bundle
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.workflows.backtesting import TITLES
from distrec.workflows.measuring import count_for_judging, evaluated_manifest, keeps_seen, measure_models
from distrec.workflows.run import Run
from distrec.workflows.shipped import judged_list
from distrec.workflows.summary import show_table


def compare(run: Run, uris: Sequence[str]) -> dict[str, Any]:
    """Prints and returns each run's figures, and its paired difference from the first."""
    folders = [Location.parse(uri) for uri in uris]
    if len({str(folder) for folder in folders}) < max(2, len(folders)):
        raise InputError("compare needs two or more different runs. For one, use `distrec evaluate RUN`.")
    for folder in folders:
        count_for_judging(replace(run, folder=folder))
    manifests = [evaluated_manifest(folder, run.config.classes) for folder in folders]
    logs = [replace(run, folder=folder).prepared_for(each) for folder, each in zip(folders, manifests, strict=True)]
    short = len({folder.name for folder in folders}) == len(folders)
    names = [f"{at.name if short else at} ({each['model']})" for at, each in zip(folders, manifests, strict=True)]
    models = {name: ModelSpec(manifest) for name, manifest in zip(names, manifests, strict=True)}
    replayed, differing = _log_to_replay(logs), _differing_cases(folders, logs)
    if differing and not replayed:
        raise InputError(differing)
    if not differing and len({keeps_seen(run, manifest) for manifest in manifests}) > 1:
        raise InputError(
            "Some of these runs keep seen items in their lists (train.keep_seen), and some do not. "
            "Add --keep-seen, or --set score.keep_seen=false."
        )
    log = replayed or logs[0]
    tasks, facts = (
        {} if differing else {ANONYMOUS: models},
        ItemFacts.of(Bundle.load(manifests[0]), log.full_vocabulary()),
    )
    job = EvaluationJob(log, tasks, run.config.evaluate, keeps_seen(run, manifests[0]), facts=facts)
    if replayed:
        ranked = [name for name, each in zip(names, manifests, strict=True) if "next" in each["configurations"]]
        alone = {f"{name}, model alone": replace(models[name], without="ranker") for name in ranked}
        kind = judged_list(run, logs[0], manifests[0])
        job.tasks["new" if kind == ANONYMOUS else kind] = models | alone
    if not (measured := measure_models(run, job)):
        raise InputError("These runs have no test cases. The log is too small, or data.test_share is 0.")
    results = {task: _shown(run, job, task, measured[task]) for task in job.tasks if task in measured}
    for name, manifest in zip(names, manifests, strict=True):
        for warning in manifest["warnings"]:
            run.console.say(f"  {name}: {warning}")
    return results.pop(ANONYMOUS, {}) | {"customers": results}


def _shown(run: Run, job: EvaluationJob, task: str, bootstrap: Bootstrap) -> dict[str, Any]:
    (first, *others), cases, k, headline = job.tasks[task], job.set_of(task), job.settings.k, job.settings.headline
    unit, what = (job.prepared.unit, "") if task == ANONYMOUS else ("customers", f" lists of {TITLES[task]}")
    run.console.say(f"Comparing{what} on {len(cases.cases):,} test cases from {cases.groups:,} {unit}", style="bold")
    differences = {name: bootstrap.differences(name, first) for name in others}
    results = bootstrap.summary() | {"headline": headline, "differences": differences}
    show_table(run.console, results, [f"{metric}@{k}" for metric in ("ndcg", "mrr", "coverage")])
    for name, each in differences.items() if cases.groups >= FEWEST_GROUPS else ():
        difference = Estimate(**each[headline])
        run.console.say(f"  {name} {RELATIONS[standing_of(difference)]} {first} ({describe(difference)}).")
    if cases.groups < FEWEST_GROUPS:
        run.console.say(f"  {cases.groups} test {unit} are too few to tell these runs apart.")
    return results


def _log_to_replay(logs: Sequence[Prepared]) -> Prepared | None:
    """Where all are of one log, the one with a night that no run has seen, though each may have cut it its own way."""
    timelines = [timeline for log in logs if (timeline := log.timeline)]
    if (
        len(timelines) < len(logs)
        or len({(log.manifest["log"]["rows"], log.manifest["last_time"]) for log in logs}) > 1
    ):
        return None
    if all(each.has_clock for each in timelines):
        return logs[max(range(len(logs)), key=lambda place: timelines[place].test)]
    return logs[0] if len({log.manifest.fingerprint for log in logs}) == 1 else None


def _differing_cases(folders: Sequence[Location], logs: Sequence[Prepared]) -> str | None:
    def size(log: Prepared) -> str:
        test = log.manifest["slices"][TEST]
        return f"{test['instances']:,} from {test['groups']:,} {log.unit}"

    digests = [_digest_of_cases(log) for log in logs]
    for folder, log, digest in zip(folders, logs, digests, strict=True):
        if digest != digests[0]:
            return (
                f"{folders[0]} and {folder} have different test cases ({size(logs[0])}, and {size(log)}), so their "
                "figures cannot be compared. Train both on one log with the same data settings. A basket model "
                "and a history model meet only on a log with users and dates."
            )
    return None


def _digest_of_cases(log: Prepared) -> str:
    """Of ids rather than codes, which depend on the train slice."""
    rows = read_all(log.shards(TEST))
    ids = log.full_vocabulary().decode(rows.items.values).cast(pl.String)
    parts = rows.items.offsets, rows.starts, ids.str.len_bytes().to_numpy()
    text = f"{rows.windows}{ids.str.join().item()}"
    return hashlib.sha256(b"".join(part.tobytes() for part in parts) + text.encode()).hexdigest()
