"""Changing some files of finished output in one step, as only erasing a customer may."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from distrec.runtime.artifacts.artifact import Artifact
from distrec.runtime.artifacts.drafts import Draft
from distrec.runtime.artifacts.lock import locked
from distrec.runtime.artifacts.manifest import Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location


@contextmanager
def revising(old: Manifest) -> Iterator[Draft]:
    """The draft's files and details replace those of the same names. Details that hold `files` drop all others.

    The output keeps its fingerprint, and its format version.
    """
    artifact = Artifact(old.folder, old["kind"], old.fingerprint)
    drafts = artifact.drafts()
    with naming_full_disk(old.folder), locked(old.folder, drafts.lock) as confirm_lock:
        if Manifest.find(old.folder, artifact.kind) != old:
            raise InputError(f"Another job has just changed {old.folder}.")
        drafts.sweep()
        try:
            yield (draft := drafts.open(secrets.token_hex(4)))
            written, listed = draft.entries(), draft.details.get("files", old["files"])
            new = old.changed(old.folder, **draft.details | {"files": {**listed, **written}})
            confirm_lock()
            if new["files"] != old["files"]:
                artifact.require_replaceable()
                for name in listed.keys() - written.keys() if old.folder.is_local else ():
                    _link(old.folder / listed[name]["path"], draft.file(listed[name]["path"]))
                drafts.commit(draft, new.as_stored or new.content)
            elif new != old:
                new.write()
        finally:
            drafts.sweep()


def _link(source: Location, target: Location) -> None:
    try:
        os.link(source.path, target.path)
    except OSError:  # not every filesystem has links
        source.copy_to(target)
