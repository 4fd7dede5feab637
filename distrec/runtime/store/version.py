"""A version: the copy of a run's finished artifacts, and whether it is still whole."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from distrec.runtime.artifacts import MANIFEST, Manifest, fingerprint, remove_if_ours, sealed, unsealed
from distrec.runtime.errors import DamagedFileError, InputError, LaterVersionError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import CATALOG, EVALUATED, FINAL, LISTS, METRICS, PREPARED, REPORT, RULES, VECTORS

VERSIONS = "versions"
NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")
_RECORD = "version.json"  # what the pointer says of a version, for when the pointer is lost
_KIND_OF_STAGE = {
    PREPARED: "prepared",
    CATALOG: "catalog",
    VECTORS: "vectors",
    EVALUATED: "model",
    FINAL: "model",
    LISTS: "lists",
    RULES: RULES,
}


@dataclass(frozen=True)
class Snapshot:
    """A run's finished artifacts at one moment."""

    folder: Location
    artifacts: dict[str, Manifest]

    @classmethod
    def of(cls, folder: Location) -> Self:
        found = {name: Manifest.find(folder / name, kind) for name, kind in _KIND_OF_STAGE.items()}
        return cls(folder, {name: manifest for name, manifest in found.items() if manifest})

    @property
    def fingerprint(self) -> str:
        return fingerprint({name: manifest.fingerprint for name, manifest in self.artifacts.items()})

    def copy_to(self, target: Location) -> None:
        """Each manifest is written after its files are synced and verified, so a copy that is cut short lacks one."""
        (target / _RECORD).write_json(sealed({"run": str(self.folder), "fingerprint": self.fingerprint}))
        for name in (METRICS, REPORT):
            if (self.folder / name).exists():
                _copy(self.folder / name, target / name)
        for stage, manifest in self.artifacts.items():
            manifest.verify()
            copy = replace(manifest, folder=target / stage)
            copy.folder.make_folder()
            for path in manifest.paths():
                _copy(manifest.folder / path, copy.folder / path)
            copy.verify()
            copy.write()
        target.sync()


@dataclass(frozen=True)
class Version:
    path: str  # inside the store
    run: str  # that it is a copy of
    fingerprint: str  # of that run's artifacts

    @classmethod
    def new(cls, run: Snapshot, earlier: Iterable[Self]) -> Self:
        """Names sort by age, even where a clock has gone back."""
        time = max([datetime.now(UTC), *(each.time + timedelta(seconds=1) for each in earlier)])
        name = f"{time:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
        return cls(f"{VERSIONS}/{name}", str(run.folder), run.fingerprint)

    @classmethod
    def recorded(cls, store: Location, name: str) -> Self:
        """By its own record or, with none, by its files."""
        path = f"{VERSIONS}/{name}"
        try:
            if (record := store / path / _RECORD).exists():
                return cls(path, **unsealed(record.read_json()))
            return cls(path, "", Snapshot.of(store / path).fingerprint)
        except (ValueError, TypeError, AttributeError):
            return cls(path, "", "")

    @property
    def name(self) -> str:
        return self.path.removeprefix(f"{VERSIONS}/")

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.name.partition("-")[0])

    def fault(self, store: Location) -> str | None:
        """What is wrong with its data, model or lists. Every file of theirs is read."""
        folder = store / self.path
        try:
            copy = Snapshot.of(folder)
            for stage in _KIND_OF_STAGE:
                if stage in copy.artifacts:
                    copy.artifacts[stage].verify()
                elif stage in (PREPARED, EVALUATED, FINAL) or (folder / stage).exists():
                    return f"{stage}/{MANIFEST} is missing"
            return None if copy.fingerprint == self.fingerprint else "it does not hold all that was published"
        except LaterVersionError:
            raise
        except DamagedFileError as error:
            return f"{error.file.removeprefix(f'{folder}/')} is missing or damaged"
        except InputError:
            return "a manifest is not its own"


def is_version(folder: Location) -> bool:
    return folder.parent.name == VERSIONS and NAME.fullmatch(folder.name) is not None


def remove_version(folder: Location) -> None:
    """One to which somebody has added a file stays whole. A copy may have been cut short, or be damaged."""
    loose = "|".join(map(re.escape, (_RECORD, METRICS, REPORT)))
    remove_if_ours(folder, [loose, rf"\.{re.escape(_RECORD)}\.[0-9a-f]{{8}}"], _KIND_OF_STAGE)


def _copy(source: Location, target: Location) -> None:
    source.copy_to(target)
    target.sync()
