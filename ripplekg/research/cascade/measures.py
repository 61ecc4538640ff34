"""What is measured of one fitted scorer: how it ranks, and its sets under each calibration."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import Struct
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_curve, roc_auc_score

from ripplekg.calibration.sweep import Sweep, sweep, true_rows
from ripplekg.calibration.thresholds import GRID, choose, grid_of
from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import Calibration
from ripplekg.research.all_pairs import AllPairsEngine
from ripplekg.research.cascade.benchmark import Periods
from ripplekg.research.conformal import aggregate, bonferroni, scored_truth
from ripplekg.research.scored import all_candidates, sweep_apart

ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5)
AGGREGATE, BONFERRONI, EQUATION_5, OURS = METHODS = (
    *("Aggregate", "Bonferroni"),
    *("LTT, smallest", "LTT, fewest mistakes"),
)

_TIMED_GRIDS = (6, 11, 21)


class RankingMeasures(Struct):
    """How a scorer ranks all the test candidates. A true update not among them is a miss."""

    f1: float  # this and the next two at the threshold with the best F1 on the calibration events
    accuracy: float
    recall: float
    mrr: float  # of each true update among its event's false candidates, ties at their mean rank
    auroc: float | None  # undefined unless some candidates are true and some false
    candidates: int
    true: int
    cascades: int


class Sets(Struct, kw_only=True):
    """The thresholds that a method chose, and what they published for the test events."""

    method: str
    alpha: float
    thresholds: tuple[float, ...]
    certified: bool | None = None  # the conformal methods test nothing
    coverage: float = 0  # the mean recall of the events with a cascade
    size: float = 0  # all proposals, also those for quiet events, over the number of cascades
    precision: float | None = None
    mistakes: int = 0

    @property
    def valid(self) -> bool:
        return self.coverage >= 1 - self.alpha


class Timed(Struct):
    """The CPU time that one way to calibrate took, and the sets that it gave."""

    grid_points: int | None
    cpu_seconds: float
    sets: Sets


class Measures(Struct):
    """All that is measured of one fitted scorer."""

    ranking: RankingMeasures
    sets: list[Sets]
    calibration: Calibration  # ours at the first alpha, with its figures on the calibration events
    timings: list[Timed]
    microseconds_an_event: float  # of CPU, to propose and score with thresholds of 0

    def at(self, method: str, alpha: float) -> Sets:
        return next(one for one in self.sets if (one.method, one.alpha) == (method, alpha))


def measure(engine: Engine, periods: Periods, delta: float, timed: bool) -> Measures:
    """Calibrate an engine by each method, and measure its ranking and its sets on the test events.

    With `timed`, calibration is also run afresh, against the clock, on grids of each size.
    """
    guide, calibration, test = periods
    held_out = all_candidates(engine, calibration)
    started = time.process_time()
    found = all_candidates(engine, test)
    microseconds = 1e6 * (time.process_time() - started) / len(test.complete)

    def swept(scored: Array, labels: Labels, grid: Array) -> Sweep:
        if isinstance(engine, AllPairsEngine):  # spares scoring all the pairs again
            return sweep_apart(scored, labels, grid, engine.hops)
        return sweep(engine, labels, grid)

    true = scored_truth(held_out, calibration, engine.hops)
    sweeps = swept(held_out, calibration, GRID), sweep(engine, guide, GRID)
    sets = []
    for alpha in ALPHAS:
        for method, rule in ((AGGREGATE, aggregate), (BONFERRONI, bonferroni)):
            sets.append(Sets(method=method, alpha=alpha, thresholds=rule(true, engine.hops, alpha)))
        sets += [_by_ltt(method, *sweeps, alpha, delta) for method in (EQUATION_5, OURS)]
    timings = _timings(engine, periods, delta) if timed else []

    all_sets = sets + [one.sets for one in timings]
    grid = np.unique([one.thresholds for one in all_sets])
    outcome = swept(found, test, grid)
    for one in all_sets:
        _fill_in(one, outcome, tuple(np.searchsorted(grid, one.thresholds)))
    threshold = _best_f1_threshold(held_out, calibration)
    ranking, ours = ranking_of(found, test, threshold), choose(*sweeps, ALPHAS[0], delta)
    return Measures(ranking, sets, ours, timings, microseconds)


def ranking_of(found: Array, labels: Labels, threshold: float) -> RankingMeasures:
    hit, scores, true = true_rows(found, labels) != NONE, found["score"], int(labels.sizes.sum())
    kept = scores >= threshold
    hits, false = int((kept & hit).sum()), int((kept & ~hit).sum())
    reciprocal_ranks = 0.0
    order = np.argsort(found["event"], kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(found["event"][order])) + 1):
        if hit[own].any():
            falling = -scores[own]
            ranks = rankdata(falling)[hit[own]] - rankdata(falling[hit[own]]) + 1
            reciprocal_ranks += float((1 / ranks).sum())
    return RankingMeasures(
        f1=2 * hits / (true + hits + false),
        accuracy=1 - (false + true - hits) / (true + int((~hit).sum())),
        recall=hits / true,
        mrr=reciprocal_ranks / true,
        auroc=float(roc_auc_score(hit, scores)) if 0 < hit.sum() < len(hit) else None,
        candidates=len(found),
        true=true,
        cascades=int(np.count_nonzero(labels.sizes)),
    )


def _best_f1_threshold(found: Array, labels: Labels) -> float:
    hit = true_rows(found, labels) != NONE
    if hit.all() or not hit.any():
        return 0
    precision, recall, thresholds = precision_recall_curve(hit, found["score"])
    recall *= hit.sum() / labels.sizes.sum()
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return float(thresholds[np.argmax(f1[:-1])])


def _by_ltt(method: str, held_out: Sweep, guide: Sweep, alpha: float, delta: float) -> Sets:
    chosen = choose(held_out, guide, alpha, delta, smallest=method == EQUATION_5)
    certified = chosen.guarantee.certified
    return Sets(method=method, alpha=alpha, thresholds=chosen.thresholds, certified=certified)


def _fill_in(sets: Sets, outcome: Sweep, point: tuple[int, ...]) -> None:
    hits, false = float(outcome.hits[point]), float(outcome.false[point])
    sets.coverage = 1 - float(outcome.loss[point]) / outcome.cascades
    sets.size = (hits + false) / outcome.cascades
    sets.precision = hits / (hits + false) if hits + false else None
    sets.mistakes = round(outcome.mistakes[point])


def _timings(engine: Engine, periods: Periods, delta: float) -> list[Timed]:
    guide, calibration, _ = periods
    alpha = ALPHAS[0]

    def conformal() -> Sets:
        true = scored_truth(all_candidates(engine, calibration), calibration, engine.hops)
        return Sets(method=AGGREGATE, alpha=alpha, thresholds=aggregate(true, engine.hops, alpha))

    def ltt(size: int) -> Sets:
        held_out, ordering = (sweep(engine, one, grid_of(size)) for one in (calibration, guide))
        return _by_ltt(EQUATION_5, held_out, ordering, alpha, delta)

    def timed(grid_points: int | None, calibrate: Callable[[], Sets]) -> Timed:
        started = time.process_time()
        sets = calibrate()
        return Timed(grid_points, time.process_time() - started, sets)

    grids = [timed(size**engine.hops, partial(ltt, size)) for size in _TIMED_GRIDS]
    return [timed(None, conformal), *grids]
