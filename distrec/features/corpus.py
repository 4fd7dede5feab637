"""A log as the feature store counts it: baskets, or short stretches of histories, each with a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from distrec.data.clock import Clock
from distrec.data.ragged import Floats, Ints, Ragged
from distrec.models.baselines.base import Corpus, in_batches
from distrec.models.baselines.spool import Spool
from distrec.sparse.matrices import as_matrix, largest, unit_rows

STRETCH = 20  # events of a history that count as one basket
_EVENTS_A_STRETCH, _MOST_STRETCHES = 500, 4000
_HALF_LIFE = 0.25  # as a share of the log


@dataclass(frozen=True)
class TimedCorpus(Corpus):
    @cached_property
    def clock(self) -> Clock:
        return Clock.of(self.shards)

    def recent_counts(self, half_lives: Sequence[float]) -> Floats:
        """[items, half-lives]."""
        weights = [self.clock.weights(half_life).astype(np.float64) for half_life in half_lives]
        counts = np.zeros((len(half_lives), self.items))
        for rows, times in self._events():
            ticks = self.clock.ticks(times)
            for totals, by_tick in zip(counts, weights, strict=True):
                np.add.at(totals, rows.values, by_tick[ticks])
        return counts.T.astype(np.float32, order="C")

    def sales_by_time(self) -> tuple[csr_array, Ints]:
        """For histories with times: the bestsellers of stretches with equally many events, and when each ends."""
        if not (self.holds_histories and self.shards[0].has_times):
            return as_matrix(Ragged.empty(0), self.items), np.zeros(0, dtype=np.int64)
        count = min(max(int(self.counts.sum()) // _EVENTS_A_STRETCH, 1), _MOST_STRETCHES)
        ends = np.unique(self.clock.sample[np.arange(1, count + 1) * len(self.clock.sample) // count - 1]) + 1
        total = csr_array((len(ends), self.items), dtype=np.float32)
        for rows, times in self._events():
            places = np.searchsorted(ends[:-1], times, side="right").astype(np.int32), rows.values.astype(np.int32)
            total += coo_array((np.ones(len(times), np.float32), places), shape=total.shape).tocsr()
        return largest(unit_rows(total, 1), _EVENTS_A_STRETCH), ends

    def latest(self, events: int) -> csr_array:
        """[baskets, items]: the newest of two or more items, newest first and with at most so many `events`."""
        kept, ends = as_matrix(Ragged.empty(0), self.items), np.empty(0, dtype=np.int64)
        for batch in in_batches(self._baskets(), lambda part: part[0].nnz, events):
            matrices, times = zip(*batch, strict=True)
            kept, ends = vstack([kept, *matrices], format="csr"), np.concatenate([ends, *times])
            sizes, order = np.diff(kept.indptr), np.argsort(-ends, kind="stable")
            order = order[sizes[order] > 1]
            order = order[sizes[order].cumsum() <= events]
            kept, ends = kept[order], ends[order]
        kept.data[:] = 1
        return kept

    def _shard_matrices(self) -> Iterator[csr_array]:
        return (matrix for matrix, _ in self._baskets())

    def _baskets(self) -> Iterator[tuple[csr_array, Ints]]:
        """Scaled so that a pair of items counts for less, the older its basket is, and with the time of its end."""
        for scales, items, starts, ends in self._cut.read(0):
            yield csr_array((scales.repeat(np.diff(starts)), items, starts), shape=(len(ends), self.items)), ends

    @cached_property
    def _cut(self) -> Spool:
        """Several tables read the baskets, and cutting them takes far longer than reading them back."""
        spool, weigh = Spool(), self.clock.decay(np.inf if self.holds_histories else _HALF_LIFE)
        for rows, times in self._events():
            if self.holds_histories:
                starts = (rows.positions % STRETCH == 0).nonzero()[0]
            else:
                starts = rows.offsets[:-1][rows.lengths > 0]
            baskets = Ragged(rows.values, np.append(starts, len(times)))
            matrix, ends = as_matrix(baskets.distinct(), self.items), times[baskets.offsets[1:] - 1]
            spool.add(0, np.sqrt(weigh(ends)), matrix.indices, matrix.indptr, ends)
        return spool

    def _events(self) -> Iterator[tuple[Ragged, Ints]]:
        """Every event of a known item once, with its time."""
        for shard in self.shards:
            rows, times = shard.read().items, shard.times().values
            codes = self.codes[rows.values]
            wanted = (codes >= 0) & ~(shard.continued() & self.whole_log).repeat(rows.lengths)
            rows = rows.with_values(codes)
            yield (rows, times) if wanted.all() else (rows.keep(wanted), times[wanted])
