"""Which kinds of change follow which, as a model counted them in its training labels."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from ripplekg.compiled.arrays import Array, Record
from ripplekg.compiled.jit import inner
from ripplekg.inference.cochange.workspace import OBJECT, SUBJECT
from ripplekg.messages import Op
from ripplekg.storage.graph import OP_CODES, Vocabulary
from ripplekg.storage.index import IN, OUT

_SEQUEL = np.dtype(
    [*((name, "i4") for name in ("anchor", "direction", "op", "relation")), ("share", "f4")]
)


class Sequel(Struct, frozen=True, array_like=True):
    """A kind of event, a kind of change, and the share of such events that one followed."""

    after_op: Op
    after_relation: str
    anchor: int
    direction: int
    op: Op
    relation: str
    share: float


class Sequels(NamedTuple):
    kinds: Array  # the likeliest first, for each kind of event
    bounds: Array  # by 2 * relation + op of the event
    ranks: Array  # by relation: from 1 for the most common in training, or 0 if it had no label

    @classmethod
    def of(cls, sequels: Sequence[Sequel], ranked: Sequence[str], relations: Vocabulary) -> Self:
        def kind(one: Sequel) -> int:
            return 2 * relations[one.after_relation] + OP_CODES[one.after_op]

        ordered, numbers = sorted(sequels, key=kind), [relations[name] for name in ranked]
        rows = [
            (one.anchor, one.direction, OP_CODES[one.op], relations[one.relation], one.share)
            for one in ordered
        ]
        ranks = np.zeros(len(relations), np.int64)
        ranks[numbers] = np.arange(len(numbers)) + 1
        bounds = np.searchsorted([*map(kind, ordered)], np.arange(2 * len(relations) + 1))
        return cls(np.array(rows, _SEQUEL), bounds, ranks)


@inner
def sequels_of(sequels: Sequels, trigger: Record) -> tuple[int, int]:
    """Where the sequels of a trigger start and end in `kinds`."""
    kind, last = 2 * trigger["relation"] + trigger["op"], len(sequels.bounds) - 1
    return int(sequels.bounds[min(kind, last)]), int(sequels.bounds[min(kind + 1, last)])


@inner
def rank_of(sequels: Sequels, relation: int) -> int:
    return int(sequels.ranks[relation]) if relation < len(sequels.ranks) else 0


@inner
def role_of(trigger: Record, change: Record) -> tuple[int, int, int]:
    """A change's anchor, the direction in which the anchor sees it, and its far entity."""
    if change["subject"] == trigger["subject"]:
        return SUBJECT, OUT, int(change["object"])
    if change["object"] == trigger["subject"]:
        return SUBJECT, IN, int(change["subject"])
    if change["subject"] == trigger["object"]:
        return OBJECT, OUT, int(change["object"])
    return OBJECT, IN, int(change["subject"])
