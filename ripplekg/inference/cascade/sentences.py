"""The sentences that say why an update was proposed, in a form that compiled code can fill in."""

from string import Formatter
from typing import NamedTuple, Self

import numpy as np

from ripplekg.compiled.arrays import Array, Record
from ripplekg.compiled.jit import inner
from ripplekg.compiled.packed import Packed, put

# `near` and `far` are the update's two ends, `partner` the trigger's other end, and `cause` its
# relation. The pieces stand in JSON strings as they are.
SENTENCES = {
    "before": "this change came with {count} of the last {total} such changes to {partner}",
    "now": "in this transaction it came with {count} of {total} other such changes to {partner}",
    "kind": "such a “{relation}” change came with {count} of the last {total} “{cause}” changes",
    "peers": "{count} of {total} others with “{cause}” to {partner} have “{relation}” to {far}",
    "emptied": "this transaction has deleted {count} of the {total} “{relation}” facts of {near}",
    "drained": "this transaction has deleted {count} of the {total} “{relation}” facts of {far}",
    "filled": "this transaction has added {count} of the {total} “{relation}” facts of {far}",
    "returns": "this fact held before, and {count}% of this transaction's additions bring one back",
    "pattern": "where the facts given held, such a change followed {count}% of the time",
    "name": "the name of {far} is like that of {partner}",
    "sequel": "such a “{relation}” change followed {count}% of such “{cause}” changes",
}
WHY = np.dtype([(name, "i4") for name in ("sentence", "count", "total", "near", "far", "partner")])

_GAPS = ("count", "total", "near", "far", "partner", "relation", "cause", None)
_COUNT, _TOTAL, _NEAR, _FAR, _PARTNER, _RELATION, _CAUSE, _END = range(len(_GAPS))


class Sentences(NamedTuple):
    """Sentences are numbered from 1, and 0 stands for none."""

    pieces: Packed
    gaps: Array  # by piece: what follows it
    starts: Array  # by sentence: its first piece

    @classmethod
    def of(cls, opening: str, closing: str) -> Self:
        parsed = [list(Formatter().parse(opening + one + closing)) for one in SENTENCES.values()]
        texts, gaps, *_ = zip(*(piece for pieces in parsed for piece in pieces), strict=True)
        starts = np.cumsum([0, 0, *map(len, parsed)])
        return cls(Packed.of(texts), np.array([_GAPS.index(gap) for gap in gaps]), starts)


@inner
def write_number(out: Array, at: int, number: int) -> int:
    """Write a number that is not negative, if it fits. Either way, returns where it would end."""
    end, rest = at + 1, number // 10
    while rest:
        end, rest = end + 1, rest // 10
    for place in range(end - 1, at - 1, -1):
        if place < len(out):
            out[place] = 48 + number % 10
        number //= 10
    return end


@inner
def write_sentence(
    out: Array,
    at: int,
    sentences: Sentences,
    entities: Packed,
    relations: Packed,
    one: Record,
    cause: Record,
) -> int:
    """Write a candidate's sentence, if it has one. Names are in JSON, and lose their quotes."""
    for piece in range(sentences.starts[one["sentence"]], sentences.starts[one["sentence"] + 1]):
        at, gap = put(out, at, sentences.pieces, piece), sentences.gaps[piece]
        if gap <= _TOTAL:
            at = write_number(out, at, one["count"] if gap == _COUNT else one["total"])
        elif gap != _END:
            names = entities if gap < _RELATION else relations
            numbers = one["near"], one["far"], one["partner"], one["relation"], cause["relation"]
            number = numbers[gap - _NEAR]
            for place in range(names.bounds[number] + 1, names.bounds[number + 1] - 1):
                if at < len(out):
                    out[at] = names.text[place]
                at += 1
    return at
