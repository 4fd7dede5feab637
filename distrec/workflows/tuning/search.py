"""Which settings to try next, and which trials to stop: Optuna's TPE and its median rule.

Both are asked afresh from the trials' records, so those are all that a resumed search needs.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from distrec.workflows.tuning.settings import TuneSettings

State = Literal["running", "finished", "stopped", "diverged", "failed"]
_RANDOM_TRIALS, _TRIALS_BEFORE_STOPPING, _FIRST_STEP_TO_STOP = 5, 2, 2
_DRAWS = 50  # for settings that no trial has had


@dataclass
class Trial:
    number: int  # 0 has the defaults
    settings: dict[str, Any]
    state: State = "running"
    value: float | None = None  # on the validation slice
    curve: list[tuple[int, float]] = field(default_factory=list)  # by step
    seconds: float = 0.0
    note: str | None = None


@dataclass
class Search:
    space: dict[str, BaseDistribution]
    budget: TuneSettings
    seed: int
    trials: list[Trial] = field(default_factory=list)
    earlier_seconds: float = 0.0
    on_end: Callable[[Trial], None] = lambda trial: None

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._began

    @property
    def ended(self) -> list[Trial]:
        return sorted((each for each in self.trials if each.state != "running"), key=lambda each: each.number)

    @property
    def best(self) -> Trial | None:
        """The earliest of equals."""
        finished = [each for each in self.ended if each.state == "finished"]
        return max(finished, key=lambda each: each.value or 0, default=None)

    def upcoming(self) -> Trial | None:
        """None once the budget or the space is spent. The defaults are tried whatever the budget."""
        number = min(set(range(len(self.trials) + 1)) - {each.number for each in self.trials})
        if number == 0:
            return Trial(0, {})
        if len(self.trials) >= self.budget.most_trials or self._is_late:
            return None
        study = self._study(number, self.trials)
        for _ in range(_DRAWS):
            drawn = study.ask(self.space).params
            settings = {key: float(f"{value:.3g}") if self._is_real(key) else value for key, value in drawn.items()}
            settings = {key: value if self._holds(key, value) else drawn[key] for key, value in settings.items()}
            if all(settings != each.settings for each in self.trials):
                return Trial(number, settings)
            study.sampler = optuna.samplers.RandomSampler(self._seed_for(number) + len(study.trials))
        return None

    def goes_on(self, trial: Trial, step: int, value: float) -> bool:
        trial.curve.append((step, value))
        if trial.number == 0:
            return True
        rule = optuna.pruners.MedianPruner(_TRIALS_BEFORE_STOPPING, _FIRST_STEP_TO_STOP)
        return not (self._is_late or rule.prune(self._study(trial.number, self.ended), self._frozen(trial)))

    @property
    def _is_late(self) -> bool:
        return self.budget.minutes is not None and self.seconds > 60 * self.budget.minutes

    def _study(self, number: int, trials: list[Trial]) -> optuna.Study:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some releases call these options experimental
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS,
                seed=self._seed_for(number),
                multivariate=True,
                group=True,
                constant_liar=True,
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(map(self._frozen, trials))
        return study

    def _seed_for(self, number: int) -> int:
        return (self.seed * 7919 + number * 104_729) % 2**31

    def _frozen(self, trial: Trial) -> FrozenTrial:
        """One that diverged or failed counts as the worst, so that its region is left."""
        settings = {key: value for key, value in trial.settings.items() if self._holds(key, value)}
        return optuna.trial.create_trial(
            state={"running": TrialState.RUNNING, "finished": TrialState.COMPLETE}.get(trial.state, TrialState.PRUNED),
            value=trial.value,
            params=settings,
            distributions={key: self.space[key] for key in settings},
            intermediate_values=dict(trial.curve) if trial.state in ("running", "finished", "stopped") else {},
        )

    def _is_real(self, key: str) -> bool:
        return isinstance(self.space[key], optuna.distributions.FloatDistribution)

    def _holds(self, key: str, value: Any) -> bool:
        """A default may lie outside the space."""
        among: Any = self.space[key]
        if isinstance(among, CategoricalDistribution):
            return value in among.choices
        return value is not None and among.low <= value <= among.high
