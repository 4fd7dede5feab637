"""`versions` and `rollback`: what a store holds, and choosing which of it is live."""

from collections.abc import Sequence

from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.exports import Exports
from distrec.runtime.location import Location
from distrec.runtime.store import Store, Version, saying_what_is_live
from distrec.serving.batch.destinations import destination_at
from distrec.workflows.export import checked_destinations, send_lists


def list_versions(folder: Location, console: Console) -> None:
    """Raises InputError, after the list, unless a sound version is live."""
    store = Store.as_found(folder)
    store.require_versions()
    roles = dict.fromkeys(store.pending(), "unfinished")
    roles |= {version.name: f"{steps} back" if steps else "live" for steps, version in enumerate(store.history)}
    rows = [
        [
            each.name,
            roles.get(each.name, ""),
            f"damaged: {fault}" if (fault := store.fault(each)) else "sound",
            each.run,
        ]
        for each in store.versions()
    ]
    console.table(["version", "role", "health", "published from"], rows)
    store.require_pointer()
    if store.live is None or store.fault(store.live):
        raise InputError(
            "No sound version is live. Publish a run, or choose one with `distrec rollback STORE --to VERSION`."
        )


def rollback(folder: Location, name: str | None, console: Console, exports: Sequence[str] = ()) -> None:
    """To the version of that name, or else to the live one's predecessor.

    Its lists go wherever the store's were exported to, but for files. `exports` may give those places' passwords.
    """
    chosen: list[Version] = []
    with saying_what_is_live(folder, chosen.__contains__, console.say):
        store = Store.as_found(folder)
        chosen.append(version := store.find(name))
        recorded = [place for place in Exports.of(folder).read() if destination_at(place)]
        destinations = checked_destinations([*recorded, *exports])
        store.make_live(version, going_back=name is None)
        source = f" It was published from {version.run}." if version.run else ""
        console.say(f"{store.folder_of(version)} is live again.{source}")
        if store.live and store.live != version:
            console.say(f"  To undo that, run `distrec rollback STORE --to {store.live.name}`.")
    send_lists(folder, destinations, console)
