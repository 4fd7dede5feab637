"""Cosines between items, by their tokens."""

import numpy as np

from distrec.runtime.jit import Array, kernel


@kernel
def pair_cosines(
    tokens: tuple[Array, Array, Array], read: Array, rows: Array, items: Array, dense: Array, result: Array
) -> None:
    """Of each item that is `read` with each of the `items` in its request's row. `dense` is a zero for each token."""
    values, columns, offsets = tokens
    for entry in range(len(read)):
        own = range(offsets[read[entry]], offsets[read[entry] + 1])
        for at in own:
            dense[columns[at]] = values[at]
        for place in range(items.shape[1]):
            item, total = items[rows[entry], place], np.float32(0)
            for at in range(offsets[item], offsets[item + 1]):
                total += values[at] * dense[columns[at]]
            result[entry, place] = total
        for at in own:
            dense[columns[at]] = 0
