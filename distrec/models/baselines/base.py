"""What a baseline is fitted on, and what it supplies."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

from scipy.sparse import csr_array, vstack

from distrec.data.purchases import Histories
from distrec.data.ragged import Ints, Ragged
from distrec.data.shards import Sequences, Shard
from distrec.models.base import Model
from distrec.sparse.matrices import as_matrix

T = TypeVar("T")
B = TypeVar("B", bound="Baseline")


@dataclass(frozen=True)
class Corpus:
    shards: Sequence[Shard]
    codes: Ints  # for each code in the shards, the model's own, or -1
    counts: Ints  # of the model's items
    whole_log: bool = False  # so that a history which crosses a cut is in several shards
    purchases: Histories | None = None

    @property
    def items(self) -> int:
        return len(self.counts)

    @property
    def histories(self) -> Histories:
        """For a model that `needs_users`."""
        assert self.purchases is not None
        return self.purchases

    @property
    def holds_histories(self) -> bool:
        return self.shards[0].windows is not None

    def parts(self) -> Iterator[Sequences]:
        """Every basket or history once, a shard at a time."""
        for shard in self.shards:
            rows = shard.read().recoded(self.codes)
            yield rows.take((~shard.continued()).nonzero()[0]) if self.whole_log else rows

    def matrices(self) -> Iterator[csr_array]:
        """[baskets or users, items], some at a time. A row has one value, 1 by default, at each item that it holds.

        A sparse product or sum costs as much as the catalog is wide, so shards are joined to be at least that large.
        """
        batches = in_batches(self._shard_matrices(), lambda matrix: matrix.nnz, self.items)
        return (vstack(batch, format="csr") for batch in batches)

    def _shard_matrices(self) -> Iterator[csr_array]:
        return (as_matrix(part.items.distinct(), self.items) for part in self.parts())


class Choose(Protocol):
    def __call__(self, candidates: Iterable[B], /) -> B:
        """The candidate that does best on validation cases, or the first where there are too few of those."""


class Baseline(Model):
    lists_only_seen: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, settings: Any, corpus: Corpus, choose: Choose) -> Self:
        """Settings that are unset are tuned through `choose`. The result's settings hold what was chosen."""

    @classmethod
    def obstacle(cls, settings: Any, counts: Ints) -> str | None:
        """Why it cannot be fitted here to items with these counts, as words that follow its name."""
        return None

    def caveat(self, counts: Ints) -> str | None:
        """What a reader of its figures should know, as words that follow its name."""
        return None


class SparseModel(Baseline):
    """Scores a few items for each context. Popular items fill a list that it leaves short."""

    @abstractmethod
    def scores(self, contexts: Ragged) -> csr_array:
        """[contexts, items]. Only positive scores count."""


def choices(given: T | None, *grid: T) -> tuple[T, ...]:
    """What to try for a setting. The safest value comes first in `grid`."""
    return grid if given is None else (given,)


def in_batches(parts: Iterable[T], size: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Runs of parts, of which all but the last have a total size of at least `least`."""
    batch, total = [], 0
    for part in parts:
        batch.append(part)
        total += size(part)
        if total >= least:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
