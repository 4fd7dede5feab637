"""The routes, on FastAPI."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from distrec.data.query import ITEM_LIST_KINDS
from distrec.recommend.eligible import MAX_K
from distrec.runtime.errors import InputError
from distrec.serving.server.access import Token
from distrec.serving.server.body import MAX_BODY_BYTES, Answer, ProductPage, PublishedList, Refusal, RequestBody
from distrec.serving.server.live import LiveModel
from distrec.serving.server.responder import Json

MOST_WAITING = 1024  # whole requests in one replica. Any more get 503 at once.
# A request is open from its first byte. Were this a few batches, a few stalled bodies would keep all others out.
MOST_OPEN = 10_000
TIMEOUT_SECONDS = 30
_OPEN = ("/health", "/-/healthz")
_ROUTES = "There are POST /recommend, and GET /users/ID, /items/ID, /health, /metrics and /openapi.json."


def build_app(
    model: LiveModel, answer: Callable[[RequestBody], Awaitable[Json | InputError]], token: Token | None = None
) -> FastAPI:
    """`answer` gathers requests into batches for the model."""
    refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal}}
    app = FastAPI(
        title="distrec", version="1", docs_url=None, redoc_url=None, redirect_slashes=False, responses=refusals
    )
    metrics, waiting = _Metrics(model), 0
    if token:
        app.add_middleware(partial(_guarded, token=token))
    app.add_middleware(metrics.timing)

    async def answered(body: RequestBody) -> Json:
        nonlocal waiting
        if waiting >= MOST_WAITING:
            raise HTTPException(503, f"{MOST_WAITING:,} requests are waiting. Try again, or add --workers.")
        waiting += 1
        try:
            found = await answer(body)
        finally:
            waiting -= 1
        if isinstance(found, InputError):
            raise HTTPException(400, str(found))
        return found

    # FastAPI would read a body of any size, and only with JSON's content type, which `curl --data` does not send.
    schema = {"required": True, "content": {"application/json": {"schema": RequestBody.model_json_schema()}}}

    @app.post("/recommend", response_model=Answer, openapi_extra={"requestBody": schema})
    async def recommend(request: Request) -> Response:
        """The list for a cart, a customer, or both."""
        _require_only(request)
        return JSONResponse(await answered(RequestBody.parse(await _body_of(request))))

    @app.get("/users/{user:path}", response_model=PublishedList)
    async def published_list(request: Request, user: str, store: str | None = None) -> Response:
        """The customer's list as it was published, less what the server's rules keep out."""
        _require_only(request, "store")
        try:
            return JSONResponse(await asyncio.to_thread(model.published, user, store))
        except LookupError as error:
            raise HTTPException(404, str(error)) from None

    @app.get("/items/{item:path}", response_model=ProductPage)
    async def product_page(
        request: Request, item: str, k: Annotated[int | None, Query(ge=1, le=MAX_K)] = None, store: str | None = None
    ) -> Response:
        """An item's complements and substitutes, under the server's rules."""
        _require_only(request, "k", "store")
        kinds = ITEM_LIST_KINDS[: 2 if model.vector_bytes else 1]
        found = await asyncio.gather(
            *(answered(RequestBody(items=[item], k=k, list=kind, store=store)) for kind in kinds)
        )
        if found[0]["unknown"]:
            raise HTTPException(404, f"The model does not know the item {item[:60]!r}.")
        lists = dict.fromkeys(ITEM_LIST_KINDS) | {kind: each["items"] for kind, each in zip(kinds, found, strict=True)}
        return JSONResponse({**lists, "run": found[0]["run"], "model": found[0]["model"]})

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


def _require_only(request: Request, *known: str) -> None:
    """A parameter that is passed over may be a rule that its caller counts on."""
    for name in request.query_params:
        if name not in known or len(request.query_params.getlist(name)) > 1:
            takes = f"{' and '.join(known)}, once" if known else "its fields in the body"
            raise InputError(f"Unknown or repeated parameter {name[:40]!r}. This route takes {takes}.")


async def _body_of(request: Request) -> bytes:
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
        stale = Gauge(
            "distrec_stale", "1 if a new model or rule file cannot be loaded", ["replica"], registry=self.registry
        )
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
