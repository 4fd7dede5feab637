"""What each command does: which stages, in which order."""

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace

import torch

from distrec.cli import demo
from distrec.cli.explanation import show_list
from distrec.models.registry import BASELINES
from distrec.models.user_model import user_model
from distrec.recommend.rules.settings import RULE_NAMES
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.hardware import usable_cores
from distrec.runtime.location import Location
from distrec.runtime.store import live_run
from distrec.workflows.api import load
from distrec.workflows.audience import audience
from distrec.workflows.compare import compare
from distrec.workflows.config import MODEL_NAME, Config, parse_assignments
from distrec.workflows.doctor.checks import doctor
from distrec.workflows.evaluate import evaluate
from distrec.workflows.export import export_lists, export_vectors
from distrec.workflows.flags import ALL_FLAGS
from distrec.workflows.forgetting.forget import forget
from distrec.workflows.inspect import inspect
from distrec.workflows.launch import trains_on_ray
from distrec.workflows.lift import lift
from distrec.workflows.nightly import nightly
from distrec.workflows.prepare import already_prepared, prepare
from distrec.workflows.publish import publish, publishing
from distrec.workflows.refresh import refresh
from distrec.workflows.run import open_run
from distrec.workflows.score import score
from distrec.workflows.serve import serve
from distrec.workflows.train import train
from distrec.workflows.versions import list_versions, rollback
from distrec.workflows.whole_job import whole_job

_TRACKED = ("demo", "run", "train", "tune", "evaluate")
_RULES = tuple(f"score.{name}" for name in ("allow", "deny", "users", *RULE_NAMES))
_KEYS_READ = {  # how they begin, for the commands that read only some
    "evaluate": ("evaluate.", "mlflow.", "log.", "cluster.", "score.keep_seen", "score.list", "score.novelty", *_RULES),
    "compare": ("evaluate.k", "cluster.", "score.keep_seen", "score.list"),
    "score": ("score.", "log.", "cluster.", "vectors.file", "catalog.file"),
    "refresh": ("job.", "data.", "score.", "log.", "cluster.", "vectors.file", "catalog.file"),
    "publish": ("publish.", "evaluate.", "cluster."),
    "serve": (
        "score.k",
        *_RULES,
        "score.index",
        "score.experiment",
        "serve.",
        "score.offers",
        "score.on",
        "score.novelty",
        "score.keep_seen",
        "score.list",
        "log.",
        "cluster.",
    ),
    "lift": ("lift.", "log.", "data."),
    "audience": ("cluster.",),
    "rollback": ("publish.export",),
    "forget": ("publish.export", "log.user_col", "log.encoding"),
    "doctor": ("cluster.",),
}


def execute(arguments: Namespace) -> None:
    console = Console.for_command()
    match arguments.command:
        case "recommend":
            recommender = load(arguments.run, vectors=arguments.vectors, model=arguments.classes)
            show_list(
                recommender, arguments.items, arguments.user, arguments.list, arguments.k, arguments.explain, console
            )
        case "export-vectors":
            run, file = Location.parse(arguments.run), Location.parse(arguments.out)
            classes = tuple(map(user_model, arguments.classes or ()))
            export_vectors(run, classes, file, console, for_search=arguments.for_search, overwrite=arguments.overwrite)
        case "export-lists":
            options = {name: getattr(arguments, name) for name in ("wide", "spreadsheet", "raw", "overwrite")}
            export_lists(Location.parse(arguments.lists), arguments.out, console, **options)
        case "serve":
            serve(Location.parse(arguments.run), arguments.host, arguments.port, _config(arguments, console), console)
        case "inspect":
            inspect(arguments.logs, _config(arguments, console), arguments.config, console)
        case "doctor":
            out = None if arguments.out is None else Location.parse(arguments.out)
            doctor(_config(arguments, console), out, console)
        case "publish":
            with publishing(arguments.run, _config(arguments, console), console) as (candidate, store):
                publish(candidate, store)
        case "lift":
            out = Location.parse(arguments.out)
            lift(arguments.arms, arguments.logs, out, _config(arguments, console), console, arguments.overwrite)
        case "versions":
            list_versions(Location.parse(arguments.store), console)
        case "rollback":
            exports = _config(arguments, console).publish.exports
            rollback(Location.parse(arguments.store), arguments.version, console, exports)
        case "forget":
            paths = [*map(Location.parse, arguments.paths)]
            forget(paths, arguments.ids, arguments.file, _config(arguments, console), console)
        case "nightly":
            nightly(arguments.date, _config(arguments, console), console)
        case _:
            _run_stages(arguments, _config(arguments, console), console)


def _config(arguments: Namespace, console: Console) -> Config:
    flags = {flag.setting: value for flag in ALL_FLAGS if (value := getattr(arguments, flag.setting, None)) is not None}
    presets = demo.settings() if arguments.command == "demo" else {}
    overrides, others = presets | parse_assignments(arguments.set) | flags, vars(arguments)
    config = Config.read(arguments.config, overrides, others.get("classes") or (), others.get("date"))
    _note_idle_settings(arguments, console)
    torch.set_num_threads(config.cluster.threads or min(torch.get_num_threads(), usable_cores()))
    return demo.with_lists(config) if arguments.command == "demo" else config


def _run_stages(arguments: Namespace, config: Config, console: Console) -> None:
    if "logs" in arguments:
        _complete_from_config(arguments, config)
    folder = arguments.runs[0] if "runs" in arguments else arguments.run if "run" in arguments else arguments.out
    with (
        open_run(folder, config, console, arguments.overwrite) as run,
        run.tracked() if arguments.command in _TRACKED else nullcontext(),
    ):
        match arguments.command:
            case "demo":
                demo.show(run)
            case "run":
                whole_job(run, arguments.logs)
            case "prepare":
                prepare(run, arguments.logs)
                if any(
                    key.startswith(("model.", "train.", "customers.", "vectors.", "catalog.")) for key in config.given
                ):
                    console.say("  Model and training settings are not kept. Give them to `distrec train` as well.")
            case "train":
                run.cluster.check()
                on_ray = config.given.get(MODEL_NAME) not in BASELINES and trains_on_ray(run)
                train(
                    run, prepare(run, arguments.logs, ray_is_next=on_ray) if arguments.logs else already_prepared(run)
                )
            case "tune":
                from distrec.workflows.tuning.tune import tune  # Optuna is slow to import

                tune(run, arguments.logs)
            case "evaluate":
                evaluate(run)
            case "compare":
                compare(run, arguments.runs)
            case "audience":
                place = Location.parse(arguments.out)
                audience(replace(run, folder=live_run(run.folder)), arguments.items, arguments.k, arguments.list, place)
            case "refresh":
                refresh(run, Location.parse(arguments.source), arguments.logs)
            case "score":
                score(replace(run, folder=live_run(run.folder)), Location.parse(arguments.out))


def _complete_from_config(arguments: Namespace, config: Config) -> None:
    arguments.logs = arguments.logs or config.job.log_list
    arguments.out = config.job.out if arguments.out is None else arguments.out
    if not arguments.logs and arguments.command != "train":
        usage = "RUN LOG --out DIR" if "source" in arguments else "LOG --out RUN"
        raise InputError(f"No log is named. Write `distrec {arguments.command} {usage}`, or set job.logs.")
    if arguments.out is None:
        raise InputError("The run has no folder. Add --out RUN, or set job.out.")


def _note_idle_settings(arguments: Namespace, console: Console) -> None:
    """A config file serves every stage, but a --set is meant for this one."""
    read = _KEYS_READ.get(arguments.command)
    keys = parse_assignments(arguments.set)
    if idle := [key for key in keys if (not key.startswith(read) if read else _is_for_tune(key, arguments.command))]:
        console.say(f"`distrec {arguments.command}` does not use {', '.join(idle)}.")


def _is_for_tune(key: str, command: str) -> bool:
    return key.startswith("tune.") and command != "tune"
