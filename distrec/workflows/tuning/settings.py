"""What a search may spend, and where it looks."""

from dataclasses import dataclass
from typing import Any

from distrec.runtime.settings import setting


@dataclass(frozen=True)
class TuneSettings:
    trials: int | None = setting(
        None, "The most trials, the defaults included. Unset: 20, unless minutes are given.", ge=1, le=1000
    )
    minutes: float | None = setting(
        None, "After so long, no trial begins, and the others end at their next epoch.", gt=0, allow_inf_nan=False
    )
    gpu_share: float = setting(0.25, "Of a GPU, for each trial.", ge=0.01, le=1)
    space: dict[str, Any] | None = setting(
        None, "For each setting, a list of choices or a table of `low`, `high` and `log`. It replaces the model's own."
    )

    @property
    def most_trials(self) -> int:
        return self.trials or (1000 if self.minutes else 20)
