"""A run's settings, curves, metrics and report in MLflow. They are read from the run's files, once those are whole."""

import os
import re
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distrec.recommend.bundle import KIND
from distrec.runtime.artifacts import Manifest, fingerprint
from distrec.runtime.errors import without_credentials
from distrec.runtime.location import Location
from distrec.runtime.run_layout import BEST, EVALUATED, METRICS, PREPARED, REPORT, TRIALS, TUNING
from distrec.runtime.settings import setting
from distrec.runtime.threads import in_background

_IDENTITY, _CONTENT = "distrec.identity", "distrec.content"
_BATCH = 100  # the most settings that MLflow takes at once


@dataclass(frozen=True)
class MlflowSettings:
    uri: str | None = setting(None, "A tracking URI. Unset: `MLFLOW_TRACKING_URI`, or else no tracking.", min_length=1)
    experiment: str | None = setting(None, "Unset: `MLFLOW_EXPERIMENT_NAME`, or else `distrec`.", min_length=1)
    seconds: float = setting(60.0, "How long to wait for MLflow, after which the job goes on.", gt=0, le=3600)


@dataclass(frozen=True)
class _Entry:
    identity: str  # of a model or a search. The same one in the same folder is one MLflow run.
    settings: dict[str, Any]
    curves: list[tuple[str, int, float]]
    figures: dict[str, float]
    tags: dict[str, Any]
    files: list[str]


@contextmanager
def tracking(folder: Location, settings: MlflowSettings, warn: Callable[[str], None]) -> Iterator[None]:
    """Records what the folder holds afterwards, even if the work fails later on. No failure here is the job's."""
    try:
        yield
    except Exception:
        _track(folder, settings, warn)
        raise
    _track(folder, settings, warn)


def _track(folder: Location, settings: MlflowSettings, warn: Callable[[str], None]) -> None:
    if not (uri := settings.uri or os.environ.get("MLFLOW_TRACKING_URI")):
        return
    experiment = settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "distrec"
    try:
        if not find_spec("mlflow"):
            raise ImportError('it is not installed. Run `pip install ".[mlflow]"` in the project')
        if entries := [*_of_model(folder), *_of_search(folder)]:
            in_background(lambda: _send(uri, experiment, folder, entries)).result(settings.seconds)
    except Exception as error:
        late = f"it gave no answer in {settings.seconds:g} seconds (mlflow.seconds)."
        cause = late if type(error) is TimeoutError else textwrap.shorten(str(error) or repr(error), 300)
        warn(without_credentials(f"Warning: the run is not tracked in MLflow: {cause}"))


def _of_model(folder: Location) -> Iterator[_Entry]:
    model, log = Manifest.find(folder / EVALUATED, KIND), Manifest.find(folder / PREPARED, "prepared")
    if not (model and log):
        return
    stored = model.content
    sections = log["settings"] | {
        "model": {"name": stored["model"]} | stored["model_settings"],
        "train": stored["train_settings"] | stored.get("hyperparameters", {}),
        "customers": stored.get("customer_settings", {}) if "next" in stored["decisions"] else {},
    }
    settings = {f"{name}.{key}": value for name, each in sections.items() for key, value in each.items()}
    curves = [
        (f"{record['phase']}/{name}", record["epoch"], value)
        for record in stored["history"]
        for name, value in record.items()
        if name not in ("phase", "epoch")
    ]
    results = (folder / METRICS).read_json() if (folder / METRICS).exists() else {}
    if results.get("fingerprint") != model.fingerprint:
        yield _Entry(model.fingerprint, settings, curves, {}, {}, [])
        return
    figures = {
        f"test/{task}/{metric}" if name == results["model"] else f"test/{task}/{name}/{metric}": value
        for task, section in ({"anonymous": results} | results.get("customers", {})).items()
        for name, row in section["metrics"].items()
        for metric, value in row.items()
        if name == results["model"] or metric == results["headline"]
    }
    tags = {key: results[key] for key in ("verdict", "standing")}
    yield _Entry(model.fingerprint, settings, curves, figures, tags, [REPORT, METRICS])


def _of_search(folder: Location) -> Iterator[_Entry]:
    if not (folder / TUNING).exists() or not (test := (search := (folder / TUNING).read_json())["test"]):
        return
    trials, metric = {each["number"]: each for each in search["trials"]}, search["metric"]
    curves = [
        (f"validation/{metric}", number, each["value"])
        for number, each in trials.items()
        if each["state"] == "finished"
    ]
    figures = {f"test/{name}/{metric}": test[name] for name in ("winner", "defaults") if name in test}
    tags, identity = (
        {"verdict": test["sentence"], "standing": test["standing"]},
        fingerprint(search["fingerprint"], len(trials)),
    )
    yield _Entry(identity, trials[search["best"]]["settings"], curves, figures, tags, [BEST, TRIALS])


def _send(uri: str, experiment: str, folder: Location, entries: list[_Entry]) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient  # an extra, and slow to import
    from mlflow.entities import Metric, Param

    client, now = MlflowClient(uri), int(1000 * time.time())
    known = client.get_experiment_by_name(experiment)
    place = known.experiment_id if known else client.create_experiment(experiment)
    for entry in entries:
        identity, content = fingerprint(str(folder), entry.identity), fingerprint(entry.figures, entry.tags)
        found = client.search_runs([place], f"tags.`{_IDENTITY}` = '{identity}'", max_results=1)
        tags = {_IDENTITY: identity, "distrec.folder": str(folder)}
        run = found[0] if found else client.create_run(place, tags=tags, run_name=folder.name)
        if run.data.tags.get(_CONTENT) == content:
            continue
        points = entry.curves * (_CONTENT not in run.data.tags) + [
            (name, 0, each) for name, each in entry.figures.items()
        ]
        metrics = [Metric(_key(name), value, now, step) for name, step, value in points]
        settings = [
            Param(key, without_credentials(str(value))) for key, value in entry.settings.items() if value is not None
        ]
        for first in range(0, max(len(metrics), len(settings)), _BATCH):
            client.log_batch(run.info.run_id, metrics[first : first + _BATCH], settings[first : first + _BATCH])
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            for name in entry.files:
                (folder / name).copy_to(Location.parse(Path(scratch, name)))
            client.log_artifacts(run.info.run_id, scratch)
        for name, value in (entry.tags | {_CONTENT: content}).items():
            client.set_tag(run.info.run_id, name, value)
        client.set_terminated(run.info.run_id)


def _key(name: str) -> str:
    """In the characters that MLflow allows."""
    return re.sub(r"[^\w./ -]", "", name.replace("@", "_at_"))
