"""A stage's output: a flat folder of files that counts only once its manifest names them.

The manifest holds a fingerprint of the stage's inputs and settings. Skipping finished work, resuming unfinished work
and refusing a mismatch all come from comparing it.
"""

from distrec.runtime.artifacts.artifact import Artifact
from distrec.runtime.artifacts.checksum import fingerprint, sealed, unsealed
from distrec.runtime.artifacts.drafts import Draft
from distrec.runtime.artifacts.lock import locked
from distrec.runtime.artifacts.manifest import FORMAT_VERSION, MANIFEST, Manifest
from distrec.runtime.artifacts.removal import remove_if_ours

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "Artifact",
    "Draft",
    "Manifest",
    "fingerprint",
    "locked",
    "remove_if_ours",
    "sealed",
    "unsealed",
]
