"""The HTTP endpoint, as a Ray Serve deployment."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayError

from distrec.runtime.cluster import Workers
from distrec.runtime.errors import ClusterError, InputError
from distrec.runtime.threads import in_background
from distrec.serving.impressions import WRITE_SECONDS, Impressions
from distrec.serving.server.app import MOST_OPEN, MOST_WAITING, TIMEOUT_SECONDS, build_app
from distrec.serving.server.body import Question
from distrec.serving.server.listener import Listener
from distrec.serving.server.live import LiveModel, ServingJob
from distrec.serving.server.responder import Json

_BATCH = 64
_STOP_SECONDS = 25  # for the requests under way, and then the last impressions
_REFRESH_SECONDS, _RETRY_SECONDS = 2, 20


class Endpoint:
    """Loading and searching run in threads, so that the event loop gathers the next batch meanwhile."""

    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self, job: ServingJob, workers: Workers, own_address: tuple[str, int] | None
    ) -> None:
        self._listener = None
        gpus, self._warning = workers.usable_gpus()
        self._model = LiveModel(job, gpus)
        self._watcher = asyncio.create_task(self._watch())
        self._writer = self._model.impressions and asyncio.create_task(_keep_writing(self._model.impressions))
        self._app = build_app(self._model, self._answer, job.token)
        if own_address:
            self._listener = Listener(self._app, *own_address)

    async def __del__(self) -> None:  # Serve awaits it when the replica stops
        if self._listener:
            await self._listener.close()
        if self._model.impressions:
            self._model.impressions.write()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def warning(self) -> str | None:
        return self._warning

    async def health(self) -> Json:
        return self._model.health()

    # A lone request does not wait for company. A batch is what arrived while the last one was searched.
    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0)
    async def _answer(self, bodies: list[Question]) -> list[Json | InputError]:
        return await asyncio.to_thread(self._model.answer, bodies)

    async def _watch(self) -> None:
        for seconds in count(step=_REFRESH_SECONDS):
            await asyncio.sleep(_REFRESH_SECONDS)
            await asyncio.to_thread(self._model.refresh, seconds % _RETRY_SECONDS == 0)


async def _keep_writing(impressions: Impressions) -> None:
    while True:
        await asyncio.sleep(WRITE_SECONDS)
        await asyncio.to_thread(impressions.write)


@contextmanager
def serving(
    job: ServingJob, workers: Workers, host: str, port: int, by_proxy: bool, say: Callable[[str], None]
) -> Iterator[Callable[[], Json | None]]:
    """Answers requests until the block ends, and finishes those under way. The value asks a replica how it is,
    and gives None while any is being replaced, or nothing if no answer comes.

    Replicas listen themselves, unless Serve's proxies are to pass requests on to them from other nodes.
    """
    if serve.status().proxies:  # Serve would keep its present host and port, and ours would be ignored
        raise InputError("This cluster runs Ray Serve already. End that with `serve shutdown`, or use another cluster.")
    endpoint = serve.deployment(
        serve.ingress()(Endpoint),
        num_replicas=workers.count,
        ray_actor_options={"num_cpus": workers.threads, "num_gpus": workers.gpus},
        max_ongoing_requests=MOST_OPEN,
        max_queued_requests=MOST_WAITING,
        health_check_period_s=_REFRESH_SECONDS,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=_STOP_SECONDS,
    )
    try:
        try:
            serve.start(
                proxy_location="EveryNode" if by_proxy else "Disabled",
                http_options={"host": host, "port": port, "request_timeout_s": TIMEOUT_SECONDS},
                logging_config={"enable_access_log": False},
            )
            handle = serve.run(endpoint.bind(job, workers, None if by_proxy else (host, port)), name="distrec")
        except RuntimeError as error:
            raise ClusterError(f"Ray Serve did not start: {str(error).strip().splitlines()[-1]}") from error
        if warning := _ask(handle, "warning"):
            say(warning)
        yield lambda: _health(handle, workers.count)
    finally:
        serve.shutdown()


def _health(handle: Any, replicas: int) -> Json | None:
    (deployment,) = serve.status().applications["distrec"].deployments.values()
    if deployment.replica_states.get("RUNNING", 0) < replicas:
        return None
    with suppress(RayError, TimeoutError):  # it has died, and Serve has yet to notice
        return _ask(handle, "health", _REFRESH_SECONDS)
    return {}


def _ask(handle: Any, method: str, seconds: float | None = None) -> Any:
    """Routers are set to run in their caller's event loop, so the driver needs one."""

    async def answer() -> Any:
        async with asyncio.timeout(seconds):
            return await getattr(handle, method).remote()

    return asyncio.run_coroutine_threadsafe(answer(), _drivers_loop()).result()


@cache
def _drivers_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    in_background(loop.run_forever)
    return loop
