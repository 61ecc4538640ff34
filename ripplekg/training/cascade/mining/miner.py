"""Sequential covering: find a pattern for true updates that have none yet, until none helps.

Short and precise patterns are sought first. Each pass then settles for longer or less precise
ones, but only for the updates that are left, so that chance paths in a dense graph get no hold.

Where labels have mistakes, even a true rule is not precise, and some updates have no pattern at
all. The first pass measures that, and the rest allow for it.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import Pattern, Trigger
from ripplekg.inference.labels.labels import copies_for
from ripplekg.storage.graph import OP_CODES, OPS, Graph
from ripplekg.training.cascade.mining.search import Search
from ripplekg.training.cascade.mining.trials import Trial, is_proven, support_of, with_confidence
from ripplekg.training.lessons import FALSE, LabelledHops

# (least precision, sizes of body to try)
Pass = tuple[float, tuple[int, ...]]
PASSES = [(0.98, (1,)), (0.98, (2,)), (0.98, (3,)), (0.6, (1, 2, 3)), (0.2, (1, 2)), (0.02, (1, 2))]

_PATTERNS_A_PASS = 8  # for one kind of trigger and one kind of update
# In edges looked at. Counts and not the clock bound the search, so that a seed fixes its result.
_WORK_A_PASS, _MORE_WORK_A_TRIGGER, _LEAST_KINDS_A_PASS = 120_000_000, 500, 5
# Less needs no allowance. More is no noise: the rules are yet to be found, or there are none.
_LEAST_NOISE, _MOST_NOISE = 0.02, 0.25
_DOUBT = 0.1  # a precision that is less certain than this measures nothing
# A wrong label also spoils the next hop, so its effects are more common than it is.
_NOISE_MARGIN = 2.5


def trigger_codes(frontier: Array) -> Array:
    loop = frontier["subject"] == frontier["object"]
    return np.asarray(4 * frontier["relation"].astype(np.int64) + 2 * frontier["op"] + loop)


def trigger_of(code: int, graph: Graph) -> Trigger:
    return Trigger(OPS[code >> 1 & 1], graph.relations.names[code >> 2], bool(code & 1))


class Miner:
    def __init__(self, graph: Graph, lessons: LabelledHops, seed: int) -> None:
        self._graph, self._lessons = graph, lessons
        random = np.random.default_rng(seed)
        self._open, frontier = lessons.on_time, lessons.frontier
        self.search = Search(graph, lessons, self._open, random)
        # In random order of lesson, so that any first part is a fair sample.
        turns = random.permutation(len(lessons.hops))[frontier["event"]]
        frontier = frontier[np.lexsort((turns, trigger_codes(frontier)))]
        codes, firsts = np.unique(trigger_codes(frontier), return_index=True)
        self.triggers = dict(zip(codes.tolist(), np.split(frontier, firsts[1:]), strict=False))
        self._found: list[Trial] = []
        self._inherited: list[Trial] = []
        self._noise: float | None = None

    def inherit(self, patterns: Iterable[Pattern]) -> list[Pattern]:
        """Let an earlier model's patterns compete again.

        Returns those on which these lessons say little, with the old confidence as one more match.
        """
        rare = []
        for pattern in patterns:
            when = pattern.when
            if when.relation is None:
                continue
            code = 4 * self._graph.relations[when.relation] + 2 * OP_CODES[when.op] + when.loop
            triggers = self.triggers.get(code, self._lessons.frontier[:0])
            trial = self.search.trial(
                replace(pattern, confidence=1.0, support=0), triggers, whole=True
            )
            hits, support = len(trial.hits), support_of(trial.matches[trial.verdicts != FALSE])
            confidence = (hits + pattern.confidence) / (hits + trial.false + 1)
            if is_proven(pattern, support):
                self._inherited.append(trial)
            elif confidence >= 0.1:
                rare.append(replace(pattern, confidence=round(min(confidence, 0.999), 6)))
        self._inherited.sort(key=lambda trial: -len(trial.hits))
        return rare

    def mine(self, least_precision: float, sizes: tuple[int, ...]) -> None:
        """One pass over every kind of trigger, and every kind of update that follows it."""
        if self._noise is None:
            self._pass(least_precision, sizes, 0)
            floor, precision = self.search.surest
            is_noisy = _LEAST_NOISE < 1 - precision < _MOST_NOISE and precision - floor < _DOUBT
            self._noise = _NOISE_MARGIN * (1 - precision) if is_noisy else 0
            if not is_noisy:
                return
        # Looking for long or loose patterns in noise is slow, and finds some by chance.
        is_cheap = sizes == (1,)
        self._pass(min(least_precision, 1 - self._noise), sizes, 0 if is_cheap else self._noise)

    def _pass(self, least_precision: float, sizes: tuple[int, ...], noise: float) -> None:
        for known in self._inherited:
            if (
                self.search.precision(known) >= least_precision
                and len(self.search.fresh(known)) > 1
            ):
                self._accept(known)
        budget = _WORK_A_PASS + _MORE_WORK_A_TRIGGER * len(self._lessons.frontier)
        limit = self.search.work + budget
        for code, head in self._open_kinds(noise):
            own_limit = min(self.search.work + budget // _LEAST_KINDS_A_PASS, limit)
            for _ in range(_PATTERNS_A_PASS):
                if self.search.work >= own_limit:
                    break
                when = trigger_of(code, self._graph)
                trial = self.search.best(when, self.triggers[code], head, sizes, least_precision)
                if trial is None:
                    break
                self._accept(trial)

    def _accept(self, trial: Trial) -> None:
        self._found.append(trial)
        self._open[trial.hits] = False

    def patterns(self) -> list[Trial]:
        """What was found, less the patterns that better ones have made needless."""
        best = np.zeros(len(self._open))
        kept = []
        trials = [trial._replace(pattern=with_confidence(trial)) for trial in self._found]
        for trial in sorted(trials, key=lambda t: (-round(t.pattern.confidence, 1), -len(t.hits))):
            if np.count_nonzero(best[trial.hits] < 0.9 * trial.pattern.confidence) > 1:
                best[trial.hits] = np.maximum(best[trial.hits], trial.pattern.confidence)
                kept.append(trial)
        return kept

    def _open_kinds(self, noise: float) -> list[tuple[int, int]]:
        """The kinds with more unexplained updates than noise would leave, the most common first.

        False labels fall beside true ones of their kind, or on any lesson.
        """
        lessons = self._lessons
        labelled = self._count_kinds(lessons.on_time) if noise else Counter()
        true = lessons.verdicts[lessons.on_time]
        a_trigger = np.bincount(2 * true["relation"] + true["op"]) / max(len(lessons.frontier), 1)
        return [
            (code, head)
            for (code, head), count in self._count_kinds(self._open).most_common()
            if count
            > 1 + noise * (labelled[code, head] + a_trigger[head] * len(self.triggers[code]))
        ]

    def _count_kinds(self, chosen: Array) -> Counter[tuple[int, int]]:
        """Verdicts by (code of a trigger in their lesson, 2 * relation + op of the update)."""
        targets = self._lessons.verdicts[chosen]
        counts: Counter[tuple[int, int]] = Counter()
        for code, triggers in self.triggers.items():
            beside = copies_for(np.unique(triggers["event"]), targets)
            counts.update((code, head) for head in (2 * beside["relation"] + beside["op"]).tolist())
        return counts
