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
from distrec.serving.server.access import Token
from distrec.serving.server.live import LiveModel, ServingJob
from distrec.serving.server.responder import Json
from distrec.workflows.config import Config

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
        vector_bytes = LiveModel(job).vector_bytes  # a model or a filter that cannot work is refused before Ray starts
        console.say(f"Starting Ray Serve, whose output goes to {log_file}. Ctrl-C stops it.")
        workers = cluster.workers(gpu_bytes=2 * vector_bytes, all_cores=False)  # two models meet during a change
        from distrec.serving.server.on_ray import serving  # Ray is imported only once the cluster has set it up

        with serving(job, workers, host, port, cluster.is_named, console.say) as health, suppress(KeyboardInterrupt):
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            console.say(f"Answering POST http://{address}/recommend on {workers}", style="bold")
            _report_changes(health, console)
    console.say("Stopped.")


def _job(source: Location, config: Config, console: Console) -> ServingJob:
    # A config file may be the nightly job's.
    kind = config.score.list
    settings = replace(config.score, queries=None, per=None, list=None if kind in ITEM_LIST_KINDS else kind)
    job = ServingJob(source, settings, classes=config.classes)
    job = replace(job, log=config.log_like(job.live_bundle()["log_settings"]))
    inputs = job.read_inputs()
    for note in inputs.notes:
        console.say(note)
    return replace(job, rules=inputs.rules)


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
    problem = f" It stays as it is, because what is new cannot be loaded: {health['problem']}"
    return f"  Serving {health['run']} (model {health['model']}){rules}.{problem * bool(health['problem'])}"
