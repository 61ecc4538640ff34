"""Many append-only lists in one array, which can be read as they stood at any earlier moment.

Each entry has a `number` that grows with time, so a list's past is one of its prefixes. A list is
contiguous, and moves to a block of twice the size when it is full. So nothing may read the lists
while they grow. Three arrays hold them:

    heads: an open-addressing hash table of where each list stands, by its key
    entries: the blocks
    space: the first free block of each size, by its logarithm; then USED and COUNT
"""

import numpy as np

from ripplekg.compiled.arrays import NONE, Array, Record, home_of, with_room
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.numba_adapter import prefetch

HEAD = np.dtype([("key", "i8"), ("start", "u4"), ("length", "i4")])
USED, COUNT = 32, 33  # how much of `entries` has been given out, and to how many lists


def no_lists(entry: np.dtype[np.void]) -> tuple[Array, Array, Array]:
    heads, space = np.empty(16, HEAD), np.empty(COUNT + 1, np.int64)
    clear_lists(heads, space)
    return heads, np.zeros(16, entry), space


def clear_lists(heads: Array, space: Array) -> None:
    heads.view(np.uint8).fill(0)
    space[:USED], space[USED:] = NONE, 0


def heads_for(heads: Array, space: Array, more: int) -> Array:
    """Return a table with room for so many new lists: `heads` itself, or a larger one."""
    if (count := int(space[COUNT]) + more) * 5 < len(heads) * 4:
        return heads
    larger = np.zeros(count * 7 // 4, HEAD)
    _rehash(heads, larger)
    return larger


def entries_for(entries: Array, space: Array, total: int) -> Array:
    """Return an array with room for `total` entries: `entries` itself, or a larger copy.

    A list and the blocks that it has outgrown take fewer than four places for each entry.
    """
    return entries if 4 * total <= len(entries) else with_room(entries[: space[USED]], 4 * total)


@inner
def list_key(kind: int, first: int, second: int) -> int:
    """Pack a kind (1 to 7) and two numbers below 2**30. No key is 0, which marks a free slot."""
    return (kind << 60) | (first << 30) | second


@inner
def head_of(heads: Array, key: int) -> Record:
    """A list's head, or the empty one that it would get."""
    slot = home_of(key, len(heads))
    while heads[slot]["key"] != key and heads[slot]["key"] != 0:
        slot = slot + 1 if slot + 1 < len(heads) else 0
    return heads[slot]


@inner
def prefetch_head(heads: Array, key: int) -> None:
    prefetch(heads, home_of(key, len(heads)))


@inner
def prefetch_end(heads: Array, entries: Array, key: int) -> None:
    head = head_of(heads, key)
    prefetch(entries, np.int64(head["start"]) + head["length"] - 1)


@inner
def span_below(heads: Array, entries: Array, key: int, limit: int) -> tuple[int, int]:
    """Where a list starts in `entries`, and where its numbers below `limit` end."""
    head = head_of(heads, key)
    start = np.int64(head["start"])
    high, stride = start + head["length"], 1
    # From the end, since most readers are near the present.
    while high - stride >= start and entries[high - stride]["number"] >= limit:
        high, stride = high - stride, 2 * stride
    low = max(high - stride + 1, start)
    while low < high:
        middle = (low + high) // 2
        if entries[middle]["number"] < limit:
            low = middle + 1
        else:
            high = middle
    return int(start), int(high)


@inner
def push(heads: Array, entries: Array, space: Array, key: int, number: int) -> tuple[int, int]:
    """Add an entry to a list. Returns where the list now starts, and the entry's place."""
    head = head_of(heads, key)
    length = head["length"]
    if length & (length - 1) == 0:
        head["key"] = key
        space[COUNT] += length == 0
        _move_to_larger_block(entries, space, head)
    head["length"] = length + 1
    start = np.int64(head["start"])
    entries[start + length]["number"] = number
    return int(start), int(start + length)


@inner
def _move_to_larger_block(entries: Array, space: Array, head: Record) -> None:
    """Free blocks are chained through their first `number`, as the next one's start plus 1."""
    old, length, size = np.int64(head["start"]), head["length"], 0
    while 1 << size <= length:
        size += 1
    start = space[size]
    if start == NONE:
        start = space[USED]
        space[USED] += 1 << size
    else:
        space[size] = (np.int64(entries[start]["number"]) & 0xFFFFFFFF) - 1
    for offset in range(length):
        entries[start + offset] = entries[old + offset]
    if length:
        entries[old]["number"], space[size - 1] = space[size - 1] + 1, old
    head["start"] = start


@kernel
def _rehash(heads: Array, larger: Array) -> None:
    for old in heads:
        if old["key"]:
            new = head_of(larger, old["key"])
            new["key"], new["start"], new["length"] = old["key"], old["start"], old["length"]
