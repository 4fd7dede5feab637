"""A stage's output: a flat folder of files that counts only once its manifest names them.

The manifest holds the stage's recipe, which is its inputs and settings, and a fingerprint that names the output.
Skipping finished work, resuming unfinished work and refusing a mismatch all come from comparing those.
"""

from distrec.runtime.artifacts.artifact import Artifact
from distrec.runtime.artifacts.drafts import Draft
from distrec.runtime.artifacts.lock import locked
from distrec.runtime.artifacts.manifest import MANIFEST, Manifest
from distrec.runtime.artifacts.recipe import Recipe, note_job
from distrec.runtime.artifacts.removal import remove_if_ours
from distrec.runtime.checksum import fingerprint, sealed, unsealed
from distrec.runtime.migrations import FORMAT_VERSION

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "Artifact",
    "Draft",
    "Manifest",
    "Recipe",
    "fingerprint",
    "locked",
    "note_job",
    "remove_if_ours",
    "sealed",
    "unsealed",
]
