"""Calibrating a model's thresholds on held-out events."""

import numpy as np

from ripplekg.calibration.ltt import learn_then_test
from ripplekg.calibration.sure import choose_level, try_levels
from ripplekg.calibration.sweep import Sweep, sweep
from ripplekg.inference.engine import Engine
from ripplekg.inference.labels import Labels
from ripplekg.inference.model import Calibration, Tradeoff
from ripplekg.messages import Guarantee
from ripplekg.settings import Settings
from ripplekg.storage.arrays import Array


def grid_of(size: int) -> Array:
    return np.linspace(0, 1, size).round(2)


GRID = grid_of(21)

_OTHER_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


def calibrate(
    engine: Engine, held_out: Labels, guide: Labels, settings: Settings, share: float = 1
) -> Calibration:
    """Certify thresholds on `held_out`. `guide`, of earlier events, only orders the tests.

    The test spends a `share` of delta, since rival models and earlier attempts have theirs.
    """
    held_out, guide = (labels.take(labels.complete) for labels in (held_out, guide))
    delta = settings.delta * share
    sweeps = sweep(engine, held_out, GRID), sweep(engine, guide, GRID)
    calibration = choose(*sweeps, settings.alpha, delta)
    calibration.guarantee = Guarantee(settings.alpha, settings.delta, not calibration.reason)
    calibration.tradeoff = _tradeoff(*sweeps, delta)
    # Precision plays no part in the pick, but the pick has looked at the same events.
    calibration.sure_threshold, calibration.sure_reason = choose_level(
        try_levels(engine, held_out.take(~held_out.cut), calibration.thresholds),
        try_levels(engine, guide.take(~guide.cut), calibration.thresholds),
        settings.sure_precision,
        delta,
    )
    return calibration


def choose(
    held_out: Sweep, guide: Sweep, alpha: float, delta: float, smallest: bool = False
) -> Calibration:
    """Of the certified thresholds, those with the fewest mistakes.

    Or those with the `smallest` sets, which is Equation 5 of the CascadeKG paper.
    """
    points, cascades = _grid_points(held_out), held_out.cascades
    losses, mistakes = held_out.loss.ravel(), held_out.mistakes.ravel()
    costs = (held_out.hits + held_out.false).ravel() if smallest else mistakes
    # Among equals, the middle of the range leaves the most room for scores to shift.
    costs = costs + np.abs(points - 0.5).mean(axis=1)
    choice, certified, reason = learn_then_test(
        losses, costs, cascades, alpha, delta, _sequence(guide)
    )
    hits, false = held_out.hits.ravel()[choice], held_out.false.ravel()[choice]
    return Calibration(
        thresholds=tuple(points[choice].tolist()),
        guarantee=Guarantee(alpha, delta, certified),
        reason=reason,
        cascades=cascades,
        recall=round(1 - float(losses[choice]) / cascades, 6) if cascades else None,
        precision=round(float(hits / (hits + false)), 6) if hits + false else None,
        mistakes=round(mistakes[choice]),
    )


def _tradeoff(held_out: Sweep, guide: Sweep, delta: float) -> list[Tradeoff]:
    picks = (choose(held_out, guide, alpha, delta, smallest=True) for alpha in _OTHER_ALPHAS)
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
