"""`publish`: the gate in front of a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from distrec.data.erasure.erased import Erased
from distrec.data.prepared import Prepared
from distrec.evaluation import gate
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, ModelSpec
from distrec.evaluation.gate import Check
from distrec.evaluation.measures import Figure
from distrec.evaluation.verdict import FEWEST_GROUPS, judged_task
from distrec.recommend.bundle import bundle_manifest
from distrec.recommend.packing import packed
from distrec.recommend.rules.lasting import published_rules
from distrec.runtime.console import Console
from distrec.runtime.errors import GateError, InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL, LISTS, METRICS, PREPARED, RULES
from distrec.runtime.store import Snapshot, Store, saying_what_is_live
from distrec.workflows.config import Config
from distrec.workflows.evaluate import current_results
from distrec.workflows.export import checked_destinations, send_lists
from distrec.workflows.forgetting.stages import erase_from_run
from distrec.workflows.measuring import count_for_judging, evaluated_manifest, measure_models
from distrec.workflows.run import Run, open_run
from distrec.workflows.shipped import kind_of

_OURS, _LIVE = "ours", "live"


@contextmanager
def publishing(
    folder: str | Location, config: Config, console: Console, overwrite: bool = False, may_use_ray: bool = True
) -> Iterator[tuple[Run, Store]]:
    """A run and the store that it is for. Whatever happens, it says what is live. Exporting comes last."""
    if config.publish.to is None:
        raise InputError("No store is named. Add --to STORE, or set publish.to.")
    place, ours = Location.parse(config.publish.to), str(Location.parse(folder))
    place.require_room_for_folder()
    if (place / PREPARED).exists() or (place / FINAL).exists():
        raise InputError(f"{place} is a run, not a store. Give --to a folder of its own.")
    destinations = checked_destinations(config.publish.exports)
    with (
        saying_what_is_live(place, lambda version: version.run == ours, console.say),
        open_run(folder, config, console, overwrite, may_use_ray) as run,
    ):
        run.cluster.share(place, writing=True)  # so that a bad place is refused before the work
        yield run, Store.open(place)
    send_lists(place, destinations, console)


def publish(run: Run, store: Store, *, needs_new_rows: bool = False) -> None:
    """Raises GateError, and leaves the store as it was, unless the run passes every check that is not waived."""
    count_for_judging(run)
    ours, say = _candidate(run), run.console.say
    if store.live and (fault := store.fault(store.live)):
        say(f"Warning: the live version, {store.folder_of(store.live)}, is damaged: {fault}.")
    was_accepted = store.live is not None and store.live.fingerprint == ours.fingerprint
    if needs_new_rows or not was_accepted:
        _gate(run, ours, store, needs_new_rows)
    if was_accepted and store.last_sound == store.live:
        say(f"Already live: a copy of {run.folder}.", style="bold")
        try:
            store.prune(run.config.publish.keep)
        except OSError as error:
            say(f"Warning: older versions could not be removed: {error}")
        return
    if erased := Erased.of(store.folder):  # the run may have been made before they were
        run.claim()
        erased.add_to(run.folder)
        if erase_from_run(run.folder, erased):
            say("  Customers who were erased from the store have now been erased from the run too.")
        ours = _candidate(run)
    version = store.add(packed(ours, run.scratch, run.config.classes), run.config.publish.keep)
    what = "model and lists are" if LISTS in ours.artifacts else "run has no lists. Its model is"
    say(f"  The {what} live.", style="bold")
    if bars := published_rules(store.folder_of(version)).bars:
        say(f"  All that it answers is under these rules: {'; '.join(bars)}.")


def _gate(run: Run, ours: Snapshot, store: Store, needs_new_rows: bool) -> None:
    settings, say = run.config.publish, run.console.say
    live = Snapshot.of(store.folder_of(store.last_sound)) if store.last_sound else None
    results, failed = current_results(run), []
    say(f"Checking {run.folder}", style="bold")
    if store.last_sound != store.live:
        say(f"  {live.folder} stands in for the live version." if live else "  No sound version is left to compare.")
    for check in _checks(run, results, ours, live, needs_new_rows):
        mark = "passed" if check.passed else "waived" if check.name in settings.waived else "FAILED"
        say(f"  {mark} {check.name}: {check.sentence}")
        failed += [check] * (mark == "FAILED")
    for warning in results["warnings"]:
        say(f"  Warning: {warning}")
    if failed:
        raise GateError(
            f"The run was not published, and {store.folder} is unchanged. {' '.join(each.sentence for each in failed)} "
            f"Fix the cause, or publish it anyway with --set publish.waive={','.join(each.name for each in failed)}."
        )


def _candidate(run: Run) -> Snapshot:
    """The run's stages, provided that they belong together."""
    evaluated = evaluated_manifest(run.folder)
    run.prepared_for(bundle_manifest(run.folder / FINAL))
    snapshot = Snapshot.of(run.folder)
    if LISTS in snapshot.artifacts and snapshot.artifacts[LISTS]["model"] != evaluated.fingerprint:
        raise InputError(
            f"{run.folder / LISTS} holds another model's lists. Run `distrec score RUN --out RUN/{LISTS} --overwrite`."
        )
    lists, rules = snapshot.artifacts.get(LISTS), snapshot.artifacts.get(RULES)
    if lists and lists["lasting_rules"] and not (rules and rules.fingerprint == lists.fingerprint):
        raise InputError(
            f"{run.folder / RULES} lacks the rules that the lists were scored under, which a version must keep. "
            f"Run `distrec score RUN --out RUN/{LISTS}` with them again."
        )
    return snapshot


def _checks(
    run: Run, results: dict[str, Any], ours: Snapshot, live: Snapshot | None, needs_new_rows: bool
) -> Iterator[Check]:
    task = judged_task(results.get("customers", {}), kind_of(ours.artifacts.get(LISTS)))
    earlier = live.folder / METRICS if live else None
    yield from gate.of_report(results, task, earlier.read_json() if earlier and earlier.exists() else None)
    if LISTS in ours.artifacts and not live and (counts := ours.artifacts[LISTS]["counts"]).get("rows") == 0:
        yield Check("volume", False, f"All of the run's {counts['queries']:,} lists are empty.")
    if live:
        stale = gate.of_stale_log(ours.artifacts[PREPARED], live.artifacts[PREPARED], needs_new_rows)
        yield stale or gate.of_volume(_volume(ours), _volume(live), run.config.publish.min_volume)
        yield gate.of_ids(Prepared(ours.artifacts[PREPARED]), Prepared(live.artifacts[PREPARED]))
        yield gate.of_last_day(ours.artifacts[PREPARED], live.artifacts[PREPARED])
        yield _against_live(run, results, task, ours, live)


def _volume(run: Snapshot) -> dict[str, int]:
    rows = sum(summary["rows"] for summary in run.artifacts[PREPARED]["slices"].values())
    return {"usable rows": rows} | gate.sizes_of(run.artifacts.get(LISTS))


def _against_live(run: Run, results: dict[str, Any], task: str, ours: Snapshot, live: Snapshot) -> Check:
    """The evaluated models meet, since the final ones have learned from every row."""
    log = Prepared(ours.artifacts[PREPARED]).with_later_test(Prepared(live.artifacts[PREPARED]))
    if log is None:
        return Check("live", False, "The live model's log was cut in another way, so it may have seen any case.")
    folders = {_OURS: ours.folder, _LIVE: live.folder}
    models = {name: ModelSpec(bundle_manifest(each / EVALUATED, run.config.classes)) for name, each in folders.items()}
    settings = replace(run.config.evaluate, k=int(results["headline"].partition("@")[2]))
    job = EvaluationJob(log, {}, settings, results["keep_seen"])
    if task not in job.backtest_sets or job.set_of(task).groups < FEWEST_GROUPS:
        task = ANONYMOUS
    if (groups := job.set_of(task).groups) < FEWEST_GROUPS:
        return Check("live", False, f"{groups} {log.unit} that neither model has seen are too few to compare them.")
    job.tasks[task], figure = models, Figure(settings.headline)
    bootstrap = measure_models(run, job)[task]
    value, difference = bootstrap.estimate(_OURS, figure).value, bootstrap.estimate(_OURS, figure, minus=_LIVE)
    return gate.against_live(results["model"], settings.headline, value, difference, len(job.set_of(task).cases))
