"""The routes' limits on waiting, on a real listener whose answers the test holds back."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.serving.server import app
from distrec.serving.server.listener import Listener, bound
from distrec.serving.server.live import LiveModel, ServingJob

BODY = b'{"items": []}'


@pytest.fixture
def model(planted_run):
    return LiveModel(ServingJob(Location.parse(planted_run), ScoreSettings()))


@asynccontextmanager
async def listening(model, may_answer):
    """Gives a function that sends a body, whole or not, and returns the status of its answer."""

    async def answer(body):
        await may_answer.wait()
        return model.answer([body])[0]

    async def status_for(body):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /recommend HTTP/1.1\r\nHost: shop\r\nContent-Length: %d\r\n\r\n" % len(BODY) + body)
        line = await reader.readline()
        writer.close()
        return int(line.split()[1])

    with bound("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    listener = Listener(app.build_app(model, answer), "127.0.0.1", port)
    async with asyncio.timeout(120):
        yield status_for
        await listener.close()


def test_requests_past_the_most_that_may_wait_are_refused_at_once_and_the_others_answered(model, monkeypatch):
    monkeypatch.setattr(app, "MOST_WAITING", 3)

    async def statuses():
        async with listening(model, may_answer := asyncio.Event()) as status_for:
            answers = asyncio.as_completed([status_for(BODY) for _ in range(5)])
            refused = [await next(answers) for _ in range(2)]
            may_answer.set()
            return [*refused, *[await each for each in answers], await status_for(BODY)]

    assert asyncio.run(statuses()) == [503, 503, 200, 200, 200, 200]


def test_a_body_that_stalls_times_out(model, monkeypatch):
    monkeypatch.setattr(app, "TIMEOUT_SECONDS", 0.1)

    async def status():
        async with listening(model, asyncio.Event()) as status_for:
            return await status_for(BODY[:-1])

    assert asyncio.run(status()) == 408
