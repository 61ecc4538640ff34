"""Finding the extra fact, present or absent, that best tells a pattern's hits from its errors."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from scipy.special import xlogy

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.cascade.patterns import Atom
from ripplekg.inference.cascade.proposer import CANDIDATE
from ripplekg.inference.scene import START, GraphAsOf, holds, step_along
from ripplekg.training.cascade.mining.bodies import atom_of

# Thousands of conditions are tried on matches that share events, so chance reaches far.
_SIGNIFICANT = 28.0
_SAMPLE = 150
_OPENINGS = 5
_LOOSE_EDGES_READ = 12


def best_conditions(
    scene: GraphAsOf,
    hits: Array,
    errors: Array,
    variable_count: int,
    relation_names: Sequence[str],
    relations: Array,
) -> list[Atom]:
    """The best check between bound variables and the best fact that hangs loose, if significant."""
    pairs = np.array(
        [*combinations(range(variable_count), 2), *((v, NONE) for v in range(variable_count))]
    )
    hits, errors = (_distinct(rows, variable_count)[:_SAMPLE] for rows in (hits, errors))
    # [pair, relation, (out, in, either)]
    in_hits, in_errors = (
        _count_conditions(scene, rows, pairs, relations, variable_count) for rows in (hits, errors)
    )
    strength = _g_statistic(in_hits, len(hits), in_errors, len(errors))
    absent = in_hits * len(errors) < in_errors * len(hits)
    loose = np.broadcast_to((pairs[:, 1] == NONE)[:, None, None], strength.shape)
    atoms = []
    for allowed in (~loose, loose & ~absent):
        best = np.unravel_index(np.argmax(strength * allowed), strength.shape)
        if allowed[best] and strength[best] >= _SIGNIFICANT:
            (near, far), side = pairs[best[0]].tolist(), int(best[2])
            step = 2 * int(relations[best[1]]) + side % 2
            atom = atom_of(near, step, variable_count if far == NONE else far, relation_names)
            atoms.append(replace(atom, either=side == 2, absent=bool(absent[best])))
    return atoms


def shared_facts(
    scene: GraphAsOf,
    hits: Array,
    variable_count: int,
    relation_names: Sequence[str],
    relations: Array,
) -> list[Atom]:
    """The facts between bound variables that nearly all of a pattern's hits have."""
    pairs, hits = (
        np.array([*combinations(range(variable_count), 2)]),
        _distinct(hits, variable_count),
    )
    counts = _count_conditions(scene, hits[:_SAMPLE], pairs, relations, variable_count)[..., :2]
    places = np.argwhere(counts >= 0.9 * len(hits[:_SAMPLE])).tolist()
    places.sort(key=lambda place: -counts[tuple(place)])
    return [
        atom_of(
            int(pairs[pair, 0]), 2 * relations[column] + side, int(pairs[pair, 1]), relation_names
        )
        for pair, column, side in places
    ]


def likely_openings(
    scene: GraphAsOf, followed: Array, others: Array, relations: Array
) -> list[tuple[int, int]]:
    """The (variable, step) that most set apart the triggers that an update followed."""

    def counts(triggers: Array) -> tuple[Array, int]:
        rows = np.zeros(len(triggers), CANDIDATE)
        rows["event"] = triggers["event"]
        rows["binding"][:, 0], rows["binding"][:, 1] = triggers["subject"], triggers["object"]
        rows = _distinct(rows, 2)[:_SAMPLE]
        pairs = np.array([(0, NONE), (1, NONE)])
        return _count_conditions(scene, rows, pairs, relations, 2)[..., :2], len(rows)

    (inside, count), (outside, other_count) = counts(followed), counts(others)
    # A rule's first fact is there for all of its updates, so coverage comes before contrast.
    worth = (inside / max(count, 1)) ** 4 * np.log((other_count + 2) / (outside + 1))
    best = np.unravel_index(np.argsort(-worth.ravel(), kind="stable")[:_OPENINGS], worth.shape)
    return [
        (int(variable), 2 * int(relations[column]) + int(side))
        for variable, column, side in zip(*best, strict=True)
    ]


def _distinct(matches: Array, variable_count: int) -> Array:
    """A repeated event is no new evidence. Lessons take turns, so that no large one dominates."""
    matches = matches[
        np.sort(np.unique(matches["binding"][:, :variable_count], return_index=True, axis=0)[1])
    ]
    first = np.flatnonzero(np.diff(matches["event"], prepend=-1))
    turns = np.arange(len(matches)) - np.repeat(first, np.diff(first, append=len(matches)))
    return matches[np.argsort(turns, kind="stable")]


def _g_statistic(in_hits: Array, hits: int, in_errors: Array, errors: int) -> Array:
    """The likelihood-ratio test of a 2 x 2 table."""

    def weighted_log(*counts: Array | int) -> Array:
        return np.asarray(sum(xlogy(count, count) for count in counts))

    met, total = in_hits + in_errors, hits + errors
    cells = weighted_log(in_hits, hits - in_hits, in_errors, errors - in_errors, total)
    return np.asarray(2 * (cells - weighted_log(met, total - met, hits, errors)))


@kernel
def _count_conditions(
    scene: GraphAsOf, matches: Array, pairs: Array, relations: Array, variable_count: int
) -> Array:
    counts = np.zeros((len(pairs), len(relations), 3), np.int64)
    for match in matches:
        event, bound = match["event"], match["binding"][:variable_count]
        for place in range(len(pairs)):
            near, far = bound[pairs[place, 0]], pairs[place, 1]
            for column, relation in enumerate(relations):
                sides = 0
                for side in range(2):
                    if far == NONE:
                        met, cursor = False, START
                        for _ in range(_LOOSE_EDGES_READ):
                            other, cursor = step_along(scene, event, near, relation, side, cursor)
                            met = other != NONE and other not in bound
                            if met or cursor == NONE:
                                break
                    elif side == 0:
                        met = holds(scene, event, near, relation, bound[far])
                    else:
                        met = holds(scene, event, bound[far], relation, near)
                    counts[place, column, side] += met
                    sides += met
                counts[place, column, 2] += sides > 0
    return counts
