"""Test cases cut from held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.data.query import QueryBatch
from distrec.data.ragged import Ints, Ragged
from distrec.data.schema import IS_OWNED
from distrec.data.shards import Sequences

_UNLISTABLE = 1 << 30  # added to the code of a truth that a model does not know, so that no list can hold it
CASES_IN_A_BLOCK = 1024


@dataclass(frozen=True)
class Cases:
    """Each item of a basket given the rest, or a history's next events given all before them.

    A case is only a place in a row. Contexts can be thousands of items long, so they are cut a block at a time.
    """

    sequences: Sequences
    rows: Ints
    positions: Ints

    @classmethod
    def of(cls, sequences: Sequences, most: int | None = None) -> Self:
        """Past `most` cases, an even sample of them."""
        instances = sequences.instances()
        count = len(instances.values)
        kept = count if most is None else min(count, most)
        chosen = np.arange(kept) * count // max(kept, 1)
        return cls(sequences, instances.rows[chosen], instances.values[chosen])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Ints) -> Self:
        return type(self)(self.sequences, self.rows[chosen], self.positions[chosen])

    def contexts(self) -> Ragged:
        """What a model may read, oldest first."""
        if self.sequences.windows is not None:
            return self.sequences.items.spans(self.rows, 0, self.positions)
        baskets = self.sequences.items.take(self.rows)
        return baskets.keep(baskets.positions != self.positions[baskets.rows])

    def truths(self) -> Ragged:
        return self.sequences.futures(self.rows, self.positions)

    def context_lengths(self) -> Ints:
        return self.sequences.items.lengths[self.rows] - 1 if self.sequences.windows is None else self.positions

    def requests(self, codes: Ints, keep_seen: bool = False) -> tuple[QueryBatch, Ragged]:
        """With their truths in a model's own `codes`, which are negative for the items that it does not know.

        Such items leave the requests, but stay among the truths and so count as misses.
        """
        contexts = self.contexts()
        read = codes[contexts.values]
        return QueryBatch.of(contexts.with_values(read).keep(read >= 0), keep_seen), as_truths(self.truths(), codes)

    def blocks(self) -> Iterator[Self]:
        return (self[at : at + CASES_IN_A_BLOCK] for at in range(0, len(self), CASES_IN_A_BLOCK))

    def unknown_share(self, codes: Ints) -> float:
        """Of the truths."""
        known = codes[self.truths().values] >= 0
        return int((~known).sum()) / max(1, len(known))

    def repeated_share(self) -> float:
        """Of the truths, those that their own context holds."""
        repeated = total = 0
        for block in self.blocks():
            truths = block.truths().distinct()
            repeated += int(block.contexts().where(IS_OWNED).contains(truths.rows, truths.values).sum())
            total += len(truths.values)
        return repeated / max(1, total)


def as_truths(items: Ragged, codes: Ints) -> Ragged:
    wanted = codes[items.values]
    return items.with_values(np.where(wanted >= 0, wanted, items.values + _UNLISTABLE))
