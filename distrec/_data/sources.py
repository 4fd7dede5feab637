"""From the paths, folders, globs and URIs that a user names to files that can be read."""

import codecs
import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa

from distrec._errors import InputError
from distrec._schema import PREPARED, RUN_ENTRIES
from distrec._stage import MANIFEST
from distrec._storage import Location

TABLE_NAME = re.compile(r"\.(csv|tsv|parquet|pq|jsonl|ndjson|json)(\.gz|\.zstd?)?$", re.IGNORECASE)
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
HIDDEN = (".", "_", "~$")  # the last is the lock file of an open spreadsheet


@contextmanager
def reading(name: str, cure: str = "If it is damaged or cut short, export it again.") -> Iterator[None]:
    """Turn whatever a library raises about a user's file into one message."""
    try:
        yield
    except InputError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, UnicodeError) or re.search("invalid utf-?8", str(error), re.IGNORECASE):
            raise InputError(
                f"{name} is not valid text in the expected encoding. Save it as UTF-8, "
                "or name its encoding, as in --set log.encoding=cp1252 or --set log.encoding=utf-16."
            ) from None
        if isinstance(error, PermissionError):
            cure = "Check its permissions."
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        raise InputError(f"Cannot read {name}: {cause}. {cure}") from None


class OutOfReachError(Exception):
    """A file was sent to a node that does not have it."""


@dataclass(frozen=True)
class File:
    """A user's file. It can be sent to another node, which then reads it for itself."""

    location: Location
    encoding: str
    scratch: Path | None = None
    senders_stamp: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.location, self.encoding, None, self._stamp() if self.location.is_local else None)

    @property
    def name(self) -> str:
        return str(self.location)

    @cached_property
    def path(self) -> Path:
        """On this machine's disk. A remote file is fetched only once this is asked for."""
        with reading(self.name, "Check the name and your access to it."):
            return self._source.on_disk(self.folder_for_copies)

    @property
    def folder_for_copies(self) -> Path:
        return self.scratch or Path(self._own_folder.name)

    def starts_with(self, *signatures: bytes) -> bool:
        return self._first_bytes.startswith(signatures)

    def open(self) -> pa.NativeFile:
        if "path" in vars(self):
            return pa.OSFile(str(self.path))
        return self._source.filesystem.open_input_file(self._source.path)

    def digest(self) -> bytes:
        with reading(self.name), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def open_utf8(self) -> pa.NativeFile:
        """The file's text, decompressed as it is read, from after any byte-order mark."""
        with self._open_plain() as stream:
            has_mark = stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        stream = self._open_plain()
        stream.read(len(codecs.BOM_UTF8) if has_mark else 0)
        return stream

    def _open_plain(self) -> pa.NativeFile:
        return self._decompress() if self.encoding.lower() in ("utf-8", "utf8") else pa.OSFile(self._utf8_copy)

    def _decompress(self) -> pa.NativeFile:
        codec = next((codec for signature, codec in COMPRESSIONS.items() if self.starts_with(signature)), None)
        return pa.input_stream(self.open(), compression=codec)

    def _stamp(self) -> tuple[int, int]:
        info = self.location.info()
        return info.size, info.mtime_ns

    @cached_property
    def _source(self) -> Location:
        if self.senders_stamp and self.senders_stamp != self._stamp():  # a path may name another file here, or none
            raise OutOfReachError
        return self.location

    @cached_property
    def _first_bytes(self) -> bytes:
        with self.open() as file:
            return file.read(8)

    @cached_property
    def _own_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="distrec-")  # removed together with this object

    @cached_property
    def _utf8_copy(self) -> str:
        try:
            text = io.TextIOWrapper(self._decompress(), self.encoding, newline="")
        except LookupError:
            raise InputError(f"Unknown encoding {self.encoding!r}. Set log.encoding to one such as cp1252.") from None
        with text, tempfile.NamedTemporaryFile("w", -1, "utf-8", "", dir=self.folder_for_copies, delete=False) as copy:
            shutil.copyfileobj(text, copy)
        return copy.name


def find_files(sources: Sequence[str], encoding: str, scratch: Path) -> tuple[list[File], list[str]]:
    """The files that `sources` name, each once and in reading order, and notes on what was passed over."""
    if not sources or not all(sources):
        raise InputError("No file was named. Give a file, folder, glob or URI.")
    scratch.mkdir(parents=True, exist_ok=True)
    files: dict[str, File] = {}
    notes: list[str] = []
    for source in sources:
        location = Location.parse(source)
        with reading(str(location), "Check the name and your access to it."):
            for found in _expand(location, notes):
                identity = str(Path(found.path).resolve() if found.is_local else found)
                files.setdefault(identity, File(found, encoding, scratch))
    return list(files.values()), notes


def _expand(location: Location, notes: list[str]) -> Iterator[Location]:
    matches = sorted(_matches(location), key=lambda match: match.path)
    if not matches and _is_pattern(location.path):
        raise InputError(f"No file matches {location}. Check the pattern.")
    if not matches:
        raise InputError(f"{location} does not exist. Check the path.")
    for match in matches:
        if match.is_folder():
            yield from _tables_in(match, notes)
        elif match.info().is_file:
            yield match
        else:
            raise InputError(f"{match} is not a regular file. Save its contents to a file, and name that.")


def _is_pattern(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def _matches(pattern: Location) -> list[Location]:
    """Globbing on any filesystem. A name that exists is taken literally, so that `sales [1].csv` is no pattern."""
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
        and not any(part.startswith(HIDDEN) for part in PurePosixPath(info.path).relative_to(folder.path).parts)
    ]


def _tables_in(folder: Location, notes: list[str]) -> list[Location]:
    files = _visible(folder, recursive=True, files=True)
    runs = [file.parent.parent for file in files if file.path.endswith(f"/{PREPARED}/{MANIFEST}")]
    outputs = tuple(f"{run.path}/{entry}/" for run in runs for entry in RUN_ENTRIES)
    files = [file for file in files if not f"{file.path}/".startswith(outputs)]  # a run may live beside its log
    if not files:
        raise InputError(f"The folder {folder} holds no files. Check the path.")
    # Some warehouses write their parts with no suffix at all.
    tables = [file for file in files if TABLE_NAME.search(file.name)] or files
    if skipped := sorted({file.name for file in files} - {table.name for table in tables}):
        listed = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if len(skipped) > 5 else "")
        notes.append(f"Skipped in {folder}, as not named like CSV, TSV, Parquet or JSON Lines: {listed}.")
    return tables
