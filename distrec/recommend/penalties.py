"""Re-ranking by what is known of an item alone: novelty, boosts, and lift on product pages."""

from functools import cached_property
from numbers import Real

import numpy as np

from distrec.data.ragged import Floats
from distrec.models.base import VectorModel
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.runtime.errors import InputError

MAX_NOVELTY = 10


def check_novelty(novelty: float, model: str) -> None:
    """The penalty is in the units of a log probability, which a baseline's scores are not."""
    if isinstance(novelty, bool) or not isinstance(novelty, Real) or not 0 <= novelty <= MAX_NOVELTY:
        raise InputError(f"novelty must be a number from 0 to {MAX_NOVELTY}, not {novelty!r}.")
    if novelty and model in BASELINES:
        raise InputError(f"{model} cannot trade accuracy for novelty. Leave novelty at 0, or train the default model.")


class Penalties:
    def __init__(self, bundle: Bundle, novelty: float, boosts: Floats | None) -> None:
        check_novelty(novelty, bundle.name)
        counts, self._has_log_scores = bundle.vocabulary.counts, isinstance(bundle.model, VectorModel)
        self._counts, self.boosted_counts = counts, counts if boosts is None else counts * np.exp(boosts)
        self._asked = None
        if novelty or (boosts is not None and boosts.any()):
            self._asked = (novelty * np.log1p(counts) - (0 if boosts is None else boosts)).astype(np.float32)

    def of(self, lift: float) -> Floats | None:
        """What each item's score loses, if any does."""
        if not (lift and self._has_log_scores):
            return self._asked
        return lift * self._commonness + (0 if self._asked is None else self._asked)

    @cached_property
    def _commonness(self) -> Floats:
        """Only items beyond the median event's are common, so that no rare one wins by chance."""
        usual = np.quantile(self._counts, 0.5, weights=self._counts, method="inverted_cdf")
        return np.log1p(self._counts / usual).astype(np.float32)
