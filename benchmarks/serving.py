"""Latency and requests a second of `distrec serve`, beside calling the same model in this process.

python -m benchmarks.serving RUN

It starts its own server on 127.0.0.1. Each client sends its next request when its last is answered.
"""

import argparse
import asyncio
import os
import time
from collections.abc import Iterator

import aiohttp
import numpy as np
import psutil

import distrec
from benchmarks.timing import use_threads
from tests.serving.server.server import running_server

K, LARGEST_BASKET, WARM_UP = 10, 10, 100
CLIENTS = (1, 8, 64)
MOST_SECONDS = 60  # for each number of clients

Basket = list[str | int]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=os.path.abspath)
    parser.add_argument("--requests", type=int, default=2000, help="for each number of clients")
    arguments = parser.parse_args()
    use_threads(1)
    model = distrec.load(arguments.run)
    baskets = random_baskets(model, arguments.requests)
    print(f"{model}, load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print("| Clients | Median, ms | 99th percentile, ms | QueryBatch a second | Mean batch | CPU ms a request |")
    in_process(model, baskets[:WARM_UP])
    began, cpu_before = time.perf_counter(), time.process_time()
    latencies = in_process(model, baskets)
    print_row("1, in process", latencies, time.perf_counter() - began, 1, time.process_time() - cpu_before)
    with running_server(arguments.run, "-k", K) as (server, port):
        asyncio.run(over_http(server, port, baskets))
    print(f"load average {os.getloadavg()[0]:.1f} at the end")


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


def cpu_seconds(server: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (server, *server.children(recursive=True)))


def print_row(clients: str, latencies: list[float], seconds: float, mean_batch: float, cpu: float) -> None:
    median, slowest = 1000 * np.percentile(latencies, [50, 99])
    rate, cpu_each = len(latencies) / seconds, 1000 * cpu / len(latencies)
    print(f"| {clients} | {median:.1f} | {slowest:.1f} | {rate:.0f} | {mean_batch:.1f} | {cpu_each:.1f} |", flush=True)


if __name__ == "__main__":
    main()
