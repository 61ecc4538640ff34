"""Operations on whole columns of text, which cost a fraction of the same ones row by row."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ripplekg.messages import encoder

# Text columns by name. An empty cell is null.
Columns = dict[str, pa.Array]
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

NULL = pa.scalar(None, pa.string())


def mapped(column: pa.Array, function: Callable[[str], str | None]) -> pa.Array:
    """Apply a function once to each distinct value."""
    coded = column.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def cleaned(column: pa.Array, blanks: tuple[str, ...]) -> pa.Array:
    """Trim the cells, and make null those that stand for no value."""
    return nulled(pc.utf8_trim_whitespace(column), blanks)


def nulled(column: pa.Array, blanks: tuple[str, ...]) -> pa.Array:
    is_blank = pc.is_in(column, pa.array(blanks)) if blanks[1:] else pc.equal(column, blanks[0])
    return pc.if_else(is_blank, NULL, column) if is_blank.true_count else column


def mask_of(condition: pa.Array) -> Mask:
    """A null does not meet the condition."""
    return np.asarray(condition.fill_null(False))


def bytes_of(column: pa.Array) -> tuple[NDArray[np.uint8], Numbers]:
    """All the bytes of a column, and the bounds of its cells among them. Nothing is copied."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def cut_up(data: bytes | pa.Buffer, ends: Numbers) -> pa.Array:
    """Bytes as a column of text. Nothing is copied."""
    bounds = np.concatenate([[0], ends]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(bounds), pa.py_buffer(data))


def lines_in(data: bytes) -> pa.Array:
    """Each with its line end, which the last must have too."""
    return cut_up(data, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)


def occurrences(column: pa.Array, letter: str) -> Numbers:
    """How often each cell holds an ASCII letter."""
    data, bounds = bytes_of(column)
    return np.diff(np.flatnonzero(data == ord(letter)).searchsorted(bounds))


def joined(parts: Iterable[pa.Array | str]) -> pa.Array:
    """Null where a part is."""
    fewer: list[pa.Array | str] = []
    for is_fixed, run in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(run)
        fewer += ["".join(alike)] if is_fixed else alike
    return pc.binary_join_element_wise(*fewer, "")


def escaped(column: pa.Array) -> pa.Array:
    """What would stand between the quotes of a JSON string."""
    data, _ = bytes_of(column)
    if data.min(initial=255) < ord(" ") or ord('"') in data or ord("\\") in data:
        return mapped(column, lambda text: encoder.encode(text).decode()[1:-1])
    return column


def unless_null(column: pa.Array, parts: list[pa.Array | str]) -> list[pa.Array | str]:
    """Parts for `joined`, among them the column, that come to nothing where it is null."""
    return [joined(parts).fill_null("")] if column.null_count else parts


def json_members(columns: Iterable[tuple[str, pa.Array]]) -> list[pa.Array | str]:
    """The parts of `,"name":"cell"` for each cell that is not null, as `encoder` writes them."""
    parts: list[pa.Array | str] = []
    for name, column in columns:
        if column.null_count < len(column):
            member = [f',{encoder.encode(name).decode()}:"', escaped(column), '"']
            parts += unless_null(column, member)
    return parts


def json_objects(columns: Mapping[str, pa.Array]) -> pa.Array | None:
    """Each row as JSON with sorted keys, or null if it is empty."""
    if not (members := json_members(sorted(columns.items()))):
        return None
    if isinstance(members[0], str):
        return joined(["{", members[0][1:], *members[1:], "}"])
    objects = pc.binary_replace_slice(joined([*members, "}"]), 0, 1, "{")  # for the first comma
    is_empty = pc.equal(objects, "{")
    return pc.if_else(is_empty, NULL, objects) if is_empty.true_count else objects
