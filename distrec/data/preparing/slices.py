"""Cutting a log into train, ranker, validation and test slices.

Rows are ordered by time and then by their basket's or user's stable hash, and the latest ones are held out.
The hash breaks ties, and cuts a log with no times.
The ranker slice is a sample of the baskets or users among the train slice's latest rows, not a later period. So a
ranker learns beside a model that is as up to date as the final one will be.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from distrec.data.preparing.events import Events
from distrec.data.preparing.executor import Executor
from distrec.data.preparing.groups import Groups
from distrec.data.preparing.hashing import HASH, Hashes
from distrec.data.preparing.outliers import Period
from distrec.data.preparing.settings import DataSettings
from distrec.data.ragged import Ints, Ragged
from distrec.data.schema import HELD_OUT, RANKER, SLICES, TEST, TIME, VALIDATION
from distrec.runtime.location import Location

Moment = tuple[float, int]  # a time and a hash
Moments = tuple[Ints, Hashes]  # the times and hashes of rows, in the order of the hashes

_SAMPLE_MASK = 0xFFFF  # a hash's low bits, which say nothing of its place in the order
_ROWS_A_RANKER_ROW = 6  # in the period that the ranker slice is sampled from


@dataclass(frozen=True)
class Cuts:
    firsts: dict[str, tuple[int, int]]  # the time and hash at which each held-out slice begins, latest slice first
    last_time: int = 0

    @classmethod
    def find(cls, events: Events, wanted: dict[str, int], executor: Executor, unseen: Moment | None = None) -> Self:
        """Give each held-out slice at most its wanted number of rows. Rows of one TIME and HASH stay together.

        Where a model has learned from an earlier log, only the rows from `unseen` on may judge it.
        """
        wanted = wanted | {RANKER: wanted[RANKER] * _ROWS_A_RANKER_ROW}
        most = sum(wanted.values()) + 1
        tasks = executor.map(partial(_latest_in, most), [task.files for task in reversed(events.tasks)])
        times, hashes = _latest(most, tasks)
        latest = pl.DataFrame({TIME: times, HASH: hashes}).group_by(TIME, HASH).len().sort(TIME, HASH, descending=True)
        rows_so_far = np.concatenate([[0], latest["len"].cum_sum().to_numpy()])
        firsts, taken = {}, 0
        for name in reversed(HELD_OUT):
            stop = int(np.searchsorted(rows_so_far, rows_so_far[taken] + wanted[name], side="right")) - 1
            if unseen and (name == TEST or (name == VALIDATION and not events.cut_by_time)):
                stop = min(stop, sum(moment >= unseen for moment in latest.select(TIME, HASH).iter_rows()))
            if stop > taken:
                firsts[name] = latest.select(TIME, HASH).row(stop - 1)
            taken = stop
        return cls(firsts, latest[TIME][0])

    def periods(self, events: Events, settings: DataSettings, span: tuple[int, int] | None) -> list[Period]:
        """What no one customer may fill: the whole log, the test slice, and that with the validation slice."""
        start, stop = span or (None, None)
        periods, wanted, rows = [Period(start, stop, events.rows)], settings.held_out_rows(events.rows), 0
        for name in (TEST, VALIDATION) if events.cut_by_time else ():
            # One instant's rows can be too many for a slice, and then leave it empty.
            rows, first = rows + wanted[name], self.firsts[name][0] if name in self.firsts else self.last_time
            periods += [Period(first, stop, rows)] * bool(wanted[name])
        return periods

    def stops(self, groups: Groups) -> Ints:
        """[slices, groups]: how many of each group's rows fall in that slice or an earlier one."""
        lengths = groups.items.lengths
        stops = np.tile(lengths, (len(SLICES), 1))
        late = np.flatnonzero(self.slice_of(groups.last_times, groups.hashes))
        rows = Ragged.ranges(groups.items.offsets[late], lengths[late])
        slices = self.slice_of(groups.times[rows.values], np.repeat(groups.hashes[late], rows.lengths))
        for number in range(len(SLICES) - 1):
            stops[number, late] = rows.keep(slices <= number).lengths
        return stops

    def slice_of(self, times: Ints, hashes: Hashes) -> NDArray[np.int8]:
        """The slice that each row falls in, as its place in SLICES."""
        numbers = np.zeros(len(times), dtype=np.int8)
        for later, (time, hash_) in reversed(self.firsts.items()):
            reached = (times > time) | ((times == time) & (hashes >= hash_))
            if later == RANKER:
                reached &= (hashes & _SAMPLE_MASK) <= _SAMPLE_MASK // _ROWS_A_RANKER_ROW
            numbers[reached] = SLICES.index(later)
        return numbers


def _latest_in(most: int, files: Sequence[Location]) -> Moments:
    parts = map(Groups.read, reversed(files))
    return _latest(most, ((groups.times, groups.for_each_row(groups.hashes)) for groups in parts))


def _latest(most: int, parts: Iterable[Moments]) -> Moments:
    """The `most` latest rows. The parts come in falling ranges of the hash, so a tie in time goes to the first."""
    times, hashes = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.uint32)
    for new_times, new_hashes in parts:
        may_enter = new_times > times.min() if len(times) == most else slice(None)
        times, hashes = np.append(new_times[may_enter], times), np.append(new_hashes[may_enter], hashes)
        if len(times) > most:
            floor = np.partition(times, -most)[-most]
            stays = times > floor
            stays[np.flatnonzero(times == floor)[np.count_nonzero(stays) - most :]] = True
            times, hashes = times[stays], hashes[stays]
    return times, hashes
