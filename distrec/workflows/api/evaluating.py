"""`distrec.evaluate`, `distrec.report` and `distrec.publish`. They work in the caller's process, with no Ray."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import polars as pl

from distrec.recommend.bundle import bundle_manifest
from distrec.recommend.recommender import Recommender
from distrec.runtime.caller import library_call
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL, METRICS, REPORT
from distrec.runtime.store import live_run
from distrec.workflows import evaluate as stage
from distrec.workflows import publish as gate
from distrec.workflows.api.inputs import Place, classes_in
from distrec.workflows.config import Config
from distrec.workflows.measuring import evaluated_manifest
from distrec.workflows.metrics_table import TASKS, of_later_rows, of_test_slice
from distrec.workflows.run import open_run

Settings = Mapping[str, Any] | None


@dataclass(frozen=True)
class Report:
    """A run's evaluation. A notebook shows the whole page."""

    verdict: str
    results: dict[str, Any] = field(repr=False)  # as in metrics.json
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return framed(self.html)


def framed(page: str) -> str:
    style = "width: 100%; height: 48em; border: 0"
    return f'<iframe sandbox title="distrec report" style="{style}" srcdoc="{escape(page)}"></iframe>'


@library_call()
def evaluate(
    run: Recommender | Place, test: Any = None, *, list: str | None = None, model: Any = None, settings: Settings = None
) -> pl.DataFrame:
    """A row for the model and for each baseline, with `model`, `list`, `cases` and a column for each metric.

    With no `test`, these are the evaluated model's figures on the run's own test slice. `test` is a frame or a file,
    laid out as the log is, of what came after it. That judges the final model. `list` is `next`, `new`, `again`, `cart`
    or `anonymous`, and by default the kind that the run ships.
    """
    if list not in (None, *TASKS):
        raise InputError(f"list must be one of {', '.join(TASKS)}, not {list!r}.")
    if test is None:
        return of_test_slice(report(run, model=model, settings=settings).results, list)
    folder, config = opened(run, model, settings)
    folder = live_run(folder)
    has_final = (
        run._origin.manifest.folder.name == FINAL
        if isinstance(run, Recommender) and run._origin
        else (folder / FINAL).exists()
    )
    manifest = bundle_manifest(folder / (FINAL if has_final else EVALUATED), config.classes)
    with open_run(folder, config, Console.for_library(False), may_use_ray=False) as place:
        return of_later_rows(place, manifest, test, list)


@library_call()
def report(run: Recommender | Place, *, model: Any = None, settings: Settings = None) -> Report:
    """What `distrec evaluate` writes. The run's own is used if it has one, unless there are `settings`."""
    given, config = opened(run, model, settings)
    folder = live_run(given)
    results = None if settings else stage.results_for(folder, evaluated_manifest(folder))
    if not (results and (folder / REPORT).exists()):
        if folder != given:
            raise InputError(f"{given} is a store, whose versions never change. Evaluate the run that it came from.")
        with open_run(folder, config, Console.for_library(False), may_use_ray=False) as place, place.tracked():
            stage.evaluate(place)
        results = (folder / METRICS).read_json()
    return Report(results["verdict"], results, (folder / REPORT).read_text())


@library_call()
def publish(
    run: Recommender | Place,
    to: Place,
    *,
    export: str | list[str] | None = None,
    model: Any = None,
    settings: Settings = None,
    verbose: bool = False,
) -> None:
    """Make a run live in a store, as `distrec publish` does. If it fails the gate, this raises GateError."""
    given = {"publish.to": os.fspath(to)} | ({"publish.export": export} if export else {})
    folder, config = opened(run, model, {**(settings or {}), **given})
    with gate.publishing(folder, config, Console.for_library(verbose), may_use_ray=False) as (candidate, store):
        gate.publish(candidate, store)


def opened(run: Recommender | Place, model: Any, settings: Settings) -> tuple[Location, Config]:
    config = Config.read(overrides=settings, classes=classes_in(model))
    if config.cluster.address or (config.cluster.workers or 1) > 1:
        raise InputError("This call works in one process. For a cluster or several workers, use the command.")
    if isinstance(run, str | os.PathLike):
        return Location.parse(run), config
    if not (isinstance(run, Recommender) and run._origin):
        raise InputError(f"run must be a run's folder, or a model from distrec.fit or load, not {type(run).__name__}.")
    folder, manifest = run._origin
    if evaluated_manifest(live_run(folder)).fingerprint != manifest.fingerprint:
        raise InputError(f"{folder} now holds another model than this one. Load it again.")
    return folder, replace(config, classes=config.classes + manifest.classes)
