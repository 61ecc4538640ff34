"""Numbers strings in the order of their first appearance, many at once, in compiled code."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from ripplekg.storage.arrays import NONE, Array, prefetch, table_for, with_room
from ripplekg.storage.jit import inner, kernel

Strings: TypeAlias = Sequence[str] | pa.Array

_LOW = 0xFFFFFFFF
_AHEAD = 16


class _Packed(NamedTuple):
    bounds: Array  # where each string starts, and the last one ends
    text: Array  # UTF-8


class Ledger:
    """It takes about 20 bytes for each string, and the string's own."""

    def __init__(self) -> None:
        self._slots = table_for(0, kind=np.int64)  # 31 bits of a string's hash, then its number
        self._known = _Packed(np.zeros(16, np.int64), np.zeros(16, np.uint8))
        self._count = 0
        self._seed = secrets.randbits(63)  # so that no choice of strings can crowd the table

    def __len__(self) -> int:
        return self._count

    def find(self, strings: Strings) -> Array:
        """NONE for a string that has not been entered."""
        return _number(self._slots, self._known, NONE, _packed(strings), 1, self._seed)

    def enter(self, *columns: Strings) -> Array:
        """The numbers of the strings, row by row."""
        whole = pa.concat_arrays(list(map(as_arrow, columns))) if columns[1:] else columns[0]
        asked = _packed(whole)
        total = self._count + len(whole)
        size = self._known.bounds[self._count] + asked.bounds[-1] - asked.bounds[0]
        self._known = _Packed(
            with_room(self._known.bounds, total + 1), with_room(self._known.text, int(size))
        )
        if (slots := table_for(total, self._slots, np.int64)) is not self._slots:
            _move(self._slots, slots)
            self._slots = slots
        numbers = _number(slots, self._known, self._count, asked, len(columns), self._seed)
        self._count = int(numbers.max(initial=self._count - 1)) + 1
        return numbers

    def strings(self, numbers: Array) -> list[str]:
        bounds, text = self._known.bounds, self._known.text.data
        spans = zip(bounds[numbers].tolist(), bounds[numbers + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]


def as_arrow(strings: Strings) -> pa.Array:
    return pa.array(strings, pa.large_string())


def _packed(strings: Strings) -> _Packed:
    array = as_arrow(strings)
    bounds, text = (memoryview(buffer).toreadonly() for buffer in array.buffers()[1:])
    return _Packed(
        np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset),
        np.frombuffer(text, np.uint8),
    )


@inner
def _is_same(known: _Packed, number: int, asked: _Packed, place: int) -> bool:
    own, start = known.bounds[number], asked.bounds[place]
    length = asked.bounds[place + 1] - start
    if known.bounds[number + 1] - own != length:
        return False
    offset = 0
    while offset < length and known.text[own + offset] == asked.text[start + offset]:
        offset += 1
    return bool(offset == length)


@inner
def _slot(slots: Array, known: _Packed, asked: _Packed, place: int, hashed: int) -> int:
    """The slot that holds a string, or else the free one where it belongs."""
    slot = hashed & (len(slots) - 1)
    while slots[slot] != NONE:
        if slots[slot] >> 32 == hashed and _is_same(known, slots[slot] & _LOW, asked, place):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inner
def _copy(known: _Packed, number: int, asked: _Packed, place: int) -> None:
    own, start = known.bounds[number], asked.bounds[place]
    length = asked.bounds[place + 1] - start
    for offset in range(length):
        known.text[own + offset] = asked.text[start + offset]
    known.bounds[number + 1] = own + length


@kernel
def _number(
    slots: Array, known: _Packed, count: int, asked: _Packed, ways: int, seed: int
) -> Array:
    """`asked` holds so many columns, end to end. With a `count` of NONE, nothing is entered."""
    total, mask = len(asked.bounds) - 1, len(slots) - 1
    places: Array = np.arange(total).reshape(ways, total // ways).T.ravel()
    hashes, numbers = np.zeros(total + 2 * _AHEAD, np.int64), np.empty(total, np.int64)
    for turn, place in enumerate(places):
        mixed = seed
        for byte in asked.text[asked.bounds[place] : asked.bounds[place + 1]]:
            mixed = (mixed ^ (mixed >> 32) ^ byte) * 0x2545F4914F6CDD1D
        hashes[turn] = (mixed >> 33) & 0x7FFFFFFF
    for turn, place in enumerate(places):
        prefetch(slots, hashes[turn + 2 * _AHEAD] & mask)
        likely = slots[hashes[turn + _AHEAD] & mask]
        if likely >> 32 == hashes[turn + _AHEAD]:
            prefetch(known.text, known.bounds[likely & _LOW])
        slot = _slot(slots, known, asked, place, hashes[turn])
        if slots[slot] == NONE and count != NONE:
            _copy(known, count, asked, place)
            slots[slot] = hashes[turn] << 32 | count
            count += 1
        numbers[turn] = NONE if slots[slot] == NONE else slots[slot] & _LOW
    return numbers


@kernel
def _move(slots: Array, larger: Array) -> None:
    for entry in slots:
        if entry != NONE:
            slot = (entry >> 32) & (len(larger) - 1)
            while larger[slot] != NONE:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot] = entry
