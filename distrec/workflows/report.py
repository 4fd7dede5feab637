"""What the report page needs beyond an evaluation's figures."""

from contextlib import nullcontext, suppress
from typing import Any

from distrec.data.prepared import Prepared
from distrec.data.reading.log import LogSettings
from distrec.data.reading.names import ItemNames, read_names
from distrec.data.schema import ITEM
from distrec.evaluation.cases import Cases
from distrec.evaluation.report.examples import examples
from distrec.evaluation.report.page import cutoff, render_page
from distrec.features.content.catalog import Catalog
from distrec.recommend.bundle import Bundle
from distrec.runtime.artifacts import Manifest
from distrec.runtime.errors import InputError
from distrec.workflows.run import Run


def item_names(run: Run, prepared: Prepared, model: Manifest | None = None) -> ItemNames:
    settings = run.config.evaluate
    log, ids = run.config.log_like(prepared.manifest["settings"]["log"]), prepared.full_vocabulary().ids
    source: Any = settings.items or run.config.catalog.file
    if source is None and model and (catalog := Catalog.beside(model)):
        source, log = (
            catalog.table([ITEM, *(name for name, kind in catalog.kinds.items() if kind != "vector")]),
            LogSettings(),
        )
    if source is None and settings.name_col:
        raise InputError("evaluate.name_col is set, but there is no table of names. Give one with --items.")
    # A catalog need not have names.
    with nullcontext() if settings.items or settings.name_col else suppress(InputError):
        if source is not None:
            return read_names(source, settings.name_col, log, ids, run.scratch)
    return ItemNames({}, [])


def report_page(results: dict[str, Any], bundle: Bundle, prepared: Prepared, cases: Cases, names: ItemNames) -> str:
    shown = examples(bundle, cases, prepared.full_vocabulary(), cutoff(results), results["keep_seen"])
    return render_page(results, shown, names)
