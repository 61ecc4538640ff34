"""The search for one pattern: guess, try, add conditions, and polish."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product

import numpy as np
from msgspec.structs import replace
from scipy.special import betaincinv

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import Atom, Pattern, Trigger, Unbound, connected
from ripplekg.storage.graph import Graph
from ripplekg.training.cascade.mining.conditions import best_conditions, shared_facts
from ripplekg.training.cascade.mining.guesses import Guesser
from ripplekg.training.cascade.mining.trials import Trial, is_proven, run_trial, support_of
from ripplekg.training.lessons import FALSE, LabelledHops

_REFINED = 3
_MOST_ATOMS = 5
_EDITS = 40
_BY_CHANCE = 1e-4
_WORK_A_RELATION = 5000  # of looking for conditions


class Search:
    """`unexplained` marks the verdicts that no pattern covers yet; the miner keeps it current."""

    def __init__(
        self, graph: Graph, lessons: LabelledHops, unexplained: Array, random: np.random.Generator
    ) -> None:
        self._graph, self._lessons, self._open = graph, lessons, unexplained
        self._guesser = Guesser(graph, lessons, random)
        # The best that any pattern has done: what its precision surely exceeds, and what it was.
        self.surest = (0.0, 0.0)
        self._trial_work = 0

    @property
    def work(self) -> int:
        """What the search has cost so far, counted in edges looked at."""
        return self._trial_work + self._guesser.work

    def best(
        self,
        when: Trigger,
        triggers: Array,
        head: int,
        sizes: tuple[int, ...],
        least_precision: float,
    ) -> Trial | None:
        """`head` is 2 * relation + op of the updates. `triggers` are in random order."""
        guesses = self._guesser.guesses(when, triggers, head, sizes, self._open)
        shortlist = [self.trial(guess, triggers) for guess in guesses]
        # A rule with a further condition starts as a pattern that covers much, but loosely.
        shortlist.sort(key=lambda trial: self._worth(trial, power=0.5), reverse=True)
        shortlist += [self._refined(trial, triggers) for trial in shortlist[:_REFINED]]
        if 3 in sizes:
            nearest = sorted(shortlist, key=lambda trial: self._worth(trial, power=2))[-2:]
            shortlist += [self._polished(trial, triggers) for trial in nearest]
        shortlist = [
            trial
            for trial in shortlist
            if self.precision(trial) >= least_precision
            and is_proven(trial.pattern, support_of(self.fresh(trial)))
        ]
        if not shortlist:
            return None
        best = max(shortlist, key=lambda trial: self._worth(trial, power=2))
        polished = self._polished(best, triggers)
        best = polished if self.precision(polished) >= least_precision else best
        if best.share < 1:
            best = self.trial(best.pattern, triggers, whole=True)
        return best

    def trial(self, pattern: Pattern, triggers: Array, *, whole: bool = False) -> Trial:
        trial = run_trial(self._lessons, self._graph.relations, pattern, triggers, whole=whole)
        self._trial_work += trial.work
        if hits := len(trial.verdicts) - trial.false:
            floor = float(betaincinv(hits, trial.false + 1, _BY_CHANCE))
            self.surest = max(self.surest, (floor, hits / len(trial.verdicts)))
        return trial

    def _refined(self, trial: Trial, triggers: Array) -> Trial:
        """Add conditions for as long as they clearly remove errors."""
        while self.precision(trial) < 0.99 and len(trial.pattern.given) < _MOST_ATOMS:
            pattern, fresh = trial.pattern, self.fresh(trial)
            if len(fresh) < 3 or trial.false < 3:
                break
            self._trial_work += _WORK_A_RELATION * len(self._guesser.relations)
            conditions = best_conditions(
                self._lessons.scene,
                fresh,
                trial.matches[trial.verdicts == FALSE],
                pattern.variable_count,
                self._graph.relations.names,
                self._guesser.relations,
            )
            narrower = [
                self.trial(replace(pattern, given=(*pattern.given, atom)), triggers)
                for atom in conditions
            ]
            best = max([trial, *narrower], key=lambda one: self._worth(one, power=2))
            if best is trial:
                break
            trial = best
        return trial

    def _polished(self, trial: Trial, triggers: Array) -> Trial:
        """Take the best small edit for as long as one helps.

        In a dense graph a wrong relation often stands in for the right one, which its hits share.
        """
        for _ in range(2 * _MOST_ATOMS):
            pattern, hits = trial.pattern, trial.matches[trial.verdicts != FALSE]
            swaps = []
            if len(pattern.given) > 1:
                names, count = self._graph.relations.names, pattern.variable_count
                swaps = shared_facts(
                    self._lessons.scene, hits, count, names, self._guesser.relations
                )
            edited = (self.trial(one, triggers) for one in islice(_edits(pattern, swaps), _EDITS))
            best = max([trial, *edited], key=self._merit)
            if best is trial:
                break
            trial = best
        return trial

    def _merit(self, trial: Trial) -> float:
        """Like `_worth`, but by all hits: the true rule also covers what its stand-ins did."""
        hits = len(trial.hits)
        sharpness = (hits / max(hits + trial.false, 1)) ** 8 * (self.precision(trial) > 0)
        return float(hits / max(trial.share, 1e-9) * sharpness / 1.02 ** len(trial.pattern.given))

    def fresh(self, trial: Trial) -> Array:
        hit = trial.verdicts != FALSE
        return np.compress(self._open[trial.verdicts[hit]], trial.matches[hit])

    def precision(self, trial: Trial) -> float:
        """Of what the pattern adds: hits that others already explain do not excuse its errors."""
        fresh = int(np.count_nonzero(self._open[trial.hits]))
        return fresh / max(fresh + trial.false, 1)

    def _worth(self, trial: Trial, power: float) -> float:
        fresh = np.count_nonzero(self._open[trial.hits]) / max(trial.share, 1e-9)
        return float(fresh * self.precision(trial) ** power / 1.02 ** len(trial.pattern.given))


def _edits(pattern: Pattern, swaps: Sequence[Atom]) -> Iterator[Pattern]:
    """With one fact dropped, matching both ways, or swapped for another."""
    given = pattern.given
    changes: list[tuple[int, list[Atom]]] = [(place, []) for place in range(len(given))]
    for place, atom in enumerate(given):
        if not atom.either and not atom.absent:
            changes.append((place, [replace(atom, either=True)]))
    for swap, (place, atom) in product(swaps, enumerate(given)):
        if swap not in given and max(swap.subject, swap.object) == max(atom.subject, atom.object):
            changes.append((place, [swap]))
    for place, atoms in changes:
        with suppress(Unbound):
            body = (*given[:place], *atoms, *given[place + 1 :])
            yield connected(pattern.when, body, pattern.op, pattern.then)
