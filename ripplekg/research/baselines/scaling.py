"""Platt scaling: from a method's evidence to the chance that a candidate is true."""

import numpy as np
from scipy.optimize import minimize

from ripplekg.compiled.arrays import Array


def logistic_weights(
    evidence: Array, true: Array, importance: Array | float = 1.0
) -> tuple[list[float], float]:
    """A weight for each column of the evidence, and the mean loss that they leave."""

    def losses(weights: Array) -> Array:
        margins = np.where(true, 1, -1) * (evidence * weights).sum(axis=1)
        return np.asarray(importance * np.logaddexp(0, -margins))

    def penalised(weights: Array) -> float:
        return float(losses(weights).sum() + 0.1 * (weights**2).sum())

    best = minimize(penalised, np.zeros(evidence.shape[1])).x
    total = max(float(np.broadcast_to(importance, true.shape).sum()), 1)
    return [round(float(weight), 4) for weight in best], float(losses(best).sum()) / total
