"""From labels to all that the proposer needs: patterns, the fallback, and any missing hops."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import Atom, Pattern, Trigger
from ripplekg.inference.labels.labels import UNKNOWN_HOP, Labels
from ripplekg.progress import track
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.mining.miner import PASSES, Miner, Pass, trigger_of
from ripplekg.training.cascade.mining.trials import with_confidence
from ripplekg.training.lessons import LabelledHops

# A trigger that was labelled this often, and got no pattern, is taken to have no cascade.
SETTLED_AFTER = 20

_PLACING_PASSES: list[Pass] = [(0.75, (1,)), (0.75, (2,))]

# How most relations behave, if they do anything: one object at a time, one subject, or mutual.
_COMMON_SHAPES = [
    Pattern(Trigger("add", None), (Atom(0, None, 2),), "delete", Atom(0, None, 2)),
    Pattern(Trigger("add", None), (Atom(2, None, 1),), "delete", Atom(2, None, 1)),
    Pattern(Trigger("add", None), (), "add", Atom(1, None, 0)),
    Pattern(Trigger("delete", None), (), "delete", Atom(1, None, 0)),
]


class Mined(NamedTuple):
    patterns: list[Pattern]
    settled: list[Trigger]
    lessons: LabelledHops
    # A frontier in which each kind of trigger counts alike, as a new one would.
    fallback_sample: Array


def mine_patterns(
    graph: Graph,
    labels: Labels,
    hops: int,
    lifetimes: Mapping[str, int],
    seed: int,
    inherited: Sequence[Pattern] = (),
) -> Mined:
    """`inherited` patterns, of an earlier model, stay unless these labels speak against them."""
    rare: list[Pattern] = []

    def attempt(changes: Array, passes: Sequence[Pass], step: str) -> tuple[Miner, LabelledHops]:
        lessons = LabelledHops.of(graph, labels._replace(changes=changes), hops, lifetimes)
        miner = Miner(graph, lessons, seed)
        rare[:] = miner.inherit(inherited)
        for least_precision, sizes in track(passes, step, len(passes)):
            miner.mine(least_precision, sizes)
        return miner, lessons

    # A label without a hop gets the first at which a good pattern explains it, or else hop 1.
    changes = labels.changes.copy()
    for hop in range(1, hops + 1 if hops > 1 else 0):
        movable = (changes["hop"] == UNKNOWN_HOP) & (changes["score"] > 0)
        if hop > 1:
            movable &= np.isin(changes["event"], changes["event"][changes["hop"] == hop - 1])
        if movable.any():
            moved = changes.copy()
            moved["hop"][movable] = hop
            miner, lessons = attempt(
                moved, _PLACING_PASSES[:hop], f"Finding the labels of hop {hop}"
            )
            for trial in miner.patterns():
                rows = lessons.label_rows[trial.hits[lessons.on_time[trial.hits]]]
                changes["hop"][rows] = moved["hop"][rows]

    miner, lessons = attempt(changes, PASSES, "Mining patterns")
    patterns = [trial.pattern for trial in miner.patterns()] + rare
    settled = [code for code, triggers in miner.triggers.items() if len(triggers) >= SETTLED_AFTER]
    firsts = [triggers[:SETTLED_AFTER] for triggers in miner.triggers.values()]
    sample = np.concatenate([lessons.frontier[:0], *firsts])
    sample = sample[np.argsort(sample["event"], kind="stable")]
    patterns += _fallback(miner, patterns, sample)
    return Mined(patterns, [trigger_of(code, graph) for code in settled], lessons, sample)


def _fallback(miner: Miner, patterns: list[Pattern], sample: Array) -> list[Pattern]:
    """Patterns for any relation: those common shapes and mined ones that hold across relations."""
    shapes = dict.fromkeys(_COMMON_SHAPES)
    for pattern in patterns:
        atoms = (*pattern.given, pattern.then)
        if all(atom.relation == pattern.when.relation for atom in atoms):
            *given, then = (replace(atom, relation=None) for atom in atoms)
            shapes[
                Pattern(replace(pattern.when, relation=None), tuple(given), pattern.op, then)
            ] = None
    measured = (with_confidence(miner.search.trial(shape, sample, whole=True)) for shape in shapes)
    return [pattern for pattern in measured if pattern.support > 1 and pattern.confidence >= 0.01]
