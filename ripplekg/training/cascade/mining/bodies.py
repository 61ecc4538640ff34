"""Guessing patterns: the paths that lead from a trigger to the ends of a true update."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from math import prod

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.cascade.patterns import Atom
from ripplekg.inference.scene import GraphAsOf, holds
from ripplekg.storage.index import ADD, OUT, edge_at, far_end, newest_edges

# A step is 2 * relation + direction. A path is (variable that it starts from, step, step, ...),
# and binds one new variable with each step, unless it closes on the trigger's object.
Path = tuple[int, ...]
# The paths, then the variables of the update's subject and object.
Body = tuple[tuple[Path, ...], int, int]
CLOSING = -1  # stands where a closing path has its start; it runs from variable 0 to 1

_EDGES_READ = 4000
_PATHS_KEPT = 20_000
_PATHS_PAIRED = 150
_PATHS_A_MIDDLE = 1500
_MIDDLES_AN_OPENING, _RARE_MIDDLES = 16, 6


@kernel
def live_edges(scene: GraphAsOf, event: int, entity: int) -> Array:
    """(step, neighbour) for an entity's newest live facts."""
    edges = np.empty((_EDGES_READ, 2), np.int64)
    count = 0
    for laid in scene.overlay.edges[scene.overlay.bounds[event] : scene.overlay.bounds[event + 1]]:
        if laid["chain"] >> 32 == entity and laid["op"] == ADD and count < _EDGES_READ // 2:
            edges[count, 0], edges[count, 1] = laid["chain"] & 0xFFFFFFFF, laid["other"]
            count += 1
    for place in newest_edges(scene.graph, scene.views[event], entity, _EDGES_READ - count):
        edge = edge_at(scene.graph, place)
        fact = scene.graph.facts[edge >> 1]
        if holds(scene, event, fact["subject"], fact["relation"], fact["object"]):
            edges[count, 0] = 2 * fact["relation"] + (edge & 1)
            edges[count, 1] = far_end(scene.graph, edge)
            count += 1
    return edges[:count]


class BodyFinder:
    """Where a search must be cut, rare relations are kept: they say the most."""

    def __init__(self, scene: GraphAsOf, frequencies: Array) -> None:
        self._weights = np.repeat(np.sqrt(frequencies + 1.0), 2).tolist()

        self.neighbours_read = 0

        @lru_cache(maxsize=256)
        def neighbours(event: int, entity: int) -> dict[int, list[int]]:
            edges = live_edges(scene, event, entity)
            self.neighbours_read += 5 * len(edges)  # sorting them in is slower than reading
            steps: dict[int, list[int]] = {}
            rare_first = np.argsort(frequencies[edges[:, 0] // 2], kind="stable")
            for step, other in edges[rare_first].tolist():
                steps.setdefault(other, []).append(step)
            return steps

        self._neighbours = neighbours

    def most_telling(self, counts: Counter[Body], most: int) -> list[Body]:
        """Bodies that several seeds share, for how common their relations are."""

        def worth(body: Body) -> float:
            steps = (step for path in body[0] for step in path[1:])
            return float(counts[body] ** 2 / prod(self._weights[step] for step in steps))

        return sorted((b for b, count in counts.items() if count > 1), key=worth, reverse=True)[
            :most
        ]

    def bodies(
        self,
        event: int,
        anchors: Sequence[int],
        ends: tuple[int, int],
        size: int,
        openings: Sequence[Path],
    ) -> set[Body]:
        """Bodies of `size` facts that bind both ends, starting from the trigger's `anchors`.

        There are too many of three facts, so those begin with one of the `openings`, or rarely.
        """
        new = [end for end in dict.fromkeys(ends) if end not in anchors]
        bound = {entity: variable for variable, entity in reversed(list(enumerate(anchors)))}
        taken = {*anchors, *ends}

        def paths(starts: dict[int, int], end: int, length: int, most: int) -> list[Path]:
            return [
                (variable, *steps)
                for start, variable in starts.items()
                for steps in islice(self._steps(event, start, end, length, taken), most)
            ]

        def reaching(end: int) -> Iterator[Path]:
            if size < 3:
                yield from paths(bound, end, size, _PATHS_KEPT)
                return
            for opening, middle in self._middles(event, anchors, openings, taken):
                onward = self._steps(event, middle, end, 2, taken | {middle})
                yield from ((*opening, *rest) for rest in islice(onward, _PATHS_A_MIDDLE))

        found: set[Body] = set()
        if not new:
            head = bound[ends[0]], bound[ends[1]]
            if size == 1:  # longer bodies that hang loose are left to refinement
                found.add(((), *head))
            elif len(bound) == 2:
                closing = ((CLOSING, *path[1:]) for path in reaching(anchors[1]) if path[0] == 0)
                found.update(((path,), *head) for path in closing)
        elif len(new) == 1:
            names = bound | {new[0]: 1 + size}
            found.update(((path,), names[ends[0]], names[ends[1]]) for path in reaching(new[0]))
        else:
            for (first, second), length in product((new, new[::-1]), range(1, size)):
                starts = bound | {first: 1 + length}
                names = starts | {second: 1 + size}
                pairs = product(
                    paths(bound, first, length, _PATHS_PAIRED),
                    paths(starts, second, size - length, _PATHS_PAIRED),
                )
                found.update((pair, names[ends[0]], names[ends[1]]) for pair in pairs)
            for opening, middle in (
                self._middles(event, anchors, openings, taken) if size == 3 else ()
            ):
                prongs = product(*(paths({middle: 2}, end, 1, _PATHS_PAIRED) for end in ends))
                found.update(((opening, *fork), 3, 4) for fork in prongs)
        return found

    def _middles(
        self, event: int, anchors: Sequence[int], openings: Sequence[Path], taken: set[int]
    ) -> Iterator[tuple[Path, int]]:
        """First steps, each with an entity that it leads to."""
        for opening in openings:
            near = self._neighbours(event, anchors[opening[0]]).items()
            fitting = (one for one, steps in near if opening[1] in steps and one not in taken)
            yield from ((opening, one) for one in islice(fitting, _MIDDLES_AN_OPENING))
        for variable, anchor in enumerate(anchors):
            rarest = islice(self._neighbours(event, anchor).items(), _RARE_MIDDLES)
            yield from (((variable, steps[0]), one) for one, steps in rarest if one not in taken)

    def _steps(
        self, event: int, start: int, end: int, length: int, taken: set[int]
    ) -> Iterator[tuple[int, ...]]:
        """Distinct ways of 1 or 2 steps from `start` to `end`, by no entity that is `taken`."""
        far = self._neighbours(event, end)
        if length == 1:
            yield from ((step ^ 1,) for step in far.get(start, ()))
            return
        seen: set[tuple[int, ...]] = set()
        self.neighbours_read += len(self._neighbours(event, start))
        for middle, steps in self._neighbours(event, start).items():
            if middle in far and middle not in taken:
                route = product(steps, [step ^ 1 for step in far[middle]])
                fresh = [pair for pair in route if pair not in seen]
                seen.update(fresh)
                yield from fresh


def atoms_of(paths: Sequence[Path], relation_names: Sequence[str]) -> tuple[Atom, ...]:
    atoms: list[Atom] = []
    for start, *steps in paths:
        near = 0 if start == CLOSING else start
        for number, step in enumerate(steps, 1):
            far = 1 if start == CLOSING and number == len(steps) else 2 + len(atoms)
            atoms.append(atom_of(near, step, far, relation_names))
            near = far
    return tuple(atoms)


def atom_of(near: int, step: int, far: int, relation_names: Sequence[str]) -> Atom:
    subject, object = (near, far) if step & 1 == OUT else (far, near)
    return Atom(subject, relation_names[step // 2], object)
