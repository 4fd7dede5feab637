"""A store: published copies of runs, and one pointer that says which of them is live.

A version is whole before the pointer names it, and is never written again. The pointer is one small file, which a
disk replaces by a rename and an object store by an upload. So readers see the old model and lists, or the new ones.
"""

import re
from dataclasses import asdict, dataclass
from typing import Self

from distrec._errors import InputError
from distrec._storage import Location

POINTER, VERSIONS = "live.json", "versions"
_KIND, _FORMAT_VERSION = "store", 1
_VERSION_PATH = re.compile(rf"{VERSIONS}/\d{{8}}T\d{{6}}Z-[0-9a-f]{{8}}")


def live_run(location: Location) -> Location:
    """A store's live version, which is laid out as a run is. Any other location is returned unchanged."""
    store = Store.open(location)
    return store.folder_of(store.live) if store.live else location


@dataclass(frozen=True)
class Version:
    path: str  # inside the store
    run: str  # that it is a copy of
    fingerprint: str  # of its model and lists


@dataclass(frozen=True)
class Store:
    """As it was when its pointer was read."""

    folder: Location
    history: tuple[Version, ...] = ()  # the live version, and then those that rollbacks would reach

    @classmethod
    def open(cls, folder: Location) -> Self:
        """A folder with no pointer is an empty store."""
        file = folder / POINTER
        if not file.exists():
            return cls(folder)
        try:
            content = file.read_json()
            is_ours = content["kind"] == _KIND
            is_newer = is_ours and content["format_version"] > _FORMAT_VERSION
            history = () if is_newer else tuple(Version(**entry) for entry in content["history"])
            is_sound = is_ours and all(_VERSION_PATH.fullmatch(version.path) for version in history)
        except (ValueError, KeyError, TypeError):
            is_sound = is_newer = False
        if is_newer:
            raise InputError(f"{folder} was written by a later version of distrec. Upgrade distrec to read it.")
        if not (is_sound and history):
            raise InputError(f"{file} is damaged or is not distrec's. Restore it, or use another folder.")
        return cls(folder, history)

    @property
    def live(self) -> Version | None:
        return self.history[0] if self.history else None

    def folder_of(self, version: Version) -> Location:
        return self.folder / version.path

    def point_to(self, history: tuple[Version, ...]) -> None:
        header = {"kind": _KIND, "format_version": _FORMAT_VERSION, "live": history[0].path}
        (self.folder / POINTER).write_json(header | {"history": [asdict(version) for version in history]})
