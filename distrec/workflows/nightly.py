"""`nightly`: a dated run that starts from the live model and, if it passes the gate, replaces it."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date

from distrec.runtime.artifacts import Manifest, remove_if_ours
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PREPARED, UNLISTED
from distrec.runtime.store import Store
from distrec.workflows.config import Config
from distrec.workflows.evaluate import own_reports
from distrec.workflows.publish import publish, publishing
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
        with run.tracked():
            whole_job(run, config.job.log_list)
        store = Store.open(store.folder)  # hours may have passed
        # The window follows the log, so it stays full when the export stops. A second try needs nothing new.
        publish(run, store, needs_new_rows=store.live is not None and store.live.run != str(run.folder))
        _remove_old_runs(run, Store.open(store.folder))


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
