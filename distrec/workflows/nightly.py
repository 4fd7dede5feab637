"""`nightly`: a dated run that refreshes or retrains the live model and, if it passes the gate, replaces it."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date

from distrec.data.prepared import Prepared
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import KIND, bundle_manifest
from distrec.runtime.artifacts import Manifest, Recipe, remove_if_ours
from distrec.runtime.console import Console
from distrec.runtime.errors import GateError, InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import CHECKPOINTS, FINAL, PREPARED, UNLISTED
from distrec.runtime.store import Store
from distrec.training.settings import UNDECIDING
from distrec.workflows.config import Config
from distrec.workflows.evaluate import evaluate, own_reports
from distrec.workflows.publish import publish, publishing
from distrec.workflows.refresh import NeedsTrainingError, carry_over, training_of
from distrec.workflows.run import Run
from distrec.workflows.whole_job import whole_job

_DATED = re.compile(r"\d{4}-\d\d-\d\d")


def nightly(day: date, config: Config, console: Console) -> None:
    if not config.job.log_list or config.job.out is None:
        raise InputError("nightly needs job.logs, and job.out for its runs' folders. See jobs/nightly.toml.")
    # Published versions are copies, so a second try on a corrected log may replace the first try's files.
    with publishing(_inside(config.job.out, day.isoformat()), config, console, overwrite=True) as (run, store):
        run = replace(run, config=_with_sound_start(config, store, console))
        run.claim()
        if not _refreshed(run, store):
            with run.tracked():
                whole_job(run, config.job.log_list)
            _publish(run, store.folder)
        _remove_old_runs(run, Store.open(store.folder))


def _publish(run: Run, folder: Location) -> None:
    store = Store.open(folder)  # hours may have passed
    # The window follows the log, so it stays full when the export stops. A second try needs nothing new.
    publish(run, store, needs_new_rows=store.live is not None and store.live.run != str(run.folder))


def _refreshed(run: Run, store: Store) -> bool:
    """Whether a refresh was enough for tonight, and is live."""
    # A second try goes on as the first did: from the same version, or with the training that it began.
    earlier = (each for each in store.history if each.run != str(run.folder) and not store.fault(each))
    if run.config.job.train_every == 1 or (run.folder / CHECKPOINTS).exists() or not (version := next(earlier, None)):
        return False
    if not _is_fresh(bundle_manifest(store.folder_of(version) / FINAL), run.config):
        return False
    try:
        with run.tracked():
            carry_over(run, store.folder_of(version), run.config.job.log_list)
            evaluate(run)
        _publish(run, store.folder)
    except (NeedsTrainingError, GateError) as error:
        why = "The refreshed run failed the gate." if isinstance(error, GateError) else error
        run.console.say(f"{why} Tonight the model is trained instead.", style="bold")
        return False
    return True


def _is_fresh(final: Manifest, config: Config) -> bool:
    """Trained lately enough, and with tonight's settings. Training a baseline costs no more than refreshing it."""
    name, _, settings = config.model(Prepared.open(final.folder.parent / PREPARED).unit)
    sections = {"model": settings, "train": config.train, "customers": config.customers}
    asked, trained = Recipe(KIND, {}, sections, UNDECIDING).settings, training_of(final)
    is_same = name == final["model"] and all(trained["settings"].get(key, each) == each for key, each in asked.items())
    return is_same and name not in BASELINES and trained["refreshes"] + 1 < config.job.train_every


def _with_sound_start(config: Config, store: Store, console: Console) -> Config:
    """An empty store, or a damaged live version, does not stop a night that starts from its own store."""
    start = config.train.warm_start
    if start is None or str(Location.parse(start)) != str(store.folder):
        return config
    if (sound := store.last_sound) is None:
        console.say(f"No sound version is live in {store.folder}, so this night starts cold.")
    return replace(config, train=replace(config.train, warm_start=_inside(start, sound.path) if sound else None))


def _inside(folder: str, name: str) -> str:
    """A URI keeps its options, such as `?region=`."""
    path, mark, options = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{options}"


def _remove_old_runs(run: Run, store: Store) -> None:
    runs, spared = run.folder.parent, {version.run for version in store.history[:2]}
    dated = [runs / info.base_name for info in runs.children() if _DATED.fullmatch(info.base_name)]
    others = [folder for folder in dated if folder.name != run.folder.name and _is_a_run(folder)]
    for folder in others[: 1 - run.config.publish.keep]:
        if str(folder) in spared:
            continue
        try:
            stranger = remove_if_ours(folder, [*UNLISTED, *(re.escape(file.name) for file in own_reports(folder))])
        except (InputError, OSError) as error:
            run.console.say(f"Kept the old run {folder}: {error}")
        else:
            kept = f"Kept the old run {folder}, since distrec did not write its {stranger}."
            run.console.say(kept if stranger else f"Removed the old run {folder}.")


def _is_a_run(folder: Location) -> bool:
    with suppress(InputError, OSError):
        return Manifest.find(folder / PREPARED, PREPARED) is not None
    return False
