"""Training's progress: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars

from distrec._console import Console
from distrec._schema import FINAL
from distrec._training.progress import Progress

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def show_progress(console: Console) -> Iterator[Callable[[Progress], None]]:
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TextColumn("{task.fields[figures]}")
    bar = bars.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("  starting", total=1, figures="")
    last_line = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal last_line
        title = f"  {'final epoch' if progress.phase == FINAL else 'epoch'} {progress.epoch}/{progress.epochs}"
        figures = _figures(progress)
        bar.update(task, description=title, completed=progress.done, figures=figures)
        if progress.validation is not None:
            scores = "".join(f"  {name} {value:.4f}" for name, value in list(progress.validation.items())[:1])
            console.say(f"{title}  {figures}{scores}")
        elif not console.is_terminal and progress.done < 1 and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            console.say(f"{title}  {progress.done:.0%}  {figures}")
        else:
            return
        last_line = time.monotonic()

    with bar:
        yield show


def _figures(progress: Progress) -> str:
    epoch_seconds = progress.seconds / progress.done
    left = timedelta(seconds=round((progress.epochs - progress.epoch + 1 - progress.done) * epoch_seconds))
    bound = "" if progress.phase == FINAL else "<"  # early stopping may come first
    return f"loss {progress.loss:.3f}  {progress.instances / progress.seconds:,.0f} instances/s  {bound}{left} left"
