"""Re-ranking by what is known of an item alone: novelty, boosts, value, and lift on product pages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrec.data.ragged import Floats, Ints
from distrec.models.base import VectorModel
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.configurations import SIMILARITY, Configuration
from distrec.recommend.rules.settings import check_number
from distrec.runtime.errors import InputError

MAX_NOVELTY = 10
_WORTHLESS = 30  # below the least log value: further than any two log chances lie apart


@dataclass(frozen=True)
class Preferences:
    """What the rules ask of a list's order. Arrays have an entry for each item, which is added to its score."""

    boosts: Floats | None = None
    log_values: Floats | None = None
    variety: float | None = None  # in place of the configuration's own


def log_values(values: Floats, weight: float) -> Floats:
    """Items with no value come after all that have some, and those that lose money come last."""
    logs = weight * np.log(np.where(values > 0, values, values.max()))
    return np.where(values > 0, logs, logs.min() - _WORTHLESS * (1 + (values < 0))).astype(np.float32)


def check_novelty(novelty: float, model: str) -> None:
    """The penalty is in the units of a log probability, which a baseline's scores are not."""
    check_number("novelty", novelty, 0, MAX_NOVELTY)
    if novelty and model in BASELINES:
        raise InputError(f"{model} cannot trade accuracy for novelty. Leave novelty at 0, or train the default model.")


class Penalties:
    def __init__(self, bundle: Bundle, novelty: float, preferences: Preferences) -> None:
        check_novelty(novelty, bundle.name)
        self._counts, self._has_log_scores = bundle.vocabulary.counts, isinstance(bundle.model, VectorModel)
        boosts, self._log_values = preferences.boosts, preferences.log_values
        self._asked = [(float(novelty), np.log1p(self._counts).astype(np.float32))] if novelty else []
        self._asked += [(-1, boosts)] if boosts is not None and boosts.any() else []
        gains = [each.astype(np.float64) for each in (boosts, self._log_values) if each is not None]
        self.boosted_counts = self._counts * np.exp(np.sum(gains, 0)) if gains else self._counts

    def apply_to(self, configuration: Configuration) -> bool:
        return bool(self._tables(configuration))

    def of(self, configuration: Configuration, items: Ints) -> Floats:
        """What their scores lose."""
        return np.sum([weight * table[items] for weight, table in self._tables(configuration)], 0)

    def _tables(self, configuration: Configuration) -> list[tuple[float, Floats]]:
        tables = list(self._asked)
        if configuration.lift and self._has_log_scores:
            tables.append((configuration.lift, self._commonness))
        if self._log_values is not None and configuration.prior != SIMILARITY:  # which is no chance
            tables.append((-1, self._log_values))
        return tables

    @cached_property
    def _commonness(self) -> Floats:
        """Only items beyond the median event's are common, so that no rare one wins by chance."""
        usual = np.quantile(self._counts, 0.5, weights=self._counts, method="inverted_cdf")
        return np.log1p(self._counts / usual).astype(np.float32)
