"""`nightly`: a dated run that starts from the live model and, if it passes the gate, replaces it."""

import re
from dataclasses import replace
from datetime import date

from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import RUN_ENTRIES
from distrec.runtime.store import Store
from distrec.workflows.config import Config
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
        _remove_old_runs(run, store)  # first, so that nights which keep failing cannot fill the disk
        with run.tracked():
            whole_job(run, config.job.log_list)
        store = Store.open(store.folder)  # hours may have passed
        # The window follows the log, so it stays full when the export stops. A second try needs nothing new.
        publish(run, store, needs_new_rows=store.live is not None and store.live.run != str(run.folder))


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
    others = [info.base_name for info in runs.children() if _DATED.fullmatch(info.base_name) and not info.is_file]
    others = [name for name in others if name != run.folder.name]
    for folder in (runs / name for name in others[: 1 - run.config.publish.keep]):
        if str(folder) in spared:
            continue
        entries = (info.base_name for info in folder.children())
        if stranger := next((name for name in entries if name not in RUN_ENTRIES and name[0] != "."), None):
            run.console.say(f"Kept the old run {folder}, since distrec did not write its {stranger}.")
        else:
            folder.remove()
            run.console.say(f"Removed the old run {folder}.")
