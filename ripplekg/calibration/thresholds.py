"""Calibrating a model's thresholds on held-out events."""

import numpy as np
from msgspec.structs import replace

from ripplekg.calibration.control import GRID_SIZE, NOTCHES, Control
from ripplekg.calibration.floors import floors_of, published_at
from ripplekg.calibration.ltt import learn_then_test
from ripplekg.calibration.sure import choose_level, try_levels
from ripplekg.calibration.sweep import Sweep, sweep
from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import Calibration, Floors, Tradeoff
from ripplekg.messages import Guarantee
from ripplekg.settings import Settings


def grid_of(size: int) -> Array:
    return np.linspace(0, 1, size).round(2)


GRID = grid_of(GRID_SIZE)

_F1_TIE = 0.01  # F1 is flat near its best, and varies by more from one period to the next
_OTHER_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


def calibrate(
    engine: Engine,
    held_out: Labels,
    guide: Labels,
    settings: Settings,
    rivals: int = 1,
    share: float = 1,
) -> Calibration:
    """Certify thresholds on `held_out` or else take the best, and work out the floors for them.

    `guide`, of earlier events, only orders the tests. `rivals` models that are tested on the same
    events share delta, and a test that may be tried again spends only a `share` of that.
    """
    held_out, guide = (labels.take(labels.complete) for labels in (held_out, guide))
    engine, delta = engine.for_reruns(), settings.delta / rivals
    unit_sizes = np.unique(held_out.units[held_out.sizes > 0], return_counts=True)[1]
    sweeps = sweep(engine, held_out, GRID), sweep(engine, guide, GRID)
    calibration = choose(*sweeps, settings.alpha, delta * share, unit_sizes=unit_sizes)
    if calibration.reason:
        best = _best_f1(sweeps[0])
        calibration = _calibration_at(sweeps[0], best, calibration.guarantee, calibration.reason)
    calibration.tradeoff = _tradeoff(*sweeps, delta * share, unit_sizes)
    calibration.guarantee = replace(calibration.guarantee, delta=settings.delta)

    # The thresholds were picked on these labels, so the floors must hold all over the grid.
    steps = (Control(notch).thresholds(calibration.thresholds) for notch in NOTCHES)
    for thresholds in dict.fromkeys(steps):
        published = published_at(engine, held_out, thresholds)
        recall, precision = floors_of(published, held_out, delta / sweeps[0].loss.size)
        if calibration.guarantee.certified:
            recall = round(1 - settings.alpha, 6)  # the alarm guards this, and nothing higher
        calibration.floors.append(Floors(thresholds, recall, precision))
        if thresholds == calibration.thresholds:
            calibration.guarantee = calibration.guarantee_at(thresholds)
            calibration.sure_threshold, calibration.sure_reason = choose_level(
                try_levels(published, held_out),
                try_levels(published_at(engine, guide, thresholds), guide),
                settings.sure_precision,
                delta * share,
            )
    return calibration


def choose(
    held_out: Sweep,
    guide: Sweep,
    alpha: float,
    delta: float,
    smallest: bool = False,
    unit_sizes: Array | None = None,
) -> Calibration:
    """Of the certified thresholds, those with the fewest mistakes.

    Or those with the `smallest` sets, which is Equation 5 of the CascadeKG paper.
    """
    costs = (held_out.hits + held_out.false if smallest else held_out.mistakes).ravel()
    choice, certified, reason = learn_then_test(
        held_out.loss.ravel(),
        costs + _eccentricity(held_out),
        held_out.cascades,
        alpha,
        delta,
        _sequence(guide),
        unit_sizes,
    )
    return _calibration_at(held_out, choice, Guarantee(alpha, delta, certified), reason)


def _calibration_at(held_out: Sweep, choice: int, guarantee: Guarantee, reason: str) -> Calibration:
    hits, false, cascades = (
        held_out.hits.flat[choice],
        held_out.false.flat[choice],
        held_out.cascades,
    )
    return Calibration(
        thresholds=tuple(_grid_points(held_out)[choice].tolist()),
        guarantee=guarantee,
        reason=reason,
        cascades=cascades,
        recall=round(1 - float(held_out.loss.flat[choice]) / cascades, 6) if cascades else None,
        precision=round(float(hits / (hits + false)), 6) if hits + false else None,
        mistakes=round(held_out.mistakes.flat[choice]),
    )


def _best_f1(held_out: Sweep) -> int:
    """The grid point with the best F1 or, of those that tie for it, with the most recall."""
    recall = 1 - held_out.loss / held_out.cascades if held_out.cascades else 0 * held_out.loss
    precision = held_out.hits / np.maximum(held_out.hits + held_out.false, 1)
    f1 = 2 * recall * precision / np.maximum(recall + precision, 1e-12)
    tied_recall = np.where(f1 >= f1.max() - _F1_TIE, recall, -1).ravel().round(9)
    order = _eccentricity(held_out), held_out.false.ravel(), -f1.ravel().round(9), -tied_recall
    return int(np.lexsort(order)[0])


def _eccentricity(of: Sweep) -> Array:
    """Among equals, the middle of the range leaves the most room for scores to shift."""
    return np.asarray(np.abs(_grid_points(of) - 0.5).mean(axis=1))


def _tradeoff(held_out: Sweep, guide: Sweep, delta: float, unit_sizes: Array) -> list[Tradeoff]:
    picks = (choose(held_out, guide, alpha, delta, True, unit_sizes) for alpha in _OTHER_ALPHAS)
    sizes = held_out.hits + held_out.false
    return [
        Tradeoff(
            pick.guarantee.alpha,
            pick.recall or 0,
            round(float(sizes[tuple(np.searchsorted(GRID, pick.thresholds))]) / held_out.true, 6),
        )
        for pick in picks
        if pick.guarantee.certified
    ]


def _sequence(guide: Sweep) -> Array:
    """From the thresholds that missed least on the guide to those that missed most."""
    return np.lexsort((_grid_points(guide).sum(axis=1), guide.loss.ravel().round(9)))


def _grid_points(of: Sweep) -> Array:
    """[settings, hops], in the order of a flattened sweep."""
    hops, grid = of.loss.ndim, grid_of(len(of.loss))
    return np.stack(np.meshgrid(*[grid] * hops, indexing="ij"), axis=-1).reshape(-1, hops)
