"""A replica's own HTTP server. Ray Serve's proxy would spend several times a batched search's CPU time on a request."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI

from distrec.serving.server.app import MOST_OPEN

_KEEP_ALIVE_SECONDS = 90  # longer than a gateway's usual 60, or it would reuse a connection as this end closes it
_DRAIN_SECONDS = 15


def bound(host: str, port: int, shared: bool = False) -> socket.socket:
    """Linux deals out connections among the processes that share a port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, reuse_port=shared)


class Listener:
    """Runs in the caller's event loop."""

    def __init__(self, app: FastAPI, host: str, port: int) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            access_log=False,
            log_level="warning",
            limit_concurrency=MOST_OPEN,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._running = asyncio.create_task(self._server.serve([bound(host, port, shared=True)]))

    async def close(self) -> None:
        """Takes no more requests, and finishes those under way."""
        self._server.should_exit = True
        await self._running
