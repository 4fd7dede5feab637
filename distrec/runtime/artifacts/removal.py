"""Removing a folder, which is done only once every file in it is shown to be distrec's."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from distrec.runtime.artifacts.drafts import MARK
from distrec.runtime.artifacts.manifest import MANIFEST
from distrec.runtime.checksum import unsealed
from distrec.runtime.location import Location

# What a killed writer leaves, and what a Mac adds to any folder that is looked at.
_LEFTOVER = re.compile(rf"(\.[^/]+)?({re.escape(MARK)}[0-9a-f]+(-old)?|\.lock(-[0-9a-f]{{16}})?)|\.DS_Store")


def remove_if_ours(folder: Location, unlisted: Collection[str] = (), unfinished: Collection[str] = ()) -> str | None:
    """Returns a path in it that no manifest names, and then removes nothing.

    `unlisted` has patterns for the paths that the caller wrote with no manifest, and `unfinished` the names of the
    folders that are its own even where their manifest is lacking.
    """
    if not (stranger := _stranger(folder, "", unlisted, unfinished)):
        folder.remove()
    return stranger


def _stranger(folder: Location, prefix: str, unlisted: Collection[str], unfinished: Collection[str]) -> str | None:
    if folder.is_local and Path(folder.path).is_symlink():
        return prefix.rstrip("/") or folder.name
    if (named := _named_in(folder)) is None and prefix.rstrip("/") in unfinished:
        return None
    children = folder.children()
    drafts = tuple(f"{info.base_name.removeprefix(MARK)}-" for info in children if info.base_name.startswith(MARK))
    for info in children:
        name, path = info.base_name, prefix + info.base_name
        is_ours = name in (named or ()) or name.startswith(drafts) or _LEFTOVER.fullmatch(name)
        if is_ours or any(re.fullmatch(pattern, path) for pattern in unlisted):
            continue
        if stranger := path if info.is_file else _stranger(folder / name, f"{path}/", unlisted, unfinished):
            return stranger
    return None


def _named_in(folder: Location) -> set[str] | None:
    """By a sound manifest of any kind."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = unsealed((folder / MANIFEST).read_json())
        if content["kind"] and content["format_version"] and content["fingerprint"]:
            return {MANIFEST, *(entry["path"] for entry in content["files"].values())}
    return None
