"""Where the servers of a run or a store keep events and impressions, so that a customer can be erased from them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from distrec.runtime.checksum import fingerprint
from distrec.runtime.databases import POSTGRES, Database
from distrec.runtime.errors import InputError, without_credentials
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVENTS, SERVING
from distrec.runtime.settings import setting
from distrec.runtime.store.version import is_version
from distrec.serving import impressions
from distrec.serving.events.live import open_events

_NOTE = "place-"


@dataclass(frozen=True)
class ServeSettings:
    events: str | None = setting(
        None, "`redis://…`, a SQLite file or `none`. Unset: SQLite in the run or store.", min_length=1
    )
    impressions: str | None = setting(None, "A folder or URI for Parquet files of what was shown.", min_length=1)


@dataclass(frozen=True)
class Places:
    source: Location  # a run or a store

    def events(self, given: str | None) -> Database | None:
        if given is None:
            is_writable = self._own.is_local and os.access(self._own.parent.path, os.W_OK)
            given = ((self._own if is_writable else self._spare) / EVENTS).path
        if given == "none":
            return None
        database = Database.parse(given if "://" in given else f"sqlite:///{Location.parse(given).path}")
        if database is None or database.system == POSTGRES:
            raise InputError("--events takes redis://HOST:PORT, the path of a SQLite file, or none.")
        return database

    def note(self, kind: str, uri: str) -> None:
        """A file for each place, so that servers that start together lose none. Passwords are left out."""
        record = {"kind": kind, "uri": without_credentials(uri)}
        name = f"{_NOTE}{fingerprint(record)}.json"
        try:
            (self._own / name).write_json(record)
        except OSError:
            (self._spare / name).write_json(record)

    def erase(self, users: Sequence[str]) -> Counter[str]:
        """From every place that is known. Returns the numbers of `events` and of rows of `impressions`."""
        counts, notes = Counter[str](), list(self._notes())
        defaults = [(each / EVENTS).path for each in (self._own, self._spare) if each.is_local]
        for uri in {*defaults, *(uri for kind, uri in notes if kind == "events")}:
            if database := self.events(uri):
                counts["events"] += open_events(database).erase(users)
        for uri in {uri for kind, uri in notes if kind == "impressions"}:
            counts["impressions"] += impressions.erase(Location.parse(uri), users)
        return counts

    def _notes(self) -> Iterator[tuple[str, str]]:
        for folder in (self._own, self._spare):
            for info in folder.children():
                if info.base_name.startswith(_NOTE):
                    record = folder.at(info.path).read_json()
                    yield record["kind"], record["uri"]

    @property
    def _own(self) -> Location:
        """A version is never written again, and may be pruned."""
        return (self.source.parent.parent if is_version(self.source) else self.source) / SERVING

    @property
    def _spare(self) -> Location:
        """For a source that is remote or read-only."""
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        return Location.parse(Path(state, "distrec", fingerprint(str(self._own))))
