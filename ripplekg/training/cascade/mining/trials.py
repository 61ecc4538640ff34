"""Trying patterns out on the lessons: roughly and by the thousand, or exactly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.compiled.jit import kernel
from ripplekg.inference.cascade.matcher import begin, new_walk, next_match
from ripplekg.inference.cascade.patterns import Pattern, PatternTable, compile_patterns
from ripplekg.inference.cascade.proposer import CANDIDATE, propose_into
from ripplekg.inference.changes import ChangeSet, row_of
from ripplekg.inference.scene import GraphAsOf
from ripplekg.storage.graph import Vocabulary
from ripplekg.training.lessons import FALSE, UNJUDGED, LabelledHops

_SAMPLED_MATCHES, _SAMPLED_VISITS, _WHOLE_SAMPLES = 20_000, 2_000_000, 25
_MATCHES_A_LESSON = 2000
_WORK_A_TRIGGER, _WORK_A_MATCH = 4, 12


class Trial(NamedTuple):
    pattern: Pattern
    matches: Array  # the candidates that have a verdict
    verdicts: Array  # as `LabelledHops.judge` gives them
    share: float  # of the triggers that were tried
    work: int  # what it cost, in edges looked at

    @property
    def hits(self) -> Array:
        return np.compress(self.verdicts != FALSE, self.verdicts)

    @property
    def false(self) -> int:
        return int(np.count_nonzero(self.verdicts == FALSE))


def run_trial(
    lessons: LabelledHops, relations: Vocabulary, pattern: Pattern, triggers: Array, *, whole: bool
) -> Trial:
    """Match a pattern on `triggers` until a sample is full: for the `whole`, a large one."""
    pattern_table, scale = PatternTable.of([pattern], relations), _WHOLE_SAMPLES if whole else 1
    matches, cut = np.empty(scale * _SAMPLED_MATCHES, CANDIDATE), np.zeros(len(lessons.hops), bool)
    count, done, visits = propose_into(
        matches,
        lessons.scene,
        pattern_table,
        triggers,
        0,
        _MATCHES_A_LESSON,
        cut,
        scale * _SAMPLED_VISITS,
    )
    matches = matches[:count]
    verdicts = lessons.judge(matches)
    judged = verdicts != UNJUDGED
    work = visits + _WORK_A_TRIGGER * done + _WORK_A_MATCH * len(matches)
    return Trial(pattern, matches[judged], verdicts[judged], done / max(len(triggers), 1), work)


def rough_precisions(
    lessons: LabelledHops, relations: Vocabulary, patterns: Sequence[Pattern], triggers: Array
) -> Array:
    pattern_table = PatternTable(*compile_patterns(patterns, relations), np.empty((0, 2), np.int64))
    return _rough_precisions(lessons.scene, pattern_table, triggers, lessons.verdict_set)


@kernel
def _rough_precisions(
    scene: GraphAsOf, pattern_table: PatternTable, triggers: Array, truth: ChangeSet
) -> Array:
    """From a few matches each of a few triggers."""
    precisions, walk = np.zeros(len(pattern_table.patterns)), new_walk()
    for number, pattern in enumerate(pattern_table.patterns):
        matches = hits = visits = 0
        for trigger in triggers:
            begin(walk, trigger)
            walk.budget[0] = 2000
            for _ in range(6):
                if not next_match(scene, pattern_table, walk, trigger, pattern):
                    break
                subject, object = walk.binding[pattern["subject"]], walk.binding[pattern["object"]]
                row = row_of(
                    truth, trigger["event"], pattern["op"], subject, pattern["relation"], object
                )
                matches, hits = matches + 1, hits + (row != NONE)
            visits += 2000 - walk.budget[0]
            if matches >= 30 + 10 * hits or matches >= 150 or visits > 10_000:
                break
        precisions[number] = (hits + 0.25) / (matches + 2)
    return precisions


def with_confidence(trial: Trial) -> Pattern:
    """Repeats of one event add no certainty, so the smoothing counts distinct changes."""
    hits, support = len(trial.hits), support_of(trial.matches[trial.verdicts != FALSE])
    precision = hits / max(hits + trial.false, 1)
    confidence = precision * (support + 0.5) / (support + 1)
    return replace(trial.pattern, confidence=round(min(confidence, 0.999), 6), support=support)


def support_of(matches: Array) -> int:
    return len(np.unique(matches["subject"].astype(np.int64) << 32 | matches["object"]))


def is_proven(pattern: Pattern, support: int) -> bool:
    """The longer a pattern is, the more easily it fits a few updates by chance."""
    return support > max(len(pattern.given) ** 2 // 2, 1)
