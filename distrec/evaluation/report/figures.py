"""Which charts an evaluation gets, each with its words for a reader who cannot see it."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

from distrec.evaluation.backtest_measures import CUSTOMERS
from distrec.evaluation.bootstrap import Estimate
from distrec.evaluation.measures import CONTEXT_LENGTH, TARGET_POPULARITY
from distrec.evaluation.report import charts
from distrec.evaluation.verdict import standing_of
from distrec.runtime.run_layout import EVALUATED, FINAL

_MODEL_COLOUR = "#1f5fbf"
_VARIANT_COLOURS = ("#7fb0ee", "#12346b")
_BASELINE_COLOURS = ("#98a2ad", "#e0a030", "#3fa088", "#c473a6", "#8a6a4a", "#d9683a", "#9aa83a", "#454d57")
_STANDING_COLOURS = {"ahead": "#6fb98f", "level": "#c3cad2", "behind": "#e39a86"}
_SLICINGS = {
    CONTEXT_LENGTH: "items in the context",
    TARGET_POPULARITY: "the target's popularity",
    CUSTOMERS: "customers",
}


class Picture(NamedTuple):
    source: str
    alt: str


class Figures:
    def __init__(self, results: dict[str, Any]) -> None:
        self.results = results
        self._model, self._headline, rows = results["model"], results["headline"], results["metrics"]
        baselines = [name for name in results["baselines"] if name in rows]
        variants = [name for name in rows if name not in (self._model, *baselines)]
        # A baseline's colour does not depend on how it did, so it is the same from one report to the next.
        colours = dict(zip(baselines, cycle(_BASELINE_COLOURS))) | dict(zip(variants, cycle(_VARIANT_COLOURS)))
        ranked = sorted(baselines, key=lambda name: -rows[name][self._headline])
        # In the page's order: the model, its variants, and the baselines from the best.
        self.colours = {self._model: _MODEL_COLOUR} | {name: colours[name] for name in (*variants, *ranked)}

    def headline(self) -> Picture:
        found = {name: _estimate(self.results, name, self._headline) for name in self.colours}
        source = charts.bars({name: charts.Bar(each, self.colours[name]) for name, each in found.items()})
        return Picture(source, f"{self._headline}: {_listing((name, each.value) for name, each in found.items())}")

    def difference(self, metrics: list[str]) -> Picture:
        found = {metric: Estimate(**self.results["difference"][metric]) for metric in metrics}
        judged = self.results["standing"] != "unknown"  # else the intervals are too narrow to colour by
        rows = {
            metric: charts.Bar(each, _STANDING_COLOURS[standing_of(each) if judged else "level"])
            for metric, each in found.items()
        }
        values = _listing((metric, each.value) for metric, each in found.items())
        return Picture(charts.bars(rows, signed=True), f"{self._model} minus {self.results['best_baseline']}: {values}")

    def sliced(self, slicing: str) -> Picture:
        slices, label = self.results["slices"][slicing], _SLICINGS[slicing]
        series = [
            charts.Series([_estimate(each, name, self._headline) for each in slices], colour)
            for name, colour in self.colours.items()
        ]
        labels = [each["label"].partition(",")[0] for each in slices]
        values = _listing(zip(labels, (each.value for each in series[0].estimates), strict=True))
        return Picture(charts.groups(labels, series, label), f"{self._headline} by {label}. {self._model}: {values}")

    def value_curve(self) -> Picture:
        points = {f"{each['weight']:g}": (each["recall"], each["value"]) for each in self.results["value_curve"]}
        source = charts.trade_off(points, f"{self.results['value_weight']:g}", self._headline, _MODEL_COLOUR)
        return Picture(source, f"Value by its weight: {_listing((name, each[1]) for name, each in points.items())}")

    def curves(self) -> dict[str, Picture]:
        """The loss, and the validation metric that stopped training where there was one."""
        epochs = {
            phase: [epoch for epoch in self.results["history"] if epoch["phase"] == phase]
            for phase in (EVALUATED, FINAL)
        }
        if not epochs[EVALUATED]:
            return {}
        validated = [key for key in epochs[EVALUATED][0] if "@" in key]
        pictures = {}
        for key in ("loss", *validated[:1]):
            values, continued = ([epoch[key] for epoch in epochs[phase] if key in epoch] for phase in epochs)
            kept = self.results["best_epoch"]
            alt = f"{key} by epoch: {values[0]:.4f} at first, and {values[kept - 1]:.4f} at the kept epoch, {kept}"
            pictures[key] = Picture(charts.curve(values, kept, continued, _MODEL_COLOUR), alt)
        return pictures


def _estimate(table: dict[str, Any], name: str, metric: str) -> Estimate:
    return Estimate(table["metrics"][name][metric], *table["intervals"][name][metric])


def _listing(values: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in values)
