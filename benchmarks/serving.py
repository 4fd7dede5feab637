"""Latency and requests a second of `distrec serve`, beside calling the same model in this process.

python -m benchmarks.serving RUN

It starts its own servers on 127.0.0.1. Each client sends its next request when its last is answered. For a run with
customers, a server with no events and no impressions then takes turns with one that has both.
"""

import argparse
import asyncio
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil
import requests

import distrec
from benchmarks.timing import median_seconds, use_threads
from tests.servers import redis_server
from tests.serving.server.server import running_server

K, LARGEST_BASKET, WARM_UP = 10, 10, 100
CLIENTS = (1, 8, 64)
MOST_SECONDS = 60  # for each number of clients
EVENTS_A_BATCH, EVENT_BATCHES = 100, 300

Basket = list[str | int]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=os.path.abspath)
    parser.add_argument("--requests", type=int, default=1000, help="for each number of clients")
    parser.add_argument("--redis", action="store_true", help="keep events in a Redis that syncs each write")
    arguments = parser.parse_args()
    use_threads(1)
    model = distrec.load(arguments.run)
    baskets = random_baskets(model, arguments.requests)
    print("| Clients | Median, ms | 99th percentile, ms | Requests a second | Mean batch | CPU ms a request |")
    print("|---" * 6 + "|")
    in_process(model, baskets[:WARM_UP])
    began, cpu_before = time.perf_counter(), time.process_time()
    latencies = in_process(model, baskets)
    print_row("1, in process", latencies, time.perf_counter() - began, 1, time.process_time() - cpu_before)
    with ExitStack() as stack:
        server, port = stack.enter_context(running_server(arguments.run, "-k", K, "--events", "none"))
        asyncio.run(over_http(server, port, baskets))
        if customers := model._bundle.customers:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=Path(arguments.run).parent))
            redis = redis_server(folder, "--appendonly", "yes", "--appendfsync", "always")
            events = stack.enter_context(redis) if arguments.redis else f"{folder}/events.sqlite"
            options = "-k", K, "--events", events, "--impressions", f"{folder}/shown"
            _, live_port = stack.enter_context(running_server(arguments.run, *options))
            live_loop(port, live_port, customers.shard(0).users.to_list(), baskets)


def random_baskets(model: distrec.Recommender, count: int) -> list[Basket]:
    """Items are drawn as often as they sell."""
    rng, vocabulary = np.random.default_rng(0), model._bundle.vocabulary
    sizes = rng.integers(1, LARGEST_BASKET + 1, count)
    codes = rng.choice(len(vocabulary), sizes.sum(), p=vocabulary.counts / vocabulary.counts.sum())
    return [vocabulary.decode(basket).to_list() for basket in np.split(codes, sizes.cumsum()[:-1])]


def in_process(model: distrec.Recommender, baskets: list[Basket]) -> list[float]:
    latencies = []
    for basket in baskets:
        began = time.perf_counter()
        model.recommend([basket], K)
        latencies.append(time.perf_counter() - began)
    return latencies


async def over_http(server: psutil.Process, port: int, baskets: list[Basket]) -> None:
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as session:

        async def client(shared: Iterator[Basket], deadline: float) -> list[float]:
            latencies = []
            for basket in shared:
                if (began := time.perf_counter()) > deadline:
                    break
                async with session.post("/recommend", json={"items": basket}) as response:
                    assert len((await response.json())["items"]) == K
                latencies.append(time.perf_counter() - began)
            return latencies

        async def batches() -> int:
            async with session.get("/health") as response:
                return (await response.json())["batches"]

        await client(iter(baskets[:WARM_UP]), time.perf_counter() + MOST_SECONDS)
        for clients in CLIENTS:
            batches_before, cpu_before = await batches(), cpu_seconds(server)
            shared, began = iter(baskets), time.perf_counter()
            each = await asyncio.gather(*(client(shared, began + MOST_SECONDS) for _ in range(clients)))
            seconds, latencies = time.perf_counter() - began, [latency for own in each for latency in own]
            mean_batch = len(latencies) / (await batches() - batches_before)
            print_row(str(clients), latencies, seconds, mean_batch, cpu_seconds(server) - cpu_before)


def live_loop(plain: int, live: int, users: list[str | int], baskets: list[Basket]) -> None:
    """Of the servers on those ports. Every other customer has just bought a basket."""
    session, quiet, buyers = requests.Session(), users[::2], users[1::2]

    def post(port: int, path: str, bodies: Iterator[dict[str, Any]]) -> None:
        session.post(f"http://127.0.0.1:{port}{path}", json=next(bodies)).raise_for_status()

    def batches_of(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        return ({"events": events[first : first + EVENTS_A_BATCH]} for first in range(0, len(events), EVENTS_A_BATCH))

    bought = [{"user": user, "item": item} for user, basket in zip(buyers, baskets, strict=False) for item in basket]
    for batch in batches_of(bought):
        post(live, "/events", iter([batch]))
    print("\n| Median answer to | With neither, ms | With events and impressions, ms | Ratio |\n|---|---|---|---|")
    for name, bodies in {
        "A visitor's cart": [{"items": basket} for basket in baskets],
        "A customer": [{"user": user} for user in quiet[: len(baskets)]],
        "A customer who has just bought": [{"user": user} for user in buyers[: len(baskets)]],
    }.items():
        rivals = {str(port): partial(post, port, "/recommend", iter(bodies)) for port in (plain, live)}
        without, having = median_seconds({**rivals}, len(bodies) - 1).values()
        print(f"| {name} | {1000 * without:.1f} | {1000 * having:.1f} | {having / without:.2f} |", flush=True)

    picks = np.random.default_rng(0).integers(0, (len(users), len(bought)), (EVENT_BATCHES * EVENTS_A_BATCH, 2))
    distinct = [{"user": users[u], "item": bought[i]["item"], "basket": n} for n, (u, i) in enumerate(picks.tolist())]
    batches, began = batches_of(distinct), time.perf_counter()
    for _ in range(EVENT_BATCHES):
        post(live, "/events", batches)
    rate = len(distinct) / (time.perf_counter() - began)
    print(f"\nIt takes {rate:,.0f} events a second, from one client in batches of {EVENTS_A_BATCH}.")


def cpu_seconds(server: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (server, *server.children(recursive=True)))


def print_row(clients: str, latencies: list[float], seconds: float, mean_batch: float, cpu: float) -> None:
    median, slowest = 1000 * np.percentile(latencies, [50, 99])
    rate, cpu_each = len(latencies) / seconds, 1000 * cpu / len(latencies)
    print(f"| {clients} | {median:.1f} | {slowest:.1f} | {rate:.0f} | {mean_batch:.1f} | {cpu_each:.1f} |", flush=True)


if __name__ == "__main__":
    main()
