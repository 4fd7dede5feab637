"""`refresh`: a run with an earlier run's weights, and the histories, sales and lists of a newer log."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import polars as pl

from distrec.data.prepared import ALL_ITEMS, Prepared
from distrec.data.preparing.settings import DataSettings
from distrec.data.schema import END, EVENT, STATUS
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.evaluation.gate import of_stale_log
from distrec.features.content.catalog import TABLE, Catalog
from distrec.features.offers import day_after, first_day_read
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import KIND, Bundle, BundleManifest, bundle_manifest, optimizer_state
from distrec.recommend.new_items import with_content, with_vectors
from distrec.recommend.rules.lasting import stored_rules
from distrec.recommend.rules.rules import Rules
from distrec.recommend.side_inputs import SideInputs, require_shared_stores
from distrec.runtime.artifacts import Draft, Manifest, Recipe
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL, LISTS, PREPARED
from distrec.runtime.store import Store, live_run
from distrec.runtime.store.version import is_version
from distrec.serving.batch.inputs import ScoreInputs
from distrec.training.ranking import Bundles
from distrec.training.refreshing import counted_parts, recoded, recounted, taste_for, with_side_tables
from distrec.training.saving import save_bundles
from distrec.workflows.catalog import carried_catalog, digest_of, read_catalog, with_table
from distrec.workflows.config import MODEL_NAME, SECTIONS, Config
from distrec.workflows.evaluate import own_reports
from distrec.workflows.measuring import REFRESHED, evaluated_manifest
from distrec.workflows.prepare import prepare
from distrec.workflows.run import Run
from distrec.workflows.score import score
from distrec.workflows.train import train

_OF_TRAINING = "train_settings warm_start optimizer hyperparameters customer_settings workers warnings best_epoch"
_OF_TRAINING += " history decisions"
_OF_ONE_DAY = "data.until", "log.sql", "score.on"
_KIND_OF_LIST = {f"score.{name}" for name in ("list", "keep_seen", "per", "queries")}
_LEAST_ROWS, _LEAST_KNOWN = 0.5, 0.1  # shares: of the earlier log's rows, and of rows whose item it knows
_TRAIN = "Train on it with `distrec run`."


class NeedsTrainingError(InputError):
    """The log is not one that the run's weights can be carried over to."""


def refresh(run: Run, source: Location, logs: Any) -> None:
    """As the run or store `source` was prepared and scored, wherever the command does not say otherwise."""
    if str(run.folder) in (str(source), str(source := live_run(source))):
        raise InputError(f"A refresh leaves {run.folder} as it is. Give --out a folder of its own.")
    if is_version(run.folder) or Store.as_found(run.folder).live:
        raise InputError(f"{run.folder} belongs to a store. Give --out a folder of its own, and publish that.")
    bundle_manifest(source / FINAL)  # so that a mistyped run is named first
    rules, config = stored_rules(source), _as_before(run.config, source)
    if rules.catalog is not None and not config.catalog.file:  # its rules read a newer one than its model has
        rules.catalog.write_parquet(file := run.scratch / TABLE)
        config = config.changed({"catalog.file": str(file)})
    if (
        (lists := Manifest.find(source / LISTS, LISTS))
        and lists.content.get("experiment")
        and not config.score.experiment
    ):
        name = lists["experiment"]["name"]
        run.console.warn(f"Warning: these lists leave the experiment {name!r}. To go on with it, give --experiment.")
    tables = tuple(each for each in rules.tables if f"score.{each[0]}" not in run.config.given)
    carry_over(replace(run, config=config), source, logs, Rules(kept=tables))


def carry_over(run: Run, source: Location, logs: Any, kept: Rules | None = None) -> None:
    """By the run's own settings. The `kept` rules bind its lists too."""
    run.cluster.check()
    manifests = {
        EVALUATED: evaluated_manifest(source, run.config.classes),
        FINAL: bundle_manifest(source / FINAL, run.config.classes),
    }
    # What is wrong with the inputs is refused before any work.
    earlier, _ = replace(run, folder=source).prepared_for(manifests[FINAL]), manifests[FINAL].model_class
    if earlier.manifest["settings"]["data"]["protocol"] != "time":
        raise NeedsTrainingError(f"{source} was cut by a paper's protocol, which has no later nights. {_TRAIN}")
    inputs = ScoreInputs.open(run.config.score, run.config.log, run.config.vectors.file, run.scratch)
    catalog = digest_of(run, run.config.log) if run.config.catalog.file else None
    side, trained_on = run.side_inputs(run.config.log), manifests[FINAL]["recipe"]["inputs"] or {}
    if side.offers and "offers" not in trained_on:
        raise NeedsTrainingError(f"The ranker of {source} has not learned from offers. Train it with --offers.")
    outdated = own_reports(run.folder)
    log = prepare(run, logs, earlier=earlier, check=partial(_require_continuation, run.config, earlier))
    if manifests[FINAL]["model"] in BASELINES:
        train(replace(run, config=_for_baseline(run.config, manifests[FINAL])), log)
    else:
        made_from = {"weights": manifests[FINAL].fingerprint, "prepared": log.manifest.fingerprint, "catalog": catalog}
        made_from |= {name: digest or trained_on.get(name) for name, digest in side.digests.items()}
        recipe = Recipe(KIND, made_from | {"vectors": inputs.vectors and inputs.vectors.fingerprint()})
        phases = recipe.artifacts(*(run.folder / phase for phase in manifests), overwrite=run.overwrite)
        if all([each.finished(run.overwrite) for each in phases]):  # noqa: C419  # either may refuse
            run.console.say(f"Already refreshed: {run.folder / FINAL}", style="bold")
        else:
            run.console.say(f"Refreshing the model in {source}", style="bold")
            bundles, details = _refreshed(run, manifests, inputs, side, earlier, log, phases[0].fingerprint)
            artifacts = dict(zip(manifests, phases, strict=True))
            save_bundles(bundles, artifacts, log, run.config.train, manifests[EVALUATED], **details)
            for each in outdated:
                each.remove()
    score(run, run.folder / LISTS, has_catalog=True, earlier_rules=kept)


def _refreshed(
    run: Run,
    manifests: Mapping[str, BundleManifest],
    inputs: ScoreInputs,
    side: SideInputs,
    earlier: Prepared,
    log: Prepared,
    identity: str,
) -> tuple[Bundles, dict[str, Any]]:
    """The bundles, and what their manifests say of them."""
    final, before = manifests[FINAL], {phase: Bundle.load(each) for phase, each in manifests.items()}
    before[EVALUATED] = replace(before[EVALUATED], optimizer_state=optimizer_state(manifests[EVALUATED]))
    if inputs.vectors:
        vectors = inputs.vectors.read()
        before = {phase: with_vectors(each, vectors) for phase, each in before.items()}
    table = None
    if run.config.catalog.file:
        old = before[FINAL].catalog
        table = read_catalog(run, run.config.log, before[FINAL].vocabulary, old.kinds if old else None)
        before[FINAL] = grown = with_table(run, before[FINAL], table)
        if grown.store.content:
            new = grown.vocabulary.ids[len(before[EVALUATED].vocabulary) :]
            before[EVALUATED] = with_content(before[EVALUATED], grown.store.content, new)
    bundles = _with_sides(run, recoded(before, earlier, log), before, side, log)
    catalog = carried_catalog(run, bundles[FINAL], table, identity)
    parts, uncounted = counted_parts(before[FINAL].store), list[str]()
    for phase, each in bundles.items():
        bundles[phase] = each = replace(each, catalog=catalog, newer_table=None)
        # Only a report or a gate reads the evaluated model's counts, and they ask for them.
        if (taste := taste_for(each, before[phase])) or phase == FINAL:
            bundles[phase] = recounted(each, log, phase, parts, taste)
        else:
            uncounted = parts
    if new_items := bundles[FINAL].trained_items - before[FINAL].trained_items:
        run.console.say(f"  {new_items:,} items have their first events, and can now be listed.")
    origin = training_of(final)
    refreshed = origin | {"refreshes": origin["refreshes"] + 1, "uncounted": uncounted}
    return bundles, {key: final[key] for key in _OF_TRAINING.split() if key in final.content} | {REFRESHED: refreshed}


def _with_sides(run: Run, bundles: Bundles, before: Bundles, side: SideInputs, log: Prepared) -> Bundles:
    """With the customers' attributes and the offers that they had, or with newer ones."""
    store, items, timeline = before[FINAL].store, bundles[FINAL].vocabulary, log.timeline
    attributes = store.segments.attributes if store.segments else None
    attributes = side.read_attributes(log.customers(), run.console.say) or attributes
    offers = {phase: each.store.offers for phase, each in before.items()}
    if store.offers and timeline:
        if newer := side.read_offers(timeline, timeline.test, items, store.offers.details):
            offers = {EVALUATED: newer, FINAL: newer.since(first_day_read(timeline.end, timeline.period))}
        require_shared_stores(attributes, newer or store.offers)
        if not ((newer or store.offers).rows[END] >= day_after(timeline.end)).any():
            run.console.warn("Warning: every offer has ended. Give the coming ones with --offers.")
    return {phase: with_side_tables(each, log, phase, attributes, offers[phase]) for phase, each in bundles.items()}


def training_of(final: Manifest) -> dict[str, Any]:
    """What a model's weights stem from, however often it has been refreshed."""
    own = {"trained_until": final["cutoff"], "settings": final["recipe"]["settings"], "refreshes": 0}
    return final.content.get(REFRESHED, own)


def _as_before(config: Config, source: Location) -> Config:
    stored = dict(Prepared.open(source / PREPARED).manifest["recipe"]["settings"])
    if lists := Manifest.find(source / LISTS, LISTS):
        scored = {f"score.{name}": value for name, value in lists["settings"].items()}
        is_chosen = scored["score.per"] == "query" or _KIND_OF_LIST & config.given.keys()
        stored |= {key: value for key, value in scored.items() if not (is_chosen and key in _KIND_OF_LIST)}
    known = {f"{section}.{each.name}" for section, kind in SECTIONS.items() for each in fields(kind)}
    lasting = {key: value for key, value in stored.items() if key in known and key not in _OF_ONE_DAY}
    return config.changed(lasting | dict(config.given))


def _for_baseline(config: Config, final: Manifest) -> Config:
    """It is nothing but counts, so it is fitted again with the settings that were chosen for it."""
    chosen = {f"model.{name}": value for name, value in final["model_settings"].items()}
    chosen |= {MODEL_NAME: final["model"], "train.keep_seen": final["train_settings"]["keep_seen"]}
    if not config.catalog.file and (catalog := Catalog.beside(final)):
        chosen |= {"catalog.file": str(catalog.manifest.file(TABLE)), "catalog.features": "none"}
    return config.changed(chosen | {"train.warm_start": None})


def _require_continuation(config: Config, earlier: Prepared, draft: Draft) -> None:
    """Of the newer log, before it replaces anything."""
    was, now = earlier.manifest, Manifest(draft.folder, draft.details)
    run = was.folder.parent
    if lost := was["log"]["columns"].keys() - now["log"]["columns"].keys() - {EVENT, STATUS}:
        raise NeedsTrainingError(f"The log has no {min(lost)} column, which that of {run} had. Add it, or train again.")
    if not earlier.is_cut_like(Prepared(now)):
        raise NeedsTrainingError(f"The log's times are not of the kind that those of {run} were. {_TRAIN}")
    if was["event_types"] and (now["event_types"] or {}).get("names") != was["event_types"]["names"]:
        raise NeedsTrainingError(f"The log's types of event are not those that {run} was trained on. {_TRAIN}")
    if gone_back := of_stale_log(now, was, needs_new_rows=False):
        raise NeedsTrainingError(gone_back.sentence.replace("the live version's", f"that of {run}"))
    rows, had = (sum(each["rows"] for each in log["slices"].values()) for log in (now, was))
    if rows < _LEAST_ROWS * had and _same_window(config.data, was):
        raise NeedsTrainingError(
            f"The log has {rows:,} usable rows, and that of {run} had {had:,}, so most histories would be lost. "
            "Give the earlier files together with the new ones."
        )
    sold, known = Vocabulary.read(draft.file(ALL_ITEMS)), earlier.full_vocabulary()
    if sold.counts[known.encode_exactly(known.respelled(sold.ids)) != UNKNOWN].sum() < _LEAST_KNOWN * rows:
        ours, theirs = (each.ids.cast(pl.String)[0] for each in (sold, known))
        raise NeedsTrainingError(
            f"{run} knows hardly any of the log's items: it has {theirs!r}, and the log has {ours!r}. {_TRAIN}"
        )


def _same_window(settings: DataSettings, earlier: Manifest) -> bool:
    return settings.window_days == earlier["settings"]["data"].get("window_days")
