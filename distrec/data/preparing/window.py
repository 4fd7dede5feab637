"""The days that are learned from: a rolling window at the log's end, without stray dates far beyond it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl

from distrec.data.preparing.events import Events
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.groups import Groups
from distrec.data.preparing.settings import DataSettings
from distrec.data.ragged import Ints
from distrec.data.schema import COUNT, TIME
from distrec.runtime.location import Location

DAY = 86_400_000_000  # in microseconds
_FULL_SHARE = 0.1  # of a usual day's rows. A day with fewer may hold only stray dates.
_PAUSE_A_DAY = 31  # each usual day's worth of rows that follows a pause makes so many days of it believable
_MOST_STRAYS = 1 / 3  # of a log's rows


@dataclass(frozen=True)
class Window:
    """Whole days in UTC, of which only those with rows are listed."""

    days: Ints  # since 1970, in order
    rows: Ints  # on each
    last_times: Ints

    @classmethod
    def of(cls, events: Events, executor: Executor) -> Self:
        """All of the log's days."""
        tables = chain.from_iterable(executor.map(_by_day, [task.files for task in events.tasks]))
        table = pl.concat(tables).group_by("day").agg(pl.sum(COUNT), pl.max(TIME)).sort("day")
        return cls(*(column.to_numpy() for column in table))

    @property
    def span(self) -> tuple[int, int]:
        """The times at which the first day begins and the last one ends."""
        return int(self.days[0]) * DAY, (int(self.days[-1]) + 1) * DAY

    @property
    def usual_rows(self) -> int:
        """On the median row's day. No day weighs more than the seventh busiest, so that an import cannot decide it."""
        weights = np.minimum(self.rows, np.sort(self.rows)[-7:][0])
        return int(np.quantile(self.rows, 0.5, weights=weights, method="inverted_cdf"))

    @property
    def full(self) -> Ints:
        """The places of the days that are not nearly empty."""
        return np.flatnonzero(self.rows >= _FULL_SHARE * self.usual_rows)

    def __getitem__(self, chosen: slice) -> Self:
        return type(self)(self.days[chosen], self.rows[chosen], self.last_times[chosen])

    def without_strays(self, most_gap: int) -> Self:
        """Rows over `most_gap` days into a pause between full days are strays, if too few for their distance."""
        full, worth, stop = self.full, np.minimum(self.rows / self.usual_rows, 1), len(self.days)
        gaps = np.diff(self.days[full], append=self.days[-1])
        for place in np.flatnonzero(gaps > most_gap)[::-1]:
            last, step = full[place], np.median(gaps[:place]) if place else 1  # a log of months has steps of 31 days
            distances = (self.days[:stop] - self.days[last]) / step
            far = int(np.searchsorted(distances, most_gap, side="right"))
            if 0 < self.rows[far:stop].sum() <= _MOST_STRAYS * self.rows.sum():
                distance = np.quantile(distances[far:], 0.5, weights=self.rows[far:stop], method="inverted_cdf")
                stop = far if distance > _PAUSE_A_DAY * worth[last + 1 : stop].sum() else stop
        return self[:stop]

    def last(self, days: int) -> Self:
        """So many days up to the last full one, and any thin ones after it."""
        return self[int(np.searchsorted(self.days, self.days[self.full[-1]] - days, side="right")) :]

    def ending(self) -> dict[str, Any]:
        """What the gate reads of how the log ends."""
        return {
            "first_day": self.span[0],
            "full_until": int(self.last_times[self.full[-1]]),
            "last_day_rows": int(self.rows[-1]),
            "usual_day_rows": self.usual_rows,
        }


def within_window(
    events: Events, settings: DataSettings, dropped: Counter[str], executor: Executor
) -> tuple[Events, Window]:
    whole = Window.of(events, executor)
    window = dated = whole.without_strays(settings.max_gap_days)
    strays = f"are dated {_dates(whole[len(dated.days) :])}, far after the rest (data.max_gap_days)"
    dropped[strays] += int(whole.rows.sum() - dated.rows.sum())
    if settings.window_days:
        window = dated.last(settings.window_days)
        first = np.datetime64(int(dated.days[dated.full[-1]]) - settings.window_days + 1, "D")
        dropped[f"come before {first} (data.window_days)"] += int(dated.rows.sum() - window.rows.sum())
    if len(window.days) == len(whole.days):
        return events, window
    rewritten = executor.map(partial(_rewrite, *window.span), [task.files for task in events.tasks])
    tasks = [replace(task, files=files) for task, files in zip(events.tasks, rewritten, strict=True)]
    return replace(events, tasks=tasks, rows=int(window.rows.sum())), window


def _dates(window: Window) -> str:
    return " to ".join(np.unique([*window.days[:1], *window.days[-1:]]).astype("datetime64[D]").astype(str))


def _by_day(files: Sequence[Location]) -> list[pl.DataFrame]:
    frames = (pl.DataFrame({TIME: groups.times}) for groups in map(Groups.read, files))
    columns = pl.len().cast(pl.Int64).alias(COUNT), pl.max(TIME)
    return [frame.group_by(day=pl.col(TIME) // DAY).agg(columns) for frame in frames]


def _rewrite(start: int, stop: int, files: Sequence[Location]) -> list[Location]:
    new_files = []
    for file in files:
        groups = Groups.read(file)
        if len(kept := groups.keep((groups.times >= start) & (groups.times < stop))):
            new_files.append(file.at(f"{file.path}.window"))
            kept.write(new_files[-1])
    return new_files
