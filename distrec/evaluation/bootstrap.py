"""Figures with intervals, from resampling whole baskets or users. Every ranker gets the same resamples."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from distrec.evaluation.measures import Figure, Outcome
from distrec.evaluation.metrics import Floats

_RESAMPLES = 2000
_DIGITS = 10  # so that the order in which workers' sums were added cannot show


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Bootstrap:
    def __init__(self, outcomes: dict[str, Outcome]) -> None:
        self._outcomes = outcomes
        first = next(iter(outcomes.values()))
        clusters, self._figures = len(first.sums), first.figures
        draws = np.random.default_rng(0).multinomial(clusters, np.full(clusters, 1 / clusters), _RESAMPLES)
        weights = np.vstack([np.ones(clusters), draws])
        self._totals = dict(zip(first.figures, first.sums[..., 1].sum(0), strict=True))
        self._ratios: dict[str, Floats] = {}  # [1 + resamples, figures]: the cases as they are, then each resample
        for name, outcome in outcomes.items():
            sums = np.tensordot(weights, outcome.sums, 1)
            with np.errstate(invalid="ignore"):  # a resample may miss a small slice altogether
                self._ratios[name] = sums[..., 0] / sums[..., 1]

    def only(self, names: Sequence[str]) -> Self:
        other = copy(self)
        other._outcomes = {name: self._outcomes[name] for name in names}
        return other

    def estimate(self, name: str, figure: Figure, minus: str | None = None, risk: float = 0.05) -> Estimate:
        """A ranker's figure, or its paired difference from another's. `risk` is the share outside the interval."""
        place = self._figures.index(figure)
        values = self._ratios[name][:, place] - (0 if minus is None else self._ratios[minus][:, place])
        values = np.nan_to_num(values) if np.isnan(values[0]) else values  # as where every list is empty
        bounds = np.nanquantile(values[1:], [risk / 2, 1 - risk / 2])
        return Estimate(*np.round([values[0], *bounds], _DIGITS).tolist())

    def summary(self) -> dict[str, Any]:
        """`metrics`, `intervals` and `slices`, as metrics.json has them."""
        sections: dict[tuple[str, str], list[Figure]] = {}
        for figure in self._figures:
            sections.setdefault((figure.slicing, figure.label), []).append(figure)
        summary: dict[str, Any] = self._table(sections.pop(("", ""))) | {"slices": {}}
        for name, outcome in self._outcomes.items():
            summary["metrics"][name] |= {f"coverage@{k}": float(mask.mean()) for k, mask in outcome.listed.items()}
        for (slicing, label), figures in sections.items():
            if count := int(self._totals[figures[0]]):
                rows = summary["slices"].setdefault(slicing, [])
                rows.append({"label": label, "count": count, **self._table(figures)})
        return summary

    def differences(self, name: str, other: str) -> dict[str, dict[str, float]]:
        whole = [figure for figure in self._figures if not figure.slicing]
        return {figure.metric: self.estimate(name, figure, minus=other)._asdict() for figure in whole}

    def _table(self, figures: list[Figure]) -> dict[str, Any]:
        found = {name: {figure.metric: self.estimate(name, figure) for figure in figures} for name in self._outcomes}
        return {
            "metrics": {name: {metric: each.value for metric, each in row.items()} for name, row in found.items()},
            "intervals": {name: {metric: each[1:] for metric, each in row.items()} for name, row in found.items()},
        }
