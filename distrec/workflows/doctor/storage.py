"""Whether the driver and every node see one and the same folder, and can write in it."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from distrec.runtime.errors import ClusterError
from distrec.runtime.location import Location
from distrec.runtime.threads import in_background
from distrec.workflows.doctor.on_ray import Agents, by_fault, listed

T = TypeVar("T")

_DRIVER = "the driver"
_LAG_SECONDS = 3.0  # for which a network filesystem may hide another machine's new file


def check_storage(nodes: Agents, folder: Location) -> str:
    """Each writes a file and reads all the others'. Nothing is left behind, not even a folder that was not there."""
    names, token = [_DRIVER, *nodes.actors], secrets.token_hex(8)
    files = {name: folder / f".probe-{token}-{number}" for number, name in enumerate(names)}
    remedy = f"Let every node write in {folder}, or give another --out."

    def everywhere(call_for: Callable[[str], Callable[[], T]]) -> dict[str, T]:
        own = _on_the_driver(call_for(_DRIVER), nodes.seconds, remedy)
        return {_DRIVER: own} | nodes.run([call_for(name) for name in nodes.actors], remedy)

    new_folders = everywhere(lambda _: folder.missing_folders)
    try:
        everywhere(lambda name: partial(files[name].write_text, name))
        unseen = everywhere(lambda _: partial(_unseen, files))
    finally:
        with suppress(ClusterError):  # the first failure says more
            everywhere(lambda name: partial(_clear, list(files.values()), new_folders[name]))
    if any(unseen.values()):
        faults = {name: writers and f"cannot read what {writers} wrote" for name, writers in unseen.items()}
        raise ClusterError(
            f"{folder} is not shared. {by_fault(faults)}. "
            "Give --out a folder that every node mounts at the same path, or a URI such as s3://."
        )
    return f"the driver and every node wrote in {folder}, and read what the others wrote"


def _on_the_driver(call: Callable[[], T], seconds: float, remedy: str) -> T:
    """In a thread that can be abandoned, since a dead mount blocks for ever."""
    try:
        return in_background(call).result(seconds)
    except (OSError, pa.ArrowException) as error:  # a timeout is an OSError
        raise ClusterError(f"{_DRIVER}: {str(error) or f'no answer in {seconds:g} seconds'}. {remedy}") from error


def _unseen(files: dict[str, Location]) -> str:
    """The writers whose files cannot be read here."""
    deadline = time.monotonic() + _LAG_SECONDS
    while (files := {name: file for name, file in files.items() if not _holds(file, name)}) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.2)
    return listed(list(files))


def _holds(file: Location, text: str) -> bool:
    try:
        with file.open() as source:
            return source.read() == text.encode()
    except FileNotFoundError:
        return False


def _clear(files: list[Location], folders: list[Path]) -> None:
    for remove in (*(file.remove for file in files), *(folder.rmdir for folder in folders)):
        with suppress(OSError):  # another node was first, or something else has come to use the folder
            remove()
