"""The `catalog` stage: the user's table of items, and its features."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import polars as pl
from safetensors.torch import save_file

from distrec.data.prepared import Prepared
from distrec.data.reading.catalog import ItemTable, Kind, open_items, read_items
from distrec.data.reading.formats.headers import fold
from distrec.data.reading.log import LogSettings
from distrec.data.schema import ITEM
from distrec.data.vocabulary import Vocabulary
from distrec.evaluation.settings import listed
from distrec.features.content.catalog import CONTENT, KIND, TABLE, Catalog
from distrec.features.content.content import Content
from distrec.recommend.bundle import Bundle
from distrec.recommend.new_items import with_content
from distrec.runtime.artifacts import Artifact, Draft, Manifest, fingerprint
from distrec.runtime.errors import InputError, did_you_mean
from distrec.runtime.run_layout import CATALOG
from distrec.workflows.run import Run
from distrec.workflows.sentences import SENTENCES, with_sentence_vectors

_LEFT_OUT = {"id": "only another id", "constant": "empty, or the same for all"}
_NAMES_SALES = re.compile(r"(?i)sale|sold|sell|order|purchase|bought|revenue|turnover|popular|rank|view|click|demand")
# Rank correlations with the log's counts that no property of an item reaches, with such a name and with any other.
_LEAKING_NAMED, _LEAKING, _FEWEST_ITEMS = 0.5, 0.8, 20


@dataclass(frozen=True)
class CatalogSource:
    """Its fingerprint is known before any work, so that a mismatch in a later stage can be refused first."""

    run: Run
    prepared: Prepared

    def __post_init__(self) -> None:
        self.artifact  # noqa: B018  # a missing file is refused now

    @property
    def _log(self) -> LogSettings:
        return self.run.config.log_like(self.prepared.manifest["settings"]["log"])

    @cached_property
    def artifact(self) -> Artifact:
        settings = self.run.config.catalog
        parts = self.prepared.manifest.fingerprint, digest_of(self.run, self._log), settings.features, settings.encoder
        return Artifact(self.run.folder / CATALOG, KIND, fingerprint(*parts, *_named_kinds(self.run).items()))

    def make(self) -> Catalog:
        run, settings = self.run, self.run.config.catalog
        if self.artifact.finished(run.overwrite):
            run.console.say(f"The catalog is ready: {self.artifact.folder}", style="bold")
        else:
            run.console.say("Reading the catalog", style="bold")
            vocabulary = self.prepared.full_vocabulary()
            table = read_catalog(run, self._log, vocabulary)
            features, rows = _chosen(table.kinds, settings.features), _in_order_of(vocabulary.ids, table)
            for name in _tracking_sales(rows, features, vocabulary) if settings.features is None else ():
                del features[name]
                table.notes.append(
                    f"The catalog's {name!r} tracks the log's own counts, and is left out: it would carry the test "
                    "slice into the model. To use it all the same, name it in catalog.features."
                )
            for line in (*_described(table, features), *table.notes):
                run.console.say(f"  {line}")
            with self.artifact.writing() as draft:
                read = rows
                if settings.encoder:
                    read, features[SENTENCES] = with_sentence_vectors(run, settings.encoder, rows, features), "vector"
                _write(draft, replace(table, rows=rows), Content.of(read, features) if features else None)
                draft.details.update(features=features, encoder=settings.encoder)
        return _opened(self.artifact)


def carried_catalog(run: Run, bundle: Bundle, newer: ItemTable | None, identity: str) -> Catalog | None:
    """A refreshed bundle's, in the order of its codes, with the table that it had or a `newer` one."""
    old, content = bundle.catalog, bundle.store.content
    if not (table := newer or (old and ItemTable(old.table(), old.kinds, list(old.manifest["notes"])))):
        return None
    artifact = Artifact(run.folder / CATALOG, KIND, identity)
    if not artifact.finished(run.overwrite):
        rows = table.rows.with_columns(bundle.vocabulary.respelled(table.rows[ITEM]))
        rows = _in_order_of(bundle.vocabulary.ids, replace(table, rows=rows, notes=[]))
        with artifact.writing() as draft:
            _write(draft, replace(table, rows=rows), content)
            learned = old.manifest.content if old and content else {}
            draft.details.update(features=learned.get("features", {}), encoder=learned.get("encoder"))
    return _opened(artifact)


def _write(draft: Draft, table: ItemTable, content: Content | None) -> None:
    with draft.file(TABLE).create() as sink:
        table.rows.write_parquet(sink)
    if content:
        with draft.file(CONTENT).written_on_disk() as path:
            save_file(content.weights(), path)
    draft.details.update(kinds=table.kinds, notes=table.notes)


def _opened(artifact: Artifact) -> Catalog:
    manifest = Manifest.find(artifact.folder, KIND)
    assert manifest is not None
    return Catalog(manifest)


def read_catalog(run: Run, log: LogSettings, known: Vocabulary, trained: dict[str, Kind] | None = None) -> ItemTable:
    """Items are spelled as the `known` ones are. A column keeps the kind that a model was `trained` with."""
    named = _named_kinds(run)
    table = read_items(open_items(run.config.catalog.file, log, run.scratch), log, named | (trained or {}))
    for name, kind in named.items():
        header = _header_of(name, table.kinds, "catalog.kinds")
        if not (trained or table.rows[header].count()):
            raise InputError(f"The catalog's {header!r} holds no {kind}. Change catalog.kinds.")
    spelled = known.respelled(table.rows[ITEM])
    if len(respelled := table.rows[ITEM].filter(spelled != table.rows[ITEM])):
        table.notes.append(f"{len(respelled):,} ids, such as {respelled[0]!r}, are read as the log spells them.")
    return replace(table, rows=table.rows.with_columns(spelled))


def _tracking_sales(rows: pl.DataFrame, features: dict[str, Kind], vocabulary: Vocabulary) -> list[str]:
    """The columns that were computed from the log, such as total sales. `rows` begins with the vocabulary's items."""
    found = []
    for name, kind in features.items():
        if (kind != "number" and rows.schema[name] != pl.Boolean) or "price" in fold(name):
            continue
        values = rows[name][: len(vocabulary)].to_physical().cast(pl.Float64)
        pairs = pl.DataFrame({"value": values, "count": vocabulary.counts}).drop_nulls()
        strength = pairs.select(pl.corr("value", "count", method="spearman").abs().fill_nan(0)).item()
        if len(pairs) >= _FEWEST_ITEMS and strength >= (_LEAKING_NAMED if _NAMES_SALES.search(name) else _LEAKING):
            found.append(name)
    return found


def _named_kinds(run: Run) -> dict[str, Kind]:
    given, kinds = run.config.catalog.kinds, {kind: kind for kind in get_args(Kind) if kind not in _LEFT_OUT}
    pairs = [[part.strip() for part in each.rpartition("=")[::2]] for each in listed(given or [])]
    if not all(name and kind in kinds for name, kind in pairs):
        raise InputError(
            f"catalog.kinds cannot be {given!r}. Write it as in size=category,name=text. "
            "A kind is category, tags, text, number or vector."
        )
    return {name: kinds[kind] for name, kind in pairs}


def _header_of(name: str, kinds: dict[str, Kind], setting: str) -> str:
    if (header := next((each for each in kinds if fold(each) == fold(name)), None)) is None:
        raise InputError(f"{setting} names {name!r}, which the catalog lacks.{did_you_mean(name, kinds)}")
    return header


def digest_of(run: Run, log: LogSettings) -> str:
    files = open_items(run.config.catalog.file, log, run.scratch).files
    return hashlib.sha256(b"".join(file.digest() for file in files)).hexdigest()


def with_newer_catalog(run: Run, bundle: Bundle, log: LogSettings) -> Bundle:
    """The model with the new items of `catalog.file`, and with that table for names and rules."""
    kinds = bundle.catalog.kinds if bundle.catalog else None
    return with_table(run, bundle, read_catalog(run, log, bundle.vocabulary, kinds))


def with_table(run: Run, bundle: Bundle, table: ItemTable) -> Bundle:
    catalog, known = bundle.catalog, bundle.vocabulary.ids
    new = _in_order_of(known, table)[len(known) :]
    if len(new) and not (catalog and bundle.item_encoder):
        table.notes.append(f"{len(new):,} of its items cannot be listed: the model has not learned from item features.")
    elif len(new) and catalog:
        features = {name: kind for name, kind in catalog.manifest["features"].items() if name != SENTENCES}
        if lacking := [name for name in features if name not in new]:
            raise InputError(f"The catalog has no column {lacking[0]!r}, which the model learned from. Add it.")
        if encoder := catalog.manifest["encoder"]:
            new = with_sentence_vectors(run, encoder, new, features)
        assert bundle.store.content
        bundle = with_content(bundle, bundle.store.content.with_rows(new), new[ITEM])
    for note in table.notes:
        run.console.say(f"  {note}")
    return replace(bundle, newer_table=table.rows)


def _chosen(kinds: dict[str, Kind], wanted: str | list[str] | None) -> dict[str, Kind]:
    usable = {name: kind for name, kind in kinds.items() if kind not in _LEFT_OUT}
    if wanted is None:
        return usable
    headers = [_header_of(name, kinds, "catalog.features") for name in listed(wanted) if name != "none"]
    for header in headers:
        if header not in usable:
            raise InputError(f"catalog.features names {header!r}, which is {_LEFT_OUT[kinds[header]]}. Remove it.")
    return {name: kind for name, kind in usable.items() if name in headers}


def _in_order_of(ids: pl.Series, table: ItemTable) -> pl.DataFrame:
    """A row for each of those ids, and then the other items. What does not match is added to the table's notes."""
    wanted, rows = ids.cast(pl.String).to_frame(ITEM), table.rows
    if len(unlisted := wanted.join(rows, on=ITEM, how="anti", maintain_order="left")) == len(wanted):
        raise InputError(
            f"The catalog names none of the log's items: it has ids such as {rows[ITEM].first()!r}, and the log has "
            f"{wanted[ITEM][0]!r}. Write the ids as the log does, or leave out --items."
        )
    others = rows.join(wanted, on=ITEM, how="anti", maintain_order="left")
    fits = (others[ITEM].cast(ids.dtype, strict=False).cast(pl.String) == others[ITEM]).fill_null(False)
    remarks = {
        "of the log's items have no row in the catalog": unlisted[ITEM],
        "items have no events": others[ITEM].filter(fits),
        "items with no events are left out, since the log's ids are numbers and theirs are not": others[ITEM].filter(
            ~fits
        ),
    }
    table.notes.extend(f"{len(each):,} {what}, such as {each[0]!r}." for what, each in remarks.items() if len(each))
    return pl.concat([wanted.join(rows, on=ITEM, how="left", maintain_order="left"), others.filter(fits)])


def _described(table: ItemTable, features: dict[str, Kind]) -> list[str]:
    def line(name: str, kind: Kind) -> str:
        missing = table.rows[name].null_count()
        use = (
            f"left out, as it is {_LEFT_OUT[kind]}" if kind in _LEFT_OUT else kind + ", unused" * (name not in features)
        )
        return f"{name}: {use}" + f", missing for {missing:,} items" * (name in features and missing > 0)

    return [f"{len(table.rows):,} items.", *(line(name, kind) for name, kind in table.kinds.items())]
