"""How alike two names are: by their words, their beginnings and their ends."""

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import inner
from ripplekg.compiled.packed import Packed, size_of

WORDS_A_NAME = 8
_BYTES_READ = 200
_OTHER, _DIGIT, _LOWER, _UPPER = range(4)
_CLASSES = np.array(
    [
        _LOWER if byte > 127 else _DIGIT * c.isdigit() + _LOWER * c.islower() + _UPPER * c.isupper()
        for byte, c in enumerate(map(chr, range(256)))
    ]
)


@inner
def hash_words(names: Packed, entity: int, out: Array) -> int:
    """Write 60-bit hashes of a name's last words, and return their count.

    `kubeProxy-v2` has the words kube, proxy, v and 2.
    """
    end, count, word, after = names.bounds[entity + 1], 0, 0, _OTHER
    for place in range(end - 1, max(names.bounds[entity], end - _BYTES_READ) - 1, -1):
        byte = names.text[place]
        kind = _CLASSES[byte]
        if after != _OTHER and kind != after and not (kind == _UPPER and after == _LOWER):
            out[count], count, word = (word >> 3) & (2**60 - 1), count + 1, 0
            if count == WORDS_A_NAME:
                break
        if kind != _OTHER:
            word = (word ^ (word >> 31) ^ (byte | 32)) * 0x2545F4914F6CDD1D
        after = kind
    return count


@inner
def _bit_count(bits: int) -> int:
    count = 0
    while bits:
        bits, count = bits & (bits - 1), count + 1
    return count


@inner
def shared_words(signatures: Array, one: int, other: int) -> float:
    """The Jaccard index of two names' words, from a bit for each word."""
    first, second = signatures[one], signatures[other]
    return _bit_count(first & second) / max(_bit_count(first | second), 1)


@inner
def shared_ends(names: Packed, one: int, other: int) -> tuple[float, float]:
    """The shares of the longer name that their common beginning and their common end take."""
    sizes = size_of(names, one), size_of(names, other)
    most, text, bounds = min(min(sizes) - 1, _BYTES_READ), names.text, names.bounds
    head = tail = 1  # names stand in quotes
    while head < most and text[bounds[one] + head] == text[bounds[other] + head]:
        head += 1
    while tail < most and text[bounds[one + 1] - 1 - tail] == text[bounds[other + 1] - 1 - tail]:
        tail += 1
    return (head - 1) / (max(sizes) - 2), (tail - 1) / (max(sizes) - 2)
