"""An experiment's figures, what may be concluded from them, and their page."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from distrec.data.ragged import Mask
from distrec.data.schema import ARM
from distrec.evaluation.lift.estimates import FEWEST_BUYERS, Difference, Metric, Needs, metrics_of
from distrec.evaluation.lift.outcomes import BEFORE, BUYERS, Outcomes
from distrec.evaluation.lift.settings import LiftSettings
from distrec.evaluation.lift.split import ALARM

_SHORTEST_DAYS = 7
_USUAL_LIFTS = 0.01, 0.02, 0.05, 0.1, 0.2


@dataclass(frozen=True)
class Readout:
    arms: pl.Series  # of each customer
    outcomes: Outcomes
    control: str
    settings: LiftSettings

    @cached_property
    def members(self) -> dict[str, Mask]:
        """The control comes first."""
        return {arm: (self.arms == arm).to_numpy() for arm in (self.control, *self.arms.unique().sort())}

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return metrics_of(self.outcomes, self.settings)

    @property
    def primary(self) -> str:
        """Revenue, or else orders. Conclusions rest on one metric, so that none is picked afterwards."""
        return list(self.metrics)[-1]

    @cached_property
    def differences(self) -> dict[str, dict[str, Difference]]:
        """By arm and metric."""
        return {
            arm: {name: each.against(members, self.members[self.control]) for name, each in self.metrics.items()}
            for arm, members in self.members.items()
            if arm != self.control
        }

    def mean(self, arm: str, metric: str) -> float:
        return float(self.metrics[metric].observed[self.members[arm]].mean())

    def table(self) -> pl.DataFrame:
        rows = [
            (arm, name, self.mean(arm, name), *(self.differences[arm][name][:3] if arm != self.control else [0.0] * 3))
            for arm in self.members
            for name in self.metrics
        ]
        return pl.DataFrame(rows, [ARM, "metric", "mean", "difference", "low", "high"], orient="row")

    def conclusions(self) -> list[tuple[str, str, str]]:
        """For each arm: its standing, a headline, and the figures behind that."""
        return [self._conclusion(arm, each[self.primary]) for arm, each in self.differences.items()]

    def _conclusion(self, arm: str, gap: Difference) -> tuple[str, str, str]:
        control, what = self.control, self.primary
        buyers = min(int(self.metrics[BUYERS].observed[self.members[each]].sum()) for each in (arm, control))
        if buyers < FEWEST_BUYERS:
            why = f"One of the two has {buyers} buyers, and an interval needs {FEWEST_BUYERS} in each to be trusted."
            return "no-signal", f"It is too early to compare {arm} with {control}.", why
        span = f"{_signed(gap.low)} to {_signed(gap.high)}"
        if (base := self.mean(control, what)) > 0:
            span += f", or {gap.low / base:+.1%} to {gap.high / base:+.1%} of the control's mean"
        figures = f"The difference is {_signed(gap.value)} a customer (95% interval: {span})."
        if gap.low <= 0 <= gap.high:
            caveat = "That does not show them to be equal: any difference in that range fits the data."
            return "level", f"{arm} and {control} cannot be told apart on {what}.", f"{figures} {caveat}"
        is_ahead, customers = gap.value > 0, int(self.members[arm].sum())
        more = "more" if is_ahead else "fewer" if what == "orders" else "less"
        figures += f" Over its {customers:,} customers, that comes to {gap.value * customers:+,.0f}."
        if gap.chance * len(self.differences) > 0.05:  # Bonferroni
            caveat = f"With {len(self.differences)} arms compared, so narrow a margin may be chance."
            return "level", f"{arm} may bring {more} {what} than {control}.", f"{figures} {caveat}"
        return "ahead" if is_ahead else "behind", f"{arm} brought {more} {what} than {control}.", figures

    def needs(self, lift: float) -> Needs | None:
        """For the arm whose interval is widest."""
        error = max(each[self.primary].error for each in self.differences.values())
        return self.metrics[self.primary].needs(error, lift * self.mean(self.control, self.primary), self.outcomes.days)

    def advice(self) -> list[str]:
        if not (needs := self.needs(lift := self.settings.detect)):
            return []
        longer = f", or {_days(needs.days)} with these customers" if needs.days else ""
        hopeless = " More days alone would not do." * (not needs.days and self.outcomes.days > 1)
        return [
            f"To find a lift of {100 * lift:g}% in {self.primary} four times in five takes about {needs.customers:,} "
            f"customers for as long{longer}. This test has {len(self.arms):,}, "
            f"for {_days(self.outcomes.days)}.{hopeless}"
        ]

    @cached_property
    def warnings(self) -> list[str]:
        found, before = [], self.outcomes.of(BEFORE)[self.primary]

        def against_control(values: np.ndarray, arm: str) -> Difference:
            return Difference.of(values[self.members[arm]], values[self.members[self.control]])

        for arm in self.differences:
            if against_control(before, arm).chance < ALARM:
                found.append(
                    f"{arm} and {self.control} differed in {self.primary} before {self.outcomes.since}. Either the "
                    "split was not random, or the experiment began earlier. Conclude nothing until that is explained."
                )
        for name, metric in self.metrics.items():
            if capped := np.count_nonzero(metric.adjusted != metric.uncapped):
                gaps = {arm: against_control(metric.uncapped, arm) for arm in self.differences}
                told = (f"{_signed(g.value)} ({_signed(g.low)} to {_signed(g.high)}) for {a}" for a, g in gaps.items())
                found.append(
                    f"The {name} of {capped} of the customers would swamp the rest, and is capped in the differences "
                    f"(lift.max_variance_share). With no cap, they are {', '.join(told)}."
                )
        if self.outcomes.days < _SHORTEST_DAYS:
            found.append(f"It ran for {_days(self.outcomes.days)}, which leaves out part of the week.")
        return found

    def page(self) -> str:
        loader = PackageLoader("distrec.evaluation", ".")
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        templates.filters |= {"count": "{:,}".format, "signed": _signed, "days": _days}
        lifts = {lift: self.needs(lift) for lift in sorted({*_USUAL_LIFTS, self.settings.detect})}
        return templates.get_template("lift/page.html").render(test=self, outcomes=self.outcomes, lifts=lifts)


def _signed(value: float) -> str:
    return format(value, "+,.2f" if abs(value) >= 10 else "+.3f" if abs(value) >= 0.1 else "+.4f")


def _days(count: int) -> str:
    return f"{count:,} day{'s' * (count != 1)}"
