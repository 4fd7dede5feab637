"""One writer at a time, by a lock that a killed holder does not leave stuck.

On a disk that is `filelock`. On an object store it is a lease of our own: the libraries for that need a database or
one cloud's conditional writes, and pyarrow's filesystems, which carry the user's credentials, offer neither.
"""

import os
import random
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from distrec.runtime.errors import InputError
from distrec.runtime.location import Location

LEASE_SECONDS = 30.0
_RENEWALS_A_LEASE = 10

Confirm = Callable[[], None]


def locked(folder: Location, file: Location | None = None) -> AbstractContextManager[Confirm]:
    """Hold `folder`, or raise InputError if another job does. The value raises if the lock has since been lost."""
    return (_file_lock if folder.is_local else _lease)(folder, file or folder / ".lock")


@contextmanager
def _file_lock(folder: Location, file: Location) -> Iterator[Confirm]:
    """The kernel releases it when its holder dies. It leaves nothing behind, not even a folder that it had to make."""
    path, new_folders = Path(file.path), file.parent.missing_folders()

    def sign(descriptor: int) -> None:
        # Its last holder may have removed it just as we opened it, which `filelock` cannot see on NFS.
        if not (path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())):
            raise Timeout(file.path)
        with suppress(OSError):  # the holder's name is only for another job's message
            os.ftruncate(descriptor, 0)
            os.write(descriptor, _this_process().encode())

    with suppress(OSError):
        if (content := path.read_bytes()) and not content.startswith(b"process "):
            raise InputError(f"{file} was not written by distrec, which needs that name. Move it.")
    try:
        held = FileLock(path, blocking=False, thread_local=False, on_acquired=sign).acquire()
    except Timeout:
        raise _busy(folder, file) from None
    with held:
        try:
            yield lambda: None
        finally:
            with suppress(OSError):
                path.unlink()
                for new_folder in new_folders:
                    new_folder.rmdir()


@contextmanager
def _lease(folder: Location, file: Location) -> Iterator[Confirm]:
    """An object store has no locks. The holder keeps rewriting a claim, and one that has stopped changing lapses."""
    claim, released = _sole_claim(folder, file), threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / _RENEWALS_A_LEASE):
            with suppress(OSError):  # the store may be back before the lease lapses
                if claim.exists():
                    claim.write_text(_this_process())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield partial(_confirm, folder, claim)
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            claim.remove()


def _sole_claim(folder: Location, file: Location) -> Location:
    """Each writes a claim and then looks for others, so of two at once at least one sees the other and steps back."""
    stem, first_seen = f"{file.name}-", dict[str, int]()
    while True:
        claim = file.parent / f"{stem}{secrets.token_hex(8)}"
        claim.write_text(_this_process())
        # All these times are the store's, so machines' clocks need not agree.
        claims = (
            info for info in file.parent.children() if re.fullmatch(rf"{re.escape(stem)}[0-9a-f]+", info.base_name)
        )
        written = {info.base_name: info.mtime_ns for info in claims}
        lapsed = written.pop(claim.name) - LEASE_SECONDS * 1e9
        for name in [name for name in written if written[name] < lapsed]:
            (file.parent / name).remove()
            del written[name]
        if not written:
            return claim
        claim.remove()
        for name, when in written.items():
            if first_seen.setdefault(name, when) != when:
                raise _busy(folder, file.parent / name)
        time.sleep(random.uniform(0.2, 1) * LEASE_SECONDS / _RENEWALS_A_LEASE)


def _confirm(folder: Location, claim: Location) -> None:
    if not claim.exists():
        raise InputError(f"Another job took over {folder} while this one was stalled. Wait for it to end.")


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _busy(folder: Location, lock: Location) -> InputError:
    holder = ""
    with suppress(OSError):
        holder = lock.read_text()
    return InputError(
        f"Another job{f' ({holder})' * bool(holder)} is writing to {folder}. Wait for it to end, or use another --out."
    )
