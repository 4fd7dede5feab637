"""`distrec.fit`, `distrec.refresh` and `distrec.load`."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from distrec.data.reading.log import LogSettings
from distrec.data.vectors import SuppliedVectors
from distrec.models.user_model import Model, user_model
from distrec.recommend.bundle import Bundle, BundleManifest, bundle_manifest
from distrec.recommend.new_items import with_vectors
from distrec.recommend.recommender import Origin, Recommender
from distrec.recommend.side_inputs import SideInputs
from distrec.runtime.caller import library_call
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL
from distrec.runtime.store import live_run
from distrec.workflows import refresh as refreshing
from distrec.workflows.api.evaluating import opened
from distrec.workflows.api.inputs import Place, classes_in, table_file, vectors_file
from distrec.workflows.catalog import with_newer_catalog
from distrec.workflows.config import Config
from distrec.workflows.flags import SETTING_OF
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run
from distrec.workflows.train import train


@library_call()
def load(
    run: Place,
    *,
    vectors: Any = None,
    items: Any = None,
    users: Any = None,
    offers: Any = None,
    on: date | str | None = None,
    model: Any = None,
) -> Recommender:
    """The final model of a run, or the live model of a store, from its folder or URI.

    `vectors` is Parquet or a frame of `item, vector`. An `mdn` model recommends its new items with no retraining.
    `items`, `users` and `offers` are newer tables, as files or frames, and `on` is the day that lists are for. `model`
    is a class of your own that the run holds, or its import path: a run imports nothing by itself.
    """
    folder, classes = Location.parse(run), tuple(map(user_model, classes_in(model)))
    return _loaded(folder, bundle_manifest(live_run(folder) / FINAL, classes), vectors, items, users, offers, on)


def _loaded(
    folder: Location,
    manifest: BundleManifest,
    vectors: Any = None,
    items: Any = None,
    users: Any = None,
    offers: Any = None,
    on: date | str | None = None,
) -> Recommender:
    bundle = Bundle.load(manifest)
    settings = LogSettings(**manifest["log_settings"])
    if vectors is not None:
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            file = vectors_file(vectors, settings.item_col, scratch)
            supplied = SuppliedVectors.find(file, settings.item_col, Path(scratch))
            bundle = with_vectors(bundle, supplied.read())
    if items is not None:
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            config = Config.read(overrides={SETTING_OF["items"]: table_file(items, scratch)})
            with open_run(scratch, config, Console.for_library(False), may_use_ray=False) as place:
                bundle = with_newer_catalog(place, bundle, settings)
        if not bundle.item_encoder:
            warnings.warn("The model has not learned from item features, so no new item joins it.", stacklevel=4)
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        files = _files(scratch, users=users, offers=offers)
        bundle = SideInputs.open(files.get("users"), files.get("offers"), on, settings, Path(scratch)).applied_to(
            bundle, manifest
        )
    return Recommender(bundle, settings, Origin(folder, manifest))


@library_call()
def fit(
    log: Any,
    *,
    model: str | type[Model] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    item_col: str | None = None,
    basket_col: str | None = None,
    user_col: str | None = None,
    time_col: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    items: Any = None,
    users: Any = None,
    offers: Any = None,
    vectors: Any = None,
    warm_start: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    out: Place | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    final: bool = True,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
) -> Recommender:
    """Prepare a log and train on it in this process, with no Ray.

    `log` is a Polars, pandas or Arrow frame, or a path, glob or URI, or a list of those. The other tables may be
    frames too. The arguments mean what the command line's flags do, and `settings` holds what `--set` would,
    as in `{"model.dim": 64}`. With `out`, the run is kept in that folder, for `load` and the commands, and the
    same call again goes on from its last checkpoint.

    With `final=False` only the evaluated model is trained, and returned. `on_epoch` gets each epoch's `model`, `phase`,
    `epoch`, `loss` and validation figures.
    """
    flags = {
        "model": model,
        "epochs": epochs,
        "seed": seed,
        "item_col": item_col,
        "basket_col": basket_col,
        "user_col": user_col,
        "time_col": time_col,
        "time_format": time_format,
        "encoding": encoding,
        "warm_start": warm_start and os.fspath(warm_start),
    }
    chosen = {SETTING_OF[flag]: value for flag, value in flags.items() if value is not None}
    with ExitStack() as cleanup:
        temporary = tempfile.mkdtemp(prefix="distrec-")
        cleanup.callback(shutil.rmtree, temporary, ignore_errors=True)
        chosen |= {
            SETTING_OF[name]: file for name, file in _files(temporary, items=items, users=users, offers=offers).items()
        }
        config = Config.read(overrides={**(settings or {}), **chosen})
        if vectors is not None:
            config = config.changed({SETTING_OF["vectors"]: vectors_file(vectors, config.log.item_col, temporary)})
        place, console = Path(temporary, "run") if out is None else out, Console.for_library(verbose)
        with open_run(place, config, console, overwrite, may_use_ray=False) as run, run.tracked():
            train(replace(run, on_epoch=on_epoch), prepare(run, log), final)
        recommender = _loaded(run.folder, bundle_manifest(run.folder / (FINAL if final else EVALUATED), config.classes))
        recommender._bundle.open_all()
        if out is None:  # `evaluate` needs the prepared log
            weakref.finalize(recommender, _close_in, os.getpid(), cleanup.pop_all())
        return recommender


@library_call()
def refresh(
    run: Recommender | Place,
    log: Any,
    *,
    out: Place,
    items: Any = None,
    users: Any = None,
    offers: Any = None,
    vectors: Any = None,
    model: Any = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Recommender:
    """A run in `out` with the weights of `run`, and the histories, sales and lists of a newer `log`.

    `log` holds the earlier rows too. It is read and scored as that of `run` was, unless `settings` say otherwise.
    The other arguments are those of `fit` and `load`.
    """
    source, config = opened(run, model, settings)
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        tables = _files(scratch, items=items, users=users, offers=offers)
        files = {SETTING_OF[name]: file for name, file in tables.items()}
        if vectors is not None:
            files[SETTING_OF["vectors"]] = vectors_file(vectors, config.log.item_col, scratch)
        with open_run(out, config.changed(files), Console.for_library(verbose), overwrite, may_use_ray=False) as new:
            refreshing.refresh(new, source, log)
    return _loaded(new.folder, bundle_manifest(new.folder / FINAL, config.classes))


def _files(scratch: str, **tables: Any) -> dict[str, str]:
    return {name: table_file(given, scratch, name) for name, given in tables.items() if given is not None}


def _close_in(process: int, cleanup: ExitStack) -> None:
    if os.getpid() == process:  # and not in a fork
        cleanup.close()
