"""The command line, Markdown tables and figures that both papers' benchmarks share."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import split
from benchmarks.paper_runs import Estimate, Fit, Scores, Settings


def parse_arguments(description: str, files: Mapping[str, str], argv: Sequence[str] | None) -> argparse.Namespace:
    """`files` has each log's path within the data folder. In the result, `logs` has the chosen ones' full paths."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help=f"a folder that holds {', '.join(files.values())}")
    parser.add_argument("--out", type=Path, required=True, help="for tables.md, and the runs, which are reused")
    parser.add_argument("--figures", type=Path, help="for the figures, if not --out")
    parser.add_argument("--logs", nargs="+", choices=list(files), default=list(files))
    parser.add_argument("--epochs", type=int, help="for every model, to try the command quickly")
    arguments = parser.parse_args(argv)
    arguments.logs = {name: arguments.data / files[name] for name in arguments.logs}
    for path in arguments.logs.values():
        if not path.exists():
            parser.error(f"{path} is missing. Choose the logs that you have with --logs.")
    arguments.figures = arguments.figures or arguments.out
    return arguments


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    print(f"\n### {title}")
    split.print_table(header, ([cell if isinstance(cell, str) else f"{cell:.4f}" for cell in row] for row in rows))


def with_interval(estimate: Estimate, sign: str = "") -> str:
    return "{:{sign}.4f} ({:{sign}.4f} to {:{sign}.4f})".format(*estimate, sign=sign)


def print_differences(title: str, scores: Scores, metrics: Sequence[str], pairs: Iterable[tuple[str, str]]) -> None:
    def judged(difference: Estimate) -> str:
        standing = "higher" if difference.low > 0 else "lower" if difference.high < 0 else "unclear"
        return f"{with_interval(difference, '+')}: {standing}"

    rows = ([name, other, *(judged(scores.of(name, each, minus=other)) for each in metrics)] for name, other in pairs)
    print_table(title, ["Model", "Against", *metrics], rows)


def run_logs(
    arguments: argparse.Namespace,
    titles: Mapping[str, str],
    fit_log: Callable[[str, Path, Settings], dict[str, Fit]],
    print_tables: Callable[[str, dict[str, Fit], Scores], None],
    groups: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Scores]:
    """By title. Each log's full tables go to tables.md as soon as it is done."""
    shared, scores = {"train.epochs": arguments.epochs} if arguments.epochs else {}, {}
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (arguments.out / "tables.md").open("w", buffering=1) as file, redirect_stdout(file):
        for log, path in arguments.logs.items():
            fits, title = fit_log(log, path, shared), titles[log]
            scores[title] = Scores(fits, groups)
            print_tables(title, fits, scores[title])
    return scores


def print_summary(scores: Mapping[str, Scores], metric: str, names: Sequence[str]) -> None:
    """The manual's table: a row for each log."""
    rows = ([title, *(f"{log.of(name, metric).value:.3f}" for name in names)] for title, log in scores.items())
    split.print_table([metric.capitalize(), *names], rows)


class Panels:
    """A grid of plots with one legend."""

    def __init__(self, rows: int, columns: int) -> None:
        self._figure = Figure(figsize=(3.6 * columns + 1.7, 2.8 * rows), layout="constrained")
        self._axes = self._figure.subplots(rows, columns, squeeze=False)

    def at(self, row: int, column: int, **labels: str) -> Axes:
        axes = self._axes[row, column]
        axes.set(**labels)
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    def save(self, path: Path) -> None:
        lines = {line.get_label(): line for axes in self._axes.flat for line in axes.get_legend_handles_labels()[0]}
        self._figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._figure.savefig(path, dpi=80)
