"""Numbers strings in the order of their first appearance, many at once, in compiled code."""

import secrets
from pathlib import Path

import numpy as np
import pyarrow as pa

from ripplekg.compiled.arrays import NONE, Array, table_for
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.numba_adapter import prefetch
from ripplekg.compiled.packed import Packed, Shelf, Strings, as_arrow, put, size_of

_AHEAD = 16


class Interner:
    """Gives each distinct string a number.

    A string takes 12 to 24 bytes of memory; without a `store`, also 8 and its own.
    """

    def __init__(self, store: Path | None = None) -> None:
        # A string's number, and above it as much of its hash as fits, so that the string itself is
        # hardly ever read in vain. The hash's highest bits are its place.
        self._slots = table_for(0, kind=np.int64)
        self._known = Shelf(store)
        self._count = 0
        self._seed = secrets.randbits(63)  # so that no choice of strings can crowd the table

    def __len__(self) -> int:
        return self._count

    def find(self, strings: Strings) -> Array:
        """Look up each string's number, or NONE if it has not been entered."""
        return _number(self._slots, self._known.packed, NONE, Packed.of(strings), 1, self._seed)

    def enter(self, *columns: Strings) -> Array:
        """Number the strings, row by row. One that is new gets the next number."""
        whole = pa.concat_arrays(list(map(as_arrow, columns))) if columns[1:] else columns[0]
        asked = Packed.of(whole)
        total = self._count + len(whole)
        known = self._known.with_room(self._count, asked)
        if (slots := table_for(total, self._slots, np.int64)) is not self._slots:
            _move(self._slots, slots)
            self._slots = slots
        numbers = _number(slots, known, self._count, asked, len(columns), self._seed)
        self._count = int(numbers.max(initial=self._count - 1)) + 1
        return numbers

    def strings(self, numbers: Array) -> list[str]:
        bounds, text = self._known.packed
        spans = zip(bounds[numbers].tolist(), bounds[numbers + 1].tolist(), strict=True)
        return [str(text.data[start:end], "utf-8") for start, end in spans]


@inner
def _is_same(known: Packed, number: int, asked: Packed, place: int) -> bool:
    own, start = known.bounds[number], asked.bounds[place]
    length = size_of(asked, place)
    if size_of(known, number) != length:
        return False
    offset = 0
    while offset < length and known.text[own + offset] == asked.text[start + offset]:
        offset += 1
    return bool(offset == length)


@inner
def _home(slots: Array, hashed: int) -> int:
    return ((hashed >> 32) * len(slots)) >> 31


@inner
def _slot(slots: Array, known: Packed, asked: Packed, place: int, hashed: int) -> int:
    """The slot that holds a string, or else the free one where it belongs."""
    slot, mask = _home(slots, hashed), len(slots) - 1
    while slots[slot] != NONE:
        if slots[slot] ^ hashed <= mask and _is_same(known, slots[slot] & mask, asked, place):
            break
        slot = (slot + 1) & mask
    return slot


@kernel
def _number(slots: Array, known: Packed, count: int, asked: Packed, ways: int, seed: int) -> Array:
    """`asked` holds so many columns, end to end. With a `count` of NONE, nothing is entered."""
    total, mask = len(asked.bounds) - 1, len(slots) - 1
    places: Array = np.arange(total).reshape(ways, total // ways).T.ravel()
    hashes, numbers = np.zeros(total + 2 * _AHEAD, np.int64), np.empty(total, np.int64)
    for turn, place in enumerate(places):
        mixed = seed
        for byte in asked.text[asked.bounds[place] : asked.bounds[place + 1]]:
            mixed = (mixed ^ (mixed >> 32) ^ byte) * 0x2545F4914F6CDD1D
        hashes[turn] = mixed & 0x7FFFFFFFFFFFFFFF
    for turn, place in enumerate(places):
        prefetch(slots, _home(slots, hashes[turn + 2 * _AHEAD]))
        likely = slots[_home(slots, hashes[turn + _AHEAD])]
        if likely != NONE and likely ^ hashes[turn + _AHEAD] <= mask:
            prefetch(known.text, known.bounds[likely & mask])
        slot = _slot(slots, known, asked, place, hashes[turn])
        if slots[slot] == NONE and count != NONE:
            known.bounds[count + 1] = put(known.text, known.bounds[count], asked, place)
            slots[slot] = hashes[turn] & ~mask | count
            count += 1
        numbers[turn] = NONE if slots[slot] == NONE else slots[slot] & mask
    return numbers


@kernel
def _move(slots: Array, larger: Array) -> None:
    for entry in slots:
        if entry != NONE:
            slot = _home(larger, entry)
            while larger[slot] != NONE:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot] = entry & -len(larger) | entry & (len(slots) - 1)
