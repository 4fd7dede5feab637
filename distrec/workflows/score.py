"""The `score` stage."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import polars as pl

from distrec.data.prepared import Prepared
from distrec.data.purchase_shards import Customers
from distrec.data.query import ITEM_LIST_KINDS
from distrec.data.query_files import queries_in, single_items, write_queries
from distrec.data.reading.id_tables import KEY
from distrec.data.schema import ITEMS, QUERY, USER
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.features.segments import Attributes
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.eligible import Eligible
from distrec.recommend.lists import NO_HISTORIES
from distrec.recommend.new_items import with_vectors
from distrec.recommend.penalties import check_novelty
from distrec.recommend.rules.lasting import lasting, published_rules, write_rules
from distrec.recommend.rules.rules import Rules
from distrec.retrieval.tuning import Tuning
from distrec.runtime.artifacts import Artifact, Draft, Recipe, remove_if_ours
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import ARMS, FINAL, LISTS, RULES
from distrec.runtime.store.version import is_version
from distrec.serving.batch.inputs import ScoreInputs
from distrec.serving.batch.parts import parts_of
from distrec.serving.batch.scorer import Scorer, ScoringJob
from distrec.serving.batch.settings import ScoreSettings
from distrec.workflows.catalog import digest_of, read_catalog, with_newer_catalog
from distrec.workflows.experiment import ScoredExperiment, read_experiment
from distrec.workflows.parts import on_workers, workers_for
from distrec.workflows.run import Run
from distrec.workflows.shipped import shipped_list

KIND = "lists"
_COUNTS = ("queries", "rows", "popular", "unknown_items", "unknown_users", "unknown_filter_ids", "new_items")
_FILES = "queries", "allow", "deny", "users", "offers", "experiment"
_IN_INPUTS = [f"score.{name}" for name in _FILES] + ["score.per"]
_MOST_SCORES_HERE, _LEAST_SCORES_A_LIST = 2 * 10**9, 20_000  # about a minute of one core. Features cost the latter.
_REMOVED = "removed by "
_WAYS = ("proved", "approximate", "scanned")  # in which the model's lists were found


def score(run: Run, out: Location, has_catalog: bool = False, earlier_rules: Rules | None = None) -> None:
    """If the run `has_catalog`, the one that the command names is its own. `earlier_rules` hold beside its own."""
    run.share_output(out)
    settings, bundle = run.config.score, bundle_manifest(run.folder / FINAL, run.config.classes)
    log_settings = run.config.log_like(bundle["log_settings"])
    inputs = ScoreInputs.open(settings, log_settings, run.config.vectors.file, run.scratch)
    if published := earlier_rules or published_rules(run.folder):
        whose = "of the earlier lists" if earlier_rules else "that it was published with"
        inputs.notes.append(f"Under the rules {whose}: {'; '.join(published.bars)}.")
        inputs = replace(inputs, rules=inputs.rules.beside(published))
    for note in inputs.notes:
        run.console.say(note)
    check_novelty(settings.novelty, bundle["model"])
    loaded = Bundle.load(bundle)
    if inputs.vectors:
        loaded = with_vectors(loaded, inputs.vectors.read())
    newer = digest_of(run, log_settings) if run.config.catalog.file and not has_catalog else None
    if newer:
        loaded = with_newer_catalog(run, loaded, log_settings)
    side, trained = run.side_inputs(log_settings), loaded.store
    loaded = side.applied_to(loaded, bundle, run.console.say)
    vocabulary = loaded.vocabulary
    rules, per = inputs.rules.for_items_of(loaded), _per(settings, inputs, bundle["has_users"])
    if per == "user":
        _require_bound_users(inputs.rules, loaded)
    kept = lasting(inputs.rules, per, loaded.newer_table)
    eligible = rules.eligible
    eligible.list_length(settings.k)
    if per == "item" and settings.list == "together":
        settings = replace(settings, list=None)
    if per == "user" and settings.kind != "again":  # however they were asked for, these are the same lists
        settings = replace(settings, keep_seen=settings.kind == "next", list=None)
    experiment = ScoredExperiment.open(run, loaded, inputs.rules, log_settings)
    made_from = {"model": bundle.fingerprint, "files": inputs.fingerprint(), "catalog": newer, "per": per}
    made_from |= {**side.digests, "experiment": experiment.fingerprint() if experiment else None}
    recipe = Recipe(KIND, made_from | {"published_rules": published.bars or None}, {"score": settings}, _IN_INPUTS)
    (artifact,) = recipe.artifacts(out, overwrite=run.overwrite)
    if artifact.finished(run.overwrite):
        _keep_rules(run, kept, artifact)
        run.console.say(f"Already scored: {out}", style="bold")
        return
    is_mapped = bundle.folder.is_local and not newer and len(vocabulary) == bundle["items"] and loaded.store is trained
    knows_users = per == "query" and inputs.queries is not None and USER in inputs.queries.schema
    if knows_users and loaded.customers is None:
        run.console.say("The queries' users are not read, since this run has no customers' histories.")
    with artifact.writing(resumable=True) as draft:
        files = run.prepared_for(bundle).user_queries() if per == "user" else _staged(inputs, vocabulary, run, draft)
        if per == "user" and (settings.users or earlier_rules is not None):  # a refresh keeps its users' table
            attributes = loaded.store.segments.attributes if loaded.store.segments else None
            files += write_queries(_newcomers(attributes, loaded.customers), draft, "newcomers-")
        parts = parts_of(files, eligible.list_length(settings.k))
        job = ScoringJob(bundle if is_mapped else loaded, rules, settings, per, parts, draft)
        jobs = list(experiment.jobs(job, files)) if experiment and parts else [(job, loaded)]
        tallies, tunings = zip(*(_scored(run, each, model, per) for each, model in jobs), strict=True)
        tally, tuning = sum(tallies, Counter[str]()), min(tunings, key=lambda each: each.recall)
        for name in set(draft.names()) - {ARMS, *(name for each, _ in jobs for name in each.part_names)}:
            draft.file(name).remove()
        tally.update(unknown_filter_ids=len(eligible.unknown_ids), new_items=len(vocabulary) - bundle["items"])
        counts = {name: tally[name] for name in _COUNTS}
        shares = {way: tally[way] / max(1, tally["queries"] - tally["popular"]) for way in _WAYS}
        index = {"kind": tuning.kind} | asdict(tuning)
        draft.details.update(
            list=shipped_list(settings, per, knows_users),
            model=bundle.fingerprint,
            settings=asdict(settings) | dict.fromkeys(_FILES) | {"per": per},
            experiment=experiment and asdict(experiment.split),
            lasting_rules=kept.bars,
            eligible_items=len(eligible.codes),
            counts=counts,
            index=index,
            rules={
                "items removed": rules.removed,
                "places removed": {
                    name.removeprefix(_REMOVED): tally[name] for name in sorted(tally) if name.startswith(_REMOVED)
                },
                "lists with no rows": {rule.name: tally[f"unbound {rule.name}"] for rule in rules.keyed},
                "reserved places filled": tally["reserved places"],
            },
            retrieval=shares,
        )
    _keep_rules(run, kept, artifact)
    _summarise(run, tally, eligible, out)
    if experiment:
        run.console.say(f"  Each customer's arm, for `distrec lift`, is in {out / draft.file(ARMS).name}.")


def _keep_rules(run: Run, rules: Rules, lists: Artifact) -> None:
    """Beside the run's own lists, for `publish` to take along."""
    if str(lists.folder) != str(run.folder / LISTS) or is_version(run.folder):
        return
    if rules:
        write_rules(rules, run.folder, lists.fingerprint)
    else:
        remove_if_ours(run.folder / RULES)


def _require_bound_users(rules: Rules, bundle: Bundle) -> None:
    """A table that names none of the customers knows them by other ids, and would bind nobody."""
    if (rules.new_in or rules.buyers_only) and not bundle.customers:
        raise InputError(NO_HISTORIES)
    for table in (each for each in (rules.allow, rules.deny) if each and each.key and bundle.customers):
        assert bundle.customers
        users = pl.concat([owners[USER] for owners in table.owners if USER in owners] or [table.rows[KEY].drop_nulls()])
        if (bundle.customers.find(users.unique())[1] == UNKNOWN).all():
            raise InputError(
                f"{table.source} binds no list: its users, such as {users[0]!r}, are none of the log's, such as "
                f"{bundle.customers.any_user()!r}. Write their ids as the log does."
            )


def check_rules(run: Run, rules: Rules) -> None:
    """Against the command's catalog, before the log is read."""
    reads_it = run.config.catalog.file and (rules.reads_catalog or rules.new_slots)
    no_items = Vocabulary(pl.Series(dtype=pl.String), np.zeros(0, dtype=np.int64))
    rules.check(read_catalog(run, run.config.log, no_items).rows if reads_it else None)


def check_before_training(run: Run, inputs: ScoreInputs, prepared: Prepared, out: Location) -> None:
    """Refuse now what `score` would refuse after hours of training."""
    Artifact(out, KIND, "").require_replaceable()
    read_experiment(run.config, run.folder)
    check_novelty(run.config.score.novelty, run.config.model(prepared.unit).name)
    settings, rules, config = run.config.score, inputs.rules, run.config
    rules.check_model(config.model(prepared.unit).name)
    if not (config.vectors.file or config.vectors.run or config.catalog.file):  # or its items are not known yet
        allow = rules.allow.for_all if rules.allow and not rules.allow.key else None
        deny = rules.deny.for_all if rules.deny else None
        Eligible.among(prepared.full_vocabulary(), allow, deny).list_length(settings.k)
    if _per(settings, inputs, bool(prepared.user_queries())) == "user" and (customers := prepared.customers()):
        _newcomers(run.side_inputs(config.log).read_attributes(customers, lambda _: None), customers)


def _per(settings: ScoreSettings, inputs: ScoreInputs, has_users: bool) -> str:
    """What each list is for."""
    if settings.per == "user" and not has_users:
        raise InputError("The log has no users. Use --per item or --queries, or prepare it again with --user-col.")
    is_of_items = settings.list in ITEM_LIST_KINDS
    per = "query" if inputs.queries else settings.per or ("user" if has_users and not is_of_items else "item")
    knows_users = per == "user" or (inputs.queries is not None and USER in inputs.queries.schema)
    if is_of_items and per != "item":
        raise InputError(f"--list {settings.list} is for product pages. Use it with --per item.")
    by_user = [table for table in (inputs.rules.allow, inputs.rules.deny) if table and table.key == USER]
    asking = (
        f"--list {settings.list}"
        if settings.list and not is_of_items
        else "A table of users"
        if by_user or settings.users
        else settings.experiment and "--experiment"
    )
    if asking and not knows_users:
        raise InputError(
            f"{asking} is for known customers, but these lists are per {per}. Remove it, or name the "
            "users: by --user-col in the log, and by a user column in any --queries."
        )
    return per


def _newcomers(attributes: Attributes | None, customers: Customers | None) -> list[pl.DataFrame]:
    """A query for each user who has attributes and no history."""
    if not (attributes and customers):
        return []
    users = attributes.rows[USER].filter(~customers.knows(attributes.rows[USER]))
    ids = users.cast(customers.shard(0).users.dtype, strict=False)
    if len(strays := users.filter(ids.is_null())):
        raise InputError(f"--users has the id {strays[0]!r}, but the log's are numbers. Write it as the log would.")
    return [ids.to_frame(QUERY).with_columns(pl.lit([], pl.List(pl.String)).alias(ITEMS))] * bool(len(ids))


def _staged(inputs: ScoreInputs, vocabulary: Vocabulary, run: Run, draft: Draft) -> list[Location]:
    """Query files in the draft, which is the one place that every node is known to reach."""
    frames = queries_in(inputs.queries, run.scratch) if inputs.queries else single_items(vocabulary.ids)
    return write_queries(frames, draft, "queries-")


def _scored(run: Run, job: ScoringJob, bundle: Bundle, per: str) -> tuple[Counter[str], Tuning]:
    if not job.parts:
        raise InputError("There are no queries to score: no row of the file has a query id.")
    queries, counts, tunings = sum(part.queries for part in job.parts), Counter[str](), list[Tuning]()
    is_large = queries * max(len(bundle.vocabulary), _LEAST_SCORES_A_LIST) > _MOST_SCORES_HERE
    workers = workers_for(run, len(job.parts), is_large, lambda: [bundle] * (job.settings.list != "similar"))
    run.console.say(f"Scoring a list per {per} " + (f"on {workers}" if workers else "in this process"), style="bold")
    job = replace(job, workers=workers.count) if workers else replace(job, bundle=bundle)
    parts = on_workers(run, workers, Scorer, job, len(job.parts))
    for done in run.console.track(parts, queries, "lists", lambda each: each.counts["queries"]):
        if done.tuning not in tunings:
            tunings.append(done.tuning)
            for sentence in (*done.warnings, *_said_of(done.tuning, job.settings, bundle)):
                run.console.say(f"  {sentence}")
        counts += done.counts
    return counts, min(tunings, key=lambda tuning: (tuning.recall, tuning.probes is None))


def _said_of(tuning: Tuning, settings: ScoreSettings, bundle: Bundle) -> Iterator[str]:
    if tuning.probes:
        search = (
            f"Probing {tuning.probes:,} of {tuning.cells:,} IVF lists"
            if tuning.cells != 1
            else "A search with no proof"
        )
        yield (
            f"{search} finds {tuning.recall:.1%} of the exact lists of {tuning.sampled_queries:,} sampled queries. "
            "--index exact finds all."
        )
    elif settings.index == "ann":
        reason = "no approximate search reached score.recall" if bundle.ivf else "the model has no index"
        yield f"The lists are exact, because {reason}."


def _summarise(run: Run, counts: Counter[str], eligible: Eligible, out: Location) -> None:
    run.console.say(f"  Wrote {counts['rows']:,} rows for {counts['queries']:,} queries to {out}.")
    examples = ", ".join(map(repr, eligible.unknown_ids[:3]))
    for name, remark in (
        ("kept_queries", "of these queries had their lists from an earlier try"),
        ("new_items", "new items joined the catalog"),
        ("unknown_items", "items in the queries are unknown to the model, and were skipped"),
        ("unknown_users", "queries have an unknown user, and got anonymous lists"),
        (
            "unbound allow",
            "lists have no rows of their own in the allow table, and got only its items with no key",
        ),
        ("popular", "queries have no known item, and got the popular items"),
        ("unknown_filter_ids", f"ids in the allow and deny lists are unknown to the model, such as {examples}"),
    ):
        if counts[name]:
            run.console.say(f"  {counts[name]:,} {remark}.")
