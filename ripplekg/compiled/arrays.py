"""Arrays that grow, and what compiled code needs to use them as hash tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ripplekg.compiled.jit import inner, kernel

Array = NDArray[Any]
Record = Any  # one row of a structured array

NONE = -1


@inner
def home_of(key: int, size: int) -> int:
    """Where a key belongs in a hash table of any size."""
    return (((((key ^ (key >> 29)) * 0x2545F4914F6CDD1D) >> 33) & 0x7FFFFFFF) * size) >> 31


@kernel
def distinct(numbers: Array) -> tuple[Array, Array]:
    """Like `np.unique` with its inverse, but in the order of first appearance, and faster."""
    slots = np.full(2 * len(numbers) + 1, NONE, np.int64)
    found, places, count = np.empty_like(numbers), np.empty(len(numbers), np.int64), 0
    for place, number in enumerate(numbers):
        slot = home_of(number, len(slots))
        while slots[slot] != NONE and found[slots[slot]] != number:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if slots[slot] == NONE:
            slots[slot], found[count], count = count, number, count + 1
        places[place] = slots[slot]
    return found[:count], places


def table_for(count: int, old: Array | None = None, kind: type = np.int32) -> Array:
    """A hash table of numbers whose keys stand elsewhere: `old` if it has room, or an empty one."""
    slots = count * 3 // 2 + 16
    if old is not None and slots <= len(old):
        return old
    return np.full(1 << slots.bit_length(), NONE, kind)


def joined(parts: Sequence[Array]) -> Array:
    """`np.concatenate` for rows of one type, which it would copy field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def with_room(array: Array, size: int) -> Array:
    """The array itself if it holds `size` rows, or else a larger copy. Unused room is free."""
    if size <= len(array):
        return array
    larger = np.zeros(2 * size, array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # faster than field by field
    return larger


@inner
def count_until(rows: Array, count: int, seq: int) -> int:
    """How many of the first `count` rows, whose seqs rise, are at or before `seq`."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if rows[middle]["seq"] <= seq:
            low = middle + 1
        else:
            high = middle
    return low
