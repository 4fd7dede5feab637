"""A stage's output: a flat folder of files that counts only once its manifest names them.

The manifest holds a fingerprint of the stage's inputs and settings. Skipping finished work, resuming unfinished work
and refusing a mismatch all come from comparing it.
"""

from distrec._stage.drafts import Draft
from distrec._stage.lock import locked
from distrec._stage.manifest import FORMAT_VERSION, MANIFEST, Manifest
from distrec._stage.stage import NoRoomError, Stage, fingerprint

__all__ = ["FORMAT_VERSION", "MANIFEST", "Draft", "Manifest", "NoRoomError", "Stage", "fingerprint", "locked"]
