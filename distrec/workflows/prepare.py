"""The `prepare` stage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from distrec.data.erasure.erased import Erased
from distrec.data.prepared import KIND, Prepared
from distrec.data.preparing.executor import Executor, Map
from distrec.data.preparing.prepare import write_prepared
from distrec.data.preparing.push_down import open_days
from distrec.data.schema import BASKET, BASKETS, HISTORIES, USER
from distrec.runtime.artifacts import Draft, Manifest, Recipe
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PREPARED
from distrec.workflows.config import SECTIONS
from distrec.workflows.run import Run

_TASK_BYTES = 2 << 30
_BYTES_WORTH_A_HEAD_START = 1 << 20  # a smaller log is prepared, or refused, before Ray could start


def prepare(
    run: Run,
    source: Any,
    *,
    ray_is_next: bool = False,
    earlier: Prepared | None = None,
    check: Callable[[Draft], None] = lambda _: None,
) -> Prepared:
    """`source` is a list of paths, or a frame. The work spreads only over a cluster that is running already.

    If `ray_is_next`, a private Ray starts meanwhile. A model of the `earlier` log can read this one, and has seen
    none of its test slice. `check` may refuse the result before it replaces anything.
    """
    log = open_days(source, run.config.log, run.config.data, run.scratch)
    offered = (
        BASKETS
        if BASKET in log.schema and not (run.config.data.tells_events_apart or run.config.log.weight_col)
        else HISTORIES
    )
    unit = earlier.unit if earlier else run.config.model(offered).kind.reads or offered
    run.claim()
    log.erased = _erased_for(run, earlier)
    tasks, map_ = _on_ray(run) if run.may_use_ray and run.cluster.is_named else (0, map)

    hints = {"has_users": USER in log.schema, "digest_without_amounts": partial(log.fingerprint, map_, amounts=False)}
    inputs = {"log": log.fingerprint(map_), "unit": unit, "earlier": earlier and earlier.manifest.fingerprint}
    recipe = Recipe(KIND, inputs | {"erased": _as_prepared(run, log.erased)}, _sections(run), hints=hints)
    (artifact,) = recipe.artifacts(run.folder / PREPARED, overwrite=run.overwrite)
    if artifact.finished(run.overwrite):
        run.console.say(f"Already prepared: {artifact.folder}", style="bold")
        return Prepared.open(artifact.folder)
    what = log.files[0] if len(log.files) == 1 else f"{len(log.files):,} files"
    run.console.say(f"Preparing {what}" + " on the cluster" * bool(tasks), style="bold")
    if ray_is_next and log.size >= _BYTES_WORTH_A_HEAD_START:
        run.cluster.start()
    with artifact.writing() as draft:
        draft.details["settings"] = {name: asdict(each) for name, each in _sections(run).items()}
        # The only place that all nodes can reach is the run's folder.
        place = draft if tasks else Draft(Location.parse(run.scratch))
        scratch = Draft(place.folder, f"{place.prefix}scratch-")
        write_prepared(log, unit, run.config.data, draft, Executor(scratch, tasks or 1, map_), earlier)
        check(draft)
        log.erased.add_to(run.folder)
        for info in scratch.folder.children():
            if info.base_name.startswith(scratch.prefix):
                scratch.folder.at(info.path).remove()
    prepared = Prepared.open(artifact.folder)
    _summarise(prepared.manifest, run.console)
    return prepared


def already_prepared(run: Run) -> Prepared:
    """The run's prepared log, provided that no setting asks for another."""
    prepared = Prepared.open(run.folder / PREPARED)
    model, kind, _ = run.config.model(prepared.unit)
    if kind.reads not in (None, prepared.unit):
        raise InputError(
            f"{run.folder} was prepared as {prepared.unit}, but {model} reads {kind.reads}. "
            f"Give the LOG again, with --model {model} --overwrite."
        )
    for section, settings in _sections(run).items():
        for name, value in asdict(settings).items():
            used = prepared.manifest["settings"][section].get(name, getattr(SECTIONS[section], name))
            if f"{section}.{name}" in run.config.given and value != used:
                raise InputError(
                    f"{run.folder} was prepared with {section}.{name} = {used!r}, not {value!r}. "
                    "Give the LOG again, with --overwrite, to prepare it anew."
                )
    return prepared


def _erased_for(run: Run, earlier: Prepared | None) -> Erased:
    """From the run, from what it follows or is published to, and from the folder that it lies in."""
    related = map(Location.parse, filter(None, (run.config.publish.to, run.config.train.warm_start)))
    erased = Erased.of(run.folder, *related, *([earlier.manifest.folder.parent] if earlier else ()))
    with suppress(OSError):  # the user may have no access above their run
        erased |= Erased.of(run.folder.parent) if run.folder.parent.path else Erased()
    return erased


def _as_prepared(run: Run, erased: Erased) -> str | None:
    """A run that `forget` has changed in place stands, until `overwrite` asks for a model that never saw them."""
    stored = None if run.overwrite else Manifest.find(run.folder / PREPARED, KIND)
    return ((stored["recipe"] or {}).get("inputs") or {}).get("erased") if stored else erased.digest


def _on_ray(run: Run) -> tuple[int, Map]:
    tasks = run.cluster.task_slots(_TASK_BYTES)
    from distrec.workflows.on_ray import map_tasks  # Ray is imported only once the cluster has set it up

    return tasks, partial(map_tasks, run.config.cluster)


def _sections(run: Run) -> dict[str, Any]:
    return {"log": run.config.log, "data": run.config.data}


def _summarise(manifest: Manifest, console: Console) -> None:
    log, items = manifest["log"], manifest["items"]
    columns = ", ".join(f"{role} = {' + '.join(headers)}" for role, headers in log["columns"].items())
    lines = [
        f"Read {log['rows']:,} rows, with {columns}.",
        *(f"{name} was read at {snapshot}." for name, snapshot in log["snapshots"].items()),
        *log["notes"],
        *(f"Dropped {rows:,} rows that {reason}." for reason, rows in manifest["dropped"].items()),
        f"Kept {items['all']:,} items, {items['train']:,} of them in the train slice. Cut by {manifest['cut_by']}:",
    ]
    for line in lines:
        console.say(f"  {line}")
    console.table(
        ["slice", "rows", f"{manifest['unit']} in use", "instances", "from"],
        [
            [name, *(f"{summary[key]:,}" for key in ("rows", "groups", "instances")), summary["from"] or ""]
            for name, summary in manifest["slices"].items()
        ],
    )
