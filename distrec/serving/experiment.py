"""An experiment: which customers are in which arm, and what makes each arm's lists."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from distrec.data.prepared import Prepared
from distrec.data.query import customers_kind
from distrec.models.registry import BASELINES
from distrec.recommend.bundle import Bundle
from distrec.recommend.lists import NO_HISTORIES
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.serving.batch.settings import ScoreSettings
from distrec.training.counting import counted_as_of, tuned_settings


@dataclass(frozen=True)
class Split:
    """All that a run's lists record of their experiment."""

    name: str
    shares: dict[str, float]  # which add up to 1
    without_lists: list[str]
    digest: str  # of the whole experiment

    def arms_of(self, users: Iterable[str | None]) -> list[str | None]:
        """Of ids as the log spells them. Unlike a CRC, SHA-256 makes two experiments' splits independent."""
        arms = sorted(self.shares)
        ends = [*accumulate(self.shares[arm] * 2**64 for arm in arms[:-1])]

        def arm_of(user: str) -> str:
            digest = hashlib.sha256(f"{self.name}:{user}".encode()).digest()
            return arms[bisect_right(ends, int.from_bytes(digest[:8]))]

        return [None if user is None else arm_of(user) for user in users]


@dataclass(frozen=True)
class Arm:
    settings: ScoreSettings
    source: Location | None = None  # another version, run or store
    baseline: str | None = None

    def model_from(self, bundle: Bundle) -> Bundle:
        """A baseline is tuned as the report's is, and counted on the bundle's whole log."""
        if not self.baseline:
            return bundle
        if bundle.customers is None:
            raise InputError(NO_HISTORIES)
        log, kind = Prepared(bundle.customers.prepared), customers_kind(self.settings.kind) or "new"
        settings = tuned_settings(self.baseline, BASELINES[self.baseline].Settings(), log, [kind])[kind]
        counted = counted_as_of(self.baseline, settings, log, log.full_vocabulary(), bundle.customers.timeline.end)
        return replace(counted, customers=bundle.customers, catalog=bundle.catalog, newer_table=bundle.newer_table)


@dataclass(frozen=True)
class Experiment:
    split: Split
    arms: Mapping[str, Arm]  # those whose lists differ from the usual ones
