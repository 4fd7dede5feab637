"""How often items occur together, counted a block of items at a time so that memory does not grow with the log.

Where there are several blocks, one pass over the log leaves for each, on disk, what it will need.
"""

from array import array
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from distrec.data.ragged import Ints
from distrec.data.shards import Sequences
from distrec.models.baselines.base import Corpus, in_batches
from distrec.models.baselines.spool import Spool
from distrec.sparse.matrices import largest, only, rows_of

Blocks = Iterator[tuple[slice, csr_array]]  # some items, and their rows of an [items, items] matrix
Share = tuple[int, int]  # which of so many runs of the items, each with about as many pairs
_Lagged = list[NDArray[Any]]  # earlier items, later items, and the one weight of all those pairs

_PAIRS_AT_ONCE = 16_000_000
_MOST_ENTRIES = 100_000_000  # in a table: 800 MB
_LONGEST_LAG = 10


def together(corpus: Corpus, share: Share = (0, 1)) -> Blocks:
    """The baskets or histories that hold both of two different items."""
    blocks, own = _blocks(_partners(corpus), share)
    by_block = _baskets_by_block(corpus, blocks, own) if len(own) > 1 else [corpus.matrices()] * len(own)
    for items, matrices in zip(blocks[own.start : own.stop], by_block, strict=True):
        block = _total((matrix[:, items].T.tocsr() @ matrix for matrix in matrices), items, corpus)
        block = only(block, block.indices != rows_of(block) + items.start)  # rebound, so that only one copy waits
        yield items, block


def following(corpus: Corpus, lag_power: float) -> Blocks:
    """The times that the column's item comes soon after the row's, each weighing lag^-lag_power."""
    blocks, _ = _blocks(corpus.counts * _LONGEST_LAG)
    lagged = (pairs for part in corpus.parts() for pairs in _lagged(part, lag_power))
    by_block = _pairs_by_block(lagged, blocks) if len(blocks) > 1 else [lagged]
    for items, own in zip(blocks, by_block, strict=True):
        batches = in_batches(own, lambda pairs: len(pairs[0]), _PAIRS_AT_ONCE)
        yield items, _total((_counted(batch, items, corpus) for batch in batches), items, corpus)


def strongest(
    blocks: Blocks, weigh: Callable[[slice, csr_array], NDArray[np.float32]], most: int, width: int = 0
) -> csr_array:
    """[the blocks' items, items]: each item's `most` neighbours of largest weight, or fewer in a very large catalog."""
    values, columns, lengths = array("f"), array("i"), [np.zeros(1, dtype=np.int32)]  # these grow without a copy
    for items, block in blocks:
        block.data = weigh(items, block).astype(np.float32, copy=False)
        kept = largest(block, max(1, min(most, _MOST_ENTRIES // block.shape[1])))
        width = block.shape[1]
        values.frombytes(kept.data.tobytes())
        columns.frombytes(kept.indices.astype(np.int32).tobytes())
        lengths.append(np.diff(kept.indptr))
    starts = np.concatenate(lengths).cumsum(dtype=np.int32)
    return csr_array((np.asarray(values), np.asarray(columns), starts), shape=(len(starts) - 1, width))


def _partners(corpus: Corpus) -> Ints:
    """The total size of the baskets that hold each item."""
    partners = np.zeros(corpus.items, dtype=np.int64)
    for matrix in corpus.matrices():
        sizes = np.diff(matrix.indptr).astype(np.int64)
        np.add.at(partners, matrix.indices, sizes.repeat(sizes))
    return partners


def _blocks(partners: Ints, share: Share = (0, 1)) -> tuple[list[slice], range]:
    """Runs of items whose pairs fit in memory, given a bound on each item's, and which of those are in the share."""
    so_far, (own, shares) = np.minimum(partners, len(partners)).cumsum(), share
    block = so_far // min(_PAIRS_AT_ONCE, so_far[-1] // shares + 1)
    edges = [0, *(np.diff(block).nonzero()[0] + 1).tolist(), len(partners)]
    blocks = [slice(first, stop) for first, stop in pairwise(edges)]
    return blocks, range(own * len(blocks) // shares, (own + 1) * len(blocks) // shares)


def _block_of_each_item(blocks: list[slice]) -> NDArray[Any]:
    numbers = np.arange(len(blocks), dtype=np.min_scalar_type(len(blocks)))
    return numbers.repeat([items.stop - items.start for items in blocks])


def _baskets_by_block(corpus: Corpus, blocks: list[slice], own: range) -> list[Iterator[csr_array]]:
    """For each of one's `own` blocks, the baskets that hold any of its items."""
    spool, block_of = Spool(), _block_of_each_item(blocks)
    for matrix in corpus.matrices():
        marks = np.ones(matrix.nnz, dtype=bool), block_of[matrix.indices].astype(np.int32), matrix.indptr
        wanted = csr_array(marks, shape=(matrix.shape[0], len(blocks))).tocsc()
        wanted.sum_duplicates()
        for block in (each for each in own if wanted.indptr[each] < wanted.indptr[each + 1]):
            rows = matrix[wanted.indices[wanted.indptr[block] : wanted.indptr[block + 1]]]
            spool.add(block, rows.data[rows.indptr[:-1]], rows.indices, rows.indptr)  # a row's entries are all equal

    def read(block: int) -> Iterator[csr_array]:
        parts = (
            csr_array((weights.repeat(np.diff(starts)), items, starts), shape=(len(weights), corpus.items))
            for weights, items, starts in spool.read(block)
        )
        return (vstack(batch, format="csr") for batch in in_batches(parts, lambda part: part.nnz, _PAIRS_AT_ONCE))

    return [read(block) for block in own]


def _pairs_by_block(lagged: Iterator[_Lagged], blocks: list[slice]) -> list[Iterator[_Lagged]]:
    """For each block, the pairs that begin with one of its items."""
    spool, block_of = Spool(), _block_of_each_item(blocks)
    for earlier, later, weight in lagged:
        wanted = block_of[earlier]
        for block, own in enumerate(np.split(wanted.argsort(kind="stable"), np.bincount(wanted).cumsum())):
            if len(own):
                spool.add(block, earlier[own], later[own], weight)
    return [spool.read(block) for block in range(len(blocks))]


def _total(terms: Iterator[csr_array], items: slice, corpus: Corpus) -> csr_array:
    first = next(terms, None)
    return csr_array((items.stop - items.start, corpus.items), dtype=np.float32) if first is None else sum(terms, first)


def _lagged(part: Sequences, lag_power: float) -> Iterator[_Lagged]:
    """Under the MDN paper's protocol only a past's events come before, and only a future's after (its Eq. 5)."""
    events, windows = part.items, part.windows
    codes, room = events.values.astype(np.int32), events.lengths[events.rows] - 1 - events.positions
    future = windows.future if windows and not windows.sliding else None
    for lag in range(1, 1 + (_LONGEST_LAG if future is None else int(room.max(initial=0)))):
        fits = room >= lag if future is None else (room >= max(lag, future)) & (room - lag < future)
        sources = fits.nonzero()[0]
        yield [codes[sources], codes[sources + lag], np.array(lag**-lag_power, dtype=np.float32)]


def _counted(batch: list[_Lagged], items: slice, corpus: Corpus) -> csr_array:
    earlier, later, weights = map(np.concatenate, zip(*(np.broadcast_arrays(*each) for each in batch), strict=True))
    return csr_array((weights, (earlier - items.start, later)), shape=(items.stop - items.start, corpus.items))
