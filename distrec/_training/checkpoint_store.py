"""A job's latest checkpoint in the run's folder. It is a stage, so a kill or a full disk leaves the last one whole."""

from distrec._errors import InputError
from distrec._stage import Manifest, Stage
from distrec._storage import Location
from distrec._training.checkpoint import Checkpoint
from distrec._training.checkpoint_files import read_checkpoint, write_checkpoint
from distrec._training.ranks import rank

_KIND = "checkpoint"


class CheckpointStore:
    def __init__(self, checkpoints: Location, fingerprint: str) -> None:
        """Other data or settings have another fingerprint, and so never meet this job's checkpoint."""
        self.folder = checkpoints / fingerprint
        self._stage = Stage(self.folder / "latest", _KIND, fingerprint)

    def latest(self) -> Manifest | None:
        return Manifest.find(self._stage.folder, _KIND)

    def drop_if_damaged(self) -> bool:
        """Whether it was. Training can always start again, so this needs nobody's leave."""
        try:
            if manifest := self.latest():
                manifest.verify()
        except InputError:
            self._stage.folder.remove()
            return True
        return False

    def save(self, state: Checkpoint) -> None:
        """Call on every rank."""
        if rank() == 0:
            with self._stage.writing() as draft, draft.on_disk() as folder:
                write_checkpoint(state, folder)


def restore(manifest: Manifest | None) -> Checkpoint:
    if manifest is None:
        return Checkpoint()
    with manifest.on_disk() as folder:
        return read_checkpoint(folder)
