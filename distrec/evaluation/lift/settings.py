"""How an experiment is read out."""

from dataclasses import dataclass
from datetime import date

from distrec.runtime.errors import InputError
from distrec.runtime.settings import as_date, setting


@dataclass(frozen=True)
class LiftSettings:
    control: str | None = setting(None, "The arm that the others are compared with.")
    since: str | date | None = setting(None, "The experiment's first day in UTC, as in `2025-03-01`.")
    shares: str | None = setting(
        None, "The planned split, as in `a=90,b=10`. Unset: that in the arms' `share` column, or else an even one."
    )
    detect: float = setting(0.05, "The lift, as a share, for which the customers and days are worked out.", gt=0, le=1)
    cuped: bool = setting(True, "Whether purchases before lift.since narrow the intervals.")
    max_variance_share: float = setting(
        0.1, "A customer with more of a metric's variance is capped to that in differences. 1 caps none.", ge=0.01, le=1
    )

    def __post_init__(self) -> None:
        _ = self.first_day, self.planned

    @property
    def first_day(self) -> date | None:
        return None if self.since is None else as_date(self.since, "--since")

    @property
    def planned(self) -> dict[str, float]:
        pairs = [each.rpartition("=") for each in self.shares.split(",")] if self.shares else []
        try:
            return {arm.strip(): float(share) for arm, _, share in pairs}
        except ValueError:
            raise InputError(f"--shares cannot be {self.shares!r}. Write it as in control=90,model=10.") from None
