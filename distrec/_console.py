"""What the user sees. Text is never read as markup, since it may hold their ids."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Self

import rich.console
from rich import box
from rich.table import Table

from distrec._errors import without_credentials

_WIDTH_OFF_TERMINAL = 10_000  # a log file or a pipe gets whole lines


class Console(rich.console.Console):
    @classmethod
    def for_command(cls) -> Self:
        """Writes to a duplicate of standard output, and so goes on while Ray's output is sent to a file."""
        stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        width = None if stream.isatty() else _WIDTH_OFF_TERMINAL
        return cls(file=stream, width=width, markup=False, highlight=False, emoji=False)

    @classmethod
    def for_library(cls, verbose: bool) -> Self:
        return cls(quiet=not verbose, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        """A job goes on when its reader has left, as after `| head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def say(self, text: str, style: str | None = None) -> None:
        self.print(without_credentials(text), style=style, soft_wrap=True)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*(f"{value:.4f}" if isinstance(value, float) else str(value) for value in row))
        self.print(table)
