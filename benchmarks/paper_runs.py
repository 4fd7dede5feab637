"""Fitting and scoring the papers' models in this process. Their benchmarks reach distrec's internals only here."""

import pickle
import sys
import time
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

import distrec
from distrec.data.prepared import Prepared
from distrec.evaluation.bootstrap import Bootstrap, Estimate
from distrec.evaluation.evaluator import ANONYMOUS, EvaluationJob, Evaluator, ModelSpec
from distrec.evaluation.measures import CONTEXT_LENGTH, Figure, Outcome
from distrec.evaluation.settings import EvaluateSettings
from distrec.recommend.bundle import bundle_manifest
from distrec.runtime.artifacts import Manifest
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, PREPARED

Settings = dict[str, Any]
RATE = "train.learning_rate"
_JOBS = Path(__file__).parents[1] / "jobs"


def recipe(name: str, *sections: str) -> Settings:
    """These sections of a file in jobs/, by dotted key."""
    tables = tomllib.loads((_JOBS / f"{name}.toml").read_text())
    return {f"{section}.{key}": value for section in sections for key, value in tables[section].items()}


@dataclass(frozen=True)
class Fit:
    folder: Path

    @property
    def manifest(self) -> Manifest:
        return bundle_manifest(Location.parse(self.folder / EVALUATED))

    @property
    def prepared(self) -> Prepared:
        return Prepared.open(Location.parse(self.folder / PREPARED))

    @property
    def rate(self) -> float:
        return self.manifest["train_settings"]["learning_rate"]

    @property
    def validation(self) -> list[float]:
        """The kept epoch's figures, the one that stops training first. Empty if there were too few cases."""
        epoch = self.manifest["history"][self.manifest["best_epoch"] - 1]
        return [value for key, value in epoch.items() if "@" in key]

    def describe_log(self) -> str:
        log = self.prepared.manifest
        slices = [
            f"{name} {each['groups']:,} {log['unit']} ({each['instances']:,} cases)"
            for name, each in log["slices"].items()
            if each["rows"]
        ]
        return f"{log['items']['train']:,} items; {', '.join(slices)}."

    def outcome(self) -> Outcome:
        """The evaluated model's sums over the test cases, which are kept for the next call."""
        manifest = self.manifest
        kept = self.folder / f"outcome-{manifest.fingerprint}.pickle"
        if not kept.exists():
            keep_seen = manifest["train_settings"]["keep_seen"]
            job = EvaluationJob(
                self.prepared, {ANONYMOUS: {"": ModelSpec(manifest)}}, EvaluateSettings(k=10), keep_seen
            )
            blocks, draft = map(Evaluator(job), range(len(job.blocks))), kept.with_suffix(".partial")
            draft.write_bytes(pickle.dumps(job.outcomes(blocks)[ANONYMOUS][""]))
            draft.replace(kept)
        return pickle.loads(kept.read_bytes())


@dataclass(frozen=True)
class Experiment:
    """One log, cut one way, so that all its fits have the same test cases."""

    log: Path | pl.DataFrame
    shared: Settings
    folder: Path

    def fit(self, name: str, settings: Settings, final: bool = False) -> Fit:
        """A finished fit with the same settings is reused."""
        began, out = time.monotonic(), self.folder / name
        distrec.fit(self.log, settings=settings | self.shared, out=out, overwrite=True, final=final)
        print(f"{self.folder.name}/{name}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        return Fit(out)

    def tune(self, name: str, settings: Settings, rates: Sequence[float]) -> Fit:
        """The fit whose learning rate did best on the validation slice."""
        fits = [self.fit(f"{name}-{rate:g}", settings | {RATE: rate}) for rate in rates]
        return max(fits, key=lambda fit: fit.validation)


class Scores:
    """Test figures with 95% intervals over baskets or users. A group of fits stands for the mean of their figures."""

    def __init__(self, fits: Mapping[str, Fit], groups: Mapping[str, Sequence[str]] | None = None) -> None:
        outcomes = {name: fit.outcome() for name, fit in fits.items()}
        for group, names in (groups or {}).items():
            outcomes[group] = replace(outcomes[names[0]], sums=sum(outcomes[name].sums for name in names))
        self._bootstrap = Bootstrap(outcomes)

    def of(self, name: str, metric: str, minus: str | None = None, length: str | None = None) -> Estimate:
        """A figure, or its paired difference from another fit's. `length` names a slice by context length."""
        figure = Figure(metric, CONTEXT_LENGTH, length) if length else Figure(metric)
        return self._bootstrap.estimate(name, figure, minus)
