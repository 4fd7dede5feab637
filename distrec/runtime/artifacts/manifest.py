"""The record of a finished stage, and the check that its files are still the ones that it wrote."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from distrec.runtime.checksum import sealed, unsealed
from distrec.runtime.errors import DamagedFileError, InputError, LaterVersionError
from distrec.runtime.location import Location
from distrec.runtime.migrations import FORMAT_VERSION, migrated

MANIFEST = "manifest.json"
_READERS, _BLOCK_BYTES = 8, 8 << 20


@dataclass(frozen=True)
class Manifest:
    folder: Location
    content: dict[str, Any]  # with today's keys
    as_stored: dict[str, Any] | None = field(default=None, kw_only=True, repr=False, compare=False)
    _whole: set[str] = field(default_factory=set, init=False, repr=False, compare=False)  # names checked so far

    @classmethod
    def find(cls, folder: Location, kind: str) -> Self | None:
        """The manifest in `folder`, or None when there is none."""
        file = folder / MANIFEST
        try:
            stored = unsealed(file.read_json())
            found, newer = stored["kind"], stored["format_version"] > FORMAT_VERSION
            manifest = cls(folder, migrated(found, stored), as_stored=stored)
            strays = [] if newer else [each for each in manifest.names() + manifest.paths() if not _is_plain_name(each)]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            message = f"{file} is damaged or is not distrec's. Restore or remove it, or use another folder."
            raise DamagedFileError(message, file) from None
        if found != kind:
            raise InputError(f"{folder} holds {found} files, not {kind} files. Use another folder.")
        if newer:
            raise LaterVersionError(f"{folder} was written by a later version of distrec. Upgrade distrec to read it.")
        if strays:
            raise InputError(f"{file} points outside its folder, at {strays[0]!r}, so it is not used. Remove it.")
        return manifest

    def write(self) -> None:
        (self.folder / MANIFEST).write_json(sealed(self.as_stored or self.content))

    def changed(self, folder: Location | None = None, **values: Any) -> Self:
        """In the format that it was stored in. Only `write` stores it."""
        stored = (self.as_stored or self.content) | values
        return type(self)(folder or self.folder, self.content | values, as_stored=stored)

    def __getitem__(self, key: str) -> Any:
        if key not in self.content:
            raise self._lacking(key)
        return self.content[key]

    @property
    def fingerprint(self) -> str:
        return self["fingerprint"]

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self["files"] if name.startswith(prefix)]

    def paths(self) -> list[str]:
        """What the files are called in the folder, which on an object store is not their names."""
        return [entry["path"] for entry in self["files"].values()]

    def file(self, name: str) -> Location:
        """Where a named file is. The first call reads it through, to check that it is whole."""
        file = self.folder / self._entry(name)["path"]
        if name not in self._whole:
            self._require_whole(name, file)
            self._whole.add(name)
        return file

    def verify(self) -> None:
        """Check every file now. Workers that are sent this manifest afterwards do not each check them again."""
        with ThreadPoolExecutor(_READERS) as pool:
            list(pool.map(self.file, self.names()))

    @contextmanager
    def on_disk(self, names: Iterable[str] | None = None) -> Iterator[Path]:
        """A local folder in which those files, or all, are whole under their names. Each is fetched only once."""
        names = self.names() if names is None else names
        if self.folder.is_local and all(self._entry(name)["path"] == name for name in self.names()):
            for name in names:
                self.file(name)
            yield Path(self.folder.path)
            return
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            for name in names:
                copy = Location.parse(scratch) / name
                with suppress(FileNotFoundError):
                    (self.folder / self._entry(name)["path"]).copy_to(copy)
                self._require_whole(name, copy)
            yield Path(scratch)

    def _entry(self, name: str) -> dict[str, Any]:
        if name not in self["files"]:
            raise self._lacking(name)
        return self["files"][name]

    def _lacking(self, what: str) -> InputError:
        return InputError(f"{self.folder / MANIFEST} is damaged: it has no {what}. Restore it, or remove the folder.")

    def _require_whole(self, name: str, copy: Location) -> None:
        entry, info = self._entry(name), copy.info()
        has_its_size = info.is_file and info.size == entry.get("bytes")
        if not has_its_size or entry_for(copy)["crc32"] != entry.get("crc32"):
            file = self.folder / entry["path"]
            raise DamagedFileError(
                f"{file} is missing or damaged. Restore it, or make it again with --overwrite.", file
            )


def entries_for(files: Mapping[str, Location]) -> dict[str, dict[str, Any]]:
    """A manifest's `files`."""
    with ThreadPoolExecutor(_READERS) as pool:
        return dict(zip(files, pool.map(entry_for, files.values()), strict=True))


def entry_for(file: Location) -> dict[str, Any]:
    size = checksum = 0
    with file.filesystem.open_input_stream(file.path, compression=None) as source:
        while block := source.read_buffer(_BLOCK_BYTES):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return {"path": file.name, "bytes": size, "crc32": f"{checksum:08x}"}


def _is_plain_name(path: str) -> bool:
    return path.strip(".") != "" and not set(path) & set("/\\\0")
