"""A run's lists or item vectors as one file, for use elsewhere."""

from distrec.data.provenance import Provenance
from distrec.data.vectors import ItemVectors
from distrec.models.base import VectorModel
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.runtime.artifacts import Manifest
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL, LISTS
from distrec.runtime.store import live_run
from distrec.serving.batch.export import formula_like_id, write_lists
from distrec.workflows.score import KIND


def export_lists(
    source: Location, out: Location, console: Console, *, wide: bool, spreadsheet: bool, raw: bool, overwrite: bool
) -> None:
    """`source` is a folder of lists, or a run or a store that has one."""
    lists = Manifest.find(live_run(source) / LISTS, KIND) or Manifest.find(source, KIND)
    if lists is None:
        raise InputError(f"{source} holds no finished lists. Name the --out of `distrec score` or `distrec run`.")
    _require_free(out, lists, overwrite)
    if out.name.lower().endswith(".csv") and not (spreadsheet or raw) and (found := formula_like_id(lists)):
        raise InputError(
            f"A spreadsheet would run the id {found[:60]!r} as a formula. Add --spreadsheet to keep it as text, "
            "or --raw if only a program will read the file."
        )
    write_lists(lists, out, wide, spreadsheet)
    console.say(f"Wrote the lists of {lists['counts']['queries']:,} queries to {out}.")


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
