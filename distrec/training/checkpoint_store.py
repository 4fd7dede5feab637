"""A job's latest checkpoint in the run's folder. It is an artifact, so a kill or a full disk leaves one whole."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.process_group import rank
from distrec.runtime.threads import in_background
from distrec.training.checkpoint import Checkpoint
from distrec.training.checkpoint_files import read_checkpoint, write_checkpoint

_KIND, _STAGE = "checkpoint", "stage-"


class CheckpointStore:
    """The retriever's is called `latest`. Each other stage has its own, until the job has ended."""

    def __init__(self, checkpoints: Location, fingerprint: str, stage: str | None = None) -> None:
        """Other data or settings have another fingerprint, and so never meet this job's checkpoint."""
        self.folder = checkpoints / fingerprint
        self.artifact = Artifact(self.folder / (_STAGE + stage if stage else "latest"), _KIND, fingerprint)

    def of_stage(self, name: str) -> Self:
        return type(self)(self.folder.parent, self.folder.name, name)

    def stages(self) -> list[Self]:
        names = (info.base_name for info in self.folder.children())
        return [self.of_stage(name.removeprefix(_STAGE)) for name in sorted(names) if name.startswith(_STAGE)]

    def progress(self) -> list[Manifest | None]:
        """It changes with every checkpoint of any stage."""
        return [None if each.drop_if_damaged() else each.latest() for each in (self, *self.stages())]

    @property
    def is_ours(self) -> bool:
        """Rather than a folder of the user's. Ray Train leaves a marker in it."""
        with suppress(InputError):
            return (self.folder / ".validate_storage_marker").exists() or self.latest() is not None
        return False

    def latest(self) -> Manifest | None:
        return Manifest.find(self.artifact.folder, _KIND)

    def drop_if_damaged(self) -> bool:
        """Whether it was. Training can always start again, so this needs nobody's leave."""
        try:
            if manifest := self.latest():
                manifest.verify()
        except InputError:
            self.artifact.folder.remove()
            return True
        return False

    @contextmanager
    def saving(self) -> Iterator[Callable[[Checkpoint], None]]:
        """A function for every rank to call. Training goes on while a checkpoint is written, but only one at a time."""
        under_way: list[Future[None]] = []

        def finish() -> None:
            if under_way:
                under_way.pop().result()

        def save(state: Checkpoint) -> None:
            finish()
            if rank() == 0:
                under_way.append(in_background(partial(self.write, replace(state, history=list(state.history)))))

        try:
            yield save
        finally:
            finish()

    def write(self, state: Checkpoint) -> None:
        with self.artifact.writing() as draft, draft.on_disk() as folder:
            write_checkpoint(state, folder)


def restore(manifest: Manifest | None) -> Checkpoint:
    if manifest is None:
        return Checkpoint()
    with manifest.on_disk() as folder:
        return read_checkpoint(folder)
