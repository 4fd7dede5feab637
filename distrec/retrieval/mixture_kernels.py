"""Adding up what the searches for a mixture's components found. `mixtures.py` has the torch version."""

import numpy as np

from distrec.runtime.jit import Array, kernel
from distrec.sparse.kernels import FREE, longest, ranked, select, slot_of, table_size, value_of


@kernel
def largest_sums(
    places: Array, weights: Array, rows: Array, gains: Array, barred: Array, offsets: Array, best: Array, sums: Array
) -> None:
    """Fills the front of each query's row of `best` and `sums`, in no order."""
    most = places.shape[1] * rows.shape[1] + longest(offsets)
    size = table_size(most // 2 + 1)
    table, totals = np.full(size, FREE, np.int32), np.empty(size, np.float32)
    used, keys = np.empty(most + 1, np.int64), np.empty(most + 1, np.int64)
    for query in range(len(places)):
        count = 0
        for row in barred[offsets[query] : offsets[query + 1]]:
            slot = slot_of(table, size, row)
            used[count] = slot
            count += table[slot] == FREE
            table[slot], totals[slot] = row, -np.inf
        for component in range(places.shape[1]):
            place, weight = places[query, component], weights[query, component]
            for rank in range(rows.shape[1] if weight > 0 else 0):
                row = rows[place, rank]
                if row >= 0:
                    slot = slot_of(table, size, row)
                    used[count], is_new = slot, table[slot] == FREE
                    count += is_new
                    table[slot], totals[slot] = row, (0 if is_new else totals[slot]) + weight * gains[place, rank]
        offered = 0
        for slot in used[:count]:
            keys[offered] = ranked(totals[slot], table[slot])
            offered += int(totals[slot] > 0)
            table[slot] = FREE
        select(keys, offered, best.shape[1])
        for rank in range(min(offered, best.shape[1])):
            best[query, rank] = 0x7FFFFFFF - (keys[rank] & 0xFFFFFFFF)
            sums[query, rank] = value_of(keys[rank])
