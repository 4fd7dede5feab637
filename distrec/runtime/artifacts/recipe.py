"""What a stage's output is made from, and whether stored output was made from the same."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cached_property
from typing import Any

from distrec.runtime.artifacts.artifact import Artifact
from distrec.runtime.artifacts.manifest import Manifest
from distrec.runtime.checksum import fingerprint
from distrec.runtime.errors import scrubbed
from distrec.runtime.location import Location
from distrec.runtime.migrations import FORMAT_VERSION, Record, migrated
from distrec.runtime.migrations.fingerprints import former_fingerprints
from distrec.runtime.run_layout import JOB_RECIPE


@dataclass(frozen=True)
class Recipe:
    """A setting that a stored recipe lacks counts as its default, and one that has gone since does not count."""

    kind: str
    inputs: Mapping[str, Any]  # digests, fingerprints of earlier stages and the like, or None
    sections: Mapping[str, Any] = field(default_factory=dict)  # settings dataclasses
    ignored: Collection[str] = ()  # settings that do not decide the output, as in "train.checkpoint_seconds"
    hints: Mapping[str, Any] = field(default_factory=dict)  # what else `former_fingerprints` reads

    @cached_property
    def settings(self) -> Record:
        return _as_stored({name: getattr(section, each.name) for name, section, each in self._fields()})

    @cached_property
    def defaults(self) -> Record:
        return _as_stored({name: _default_of(each) for name, _, each in self._fields()})

    @cached_property
    def record(self) -> Record:
        inputs = {name: value for name, value in self.inputs.items() if value is not None}
        return {"inputs": _as_stored(inputs), "settings": self.settings}

    def fingerprints(self, stored: Record, overwrite: bool = False) -> Iterator[str]:
        """The stored record is this recipe's only if it has one of these."""
        made = stored["recipe"]
        if made and made["inputs"] is None:
            if self._has_settings(self.settings | made["settings"]):
                yield from former_fingerprints(self, stored, overwrite)
        elif made and made["inputs"] == self.record["inputs"] and self._has_settings(self.defaults | made["settings"]):
            yield stored["fingerprint"]

    def made(self, stored: Record, overwrite: bool = False) -> bool:
        return stored["fingerprint"] in self.fingerprints(stored, overwrite)

    def fingerprint(self, stored: Collection[Record], overwrite: bool) -> str:
        """What was made from this recipe keeps its fingerprint, by which later stages know it."""
        own = (each["fingerprint"] for each in stored if self.made(each, overwrite))
        return next(own, None) or fingerprint(self.record)

    def artifacts(
        self, *folders: Location, overwrite: bool, checkpoints: Location | None = None
    ) -> tuple[Artifact, ...]:
        """With the fingerprint of what the folders hold or a job in `checkpoints` began, if that is this recipe's."""
        stored = [manifest.content for folder in folders if (manifest := Manifest.find(folder, self.kind))]
        identity = self.fingerprint([*stored, *(_jobs_in(checkpoints) if checkpoints else ())], overwrite)
        return tuple(Artifact(folder, self.kind, identity, self.record) for folder in folders)

    def _has_settings(self, stored: Record) -> bool:
        return all(stored[name] == value for name, value in self.settings.items())

    def _fields(self) -> Iterator[tuple[str, Any, Field[Any]]]:
        for prefix, section in self.sections.items():
            named = ((f"{prefix}.{each.name}", section, each) for each in fields(section))
            yield from (each for each in named if each[0] not in self.ignored)


def note_job(checkpoints: Location, artifact: Artifact) -> None:
    """Beside its checkpoints, so that a release with other settings still finds them."""
    (checkpoints / artifact.fingerprint).make_folder()
    note = {"format_version": FORMAT_VERSION, "recipe": artifact.recipe}
    (checkpoints / artifact.fingerprint / JOB_RECIPE).write_json(note)


def _jobs_in(checkpoints: Location) -> Iterator[Record]:
    for name in (info.base_name for info in checkpoints.children()):
        note = {"format_version": 2}  # that version left none
        with suppress(OSError, ValueError, TypeError):
            note |= (checkpoints / name / JOB_RECIPE).read_json()
        yield migrated("checkpoint", note | {"fingerprint": name})


def _default_of(setting: Field[Any]) -> Any:
    if setting.default_factory is not MISSING:
        return setting.default_factory()
    return None if setting.default is MISSING else setting.default


def _as_stored(values: Record) -> Record:
    return scrubbed(json.loads(json.dumps(values)))
