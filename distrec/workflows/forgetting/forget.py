"""Finding all that some paths hold or have sent elsewhere, and erasing customers from each in turn."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.erasure.prepared import customers_of
from distrec.data.prepared import Prepared
from distrec.data.reading.id_lists import read_ids
from distrec.data.reading.spellings import Spelling
from distrec.data.schema import ITEM, USER
from distrec.runtime.artifacts import MANIFEST, Manifest, locked
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.exports import Exports
from distrec.runtime.location import Location
from distrec.runtime.run_layout import LISTS, PREPARED
from distrec.runtime.store import Store
from distrec.runtime.store.version import is_version, remove_version
from distrec.serving.batch.destinations import destination_at
from distrec.serving.batch.export import erase_from_file
from distrec.serving.places import Places
from distrec.workflows.audience import KIND as AUDIENCE
from distrec.workflows.config import Config
from distrec.workflows.forgetting.stages import STAGES, erase_from_run, erase_from_tables

Step = tuple[str, Callable[[], Counter[str]]]  # a place, and what erases them from it


@dataclass
class _Found:
    stores: dict[str, Location] = field(default_factory=dict)
    runs: dict[str, Location] = field(default_factory=dict)
    tables: dict[str, Manifest] = field(default_factory=dict)  # lists and audiences, but for a run's own

    @property
    def sources(self) -> list[Location]:
        return [*self.stores.values(), *self.runs.values()]

    def add(self, path: Location) -> None:
        """A store or a run is taken whole, even if only a part of it is named."""
        if not path.is_folder():
            raise InputError(f"{path} is no folder. Give runs, stores, folders of lists, or a folder that holds those.")
        files = [path.at(info.path) for info in path.children(recursive=True) if info.base_name == MANIFEST]
        kinds = [(file.parent, _kind_of(file)) for file in files if not file.parent.name.startswith(".")]
        runs = [folder.parent for folder, kind in kinds if STAGES.get(folder.name, "") == kind != LISTS]
        for run in runs:
            places, place = (self.stores, run.parent.parent) if is_version(run) else (self.runs, run)
            places[str(place)] = place
        own = {str(run / LISTS) for run in runs}
        tables = [(folder, kind) for folder, kind in kinds if kind in (LISTS, AUDIENCE) and str(folder) not in own]
        self.tables |= {str(folder): found for folder, kind in tables if (found := Manifest.find(folder, kind))}
        if not (runs or tables):
            raise InputError(f"{path} holds no run, store or lists. Check the path.")

    def runs_not_given(self) -> Iterator[str]:
        versions = (each for store in map(Store.as_found, self.stores.values()) for each in store.versions())
        for run in sorted({each.run for each in versions} - {"", *self.runs}):
            if "://" in run or Path(run, PREPARED).exists():
                yield run

    def logs(self) -> Iterator[Prepared]:
        stores = map(Store.as_found, self.stores.values())
        for run in (*self.runs.values(), *(store.folder_of(each) for store in stores for each in store.versions())):
            with suppress(InputError):  # erasing will name the damage
                (log := Prepared.open(run / PREPARED)).user_queries()
                yield log


def forget(paths: Sequence[Location], users: Sequence[Any], file: str | None, config: Config, console: Console) -> None:
    """A place that fails does not hold up the others."""
    given, found = _ids_in(users, file, config), _Found()
    for path in paths:
        found.add(path)
    ids, unknown = _as_logs_spell(given, found.logs())
    erased = Erased.of(*found.sources, *paths).and_also(ids)
    steps: list[Step] = [(name, partial(_from_store, each, erased)) for name, each in found.stores.items()]
    steps += [(name, partial(_from_run, each, erased)) for name, each in found.runs.items()]
    steps += [(name, partial(erase_from_tables, each, erased)) for name, each in found.tables.items()]
    records = [*map(Exports.of, found.sources), *(Exports.of_lists(each.folder) for each in found.tables.values())]
    with_passwords = {each.name: uri for uri in config.publish.exports if (each := destination_at(uri))}
    exported = dict.fromkeys(with_passwords, USER) | {
        place: per for each in records for place, per in each.read().items()
    }
    steps += [
        (place, partial(_from_export, with_passwords.get(place, place), ids, erased))
        for place, per in exported.items()
        if per != ITEM
    ]
    steps += [(f"The servers of {each}", partial(Places(each).erase, ids.to_list())) for each in found.sources]
    for path in paths:  # so that a run that is made there later finds the record
        if any(str(run.parent) == str(path) for run in found.runs.values()):
            erased.add_to(path)

    console.say(f"Erasing {len(given):,} customer{'s' * (len(given) > 1)}", style="bold")
    failures = []
    for place, step in steps:
        try:
            removed = ", ".join(f"{what}: {count:,}" for what, count in (+step()).items())
        except (InputError, OSError) as error:
            failures.append(f"{place}: {error}")
        else:
            if removed or not place.startswith("The servers"):
                console.say(f"  {place}: " + (f"removed {removed}." if removed else "nothing to remove."))
    if unknown:
        console.warn(f"Warning: no prepared log here held {unknown:,} of the ids. They are misspelled, new or erased.")
    for run in found.runs_not_given():
        console.warn(f"Warning: a version was published from {run}, which was not named, and may still hold them.")
    if failures:
        raise InputError(f"They are not yet erased everywhere. {' '.join(failures)} Then run the same command again.")
    console.say("Later logs will be read without them. Sums over all customers, and item weights, stay until training.")


def _ids_in(users: Sequence[Any], file: str | None, config: Config) -> pl.Series:
    ids = pl.Series([str(user) for user in users if user is not None], dtype=pl.String)
    if not all(isinstance(user, str | Integral | None) for user in users):
        raise InputError("A customer's id must be text or an integer. Give a list of those, or a file.")
    if file is not None:
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            ids = pl.concat([ids, read_ids(file, config.log, Path(scratch), role=USER)])
    if ids.is_empty() or (ids.str.strip_chars() == "").any():
        raise InputError("No customer is named, or an id is blank. Give --user ID, or --users FILE.")
    return ids.unique()


def _as_logs_spell(given: pl.Series, logs: Iterator[Prepared]) -> tuple[pl.Series, int]:
    """The ids, as given and as each log has them, and how many are in no log."""
    every, is_known = [given], pl.repeat(False, len(given), eager=True)
    for known in filter(len, map(customers_of, logs)):
        text = known.cast(pl.String).implode()
        spelled = Spelling.of(known).apply(given)
        if known.dtype.is_integer():
            spelled = spelled.cast(known.dtype, strict=False).cast(pl.String).fill_null(spelled)
        every.append(spelled := given.zip_with(given.is_in(text), spelled))
        is_known |= spelled.is_in(text)
    return pl.concat(every).unique(), int((~is_known).sum())


def _kind_of(file: Location) -> str:
    """A damaged manifest in a stage's place is taken for that stage's, so that erasing names it."""
    with suppress(ValueError, LookupError, TypeError):
        return str(content["kind"]) if (content := file.read_json())["format_version"] else ""
    return STAGES.get(file.parent.name, "") * (file.parent.name == PREPARED)


def _from_run(run: Location, erased: Erased) -> Counter[str]:
    with locked(run):
        erased.add_to(run)
        return erase_from_run(run, erased)


def _from_store(folder: Location, erased: Erased) -> Counter[str]:
    counts, failures = Counter[str](), []
    with locked(folder):
        erased.add_to(folder)
        store = Store.as_found(folder)
        for version in store.versions():
            place = store.folder_of(version)
            try:
                if version.name in store.pending() and version not in store.history and store.fault(version):
                    remove_version(place)  # a copy that a kill cut short
                counts += erase_from_run(place, erased) if place.exists() else Counter()
            except (InputError, OSError) as error:
                failures.append(f"{error} A version that is not live may be removed.")
    if failures:
        raise InputError(" ".join(failures))
    return counts


def _from_export(uri: str, ids: pl.Series, erased: Erased) -> Counter[str]:
    destination = destination_at(uri)
    return Counter(
        lists=destination.erase(ids.to_list()) if destination else erase_from_file(Location.parse(uri), erased)
    )
