"""Each arm against the control: Welch's intervals after CUPED, and the size that a test needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads its slow `stats` at the first use

from distrec.data.ragged import Mask
from distrec.evaluation.lift.outcomes import BEFORE, EARLY, LATE, ORDERS, Outcomes
from distrec.evaluation.lift.settings import LiftSettings

FEWEST_BUYERS, _MOST_ROUNDS = 30, 50
_Z = 1.960 + 0.842  # standard errors in a difference whose 95% interval excludes zero four times in five


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    error: float
    chance: float  # of so large a one between equal arms

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray) -> Self:
        gap, error = float(ours.mean() - theirs.mean()), math.hypot(*map(scipy.stats.sem, (ours, theirs)))
        if not error:
            return cls(gap, gap, gap, 0.0, float(not gap))
        test = scipy.stats.ttest_ind(ours, theirs, equal_var=False)
        low, high = map(float, test.confidence_interval(0.95))
        return cls(gap, low, high, error, float(test.pvalue))


class Needs(NamedTuple):
    customers: int  # in all arms, for as many days
    days: int | None  # with the same customers, if any number would do


@dataclass(frozen=True)
class Metric:
    """A value for each customer."""

    observed: np.ndarray
    uncapped: np.ndarray  # less what earlier purchases predict
    adjusted: np.ndarray  # and capped
    lasting: float  # the share of the adjusted variance that more days would not average out

    def against(self, arm: Mask, control: Mask) -> Difference:
        return Difference.of(self.adjusted[arm], self.adjusted[control])

    def needs(self, error: float, wanted: float, days: int) -> Needs | None:
        """To find a difference of `wanted`. Of a day's mean, only the part of the variance that does not last falls."""
        if wanted <= 0 or not error:
            return None
        room = (wanted / (_Z * error)) ** 2
        longer = max(1, math.ceil(days * (1 - self.lasting) / (room - self.lasting))) if room > self.lasting else None
        customers = math.ceil(len(self.observed) / room)
        return Needs(round(customers, 3 - len(str(customers))), longer)

    @property
    def variance_removed(self) -> float:
        return float(1 - self.uncapped.var() / variance) if (variance := self.observed.var()) else 0.0


@dataclass(frozen=True)
class _Cuped:
    """Takes out what earlier purchases predict. The one fit is blind to the arms, so it cannot make a difference up."""

    covariates: np.ndarray

    @classmethod
    def of(cls, earlier: Mapping[str, np.ndarray], customers: int) -> Self:
        columns = [(each - each.mean()) / each.std() for each in earlier.values() if np.ptp(each)]
        return cls(np.column_stack(columns) if columns else np.zeros((customers, 0)))

    def adjusted(self, values: np.ndarray, share: float) -> np.ndarray:
        """One huge customer must not bend the fit for all."""
        usual = _capped(values, share)
        return values - self.covariates @ np.linalg.lstsq(self.covariates, usual - usual.mean())[0]


def metrics_of(outcomes: Outcomes, settings: LiftSettings) -> dict[str, Metric]:
    found, days = {}, outcomes.days
    fit = _Cuped.of(outcomes.of(BEFORE) if settings.cuped else {}, outcomes.sums[ORDERS].shape[1])
    for name, observed in outcomes.of(EARLY, LATE).items():
        # Among few buyers, each has a large share by right.
        share = max(settings.max_variance_share, FEWEST_BUYERS / max(1, int(np.count_nonzero(observed))))
        adjusted, lasting = _capped(uncapped := fit.adjusted(observed, share), share), 1.0
        if name in outcomes.sums and days > 1 and adjusted.var():
            # What a customer's two halves share is their own rate of buying.
            halves = [_capped(fit.adjusted(outcomes.sums[name][half], share), share) for half in (EARLY, LATE)]
            shared = np.cov(halves)[0, 1]
            lasting = float(np.clip(shared * days**2 / (days // 2 * (days - days // 2)) / adjusted.var(), 0, 1))
        found[name] = Metric(observed, uncapped, adjusted, lasting)
    return found


def _capped(values: np.ndarray, share: float) -> np.ndarray:
    """So that none has more than that share of the variance. Otherwise the test is of which arm drew that customer."""
    for _ in range(_MOST_ROUNDS):  # each lowers the variance, and so the cap
        mean, limit = values.mean(), math.sqrt(share * len(values) * values.var())
        if np.abs(values - mean).max() <= 1.01 * limit:
            break
        values = values.clip(mean - limit, mean + limit)
    return values
