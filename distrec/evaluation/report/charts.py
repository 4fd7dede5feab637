"""Small charts as SVG data URIs. The same figures give the same bytes."""

import base64
import io
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec

import numpy as np

from distrec.evaluation.bootstrap import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

P = ParamSpec("P")

_INK, _MUTED, _RULE = "#1d2733", "#5b6775", "#e3e7ec"
_WIDTH, _HEIGHT = 4.6, 2.6  # inches: text stays readable at a phone's width, and two fit side by side
_STYLE = {
    "svg.hashsalt": "distrec",  # else the ids are random
    "svg.fonttype": "none",
    "text.parse_math": False,
    # Text is measured in matplotlib's own DejaVu, which is wider than the fonts that a browser takes first.
    "font.sans-serif": ["Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 10.5,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": _RULE,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
}


class Bar(NamedTuple):
    estimate: Estimate
    colour: str


class Series(NamedTuple):
    estimates: Sequence[Estimate]
    colour: str


@cache
def _import_matplotlib() -> None:
    """On import it makes folders in the user's home, and lists every font there. It needs neither."""
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        wanted = {"MPLCONFIGDIR": scratch, "MPL_IGNORE_SYSTEM_FONTS": "1"}
        before = {name: os.environ[name] for name in wanted if name in os.environ}
        os.environ.update(wanted)
        try:
            import matplotlib.figure
            import matplotlib.style  # noqa: F401
        finally:
            for name in wanted:
                del os.environ[name]
            os.environ.update(before)


def _chart(draw: Callable[Concatenate["Axes", P], None]) -> Callable[P, str]:
    """From a function that draws on axes to one that returns the picture."""

    @wraps(draw)
    def picture(*arguments: P.args, **options: P.kwargs) -> str:
        _import_matplotlib()
        from matplotlib import style
        from matplotlib.figure import Figure

        svg = io.BytesIO()
        with style.context(["default", _STYLE]):  # whatever a matplotlibrc says
            figure = Figure((_WIDTH, _HEIGHT))
            figure.subplots_adjust(left=0.15, right=0.98, bottom=0.19, top=0.96)
            draw(figure.add_subplot(), *arguments, **options)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    return picture


@_chart
def bars(axes: "Axes", rows: Mapping[str, Bar], signed: bool = False) -> None:
    """A bar from zero for each row, with its interval as a whisker and its value at the right."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    values, lows, highs = np.array([row.estimate for row in rows.values()]).T
    places = np.arange(len(rows))
    axes.barh(places, values, height=0.58, color=[row.colour for row in rows.values()])
    axes.hlines(places, lows, highs, color=_INK, linewidth=1.2)
    axes.plot([*lows, *highs], [*places, *places], "|", color=_INK, markersize=6)
    axes.axvline(0, color=_MUTED, linewidth=0.8, clip_on=False)
    for place, value in enumerate(values):
        text = f"{value:+.4f}" if signed else f"{value:.4f}"
        axes.text(1.03, place, text, va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(places, list(rows), color=_INK)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    if not signed:
        axes.set_xlim(left=0)
    axes.locator_params("x", nbins=4)
    axes.grid(axis="x")

    figure, height = axes.get_figure(root=True), 0.5 + 0.32 * max(len(rows), 5)
    assert figure is not None
    points = max(text_to_path.get_text_width_height_descent(name, FontProperties(), False)[0] for name in rows)
    figure.set_figheight(height)
    figure.subplots_adjust(left=min(0.5, (points + 8) / 72 / _WIDTH), right=0.84, bottom=0.3 / height, top=0.99)


@_chart
def groups(axes: "Axes", labels: Sequence[str], series: Sequence[Series], label: str) -> None:
    """For each label, every series as a dot on its interval."""
    for place, (estimates, colour) in enumerate(series):
        values, lows, highs = np.array(estimates).T
        places = np.arange(len(labels)) + 0.74 * ((place + 0.5) / len(series) - 0.5)
        axes.vlines(places, lows, highs, color=colour, linewidth=1.3)
        axes.plot(places, values, "o", color=colour, markersize=4.5, clip_on=False)
    for place in range(1, len(labels), 2):
        axes.axvspan(place - 0.5, place + 0.5, color="#f4f6f8", linewidth=0, zorder=0)
    axes.set_xticks(range(len(labels)), labels)
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(0, None), xlabel=label)
    axes.locator_params("y", nbins=5)
    axes.grid(axis="y")


@_chart
def curve(axes: "Axes", values: Sequence[float], kept: int, continued: Sequence[float], colour: str) -> None:
    """A value for each epoch, with a ring at the one that was `kept`, from which the final model `continued`."""
    from matplotlib.ticker import MaxNLocator

    axes.plot(range(1, len(values) + 1), values, "o-", color=colour, markersize=4 if len(values) < 30 else 0)
    axes.plot(range(kept + 1, kept + 1 + len(continued)), continued, "s--", color=_MUTED, markersize=4, linewidth=1)
    axes.plot(kept, values[kept - 1], "o", color=colour, markersize=11, fillstyle="none")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel("epoch")
    axes.margins(0.06, 0.1)
    axes.locator_params("y", nbins=5)
    axes.grid(axis="y")


@_chart
def trade_off(axes: "Axes", points: Mapping[str, tuple[float, float]], chosen: str, label: str, colour: str) -> None:
    """Named points in their order, with a ring at the `chosen` one."""
    axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, markersize=4)
    axes.plot(*points[chosen], "o", color=colour, markersize=11, fillstyle="none")
    for name, point in points.items():
        axes.annotate(name, point, xytext=(7, 6), textcoords="offset points", fontsize=9)
    axes.ticklabel_format(useOffset=False)
    axes.set_xlabel(label)
    axes.margins(0.12, 0.18)
    axes.locator_params(nbins=5)
    axes.grid()
