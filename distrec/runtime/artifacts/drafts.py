"""Where a stage's files wait until they replace the old ones: on a disk, and on an object store."""

import ctypes
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distrec.runtime.artifacts.manifest import Manifest, entries_for, entry_for
from distrec.runtime.location import Location

MARK = ".draft-"


@dataclass(frozen=True)
class Draft:
    """Where a stage writes. Readers see none of it until the stage ends well."""

    folder: Location
    prefix: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # goes into the manifest
    _uploaded: dict[str, dict[str, Any]] = field(default_factory=dict, init=False, repr=False)  # their entries

    def file(self, name: str) -> Location:
        return self.folder / (self.prefix + name)

    def names(self) -> list[str]:
        """Of the files written so far. A hidden one is what a killed `Location.replacing` left."""
        found = [info.base_name for info in self.folder.children() if info.base_name.startswith(self.prefix)]
        return [name.removeprefix(self.prefix) for name in found if not name.startswith(".")]

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A local folder to write files in: the draft itself, or one that is uploaded and so need not be read back."""
        if self.folder.is_local and not self.prefix:
            yield Path(self.folder.path)
            return
        with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
            yield Path(scratch)
            for copy in map(Location.parse, Path(scratch).iterdir()):
                copy.copy_to(self.file(copy.name))
                self._uploaded[copy.name] = entry_for(copy) | {"path": self.file(copy.name).name}

    def entries(self) -> dict[str, dict[str, Any]]:
        """For the manifest."""
        return (
            entries_for({name: self.file(name) for name in self.names() if name not in self._uploaded}) | self._uploaded
        )


class DiskDrafts:
    """A draft is a hidden folder beside the output, and the two change places."""

    def __init__(self, folder: Location) -> None:
        self._target = Path(folder.path).resolve()
        self._beside = folder.at(str(self._target.parent))
        self._stem = f".{self._target.name}{MARK}"
        self.lock = self._beside / f".{self._target.name}.lock"

    def open(self, token: str) -> Draft:
        draft = Draft(self._beside / (self._stem + token))
        Path(draft.folder.path).mkdir(exist_ok=True)
        if self._target.exists():
            shutil.copymode(self._target, draft.folder.path)  # lists in a private folder stay private
        return draft

    def commit(self, draft: Draft, manifest: dict[str, Any]) -> None:
        # Under its own name the old output could, after a kill, pass for a draft that is worth resuming.
        closed = Path(draft.folder.path).rename((self._beside / (self._stem + secrets.token_hex(8))).path)
        for leftover in closed.glob(".*"):
            leftover.unlink()
        for path in closed.iterdir():  # so that a machine which loses power never keeps a manifest without its files
            self._beside.at(str(path)).sync()
        Manifest(self._beside.at(str(closed)), manifest).write()
        _exchange(closed, self._target)
        self._beside.sync()

    def tokens(self) -> set[str]:
        return _after(self._stem, self._beside)

    def sweep(self, keep: str | None = None) -> None:
        """Remove replaced output, and all drafts but one."""
        for token in self.tokens() - {keep}:
            shutil.rmtree((self._beside / f"{self._stem}{token}").path, ignore_errors=True)


class StoreDrafts:
    """An object store cannot rename. A draft's files lie beside the old ones, with its token before their names.

    A mark, written first, says which files are the draft's and which it replaces, so that no others are ever removed.
    """

    def __init__(self, folder: Location, kind: str) -> None:
        self._folder, self._kind = folder, kind
        self.lock = folder / ".lock"

    def open(self, token: str) -> Draft:
        (self._folder / (MARK + token)).write_json(self._in_use())
        return Draft(self._folder, f"{token}-")

    def commit(self, draft: Draft, manifest: dict[str, Any]) -> None:
        Manifest(self._folder, manifest).write()

    def tokens(self) -> set[str]:
        return _after(MARK, self._folder)

    def sweep(self, keep: str | None = None) -> None:
        """Remove replaced output, and all drafts but one."""
        tokens = self.tokens() - {keep}
        names = {info.base_name for info in self._folder.children()} - set(self._in_use()) if tokens else ()
        for token in tokens:
            mark = self._folder / f"{MARK}{token}"
            replaced = set(mark.read_json())
            for name in names:
                if name in replaced or name.startswith(f"{token}-"):
                    (self._folder / name).remove()
            mark.remove()

    def _in_use(self) -> list[str]:
        manifest = Manifest.find(self._folder, self._kind)
        return manifest.paths() if manifest else []


def _after(stem: str, folder: Location) -> set[str]:
    return {info.base_name.removeprefix(stem) for info in folder.children() if info.base_name.startswith(stem)}


def _exchange(new: Path, target: Path) -> None:
    """Put `new` in the place of `target`, and what was there in the place of `new`."""
    if not target.exists():
        new.rename(target)
        return
    at_cwd, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None or renameat2(at_cwd, bytes(new), at_cwd, bytes(target), rename_exchange) != 0:
        # Outside Linux and on NFS there is no atomic exchange, and `target` is absent for an instant.
        aside = target.rename(new.with_name(new.name + "-old"))
        new.rename(target)
        aside.rename(new)
