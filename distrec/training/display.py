"""Training's progress: a bar on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars

from distrec.runtime.console import Console
from distrec.runtime.run_layout import FINAL
from distrec.training.progress import Event, Progress, Report, Status


@contextmanager
def show_progress(console: Console) -> Iterator[Report]:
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
    status = "starting"

    def show(progress: Event) -> None:
        nonlocal status
        if isinstance(progress, str):
            console.say(progress)
            return
        if isinstance(progress, Status):
            bar.update(task, description=f"  {progress.stage}", completed=progress.done, figures="")
            status = "" if console.is_terminal else f"{progress.stage}  {progress.done:.0%}"
            if progress.done == 1:
                console.say_when(progress.stage)
            return
        title = f"{'final epoch' if progress.phase == FINAL else 'epoch'} {progress.epoch}/{progress.epochs}"
        figures = _figures(progress)
        bar.update(task, description=f"  {title}", completed=progress.done, figures=figures)
        status = (
            "still working"
            if progress.done == 1
            else ""
            if console.is_terminal
            else f"{title}  {progress.done:.0%}  {figures}"
        )
        if progress.validation is not None:
            scores = "".join(f"  {name} {value:.4f}" for name, value in list(progress.validation.items())[:1])
            console.say_when(f"{title}  {figures}{scores}")

    with bar, console.working(lambda: status):
        yield show


def _figures(progress: Progress) -> str:
    epoch_seconds = progress.seconds / progress.done
    left = timedelta(seconds=round((progress.epochs - progress.epoch + 1 - progress.done) * epoch_seconds))
    bound = "" if progress.phase == FINAL else "<"  # early stopping may come first
    return f"loss {progress.loss:.3f}  {progress.instances / progress.seconds:,.0f} instances/s  {bound}{left} left"
