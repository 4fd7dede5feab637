"""Erasing customers from a run, a version or a folder of lists. Each step is whole or absent, and may be repeated."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from distrec.data.erasure.erased import Erased
from distrec.data.erasure.prepared import ERASURES, customers_of, erase_from_log
from distrec.data.prepared import Prepared
from distrec.data.reading.id_tables import KEY
from distrec.data.reading.spellings import Spelling
from distrec.data.schema import ITEM, QUERY, USER
from distrec.recommend.bundle import KIND as MODEL
from distrec.recommend.erasure import keep_to_log
from distrec.runtime.artifacts import MANIFEST, Artifact, Draft, Manifest
from distrec.runtime.artifacts.revising import revising
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.migrations.tensors import personal_tables
from distrec.runtime.run_layout import (
    ARMS,
    CHECKPOINTS,
    EVALUATED,
    FINAL,
    LISTS,
    METRICS,
    PREPARED,
    RAY_LOG,
    REPORT,
    RULES,
)

STAGES = {LISTS: LISTS, RULES: RULES, PREPARED: PREPARED, EVALUATED: MODEL, FINAL: MODEL}  # and their kinds
_EXAMPLES = re.compile(r'(?s)<section id="(examples|lists)">.*?</section>\n?')
_HALF_WRITTEN = re.compile(rf"\.({REPORT}|{METRICS}|{RAY_LOG})\.[0-9a-f]{{8}}")


def erase_from_run(run: Location, erased: Erased) -> Counter[str]:
    """The caller holds the run or its store. A server reloads when the final model changes, so that comes last."""
    for stage, kind in STAGES.items():
        Artifact(run / stage, kind, "").clear_drafts()
    stages = {stage: found for stage, kind in STAGES.items() if (found := Manifest.find(run / stage, kind))}
    log = Prepared(stages[PREPARED]) if PREPARED in stages else None
    models = [stages[stage] for stage in (EVALUATED, FINAL) if stage in stages]
    is_stale = not log or any(model["prepared"] != log.manifest.fingerprint for model in models)
    _clear_unfinished(run)
    customers = customers_of(log) if log else pl.Series(dtype=pl.String)
    _redact_reports(run, erased, may_show_them=is_stale or erased.among(customers).any())
    counts, spelling = Counter[str](), Spelling.of(customers) if len(customers) else None
    for stage in stages.keys() & {LISTS, RULES}:
        counts += erase_from_tables(stages[stage], erased, spelling if stage == RULES else None)
    if log:
        with _redacting(log.manifest, erased) as draft:
            counts += erase_from_log(log, erased, draft)
            intake = log.manifest.content.get("intake", {})
            if intake.get("maybe_guests") is not None and str(intake["maybe_guests"]) in erased:
                draft.details["intake"] = intake | {"maybe_guests": None}
                counts["ids that were taken for guests, whose baskets stay as guests' do"] += 1
        log = Prepared.open(run / PREPARED)
    for model in models:
        with _redacting(model, erased) as draft:
            counts |= _erase_rows(model, erased, draft, spelling)
            erasures = log.manifest.content.get(ERASURES, 0) if log else 0
            if log and (is_stale or erasures != model.content.get(ERASURES, 0)):
                keep_to_log(model, log, draft)
            draft.details.update({ERASURES: erasures, "erased": erased.digest})
    if not log and any(model["has_users"] and personal_tables(model.content) for model in models):
        raise InputError(f"{run} has no {PREPARED}, to tell which of its model's baskets are theirs. Remove it.")
    for stage in STAGES.keys() - stages.keys():
        if (run / stage).children():
            raise InputError(f"{run / stage} has no {MANIFEST}, so nobody can be found in it. Remove it.")
    return counts


def erase_from_tables(manifest: Manifest, erased: Erased, spelling: Spelling | None = None) -> Counter[str]:
    """Of lists, an audience or rules."""
    with revising(manifest) as draft:
        return _erase_rows(manifest, erased, draft, spelling)


@contextmanager
def _redacting(manifest: Manifest, erased: Erased) -> Iterator[Draft]:
    with revising(manifest) as draft:
        notes = {key: each for key, each in manifest.content.items() if key in ("log", "dropped", "warnings")}
        draft.details.update({key: new for key, each in notes.items() if (new := erased.redacted(each)) != each})
        yield draft


def _erase_rows(manifest: Manifest, erased: Erased, draft: Draft, spelling: Spelling | None) -> Counter[str]:
    counts, rows_gone = Counter[str](), 0
    for name in manifest.names():
        if not (held := _personal_column(manifest, name)):
            continue
        (column, what), content = held, manifest.file(name).open().read()
        if (theirs := erased.among(ids := pl.read_parquet(content, columns=[column])[column], spelling)).any():
            with draft.file(name).create() as sink:
                pl.read_parquet(content).filter(~theirs).write_parquet(sink)
            counts[what] += ids.filter(theirs).n_unique() if what == LISTS else int(theirs.sum())
            rows_gone += int(theirs.sum()) * (name != ARMS)
    if rows_gone and (stored := manifest.content.get("counts")):
        gone = {"queries": counts[LISTS], "rows": rows_gone}
        draft.details["counts"] = {name: each - gone.get(name, 0) for name, each in stored.items()}
    return counts


def _personal_column(manifest: Manifest, name: str) -> tuple[str, str] | None:
    """The file's column of customers' ids, and what its rows are."""
    if manifest["kind"] == MODEL:
        return (USER, "rows of attributes") if name == "users.parquet" else None
    if manifest["kind"] == RULES:
        table = re.fullmatch(r"table-(\d+)-(\d+)\.parquet", name)
        if table and (int(table[2]) or manifest["tables"][int(table[1])]["key"] == USER):
            return USER if int(table[2]) else KEY, "rows of rules"
        return None
    if manifest["kind"] != LISTS or name == ARMS:
        return USER, "places in an experiment" if name == ARMS else "places in an audience"
    return None if manifest["settings"]["per"] == ITEM else (QUERY, LISTS)


def _clear_unfinished(run: Location) -> None:
    """A killed job's stages hold the rankers' examples. The retriever's checkpoint holds only weights, and stays."""
    for info in run.children():
        if _HALF_WRITTEN.fullmatch(info.base_name):
            run.at(info.path).remove()
    for job in (run.at(info.path) for info in (run / CHECKPOINTS).children() if not info.is_file):
        for info in job.children() if re.fullmatch("[0-9a-f]{20}", job.name) else ():
            if info.base_name.lstrip(".").startswith("stage-"):
                job.at(info.path).remove()


def _redact_reports(run: Location, erased: Erased, may_show_them: bool) -> None:
    """A report's example carts name nobody, so all of its examples go."""
    for file in filter(Location.exists, (run / REPORT, run / METRICS, run / RAY_LOG)):
        old = file.open().read().decode(errors="replace")
        new = erased.redacted(_EXAMPLES.sub("", old) if may_show_them else old)
        if new != old:
            file.write_text(new)
