"""Strings end to end in one array, as compiled code can read and write them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.growing import Growing
from ripplekg.compiled.jit import inner
from ripplekg.compiled.numba_adapter import copy_bytes

Strings: TypeAlias = Sequence[str] | pa.Array


class Packed(NamedTuple):
    """Many strings as two arrays: their bytes, and where each begins."""

    bounds: Array  # where each string starts, and the last one ends
    text: Array  # UTF-8

    @classmethod
    def of(cls, strings: Strings) -> Self:
        array = as_arrow(strings)
        bounds, text = (memoryview(buffer).toreadonly() for buffer in array.buffers()[1:])
        return cls(
            np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset),
            np.frombuffer(text, np.uint8),
        )


class Shelf:
    """Strings that are only ever added to. Given a `store`, most of them stay on its disk."""

    def __init__(self, store: Path | None = None) -> None:
        self._bounds, self._text = Growing(np.int64, store), Growing(np.uint8, store)

    @property
    def packed(self) -> Packed:
        return Packed(self._bounds.array, self._text.array)

    def with_room(self, count: int, more: Packed) -> Packed:
        """Return the strings, with room for `more` after the first `count`."""
        bounds = self._bounds.with_room(count + len(more.bounds))
        size = int(bounds[count] + more.bounds[-1] - more.bounds[0])
        return Packed(bounds, self._text.with_room(size))


def as_arrow(strings: Strings) -> pa.Array:
    return pa.array(strings, pa.large_string())


@inner
def size_of(packed: Packed, number: int) -> int:
    return int(packed.bounds[number + 1] - packed.bounds[number])


@inner
def put(out: Array, at: int, packed: Packed, number: int) -> int:
    """Write a string into `out`, if it fits. Either way, returns where it would end."""
    size = size_of(packed, number)
    if at + size <= len(out):
        copy_bytes(out, at, packed.text, packed.bounds[number], size)
    return at + size
