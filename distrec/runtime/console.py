"""What the user sees. Text is never read as markup, since it may hold their ids."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self, TypeVar

import rich.console
from rich import box
from rich.table import Table

from distrec.runtime.errors import without_credentials

_WIDTH_OFF_TERMINAL = 10_000  # a log file or a pipe gets whole lines
SILENT_SECONDS = 20.0
T = TypeVar("T")


class Console(rich.console.Console):
    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)
        self._began = time.monotonic()
        self._last_said, self._statuses = 0.0, list[Callable[[], str]]()

    @classmethod
    def for_command(cls) -> Self:
        """Writes to a duplicate of standard output, and so goes on while Ray's output is sent to a file."""
        stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        width = None if stream.isatty() else _WIDTH_OFF_TERMINAL
        return cls(file=stream, width=width)

    @classmethod
    def for_library(cls, verbose: bool) -> Self:
        return cls(quiet=not verbose)

    def on_broken_pipe(self) -> None:
        """A job goes on when its reader has left, as after `| head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def say(self, text: str, style: str | None = None) -> None:
        self._last_said = time.monotonic()
        self.print(without_credentials(text), style=style, soft_wrap=True)

    def say_when(self, text: str) -> None:
        """With the time since the command began."""
        self.say(f"  [{timedelta(seconds=round(time.monotonic() - self._began))}] {text}")

    def warn(self, text: str) -> None:
        """What a caller must hear even when the console is quiet."""
        if self.quiet:
            warnings.warn(text.removeprefix("Warning: "), stacklevel=2)
        self.say(text)

    def track(self, results: Iterable[T], total: int, unit: str, size: Callable[[T], int]) -> Iterator[T]:
        """Passes the results on, and says how far they have come whenever the console has been silent for long."""
        done, first = 0, (0, 0.0)

        def how_far() -> str:
            if done == first[0]:
                return f"{done:,} of {total:,} {unit}" if done else "starting"
            seconds = (time.monotonic() - first[1]) * (total - done) / (done - first[0])  # starting says nothing of it
            return f"{done:,} of {total:,} {unit}, {timedelta(seconds=round(seconds))} left"

        with self.working(how_far):
            for result in results:
                done = min(done + size(result), total)
                first = first if first[0] else (done, time.monotonic())
                yield result

    @contextmanager
    def working(self, status: Callable[[], str]) -> Iterator[None]:
        """Prints any status, with the time so far, whenever nothing has been said for a while. The innermost counts."""
        ended, began = threading.Event(), time.monotonic()

        def watch() -> None:
            while not ended.wait(SILENT_SECONDS / 10):
                is_due = (
                    self._statuses[-1:] == [status] and time.monotonic() - max(self._last_said, began) > SILENT_SECONDS
                )
                if is_due and (text := status()):
                    self.say_when(text)

        self._statuses.append(status)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._statuses.remove(status)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*(f"{value:.4f}" if isinstance(value, float) else str(value) for value in row))
        self.print(table)
