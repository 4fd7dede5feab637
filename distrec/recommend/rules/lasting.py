"""The rules that a run's lists were scored under. A store's version keeps them, and they bind all that it answers."""

from dataclasses import replace

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.reading.id_tables import KEY, IdTable
from distrec.data.schema import ITEM, QUERY, USER
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.location import Location
from distrec.runtime.run_layout import RULES
from distrec.runtime.store.version import is_version

_BARRING, _CATALOG = ("where", "max_per", "new_in", "buyers_only"), "catalog.parquet"


def lasting(rules: Rules, per: str, newer_catalog: pl.DataFrame | None) -> Rules:
    """Those that bar items. Rows by query hold for one batch alone, and what only reorders bars nothing."""
    tables = list[tuple[str, IdTable]]()
    for name, table in rules.tables:
        if table.key != QUERY:
            tables.append((name, replace(table, owners=tuple(each for each in table.owners if USER in each))))
        elif per == "user":
            tables.append((name, replace(table, key=USER)))
        elif name == "deny" and len(table.for_all):
            tables.append((name, replace(IdTable.of(table.for_all), source=table.source)))
    kept = Rules(kept=tuple(tables), **{name: rules.written[name] for name in _BARRING})
    return replace(kept, catalog=newer_catalog) if kept.reads_catalog else kept  # the version would lack that catalog


def write_rules(rules: Rules, run: Location, lists: str) -> None:
    """`lists` is their fingerprint."""
    artifact = Artifact(run / RULES, RULES, lists)
    if artifact.finished(overwrite=True):
        return
    erased = Erased.of(run)
    with artifact.writing() as draft:
        for number, (_, table) in enumerate(rules.tables):
            for part, frame in enumerate((table.rows, *table.owners)):
                with draft.file(f"table-{number}-{part}.parquet").create() as sink:
                    erased.removed_from(frame, KEY if table.key == USER else USER).write_parquet(sink)
        if rules.catalog is not None:
            with draft.file(_CATALOG).create() as sink:
                rules.catalog.write_parquet(sink)
        tables = [{"rule": name, "key": table.key, "source": table.source} for name, table in rules.tables]
        draft.details.update(tables=tables, **{name: rules.written[name] for name in _BARRING})


def published_rules(folder: Location) -> Rules:
    """None but a store's version has any: a run is still open to other rules."""
    return stored_rules(folder) if is_version(folder) else Rules()


def stored_rules(folder: Location) -> Rules:
    if not (manifest := Manifest.find(folder / RULES, RULES)):
        return Rules()
    tables = []
    for number, table in enumerate(manifest["tables"]):
        names = sorted(manifest.names(f"table-{number}-"))
        rows, *owners = (pl.read_parquet(manifest.file(name).open().read()) for name in names)
        tables.append((table["rule"], IdTable(rows.select(ITEM, KEY), table["key"], tuple(owners), table["source"])))
    catalog = pl.read_parquet(manifest.file(_CATALOG).open().read()) if _CATALOG in manifest.names() else None
    written = {name: each for name, each in manifest.content.items() if name in _BARRING}
    return Rules(kept=tuple(tables), catalog=catalog, **written)
