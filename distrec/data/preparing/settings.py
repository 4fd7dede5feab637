"""What `prepare` keeps of a log, and how it cuts it."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Literal

from distrec.data.schema import EVENT, RANKER, RATING, TEST, VALIDATION
from distrec.runtime.errors import InputError
from distrec.runtime.settings import setting

Types = str | int | list[str | int] | None
_RANKER_ROWS = 2000  # that a ranker needs


@dataclass(frozen=True)
class DataSettings:
    min_count: int = setting(1, "Drop items that occur fewer times than this.", ge=1)
    max_basket: int = setting(200, "A larger basket keeps only this many of its latest items.", ge=2, le=10_000)
    max_history: int = setting(
        5000, "A longer history trains on only this many of its latest events.", ge=2, le=100_000
    )
    max_items: int = setting(50_000_000, "A log with more different items is refused.", ge=2, le=1_000_000_000)
    window_days: int | None = setting(None, "Learn from only the log's last so many days.", ge=1, le=36_500)
    until: str | date | None = setting(None, "Read no row after this day in UTC, as in `2025-03-31`.")
    max_gap_days: int = setting(7, "A few rows dated more days than this after the rest are dropped.", ge=1)
    max_user_share: float = setting(
        0.25, "A customer with a larger share of all rows, or of the held-out ones, is not learned from.", gt=0, le=1
    )
    max_basket_share: float = setting(
        0.8, "An item in a larger share of the baskets, such as a carrier bag, is left out. 1 keeps it.", gt=0, le=1
    )
    events: Types = setting(None, "Keep only these event types, as in `click,buy`.")
    predicted_events: Types = setting(
        None, "The event types that lists are for. The others are context. Unset: purchases, or else all."
    )
    owned_events: Types = setting(None, "The types that bar an item from a list, or `none`. Unset: the predicted ones.")
    event_weights: Types = setting(None, "In training, as in `view=0.2,buy=1`. Unset: 1 if predicted, and else 0.1.")
    min_rating: float | None = setting(None, "Keep only rows with at least this rating.", allow_inf_nan=False)
    statuses: Types = setting(None, "The statuses of orders that were bought, where their words are not plain.")
    drop_returns: bool = setting(True, "Leave out returns, the purchases that they return, and rows of no units.")
    future: int = setting(2, "How many events after a history's window are predicted.", ge=1, le=100)
    protocol: Literal["time", "atem-paper", "mdn-paper"] = setting(
        "time", "How the log is cut: by `time`, or as in the `atem-paper` or the `mdn-paper`."
    )
    last_events: int = setting(15, "In `mdn-paper`: the events that a user needs, and that are kept.", ge=2, le=10_000)
    test_share: float = setting(0.05, "Share of the rows held out for the report.", ge=0, le=0.3)
    validation_share: float = setting(0.05, "Share of the rows held out to stop training early.", ge=0, le=0.3)
    ranker_share: float | None = setting(
        None,
        "Share of the rows held out for the anonymous ranker. Unset: 4%, and up to 10% of a small log.",
        ge=0,
        le=0.1,
    )
    max_held_out: int = setting(30_000, "The most rows in any one held-out slice.", ge=1)
    shard_rows: int = setting(2_000_000, "Rows of the log that are grouped at once, and so rows in a shard.", ge=1)

    def __post_init__(self) -> None:
        _ = self.weights_by_type
        if self.last_day:  # TOML has dates, and a manifest has not
            object.__setattr__(self, "until", self.last_day.isoformat())
        if self.window_days and self.protocol != "time":
            raise InputError(f"data.protocol = {self.protocol} chooses its own rows. Remove it, or data.window_days.")
        if self.follows_mdn and self.future >= self.last_events:
            raise InputError("data.future must be less than data.last_events, or no history is left to read.")

    @property
    def last_day(self) -> date | None:
        try:
            return None if self.until is None else date.fromisoformat(str(self.until))
        except ValueError:
            raise InputError(f"data.until cannot be {self.until!r}. Give a date such as 2025-03-31.") from None

    @property
    def event_types(self) -> list[str]:
        return self.types_in(self.events)

    @property
    def wanted_statuses(self) -> list[str]:
        return self.types_in(self.statuses)

    @property
    def named_events(self) -> list[str]:
        return self.event_types + self.types_in(self.predicted_events)

    @property
    def chooses_events(self) -> bool:
        """If not, their words must say which are purchases."""
        return bool(self.named_events)

    @staticmethod
    def types_in(given: Types) -> list[str]:
        listed = given if isinstance(given, list) else [] if given is None else [given]
        return [part.strip().lower() for text in listed for part in str(text).split(",")]

    @property
    def tells_events_apart(self) -> bool:
        return any(each is not None for each in (self.predicted_events, self.owned_events, self.event_weights))

    @property
    def weights_by_type(self) -> dict[str, float]:
        pairs = [
            re.fullmatch(r"(.+?)\s*=\s*(\d{1,6}(?:\.\d*)?|\.\d+)", each) for each in self.types_in(self.event_weights)
        ]
        if not all(pairs):
            raise InputError(f"data.event_weights cannot be {self.event_weights!r}. Write it as in view=0.2,buy=1.")
        return {pair[1]: float(pair[2]) for pair in pairs if pair}

    @property
    def filter_roles(self) -> list[str]:
        """Many logs have such columns, and they are read only where a filter asks for them."""
        asked = {
            EVENT: bool(self.event_types) or self.tells_events_apart,
            RATING: self.min_rating is not None,
        }
        return [role for role, is_asked in asked.items() if is_asked]

    @property
    def follows_atem(self) -> bool:
        return self.protocol == "atem-paper"

    @property
    def follows_mdn(self) -> bool:
        return self.protocol == "mdn-paper"

    @property
    def rare_reason(self) -> str:
        return f"hold an item seen fewer than {self.min_count:,} times (data.min_count)"

    def carrier_reason(self, item: str) -> str:
        return (
            f"hold {item[:60]!r}, which is in over {self.max_basket_share:.0%} of the baskets (data.max_basket_share)"
        )

    def held_out_rows(self, rows: int) -> dict[str, int]:
        if self.follows_mdn:
            return {RANKER: 0, VALIDATION: rows // 10, TEST: rows // 10}
        ranker = min(max(_RANKER_ROWS / max(1, rows), 0.04), 0.1) if self.ranker_share is None else self.ranker_share
        shares = {RANKER: ranker, VALIDATION: self.validation_share, TEST: self.test_share}
        return {name: min(int(share * rows), self.max_held_out) for name, share in shares.items()}
