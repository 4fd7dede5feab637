"""Work shared among threads in large pieces. There are as many as `torch.get_num_threads()`.

Torch's own threads spin while they wait for each other after every operation. On small tensors they gain little, and
on a busy machine they are many times slower than one.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def set_threads(count: int) -> int:
    """For the calling thread. Returns how many it had."""
    before = torch.get_num_threads()  # first, or the thread would later take whatever number any other has set since
    torch.set_num_threads(count)
    return before


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = set_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def thread_pool(threads: int) -> Iterator[Map]:
    """A `map` over so many threads. Meanwhile torch keeps to one, in each of them and in the caller."""
    with torch_threads(1):
        if threads == 1:
            yield map
            return
        pool = ThreadPoolExecutor(threads, initializer=set_threads, initargs=(1,))
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    if (threads := min(torch.get_num_threads(), len(pieces))) <= 1:
        return [function(piece) for piece in pieces]
    with thread_pool(threads) as map_:
        return list(map_(function, pieces))


def slices(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, max(size, 1))]


def in_background(function: Callable[[], R]) -> Future[R]:
    """In a thread that can be abandoned, unlike an executor's."""
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def in_idle_time(function: Callable[[], R]) -> Future[R]:
    """In the background, on one core, and giving way to other work."""

    def run() -> R:
        if sys.platform == "linux":  # elsewhere a priority is the whole process's
            os.nice(5)  # it cannot be undone, and at 19 a busy machine would starve whoever waits for the result
        with torch_threads(1):
            return function()

    return in_background(run)


def once(function: Callable[[], R]) -> Callable[[], R]:
    """`functools.cache`, but threads that ask at the same time wait for one result."""
    lock, cached = threading.Lock(), cache(function)

    def result() -> R:
        with lock:
            return cached()

    return result
