"""The rules that a run's lists were scored under. A store's version keeps them, and they bind all that it answers."""

from dataclasses import replace

import polars as pl

from distrec.data.reading.id_tables import KEY, IdTable
from distrec.data.schema import ITEM, QUERY, USER
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.location import Location
from distrec.runtime.run_layout import RULES
from distrec.runtime.store.version import is_version


def lasting(rules: Rules, per: str, newer_catalog: pl.DataFrame | None) -> Rules:
    """Those that bar items. Rows by query hold for one batch alone, and a boost or a reserved place bars nothing."""
    tables = list[tuple[str, IdTable]]()
    for name, table in rules.tables:
        if table.key != QUERY:
            tables.append((name, replace(table, owners=tuple(each for each in table.owners if USER in each))))
        elif per == "user":
            tables.append((name, replace(table, key=USER)))
        elif name == "deny" and len(table.for_all):
            tables.append((name, replace(IdTable.of(table.for_all), source=table.source)))
    if newer_catalog is None:
        return Rules(where=rules.where, max_per=rules.max_per, kept=tuple(tables))
    if (mask := Rules(where=rules.where).over(newer_catalog, "")[0]) is not None:  # the version will lack that catalog
        tables.append(("deny", replace(IdTable.of(newer_catalog[ITEM].filter(~mask)), source=f"not ({rules.where})")))
    return Rules(kept=tuple(tables))


def write_rules(rules: Rules, run: Location, lists: str) -> None:
    """`lists` is their fingerprint."""
    artifact = Artifact(run / RULES, RULES, lists)
    if artifact.finished(overwrite=True):
        return
    with artifact.writing() as draft:
        for number, (_, table) in enumerate(rules.tables):
            for part, frame in enumerate((table.rows, *table.owners)):
                with draft.file(f"table-{number}-{part}.parquet").create() as sink:
                    frame.write_parquet(sink)
        tables = [{"rule": name, "key": table.key, "source": table.source} for name, table in rules.tables]
        draft.details.update(tables=tables, where=rules.where, max_per=dict(rules.max_per))


def published_rules(folder: Location) -> Rules:
    """None but a store's version has any: a run is still open to other rules."""
    if not (manifest := Manifest.find(folder / RULES, RULES) if is_version(folder) else None):
        return Rules()
    tables = []
    for number, table in enumerate(manifest["tables"]):
        names = sorted(manifest.names(f"table-{number}-"))
        rows, *owners = (pl.read_parquet(manifest.file(name).open().read()) for name in names)
        tables.append((table["rule"], IdTable(rows.select(ITEM, KEY), table["key"], tuple(owners), table["source"])))
    return Rules(where=manifest["where"], max_per=manifest["max_per"], kept=tuple(tables))
