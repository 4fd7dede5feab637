"""Arithmetic on one row, with no temporary array."""

import numpy as np

from distrec.runtime.jit import Array, inlined


@inlined
def dot(first: Array, second: Array) -> Array:
    total = np.float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total


@inlined
def add(into: Array, row: Array, scale: Array) -> None:
    for column in range(len(row)):
        into[column] += np.float32(scale) * row[column]


@inlined
def put(into: Array, row: Array, scale: Array) -> None:
    for column in range(len(row)):
        into[column] = np.float32(scale) * row[column]


@inlined
def blend(into: Array, first: Array, first_scale: Array, second: Array, second_scale: Array) -> None:
    for column in range(len(first)):
        into[column] = np.float32(first_scale) * first[column] + np.float32(second_scale) * second[column]


@inlined
def largest(row: Array) -> Array:
    """Integers' maximum vectorises, and floats' bits order as they do once a negative one's are flipped."""
    bits, best = row.view(np.int32), np.int32(-(2**31))
    for column in range(len(bits)):
        best = max(best, np.int32(bits[column] ^ ((bits[column] >> 31) & 0x7FFFFFFF)))
    return np.int32(best ^ ((best >> 31) & 0x7FFFFFFF)).view(np.float32)


@inlined
def decayed(gap: Array) -> Array:
    """exp(-gap) for a gap of zero or more, to five digits. Unlike the library's, it vectorises.

    It stops falling at a gap of 60, since subnormal numbers are slow.
    """
    x = (np.float32(60) if gap > np.float32(60) else gap) * np.float32(-1 / 128)
    square = x * x
    tail = np.float32(1 / 24) + x * np.float32(1 / 120) + square * (np.float32(1 / 720) + x * np.float32(1 / 5040))
    value = np.float32(1) + x + square * (np.float32(1 / 2) + x * np.float32(1 / 6) + square * tail)
    return value**128


@inlined
def begins_basket(stops: Array, slot: int) -> bool:
    """`stops` has, for every slot, the one before which its basket ends."""
    return slot == 0 or stops[slot - 1] == slot
