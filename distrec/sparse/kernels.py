"""Sparse products and selections, at a cost that follows a row's entries and not the catalog's width.

SciPy fills scratch arrays as wide as the matrix for every product. These keep a row in a small hash table instead.
A matrix is a tuple of CSR's values, columns and offsets.
"""

import numpy as np

from distrec.runtime.jit import Array, inlined, kernel

Matrix = tuple[Array, Array, Array]
FREE = -1


@inlined
def longest(offsets: Array) -> int:
    """Of the rows that begin there. Numba takes seconds to compile NumPy's own `diff` and `max`."""
    most = 0
    for row in range(len(offsets) - 1):
        most = max(most, offsets[row + 1] - offsets[row])
    return most


@inlined
def table_size(entries: int) -> int:
    """A power of two, with few collisions."""
    size = 16
    while size < 4 * entries:
        size *= 2
    return size


@inlined
def slot_of(keys: Array, size: int, key: int) -> Array:
    """Where the key is among the first `size` slots, or else the free one that it would take."""
    slot = (np.int64(key) * 0x9E3779B1 >> 12) & (size - 1)
    while (keys[slot] != key) & (keys[slot] != FREE):
        slot = (slot + 1) & (size - 1)
    return slot


@inlined
def ranked(value: Array, column: Array) -> Array:
    """For a float32 of zero or more: a key that is larger for a larger value, and then for a lower column."""
    return (np.int64(np.float32(value).view(np.int32)) << 32) + (0x7FFFFFFF - np.int64(column))


@inlined
def value_of(key: Array) -> Array:
    return np.int32(key >> 32).view(np.float32)


@inlined
def select(keys: Array, stop: int, count: int) -> None:
    """Moves the `count` largest of the first `stop` keys, which are distinct, to the front."""
    first = 0
    while first < count < stop:
        middle = (first + stop) // 2
        pivot, keys[middle] = keys[middle], keys[stop - 1]
        larger = first
        for place in range(first, stop - 1):  # with no branch, which would be mispredicted half the time
            key = keys[place]
            keys[place], keys[larger] = keys[larger], key
            larger += key > pivot
        keys[stop - 1], keys[larger] = keys[larger], pivot
        first, stop = (larger + 1, stop) if larger < count else (first, larger)


@inlined
def _prefetch(table: Matrix, rows: Array) -> Array:
    """Reads the beginning of each row in a loop with no branch, so that the cache misses overlap. Keep the result."""
    (values, columns, offsets), total = table, np.float32(0)
    for row in rows if len(values) else rows[:0]:
        first = min(offsets[row], len(values) - 1)
        total += values[first] + columns[first]
    return total


@kernel
def product(left: Matrix, table: Matrix, most: Array, result: Matrix) -> None:
    """`most` bounds each row's entries. The result has room for one more than their sum."""
    (weights, read, starts), (values, columns, offsets), (sums, found, ends) = left, table, result
    keys = np.full(table_size(most.max()), FREE, np.int32)
    places, slots, count = np.empty(len(keys), np.int32), np.empty(most.max() + 1, np.int32), 0
    for row in range(len(most)):
        size, ends[row], own = table_size(most[row]), count, 0
        row_sums, row_columns = sums[count:], found[count:]
        row_sums[0] = _prefetch(table, read[starts[row] : starts[row + 1]])
        for entry in range(starts[row], starts[row + 1]):
            weight = weights[entry]
            for other in range(offsets[read[entry]], offsets[read[entry] + 1]):
                slot = slot_of(keys, size, columns[other])
                # Written for a new column whether or not it is one, since a branch would often be mispredicted.
                is_new = keys[slot] == FREE
                slots[own], row_columns[own], row_sums[own] = slot, columns[other], 0
                place = own if is_new else places[slot]
                keys[slot], places[slot] = columns[other], place
                row_sums[place] += weight * values[other]
                own += is_new
        count += own
        for entry in range(count - ends[row]):
            keys[slots[entry]] = FREE
    ends[len(most)] = count


@kernel
def product_at(left: Matrix, table: Matrix, wanted: Array, result: Array) -> None:
    (weights, read, starts), (values, columns, offsets) = left, table
    size = table_size(4 * wanted.shape[1])  # most lookups miss, and should do so at once
    keys, sums = np.empty(size, np.int32), np.empty(size + 1, np.float32)
    for row in range(len(wanted)):
        keys[:], sums[:] = FREE, 0
        sums[size] = _prefetch(table, read[starts[row] : starts[row + 1]])
        for column in wanted[row]:
            keys[slot_of(keys, size, column)] = column
        for entry in range(starts[row], starts[row + 1]):
            for other in range(offsets[read[entry]], offsets[read[entry] + 1]):
                sums[slot_of(keys, size, columns[other])] += weights[entry] * values[other]
        for place in range(wanted.shape[1]):
            result[row, place] = sums[slot_of(keys, size, wanted[row, place])]


@kernel
def largest(
    matrix: Matrix, eligible: Array, barred: Array, barred_offsets: Array, k: int, result: Array, ends: Array
) -> None:
    """The `ranked` keys of each row's k largest positive entries, in no order. An empty `eligible` allows all."""
    (values, columns, offsets), count = matrix, 0
    keys = np.empty(longest(offsets), np.int64)
    table = np.empty(table_size(longest(barred_offsets)), np.int32)
    for row in range(len(offsets) - 1):
        size, offered, ends[row] = table_size(barred_offsets[row + 1] - barred_offsets[row]), 0, count
        table[:size] = FREE
        for column in barred[barred_offsets[row] : barred_offsets[row + 1]]:
            table[slot_of(table, size, column)] = column
        for entry in range(offsets[row], offsets[row + 1]):
            column = columns[entry]
            keys[offered] = ranked(values[entry], column)
            is_allowed = len(eligible) == 0 or eligible[column]
            offered += (
                (values[entry] > 0) & is_allowed & (len(barred) == 0 or table[slot_of(table, size, column)] == FREE)
            )
        select(keys, offered, k)
        for place in range(min(offered, k)):
            result[count] = keys[place]
            count += 1
    ends[len(offsets) - 1] = count
