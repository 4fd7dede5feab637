"""The routes, on FastAPI."""

import asyncio
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from distrec.data.query import ITEM_LIST_KINDS
from distrec.recommend.eligible import MAX_K
from distrec.runtime.errors import InputError
from distrec.serving.events.live import StoreDownError
from distrec.serving.server.access import Token
from distrec.serving.server.body import (
    MAX_BODY_BYTES,
    Answer,
    EventsBody,
    ProductPage,
    PublishedList,
    Question,
    Receipt,
    Refusal,
    RequestBody,
    RerankBody,
    RerankedPage,
)
from distrec.serving.server.live import LiveModel
from distrec.serving.server.responder import Json

MOST_WAITING = 1024  # whole requests in one replica. Any more get 503 at once.
# A request is open from its first byte. Were this a few batches, a few stalled bodies would keep all others out.
MOST_OPEN = 10_000
TIMEOUT_SECONDS = 30
_OPEN = ("/health", "/-/healthz")
_ROUTES = (
    "There are POST /recommend, /rerank and /events, and GET /users/ID, /items/ID, /health, /metrics and /openapi.json."
)


def build_app(
    model: LiveModel, answer: Callable[[Question], Awaitable[Json | InputError]], token: Token | None = None
) -> FastAPI:
    """`answer` gathers requests into batches for the model."""
    refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal}}
    app = FastAPI(
        title="distrec", version="1", docs_url=None, redoc_url=None, redirect_slashes=False, responses=refusals
    )
    metrics, waiting = _Metrics(model), Counter[str]()
    writer = ThreadPoolExecutor(1)  # so that a slow event store takes no thread from the answers
    if token:
        app.add_middleware(partial(_guarded, token=token))
    app.add_middleware(metrics.timing)

    @contextmanager
    def in_queue(name: str) -> Iterator[None]:
        if waiting[name] >= MOST_WAITING:
            raise HTTPException(503, f"{MOST_WAITING:,} requests are waiting. Try again, or add --workers.")
        waiting[name] += 1
        try:
            yield
        finally:
            waiting[name] -= 1

    async def answered(body: Question) -> Json:
        with in_queue("answers"):
            found = await answer(body)
        if isinstance(found, InputError):
            raise HTTPException(400, str(found))
        return found

    @app.post("/recommend", response_model=Answer, openapi_extra=_taking(RequestBody))
    async def recommend(request: Request) -> Response:
        """The list for a cart, a customer, or both."""
        found = await answered(body := RequestBody.parse(await _body_of(request)))
        return JSONResponse(model.shown(found, body.user, recommend=found["items"]))

    @app.post("/rerank", response_model=RerankedPage, openapi_extra=_taking(RerankBody))
    async def rerank(request: Request) -> Response:
        """The caller's own items, best first for a customer, a cart or both."""
        found = await answered(body := RerankBody.parse(await _body_of(request)))
        return JSONResponse(model.shown(found, body.user, rerank=found["items"]))

    @app.post("/events", response_model=Receipt, openapi_extra=_taking(EventsBody))
    async def events(request: Request) -> Response:
        """What customers have just bought. All are stored durably, or none."""
        body = await _body_of(request)
        with in_queue("events"):
            taken = writer.submit(lambda: model.take(EventsBody.parse(body).given))
            try:
                return JSONResponse(await asyncio.wrap_future(taken))
            except StoreDownError as error:
                raise HTTPException(503, f"{error} Send these events again.") from None

    @app.get("/users/{user:path}", response_model=PublishedList)
    async def published_list(request: Request, user: str, store: str | None = None) -> Response:
        """The customer's list as it was published, less what the server's rules and live events keep out."""
        _require_only(request, "store")
        try:
            found = await asyncio.to_thread(model.published, user, store)
        except LookupError as error:
            raise HTTPException(404, str(error)) from None
        return JSONResponse(model.shown(found, user, users=found["items"]))

    @app.get("/items/{item:path}", response_model=ProductPage)
    async def product_page(
        request: Request, item: str, k: Annotated[int | None, Query(ge=1, le=MAX_K)] = None, store: str | None = None
    ) -> Response:
        """An item's complements and substitutes, under the server's rules."""
        _require_only(request, "k", "store")
        kinds = ITEM_LIST_KINDS[: 2 if model.has_vectors else 1]
        found = await asyncio.gather(
            *(answered(RequestBody(items=[item], k=k, list=kind, store=store)) for kind in kinds)
        )
        if found[0]["unknown"]:
            raise HTTPException(404, f"The model does not know the item {item[:60]!r}.")
        lists = {str(kind): each["items"] for kind, each in zip(kinds, found, strict=True)}
        page = {"similar": None, **lists, "run": found[0]["run"], "model": found[0]["model"]}
        return JSONResponse(model.shown(page, None, **lists))

    @app.get("/health")
    @app.get("/-/healthz", include_in_schema=False)  # where probes look on Ray Serve's proxy
    async def health() -> Json:
        return model.health()

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """One replica's, with its name as a label."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    @app.exception_handler(InputError)
    @app.exception_handler(RequestValidationError)
    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):
            return JSONResponse({"error": f"k must be a whole number from 1 to {MAX_K:,}."}, 400)
        if not isinstance(error, HTTPException):
            return JSONResponse({"error": str(error)}, 400)
        usual = {
            "Not Found": f"No such path. {_ROUTES}",
            "Method Not Allowed": f"{request.url.path} takes {(error.headers or {}).get('Allow')}.",
        }
        return JSONResponse({"error": usual.get(error.detail, error.detail)}, error.status_code, error.headers)

    return app


def _guarded(app: ASGIApp, token: Token) -> ASGIApp:
    """In front of the router, so that no route, present or future, is open by oversight."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _OPEN or token.admits(dict(scope["headers"])):
            return await app(scope, receive, send)
        refusal = {"error": "Send the server's token, as the header Authorization: Bearer TOKEN."}
        return await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guard


def _taking(body: type[BaseModel]) -> Json:
    """FastAPI would read a body of any size, and only with JSON's content type, which `curl --data` does not send."""
    schema = body.model_json_schema()
    for name, inner in schema.pop("$defs", {}).items():  # a reference would be looked up in the whole document
        schema = json.loads(json.dumps(schema).replace(f'{{"$ref": "#/$defs/{name}"}}', json.dumps(inner)))
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _require_only(request: Request, *known: str) -> None:
    """A parameter that is passed over may be a rule that its caller counts on."""
    for name in request.query_params:
        if name not in known or len(request.query_params.getlist(name)) > 1:
            takes = f"{' and '.join(known)}, once" if known else "its fields in the body"
            raise InputError(f"Unknown or repeated parameter {name[:40]!r}. This route takes {takes}.")


async def _body_of(request: Request) -> bytes:
    _require_only(request)
    body = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes. Send fewer ids.")
    except (TimeoutError, ClientDisconnect):
        message = f"The body was not whole after {TIMEOUT_SECONDS} seconds."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


class _Metrics:
    def __init__(self, model: LiveModel) -> None:
        self.registry, self._replica = CollectorRegistry(), f"{socket.gethostname()}:{os.getpid()}"
        self._seconds = Histogram(
            "distrec_request_seconds", "To answer", ["replica", "route", "status"], registry=self.registry
        )
        stale = Gauge("distrec_stale", "1 if /health names a problem", ["replica"], registry=self.registry)
        stale.labels(self._replica).set_function(lambda: float(model.problem is not None))

    def timing(self, app: ASGIApp) -> ASGIApp:
        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            began = time.perf_counter()

            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "path_format", "other")
                    self._seconds.labels(self._replica, route, message["status"]).observe(time.perf_counter() - began)
                await send(message)

            await app(scope, receive, noting)

        return timed
