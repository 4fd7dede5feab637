"""`audience`: the customers who are most likely to buy some items."""

import polars as pl

from distrec.data.query import ListKind
from distrec.data.schema import ITEM, RANK, SCORE, USER
from distrec.data.vocabulary import UNKNOWN
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.eligible import codes_of
from distrec.recommend.lists import NO_HISTORIES
from distrec.recommend.rules.lasting import published_rules
from distrec.runtime.artifacts import Artifact, fingerprint
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import FINAL
from distrec.runtime.threads import slices
from distrec.serving.batch.audiences import CUSTOMERS_A_PART, AudienceJob, AudienceScorer, best_of
from distrec.workflows.parts import in_parts
from distrec.workflows.run import Run

KIND = "audience"
_MOST_PARTS_HERE = 25


def audience(run: Run, items: list[str], k: int, kind: ListKind, out: Location) -> None:
    if k < 1:
        raise InputError(f"-k must be 1 or more, not {k}.")
    manifest = bundle_manifest(run.folder / FINAL, run.config.classes)
    bundle, items = Bundle.load(manifest), list(dict.fromkeys(items))
    if not bundle.customers:
        raise InputError(NO_HISTORIES)
    codes = codes_of(bundle.vocabulary, pl.Series(items, dtype=pl.String))
    if unknown := [item for item, code in zip(items, codes, strict=True) if code == UNKNOWN]:
        raise InputError(
            f"The model does not know {unknown[0]!r}. Write ids as the log does, such as {bundle.vocabulary.ids[0]!r}."
        )
    published = published_rules(run.folder)
    rules = published.for_items_of(bundle)
    if rules.eligible.permitted is not None and not (permitted := rules.eligible.permitted[codes]).all():
        raise InputError(
            f"{items[permitted.argmin()]!r} is kept out by the version's rules: {'; '.join(published.bars)}."
        )
    artifact = Artifact(out, KIND, fingerprint(manifest.fingerprint, items, k, kind, *published.bars))
    if artifact.finished(run.overwrite):
        run.console.say(f"Already made: {out}", style="bold")
        return
    sizes = [len(bundle.customers.shard(number).users) for number in range(bundle.customers.shards)]
    parts = [(number, rows) for number, size in enumerate(sizes) for rows in slices(size, CUSTOMERS_A_PART)]
    job, best = AudienceJob(manifest, codes, k, kind, parts, rules.by_purchases), list[pl.DataFrame]()
    run.console.say(f"Scoring {sum(sizes):,} customers for {len(items):,} items", style="bold")
    results = in_parts(run, AudienceScorer, job, len(parts), len(parts) > _MOST_PARTS_HERE, lambda: [bundle])
    for found in run.console.track(results, sum(sizes), "customers", lambda _: CUSTOMERS_A_PART):
        for rule in rules.keyed:
            listed = codes[found[ITEM].to_numpy()][:, None]
            found = found.filter(rule.passes(rule.bindings(found), listed)[:, 0])
        best = [best_of(pl.concat([*best, found]), k)]
    ids, ranks = (
        bundle.vocabulary.decode(codes[best[0][ITEM].to_numpy()]),
        pl.int_range(1, pl.len() + 1, dtype=pl.Int32),
    )
    table = best[0].select(ids, ranks.over(ITEM).alias(RANK), USER, SCORE)
    with artifact.writing() as draft:
        with draft.file("part-00000.parquet").create() as sink:
            table.write_parquet(sink)
        draft.details.update(model=manifest.fingerprint, settings={"k": k, "list": kind}, counts={"rows": len(table)})
    run.console.say(f"  Wrote {len(table):,} rows to {out}.")
