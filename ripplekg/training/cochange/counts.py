"""What the co-change model learns by counting: sequels, and patterns of up to two facts."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import Atom, Pattern, PatternTable
from ripplekg.inference.cascade.proposer import propose
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.cochange.sequels import Sequel
from ripplekg.inference.labels.labels import Labels
from ripplekg.storage.graph import OPS, Graph
from ripplekg.training.cascade.mining.bodies import Body, BodyFinder, atoms_of
from ripplekg.training.cascade.mining.miner import trigger_codes, trigger_of

_LEAST_CASES = 3  # what happened less often may be chance
_MOST_SEEDS, _MOST_TRIALS, _TRIGGERS_A_TRIAL, _MATCHES_A_TRIGGER = 3000, 1500, 300, 100
_PATTERNS_A_TRIGGER, _LEAST_CONFIDENCE = 24, 0.03


def count_sequels(graph: Graph, labels: Labels, true: Array) -> list[Sequel]:
    """From the `true` changes of the labels' events, the likeliest first."""
    events, names = labels.batch.events[true["event"]], graph.relations.names
    ends = [
        (events[own], true[its]) for own in ("subject", "object") for its in ("subject", "object")
    ]
    roles = np.argmax([own == its for own, its in ends], axis=0)
    columns = events["op"], events["relation"], roles, true["op"], true["relation"], true["event"]
    followed = Counter(map(tuple, np.unique(np.stack(columns, axis=1), axis=0)[:, :-1].tolist()))
    totals = Counter(labels.batch.events[["op", "relation"]].tolist())
    sequels = []
    for (after_op, after, role, op, relation), count in followed.items():
        if count >= _LEAST_CASES:
            share, (anchor, side) = (
                round(count / (totals[after_op, after] + 10), 4),
                divmod(role, 2),
            )
            sequels.append(
                Sequel(OPS[after_op], names[after], anchor, side, OPS[op], names[relation], share)
            )
    return sorted(sequels, key=lambda one: (-one.share, repr(one)))


def count_patterns(
    graph: Graph,
    labels: Labels,
    true: Array,
    lifetimes: Mapping[str, int],
    random: np.random.Generator,
) -> list[Pattern]:
    """The short paths that lead to a sample of `true` changes, with the precision of each."""
    scene = labels.batch.scene(graph, lifetimes, np.empty(0, CHANGE))
    events, units, names = labels.batch.events, labels.units, graph.relations.names
    known = graph.index.facts["relation"][: labels.batch.views["facts"].max(initial=0)]
    finder, codes = BodyFinder(scene, np.bincount(known)), trigger_codes(events)
    # Seeds stand for recall, to which each event adds alike.
    turns = random.exponential(size=len(true)) * np.bincount(true["event"])[true["event"]]
    seen_in: defaultdict[tuple[int, int, int, Body], set[int]] = defaultdict(set)
    for event, op, subject, relation, object, *_ in true[
        np.sort(np.argsort(turns)[:_MOST_SEEDS])
    ].tolist():
        anchors = events[["subject", "object"]][event].tolist()
        for size in (1, 2):
            for body in sorted(finder.bodies(event, anchors, (subject, object), size, ())):
                seen_in[codes[event], op, relation, body].add(units[event])
    least_units = min(_LEAST_CASES, len(np.unique(units)) // 2)
    guesses = [
        (len(found), code, Pattern(trigger_of(code, graph), atoms_of(paths, names), OPS[op], then))
        for (code, op, relation, (paths, start, end)), found in seen_in.items()
        if len(found) >= least_units and (then := Atom(start, names[relation], end))
    ]
    guesses.sort(key=lambda guess: (-guess[0], repr(guess[2])))
    shuffled, kept = random.permutation(len(events)), defaultdict(list)
    for support, code, pattern in guesses[:_MOST_TRIALS]:
        triggers = events[shuffled[codes[shuffled] == code][:_TRIGGERS_A_TRIAL]]
        matches, _ = propose(
            scene, PatternTable.of([pattern], graph.relations), triggers, _MATCHES_A_TRIGGER
        )
        confidence = int(labels.judge(changes_of(matches))[1].sum()) / (len(matches) + 10)
        if confidence >= _LEAST_CONFIDENCE:
            kept[code].append(replace(pattern, confidence=round(confidence, 6), support=support))
    for own in kept.values():
        own.sort(key=lambda pattern: -pattern.confidence * pattern.support)
    return [pattern for own in kept.values() for pattern in own[:_PATTERNS_A_TRIGGER]]
