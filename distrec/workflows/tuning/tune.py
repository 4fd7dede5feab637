"""`tune`: a search on the validation slice, for the kind of list that ships, and one comparison on the test slice."""

import json
from dataclasses import replace
from typing import Any

from optuna.distributions import distribution_to_json

from distrec.data.prepared import Prepared
from distrec.data.query import LIST_KINDS
from distrec.data.schema import TEST, VALIDATION
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, ModelSpec
from distrec.evaluation.measures import Figure
from distrec.evaluation.verdict import FEWEST_GROUPS, RELATIONS, describe, standing_of
from distrec.models.base import Space
from distrec.models.learned import LearnedModel
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import bundle_manifest
from distrec.runtime.errors import InputError, TrainingError
from distrec.runtime.run_layout import BEST, TRIALS
from distrec.training.recipes import customers_buy_baskets, wants_customer_ranker
from distrec.workflows.backtesting import TITLES
from distrec.workflows.config import MODEL_NAME
from distrec.workflows.measuring import measure_models
from distrec.workflows.prepare import prepare
from distrec.workflows.run import Run
from distrec.workflows.shipped import intended_list
from distrec.workflows.train import Plan
from distrec.workflows.tuning.records import Records
from distrec.workflows.tuning.search import Search, Trial
from distrec.workflows.tuning.space import OF_CUSTOMER_RANKER, distributions, value_of
from distrec.workflows.tuning.trial import TrialJob

_OF_THE_SEARCH = ("tune.", "cluster.", "job.out")  # and so not for the runs that take its result
_DEFAULTS, _WINNER = "the defaults", "the winner"


def tune(run: Run, log: Any) -> None:
    given, say = run.config, run.console.say
    if (name := given.given.get(MODEL_NAME)) in BASELINES:
        raise InputError(f"{name} needs no search: `distrec train` tunes whichever of its settings are unset.")
    run.cluster.check()
    if given.train.warm_start:
        say("Trials start cold, so train.warm_start is not used here.")
        run = replace(run, config=given.changed({"train.warm_start": None}))
    prepared, config = prepare(run, log, ray_is_next=True), run.config
    (task, declared), plan = _space(run, prepared, _task(run, prepared)), Plan(run, prepared)
    space, metric = distributions(declared, config, prepared.unit), config.evaluate.headline
    searched = {key: json.loads(distribution_to_json(each)) for key, each in space.items()}
    judging = task, metric, config.score.keep_seen, config.score.novelty, config.score.recent_items
    inputs = {**plan.recipe.inputs, "space": searched, "judging": judging}
    records = Records(run.folder, replace(plan.recipe, kind="search", inputs=inputs), task, metric)
    stored = records.read(run.overwrite)
    job = TrialJob(config, replace(plan.job({}), fingerprint=records.fingerprint), list(space), task, run.folder)
    search = Search(space, config.tune, config.train.seed, stored["trials"], stored["seconds"])
    if search.upcoming():
        _search(run, job, search, records)
    else:
        say(f"Already searched: {run.folder / TRIALS}", style="bold")
    if (best := search.best) is None:
        first = search.ended[0]
        raise (InputError if first.state == "failed" else TrainingError)(f"No trial finished. The first: {first.note}")
    test = stored.get("test") if stored.get("best") == best.number else None
    records.write(search, test := test or _on_test_slice(run, job, records, search.ended[0], best))
    keys = [MODEL_NAME, *(key for key in given.given if not key.startswith(_OF_THE_SEARCH))]
    winning = best.settings if best.number else {}
    records.write_best({key: value_of(given, key, prepared.unit) for key in keys} | winning, test["sentence"])
    say(f"  Trial {best.number} is the best of {len(search.ended)}. Use it with --config {run.folder / BEST}.")
    say(f"  {test['sentence']}", style="bold")


def _task(run: Run, prepared: Prepared) -> str:
    """The lists that ship, wherever the validation slice has enough customers to judge them."""
    cases, wanted = (
        EvaluationJob(prepared, {}, run.config.evaluate, False, held_out=VALIDATION),
        intended_list(run, prepared),
    )
    if wanted != ANONYMOUS and cases.set_of(wanted).groups >= FEWEST_GROUPS:
        return wanted
    if (groups := cases.test_set.groups) < FEWEST_GROUPS:
        raise InputError(
            f"The validation slice's {groups} {prepared.unit} are too few to choose by. "
            "Give a longer log, or raise data.validation_share."
        )
    if wanted != ANONYMOUS:
        run.console.say(
            "Too few known customers came back in the validation slice, so anonymous cases judge the trials."
        )
    return ANONYMOUS


def _space(run: Run, prepared: Prepared, task: str) -> tuple[str, Space]:
    """With the task that it bears on. A setting that the user has given is left out, unless the space is theirs."""
    config, (_, kind, settings) = run.config, run.config.model(prepared.unit)
    assert issubclass(kind, LearnedModel)
    has_ranker = task != ANONYMOUS and wants_customer_ranker(prepared, config.train, kind.wants_second_stage(settings))
    by_ranker = task in LIST_KINDS and has_ranker and customers_buy_baskets(prepared)
    if config.tune.space is not None:
        names_ranker = any(key.startswith("customers") for key in config.tune.space)
        if names_ranker and not has_ranker:
            raise InputError("tune.space names settings of the customer ranker, which makes none of this run's lists.")
        return task, config.tune.space
    if by_ranker:
        run.console.say(
            "Customers' lists come from the customer ranker, so its settings are searched. "
            "To search the model's, for carts and product pages, add --per item."
        )
    own = OF_CUSTOMER_RANKER if by_ranker else kind.space
    if not (free := {key: each for key, each in own.items() if key not in config.given}):
        raise InputError(
            f"All that would be searched is set already: {', '.join(own)}. Unset some, or give a tune.space."
        )
    return task, free


def _search(run: Run, job: TrialJob, search: Search, records: Records) -> None:
    budget, say = run.config.tune, run.console.say
    job.model.prepared.manifest.verify()  # once here, rather than in every trial
    workers = run.cluster.workers(budget.most_trials - len(search.trials), all_cores=False)
    at_once = workers.count * (int(1 / budget.gpu_share) if workers.use_gpu else 1)
    from distrec.workflows.tuning.on_ray import run_trials  # Ray is imported only once the cluster has set it up

    def ended(trial: Trial) -> None:
        records.write(search)
        figure = trial.state if trial.value is None else f"{records.metric} {trial.value:.4f}"
        settings = ", ".join(f"{key} = {value}" for key, value in trial.settings.items()) if trial.number else _DEFAULTS
        say(f"  trial {trial.number}: {figure} in {trial.seconds:,.0f} s, with {settings}. {trial.note or ''}".rstrip())

    say(f"Tuning {job.model.name} for {TITLES.get(job.task, 'anonymous queries')} on {workers}", style="bold")
    if search.trials:
        say(f"  Going on after {len(search.trials)} trials.")
    search.on_end = ended
    with run.console.working(lambda: f"{len(search.ended)} trials have ended"):
        run_trials(job, search, workers, at_once, budget.gpu_share, run.scratch)


def _on_test_slice(run: Run, job: TrialJob, records: Records, defaults: Trial, best: Trial) -> dict[str, Any]:
    if best is defaults:
        return {"standing": "level", "sentence": "No trial beat the defaults on the validation slice, so they stand."}
    if defaults.state != "finished":
        return {
            "standing": "unknown",
            "sentence": f"The defaults {defaults.state}, so the winner has no rival to meet.",
        }
    stored = {_DEFAULTS: records.model_of(defaults), _WINNER: records.model_of(best)}
    models = {
        name: ModelSpec(bundle_manifest(at, run.config.classes), novelty=run.config.score.novelty)
        for name, at in stored.items()
    }
    evaluation, figure = job.evaluation(TEST, models), Figure(records.metric)
    if (groups := evaluation.set_of(job.task).groups) < FEWEST_GROUPS:
        return {
            "standing": "unknown",
            "sentence": f"The test slice has only {groups} groups, so the winner is not checked.",
        }
    bootstrap = measure_models(run, evaluation)[job.task]
    ours, theirs = (bootstrap.estimate(name, figure).value for name in (_WINNER, _DEFAULTS))
    difference = bootstrap.estimate(_WINNER, figure, minus=_DEFAULTS)
    sentence = (
        f"On the test slice, the winner {RELATIONS[standing_of(difference)]} the defaults: "
        f"{records.metric} {ours:.4f} against {theirs:.4f} ({describe(difference)})."
    )
    figures = {"winner": ours, "defaults": theirs, "difference": difference._asdict()}
    return {"standing": standing_of(difference), "sentence": sentence} | figures
