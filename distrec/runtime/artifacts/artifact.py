"""Whether a stage's output is there already, and writing it so that it appears whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from distrec.runtime.artifacts.drafts import DiskDrafts, Draft, StoreDrafts
from distrec.runtime.artifacts.lock import locked
from distrec.runtime.artifacts.manifest import MANIFEST, Manifest
from distrec.runtime.checksum import fingerprint
from distrec.runtime.errors import InputError, scrubbed
from distrec.runtime.full_disk import naming_full_disk
from distrec.runtime.location import Location
from distrec.runtime.migrations import FORMAT_VERSION, Record


@dataclass(frozen=True)
class Artifact:
    """Output that is wanted in `folder`, made from the inputs and settings behind `fingerprint`."""

    folder: Location
    kind: str
    fingerprint: str
    recipe: Record | None = None  # as `Recipe.record` has it

    def finished(self, overwrite: bool) -> bool:
        """Whether this very output is there already. Other output may be replaced only with `overwrite`."""
        self.folder.require_room_for_folder()
        old = Manifest.find(self.folder, self.kind)
        if old is not None and old.fingerprint == self.fingerprint:
            with suppress(InputError) if overwrite else nullcontext():  # damaged output is then made again
                old.verify()
                self._clear_leftovers()
                return True
        if old is not None and not overwrite:
            raise InputError(
                f"{self.folder} was made from other data or settings. Add --overwrite to replace it, "
                "or choose another --out."
            )
        self.require_replaceable()
        return False

    @contextmanager
    def writing(self, resumable: bool = False) -> Iterator[Draft]:
        """Only one job at a time may. The old output stays whole until the block ends well.

        A `resumable` draft outlives a failure or a kill, and the next try at the same fingerprint finds its files.
        Write those that it will trust through `Location.replacing`, so that each is whole or absent.
        """
        drafts = self.drafts()
        with naming_full_disk(self.folder), locked(self.folder, drafts.lock) as confirm_lock:
            token = self._resumable_token() if resumable else secrets.token_hex(4)
            drafts.sweep(keep=token)
            draft = drafts.open(token)
            try:
                yield draft
                header = {"kind": self.kind, "format_version": FORMAT_VERSION, "fingerprint": self.fingerprint}
                files = draft.entries()
                self.require_replaceable()
                confirm_lock()
                drafts.commit(draft, header | scrubbed(draft.details) | {"recipe": self.recipe, "files": files})
            except BaseException:
                with suppress(OSError, InputError):  # the first failure says more
                    confirm_lock()
                    drafts.sweep(keep=token if resumable and draft.names() else None)
                raise
            drafts.sweep()

    def require_replaceable(self) -> None:
        """Swapping a folder discards all that it held, so it must hold nothing but a stage's own files."""
        if not self.folder.is_local or not self.folder.exists():
            return
        path, old = Path(self.folder.path), Manifest.find(self.folder, self.kind)
        if path.is_mount() or path.samefile("."):
            raise InputError(
                f"{path} is a mount point or the current folder, so it cannot be replaced in one step. "
                "Name a folder inside it."
            )
        ours = {MANIFEST, ".DS_Store", *(old.paths() if old else ())}
        if strangers := [info.base_name for info in self.folder.children() if info.base_name not in ours]:
            raise InputError(
                f"{self.folder} holds files that distrec did not write, such as {strangers[0]}. "
                "Move them, or choose a new or empty folder."
            )

    def drafts(self) -> DiskDrafts | StoreDrafts:
        return DiskDrafts(self.folder) if self.folder.is_local else StoreDrafts(self.folder, self.kind)

    def clear_drafts(self) -> None:
        if (drafts := self.drafts()).tokens():
            with locked(self.folder, drafts.lock):
                drafts.sweep()

    def _clear_leftovers(self) -> None:
        """A writer that was killed just after its manifest has left the output that it replaced."""
        with suppress(OSError, InputError):  # the folder is read-only, or another job is at work in it
            self.clear_drafts()

    def _resumable_token(self) -> str:
        """It changes with the old output, so that damaged files are not resumed when they are made again."""
        old = Manifest.find(self.folder, self.kind)
        return fingerprint(self.fingerprint, old and old["files"])[:12]
