"""The `serve` command."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from distrec.data.query import ITEM_LIST_KINDS
from distrec.runtime.cluster import Cluster
from distrec.runtime.console import Console
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.events.live import open_events
from distrec.serving.places import Places, ServeSettings
from distrec.serving.server.access import Token
from distrec.serving.server.live import LiveModel, ServingJob
from distrec.serving.server.responder import Json
from distrec.workflows.config import Config
from distrec.workflows.experiment import read_experiment

_REPORT_SECONDS = 1


def serve(source: Location, host: str, port: int, config: Config, console: Console) -> None:
    """Returns when it is interrupted, which is how a server is meant to end."""
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise InputError('Serving needs Ray Serve. Run `pip install ".[serve]"` in the project.')
    token = Token.for_host(host)
    log_file = Path(tempfile.gettempdir(), f"distrec-serve-{os.getpid()}.log")  # a store may be read-only
    with Cluster(config.cluster, log_file) as cluster:
        if not cluster.is_named:
            _require_free(host, port)
        job = replace(_job(source, config, console), token=token)
        vector_bytes = _tried(job, console)
        job = _with_places(job, config.serve, not cluster.is_named or cluster.is_one_machine, console)
        console.say(f"Starting Ray Serve, whose output goes to {log_file}. Ctrl-C stops it.")
        workers = cluster.workers(gpu_bytes=2 * vector_bytes, all_cores=False)  # two models meet during a change
        from distrec.serving.server.on_ray import serving  # Ray is imported only once the cluster has set it up

        with serving(job, workers, host, port, cluster.is_named, console.say) as health, suppress(KeyboardInterrupt):
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            console.say(f"Answering POST http://{address}/recommend on {workers}", style="bold")
            _report_changes(health, console)
    console.say("Stopped.")


def _job(source: Location, config: Config, console: Console) -> ServingJob:
    def job_for(source: Location, settings: ScoreSettings) -> ServingJob:
        kind = None if settings.list in ITEM_LIST_KINDS else settings.list  # a config file may be the nightly job's
        job = ServingJob(source, replace(settings, queries=None, per=None, list=kind), classes=config.classes)
        job = replace(job, log=config.log_like(job.live_bundle()["log_settings"]))
        inputs = job.read_inputs()
        for note in inputs.notes:
            console.say(note)
        return replace(job, rules=inputs.rules)

    job = job_for(source, config.score)
    if not (experiment := read_experiment(config, source)):
        return job
    arms = {name: job_for(arm.source or source, arm.settings) for name, arm in experiment.arms.items()}
    return replace(job, experiment=experiment, arms=arms)


def _tried(job: ServingJob, console: Console) -> int:
    """A model or a file that cannot work is refused before Ray starts. Returns the bytes of the item vectors."""
    model = LiveModel(job, say=console.say)
    if model.published_experiment and not job.experiment:
        console.say(
            f"Warning: only GET /users keeps to the experiment {model.published_experiment!r}. Add --experiment."
        )
    return model.vector_bytes


def _with_places(job: ServingJob, settings: ServeSettings, is_one_machine: bool, console: Console) -> ServingJob:
    """A store that is down, or a disk that is full, does not keep the server from starting."""
    places, notes = Places(job.source), {}
    events = places.events(settings.events)
    if events and events.file and not is_one_machine:
        if settings.events:
            raise InputError("Replicas on several machines cannot share a SQLite file. Give --events redis://HOST.")
        events = None
    if impressions := Location.parse(settings.impressions) if settings.impressions else None:
        impressions.require_room_for_folder()
        notes["impressions"] = impressions.path if impressions.is_local else str(settings.impressions)
    if events:
        store = open_events(events)
        console.say(f"Live events go to {events.file or events.name}.")
        with suppress(InputError):  # /health will say so
            for caveat in filter(None, [store.caveat()]):
                console.say(f"Warning: {caveat}")
        notes |= {"events": events.name} if settings.events else {}
    for kind, uri in notes.items():
        try:
            places.note(kind, uri)
        except OSError as error:
            console.say(f"Warning: `distrec forget` will not find the {kind}, as their place cannot be noted: {error}")
    return replace(job, events=events, impressions=impressions)


def _require_free(host: str, port: int) -> None:
    """Replicas would share a port with another server's, and each would get some of the requests."""
    from distrec.serving.server.listener import bound  # needs the extra

    if not 0 < port < 1 << 16:
        raise InputError(f"--port must be from 1 to 65535, not {port}.")
    try:
        bound(host, port).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port.") from None


def _report_changes(health: Callable[[], Json | None], console: Console) -> None:
    said = None
    while True:
        if (now := health()) != {} and (news := _news(now)) != said:
            console.say(said := news)
        time.sleep(_REPORT_SECONDS)


def _news(health: Json | None) -> str:
    if health is None:
        return "  A replica has died, and is being replaced."
    rules = f", under these rules: {'; '.join(health['rules'])}" * bool(health["rules"])
    return f"  Serving {health['run']} (model {health['model']}){rules}. {health['problem'] or ''}".rstrip()
