"""A run's lists or item vectors, for use elsewhere."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath

import polars as pl

from distrec.data.provenance import Provenance
from distrec.data.schema import QUERY
from distrec.data.vectors import ItemVectors
from distrec.models.base import VectorModel
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.artifacts import MANIFEST, Manifest, locked
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.exports import Exports
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL, LISTS
from distrec.runtime.store import Store, Version, live_run
from distrec.serving.batch.destinations import KINDS, Destination, destination_at
from distrec.serving.batch.destinations.base import DATE, VERSION
from distrec.serving.batch.export import formula_like_id, parts_in, write_lists
from distrec.workflows.score import KIND


def export_lists(
    source: Location, uri: str, console: Console, *, wide: bool, spreadsheet: bool, raw: bool, overwrite: bool
) -> None:
    """`source` is a folder of lists, or a run or a store that has one."""
    if destination := destination_at(uri):
        if wide or spreadsheet or raw:
            raise InputError(f"--wide, --spreadsheet and --raw are for files. Leave them out for {destination.name}.")
        destination.check()
        send_lists(source, [destination], console)
        return
    lists, out = _lists_in(source), Location.parse(uri)
    _require_free(out, lists, overwrite)
    if out.name.lower().endswith(".csv") and not (spreadsheet or raw) and (found := formula_like_id(lists)):
        raise InputError(
            f"A spreadsheet would run the id {found[:60]!r} as a formula. Add --spreadsheet to keep it as text, "
            "or --raw if only a program will read the file."
        )
    write_lists(lists, out, wide, spreadsheet)
    _record(lists, str(out), console)
    console.say(f"Wrote the lists of {lists['counts']['queries']:,} queries to {out}.")


def checked_destinations(uris: Iterable[str]) -> list[Destination]:
    """Each once, by its last URI. One that cannot take lists is refused now, before any work."""
    found = {}
    for uri in uris:
        if (destination := destination_at(uri)) is None:
            raise InputError(f"--export cannot be {uri}. Give {KINDS}.")
        found[destination.name] = destination
    for destination in found.values():
        destination.check()
    return list(found.values())


def send_lists(source: Location, destinations: Sequence[Destination], console: Console) -> None:
    """One that fails keeps its earlier lists, and does not hold up the others."""
    if not destinations:
        return
    store, failures = Store.open(source), []
    with _held(store):
        lists = _lists_in(source)
        lists.verify()
        label = _label(lists, Store.open(source).live)
        if not any(map(len, parts_in(lists, [QUERY]))):
            raise InputError(f"All of the lists in {lists.folder} are empty, and so replace no others.")
        for destination in destinations:
            try:
                _record(lists, destination.name, console)
                destination.replace(part.with_columns(label) for part in parts_in(lists) if len(part))
                console.say(f"Wrote the lists of {lists['counts']['queries']:,} queries to {destination.name}.")
            except (InputError, OSError) as error:
                again = shlex.join(["distrec", "export-lists", str(source), "--out", destination.name])
                failures.append(f"{error} Its lists are as they were. To try again, run `{again}`.")
    if failures:
        raise InputError(" ".join(failures))


@contextmanager
def _held(store: Store) -> Iterator[None]:
    """So that what is live, or erased, does not change meanwhile. One who may only read the store cannot hold it."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(store.folder) if store.live else nullcontext())
        yield


def _lists_in(source: Location) -> Manifest:
    if lists := Manifest.find(live_run(source) / LISTS, KIND) or Manifest.find(source, KIND):
        return lists
    raise InputError(f"{source} holds no finished lists. Name the --out of `distrec score` or `distrec run`.")


def _label(lists: Manifest, version: Version | None) -> list[pl.Expr]:
    """The date is a nightly run's own, or else the day on which the lists were published or made."""
    day = (version.time if version else (lists.folder / MANIFEST).info().mtime.astimezone(UTC)).date()
    with suppress(ValueError):
        day = datetime.strptime(PurePosixPath(version.run if version else lists.folder.parent.path).name, "%Y-%m-%d")
    name = version.name if version else lists.fingerprint
    return [pl.lit(name).alias(VERSION), pl.lit(day).cast(pl.Date).alias(DATE)]


def _record(lists: Manifest, place: str, console: Console) -> None:
    try:
        Exports.of_lists(lists.folder).add(place, lists.content.get("settings", {}).get("per", QUERY))
    except OSError as error:
        console.warn(f"Warning: `rollback` and `forget` will not know of {place}, as it cannot be recorded: {error}")


def export_vectors(
    run: Location, classes: UserModels, out: Location, console: Console, *, for_search: bool, overwrite: bool
) -> None:
    """The vectors by which the model reads items or, `for_search`, those that its queries are multiplied with."""
    manifest = bundle_manifest(live_run(run) / FINAL, classes)
    bundle = Bundle.load(manifest)
    vectors = bundle.vectors()
    if for_search:
        assert isinstance(bundle.model, VectorModel)
        vectors = ItemVectors(vectors.ids, bundle.model.item_vectors().numpy())
    _require_free(out, manifest, overwrite)
    with out.replacing() as file:
        vectors.write(file, Provenance.of(manifest))
    console.say(f"Wrote {len(vectors.ids):,} vectors of {vectors.dim} numbers to {out}.")
    if for_search:
        console.say("  Search them by inner product, with what `distrec.load(RUN).query_vectors` gives.")


def _require_free(out: Location, source: Manifest, overwrite: bool) -> None:
    out.parent.require_room_for_folder()
    if out.is_folder() or (out.exists() and not overwrite):
        raise InputError(f"{out} exists. Name a new file, or add --overwrite to replace a file.")
    if str(out.parent) == str(source.folder):  # a stranger among a stage's files would stop the next run
        raise InputError(f"{out.parent} is replaced whole when it is made again. Name a file outside it.")
