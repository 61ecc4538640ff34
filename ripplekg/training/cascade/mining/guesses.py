"""From a few unexplained updates to the patterns that are worth a proper trial."""

from collections import Counter

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import Atom, Pattern, Trigger
from ripplekg.storage.graph import OPS, Graph
from ripplekg.training.cascade.mining.bodies import Body, BodyFinder, atoms_of
from ripplekg.training.cascade.mining.conditions import likely_openings
from ripplekg.training.cascade.mining.trials import rough_precisions
from ripplekg.training.lessons import LabelledHops

_SEEDS = 16
_GUESSES = 1500
_SHORTLIST = 5
_WORK_A_NEIGHBOUR, _WORK_A_BODY, _WORK_A_GUESS = 2, 50, 3000


class Guesser:
    def __init__(self, graph: Graph, lessons: LabelledHops, random: np.random.Generator) -> None:
        self._graph, self._lessons, self._random = graph, lessons, random
        known = graph.index.facts[: lessons.batch.views["facts"].max(initial=0)]
        frequencies = np.bincount(known["relation"], minlength=len(graph.relations))
        frequencies += np.bincount(lessons.verdicts["relation"], minlength=len(frequencies))
        self.relations = np.flatnonzero(frequencies)  # those that occur
        self._finder = BodyFinder(lessons.scene, frequencies)
        self._work = 0

    @property
    def work(self) -> int:
        """What guessing has cost so far, counted in edges looked at."""
        return self._work + _WORK_A_NEIGHBOUR * self._finder.neighbours_read

    def guesses(
        self, when: Trigger, triggers: Array, head: int, sizes: tuple[int, ...], unexplained: Array
    ) -> list[Pattern]:
        """The likeliest of the bodies that a few unexplained updates share."""
        names = self._graph.relations.names
        counts: Counter[Body] = Counter()
        lessons = []
        verdicts, openings = self._lessons.verdicts, []
        of_kind = 2 * verdicts["relation"] + verdicts["op"] == head
        targets = verdicts[of_kind & unexplained & np.isin(verdicts["event"], triggers["event"])]
        if 3 in sizes:
            followed = triggers[np.isin(triggers["event"], targets["event"])]
            others = triggers[~np.isin(triggers["event"], verdicts["event"][of_kind])]
            openings = likely_openings(self._lessons.scene, followed, others, self.relations)
        for target in self._seeds(targets):
            lesson, ends = int(target["event"]), (int(target["subject"]), int(target["object"]))
            lessons.append(lesson)
            parents = triggers[triggers["event"] == lesson][["subject", "object"]].tolist()
            parents.sort(key=lambda parent: -len({*parent} & {*ends}))
            bodies: set[Body] = set()
            for size in sizes:
                for parent in parents[: 100 // size**4]:
                    bodies |= self._finder.bodies(lesson, parent, ends, size, openings)
            counts.update(bodies)
            self._work += _WORK_A_BODY * len(bodies)
        bodies_shared = self._finder.most_telling(counts, _GUESSES)
        self._work += len(verdicts) + _WORK_A_GUESS * len(bodies_shared)
        if not bodies_shared:
            return []
        guesses = [
            Pattern(when, atoms_of(paths, names), OPS[head & 1], Atom(start, names[head >> 1], end))
            for paths, start, end in bodies_shared
        ]
        # Seeds alone would flatter a pattern, and other triggers alone might never match it.
        seeded = triggers[np.isin(triggers["event"], lessons)][:100]
        sample = self._random.permutation(np.concatenate([seeded, triggers[:200]]))
        precisions = rough_precisions(self._lessons, self._graph.relations, guesses, sample)
        shared = np.array([counts[body] for body in bodies_shared])
        places = [
            np.argsort(-shared * precisions**power, kind="stable")[:_SHORTLIST]
            for power in (1, 0.4)
        ]
        return [guesses[place] for place in np.unique(places)]

    def _seeds(self, targets: Array) -> Array:
        """A few distinct updates, from as many lessons as possible."""
        targets = self._random.permutation(targets)
        turns: Counter[int] = Counter()
        order = {}
        for place, (lesson, *ends) in enumerate(
            targets[:2000][["event", "subject", "object"]].tolist()
        ):
            if tuple(ends) not in order:
                turns[lesson] += 1
                order[tuple(ends)] = (turns[lesson], place)
        return targets[[place for _, place in sorted(order.values())[:_SEEDS]]]
