"""From the paths, folders, globs and URIs that a user names to files and warehouses' tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from distrec.data.reading.files import File, reading
from distrec.data.reading.formats.lakehouse import DELTA_LOG, ICEBERG_CATALOG, ICEBERG_METADATA, Delta, Iceberg
from distrec.data.reading.formats.sql import open_query
from distrec.data.reading.formats.warehouse import Input
from distrec.runtime.artifacts import MANIFEST
from distrec.runtime.databases import Database
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import PREPARED, RUN_ENTRIES

TABLE_NAME = re.compile(r"\.(csv|tsv|parquet|pq|jsonl|ndjson|json|xls[xmb]?|ods)(\.gz|\.zstd?)?$", re.IGNORECASE)
_HIDDEN = re.compile(r"\.|_[^=]*$|~\$")  # the last is the lock file of an open spreadsheet


def find_files(
    sources: Sequence[str], encoding: str, scratch: Path, sql: str | None = None
) -> tuple[list[Input], list[str]]:
    """What `sources` name, each once and in reading order, and notes on what was passed over."""
    if not sources or not all(sources):
        raise InputError("No file was named. Give a file, folder, glob or URI.")
    scratch.mkdir(parents=True, exist_ok=True)
    found: dict[str, Input] = {}
    notes: list[str] = []
    checked: set[str] = set()
    for source in dict.fromkeys(sources):
        if database := Database.parse(source):
            found[source] = open_query(database, sql, scratch)
        elif source.startswith(ICEBERG_CATALOG):
            found[source] = Iceberg(source)
        else:
            location = Location.parse(source)
            with reading(str(location), "Check the name and your access to it."):
                for each, lakehouse in list(_expand(location, notes)):
                    if not lakehouse:
                        _refuse_part_of_table(each, checked)
                    if (identity := str(Path(each.path).resolve() if each.is_local else each)) not in found:
                        found[identity] = lakehouse(each) if lakehouse else File(each, encoding, scratch)
    return list(found.values()), notes


def name_of(source: str) -> str:
    """With no password, and true from any folder."""
    if database := Database.parse(source):
        return database.name
    return source if source.startswith(ICEBERG_CATALOG) else str(Location.parse(source))


def _expand(location: Location, notes: list[str]) -> Iterator[tuple[Location, type[Delta | Iceberg] | None]]:
    """Files, and lakehouse tables with their kind."""
    matches = sorted(_matches(location), key=_natural_order)
    if not matches and _is_pattern(location.path):
        raise InputError(f"No file matches {location}. Check the pattern.")
    if not matches:
        raise InputError(f"{location} does not exist. Check the path.")
    for match in matches:
        if match.info().is_file:
            yield match, Iceberg if ICEBERG_METADATA.fullmatch(match.name) and match == location else None
        elif not match.is_folder():
            raise InputError(f"{match} is not a regular file. Save its contents to a file, and name that.")
        elif (kind := _versioned_kind(match)) == "Hudi":
            raise InputError(f"{match} is a Hudi table, whose files also hold deleted rows. Export it as Parquet.")
        elif kind:
            yield match, Delta if kind == "Delta" else Iceberg
        else:
            yield from ((file, None) for file in _tables_in(match, notes))


def _refuse_part_of_table(file: Location, checked: set[str]) -> None:
    """Whether it was named by a folder above the table, or by a part of it."""
    for folder in (file.at(str(path)) for path in PurePosixPath(file.path).parents if path.name):
        if str(folder) in checked:
            break
        checked.add(str(folder))
        if "=" not in folder.name and (kind := _versioned_kind(folder)):  # a partition is no table's root
            raise InputError(f"The files of the {kind} table {folder} also hold deleted rows. Name the table itself.")


def _versioned_kind(folder: Location) -> str | None:
    with suppress(OSError):  # the user may have no access above their own files
        if (folder / DELTA_LOG).is_folder():
            return "Delta"
        if (folder / ".hoodie").is_folder():
            return "Hudi"
        if any(ICEBERG_METADATA.fullmatch(info.base_name) for info in (folder / "metadata").children()):
            return "Iceberg"
    return None


def _natural_order(location: Location) -> list[str | int]:
    """`day=2` comes before `day=10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", location.path))]


def _is_pattern(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def _matches(pattern: Location) -> list[Location]:
    """A name that exists is taken literally, so that `sales [2021]/*.csv` finds its files.

    `glob` and fsspec take any bracket for a pattern, and `glob` cannot list an object store.
    """
    if pattern.exists():
        return [pattern]
    if not _is_pattern(pattern.path):
        return []
    folders = [folder for folder in _matches(pattern.parent) if folder.is_folder()]
    if pattern.name == "**":
        return folders + [child for folder in folders for child in _visible(folder, recursive=True, files=False)]
    return [
        child
        for folder in folders
        for child in _visible(folder, recursive=False, files=False) + _visible(folder, recursive=False, files=True)
        if child.name == pattern.name or fnmatchcase(child.name, pattern.name)
    ]


def _visible(folder: Location, *, recursive: bool, files: bool) -> list[Location]:
    """The files, or else the folders, in `folder` that are not hidden."""
    return [
        folder.at(info.path)
        for info in folder.children(recursive)
        if info.is_file == files
        and not any(map(_HIDDEN.match, PurePosixPath(info.path).relative_to(folder.path).parts))
    ]


def _tables_in(folder: Location, notes: list[str]) -> list[Location]:
    files = sorted(_visible(folder, recursive=True, files=True), key=_natural_order)
    runs = [file.parent.parent for file in files if file.path.endswith(f"/{PREPARED}/{MANIFEST}")]
    outputs = tuple(f"{run.path}/{entry}/" for run in runs for entry in RUN_ENTRIES)
    files = [file for file in files if not f"{file.path}/".startswith(outputs)]  # a run may live beside its log
    if not files:
        raise InputError(f"The folder {folder} holds no files. Check the path.")
    # Some warehouses write their parts with no suffix at all.
    tables = [file for file in files if TABLE_NAME.search(file.name)] or files
    if skipped := sorted({file.name for file in files} - {table.name for table in tables}):
        listed = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if len(skipped) > 5 else "")
        notes.append(f"Skipped in {folder}, as not named like CSV, TSV, Parquet, JSON Lines or Excel: {listed}.")
    return tables
