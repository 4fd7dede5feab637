"""Adding, choosing and removing a store's versions, by the rules in this package's docstring."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Self

from distrec.runtime.artifacts import MANIFEST, locked
from distrec.runtime.errors import InputError, did_you_mean
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL
from distrec.runtime.store.pointer import POINTER, History, read_pointer, write_pointer
from distrec.runtime.store.version import NAME, VERSIONS, Snapshot, Version, remove_version

_MARK = ".pending-"  # before a version's name: an empty file that stands from before its copy until it is live
_POINTER_DRAFT = re.compile(rf"\.{POINTER}\.[0-9a-f]{{8}}")
_CHOOSE = "`distrec versions STORE` lists the sound versions, and `distrec rollback STORE --to VERSION` makes one live."


def live_run(location: Location) -> Location:
    """A store's live version, which is laid out as a run is. Any other location is returned unchanged."""
    store = Store.open(location)
    if store.live is None:
        return location
    if not (store.folder_of(store.live) / FINAL / MANIFEST).exists():
        raise InputError(f"The live version, {store.folder_of(store.live)}, is missing or damaged. {_CHOOSE}")
    return store.folder_of(store.live)


@dataclass(frozen=True)
class Store:
    """As it was when its pointer was read."""

    folder: Location
    history: History = ()
    pointer_fault: str | None = None
    _faults: dict[Version, str | None] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def open(cls, folder: Location) -> Self:
        """A folder in which nothing was ever published is an empty store."""
        store = cls.as_found(folder)
        store.require_pointer()
        return store

    @classmethod
    def as_found(cls, folder: Location) -> Self:
        """Even with its pointer lost or damaged."""
        file = folder / POINTER
        if not file.exists():
            if not cls(folder)._names() - cls(folder).pending():
                return cls(folder)
            if not file.exists():  # or the first version went live just now
                return cls(folder, (), f"{file} is missing, though the store holds versions.")
        history = read_pointer(folder)
        return cls(folder, history, None if history else f"{file} is damaged or is not distrec's.")

    def require_pointer(self) -> None:
        if self.pointer_fault:
            raise InputError(f"{self.pointer_fault} {_CHOOSE}")

    def require_versions(self) -> None:
        if not (self.history or self._names()):
            raise InputError(
                f"{self.folder} is not a store: it has no {VERSIONS}. Give the folder that was published to."
            )

    @property
    def live(self) -> Version | None:
        return self.history[0] if self.history else None

    @property
    def last_sound(self) -> Version | None:
        """The live version or, if that is damaged, the first sound one that rollbacks would reach."""
        return next(self._from_sound(self.history), None)

    def folder_of(self, version: Version) -> Location:
        return self.folder / version.path

    def fault(self, version: Version) -> str | None:
        if version not in self._faults:
            self._faults[version] = version.fault(self.folder)
        return self._faults[version]

    def versions(self) -> list[Version]:
        """All that the pointer names or the folder holds, newest first."""
        named = {version.name: version for version in self.history}
        names = sorted(self._names() | set(named), reverse=True)
        return [named.get(name) or Version.recorded(self.folder, name) for name in names]

    def pending(self) -> set[str]:
        """The names of the versions whose publishing has not ended."""
        return self._names(_MARK)

    def add(self, run: Snapshot, keep: int) -> Version:
        """Make a copy of the run live, with no gate. Then remove what is older than the latest `keep` versions."""
        self.require_pointer()
        version = Version.new(run, self.history)
        history = (version, *self._from_sound(self.history))[:keep]
        with self._held() as confirm:
            with suppress(OSError):  # what a killed job left may be all the room that there is
                self._remove(self._abandoned(), confirm)
            try:
                (self.folder / VERSIONS / f"{_MARK}{version.name}").write_text("")
                run.copy_to(self.folder_of(version))
                for parent in (self.folder / VERSIONS, self.folder, self.folder.parent):
                    parent.sync()
                confirm()
            except BaseException:
                with suppress(OSError):  # the next publish removes what is left
                    self._remove([version.name])
                raise
            write_pointer(self.folder, history)
            type(self)(self.folder, history)._prune(keep, confirm)
        return version

    def prune(self, keep: int) -> None:
        """What `add` does last, for a job that was stopped after the switch."""
        with self._held() as confirm:
            self._prune(keep, confirm)

    def find(self, name: str | None) -> Version:
        """The version of that name or path. With none, the live one's predecessor."""
        self.require_versions()
        if name is None:
            self.require_pointer()
            if len(self.history) < 2:
                raise InputError(f"{self.folder} has no version before its live one. {_CHOOSE}")
            return self.history[1]
        versions = {version.name: version for version in self.versions()}
        if (name := name.rstrip("/").rpartition("/")[2]) not in versions:
            raise InputError(f"{self.folder} has no version {name!r}.{did_you_mean(name, versions)} {_CHOOSE}")
        return versions[name]

    def make_live(self, version: Version, *, going_back: bool) -> None:
        """No file is removed. Unless this is `going_back` past it, the live version becomes the predecessor."""
        with self._held() as confirm:
            if fault := self.fault(version):
                raise InputError(f"{self.folder_of(version)} cannot go live: {fault}. {_CHOOSE}")
            if self.history:
                others = [each for each in self.history[going_back:] if each != version]
            else:
                others = [each for each in self.versions() if each.name < version.name and not self.fault(each)]
            history = (version, *(others if going_back else self._from_sound(others)))
            confirm()
            write_pointer(self.folder, history)

    @contextmanager
    def _held(self) -> Iterator[Callable[[], None]]:
        """Locked, and still as it was read: a run was checked against the version that was live then."""
        with naming_full_disk(self.folder), locked(self.folder) as confirm:
            if self.as_found(self.folder) != self:
                raise InputError(f"Another job has just changed what is live in {self.folder}. Run this command again.")
            yield confirm

    def _names(self, prefix: str = "") -> set[str]:
        folder = self.folder / VERSIONS
        names = [info.base_name for info in folder.children()] if folder.is_folder() else []
        return {name[len(prefix) :] for name in names if name.startswith(prefix) and NAME.fullmatch(name, len(prefix))}

    def _from_sound(self, versions: Iterable[Version]) -> Iterator[Version]:
        """So that a damaged version never takes a sound one's place among those that are kept."""
        return dropwhile(self.fault, versions)

    def _abandoned(self) -> set[str]:
        """Copies whose publishing never ended, and which are of no use."""
        if self.live is None:
            return set()
        copies = [Version.recorded(self.folder, name) for name in self.pending() - {each.name for each in self.history}]
        return {
            copy.name
            for copy in copies
            if self.fault(copy) or (copy.fingerprint == self.live.fingerprint and not self.fault(self.live))
        }

    def _prune(self, keep: int, confirm: Callable[[], None]) -> None:
        named = {version.name for version in self.history}
        for name in named & self.pending():
            (self.folder / VERSIONS / f"{_MARK}{name}").remove()
        for info in self.folder.children():
            if _POINTER_DRAFT.fullmatch(info.base_name):
                self.folder.at(info.path).remove()
        old = {name for name in self._names() if name < min(named)} if len(named) >= keep else set()
        self._remove(old | self._abandoned(), confirm)

    def _remove(self, names: Iterable[str], confirm: Callable[[], None] = lambda: None) -> None:
        """One that cannot be removed does not keep the others."""
        confirm()  # a job that has lost the lock may have listed another job's copy
        errors = []
        for name in sorted(names):
            try:
                remove_version(self.folder / VERSIONS / name)
                (self.folder / VERSIONS / f"{_MARK}{name}").remove()
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]


@contextmanager
def saying_what_is_live(
    folder: Location, is_ours: Callable[[Version], bool], say: Callable[[str], None]
) -> Iterator[None]:
    """Once our version has gone live, an error or an interrupt is only a warning. The pointer itself is asked."""
    before = Store.as_found(folder).live
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        live = _say_what_is_live(folder, say)
        if live is None or live == before or not is_ours(live):
            raise
        say(f"Warning: it went live, but the job did not end cleanly: {str(error) or 'it was interrupted'}")
    else:
        with suppress(KeyboardInterrupt):  # there is nothing left to stop
            _say_what_is_live(folder, say)


def _say_what_is_live(folder: Location, say: Callable[[str], None]) -> Version | None:
    try:
        store = Store.as_found(folder)
        said = f"Live: {store.folder_of(store.live)}" if store.live else f"Nothing is live in {folder}."
    except (OSError, InputError) as error:
        store, said = Store(folder), f"Cannot tell what is live in {folder}: {error}"
    with suppress(OSError):
        say(said)
    return store.live
