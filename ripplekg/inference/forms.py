"""JSON that compiled code writes, by filling names and scores into the gaps of forms.

Python objects for each update and reason would take as long as scoring them. The forms are made
from the message types themselves, so the bytes are those that the encoder would give.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import inner
from ripplekg.compiled.packed import Packed, put
from ripplekg.messages import Reason, encoder
from ripplekg.storage.graph import Graph

GAP: Any = msgspec.Raw(b"\0")

# A form has one piece more than it has gaps. These start the pieces that all writers need.
OPEN, COMMA, CLOSE, SUPPORT, OWN = 0, 1, 2, 3, 7


def forms_of(*messages: object) -> Packed:
    """The pieces of a list and of a supporting fact, and from OWN on those of the messages."""
    every = [[GAP, GAP], Reason("support", "add", GAP, GAP, GAP), *messages]
    return Packed.of(b"\0".join(map(encoder.encode, every)).decode().split("\0"))


class Words(NamedTuple):
    forms: Packed
    entities: Packed
    relations: Packed
    scores: Packed

    @classmethod
    def of(cls, forms: Packed, graph: Graph, scores: Array) -> Self:
        text = encoder.encode(scores.tolist())[1:-1]
        commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
        bare = np.frombuffer(text.replace(b",", b""), np.uint8)
        spelt = Packed(np.concatenate(([0], commas - np.arange(len(commas)), [len(bare)])), bare)
        return cls(forms, graph.entities.encoded(), graph.relations.encoded(), spelt)


def written(count: int, size: int, write: Callable[..., None], *arguments: object) -> list[Any]:
    """So many lists, of about `size` bytes in all, from `write(out, bounds, *arguments)`.

    That sets where each list ends even if `out` is too short, and is then called again.
    """
    bounds = np.zeros(count + 1, np.int64)
    while True:
        out = np.empty(size + 2 * count, np.uint8)
        write(out, bounds, *arguments)
        if (size := bounds[-1]) <= len(out):
            text = out.data
            return [msgspec.Raw(text[start:end]) for start, end in pairwise(bounds.tolist())]


@inner
def write_fact(
    out: Array, at: int, words: Words, form: int, subject: int, relation: int, object: int
) -> int:
    at = put(out, put(out, at, words.forms, form), words.entities, subject)
    at = put(out, put(out, at, words.forms, form + 1), words.relations, relation)
    at = put(out, put(out, at, words.forms, form + 2), words.entities, object)
    return put(out, at, words.forms, form + 3)
