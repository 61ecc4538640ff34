"""Split conformal thresholds, the CascadeKG paper's baselines for Learn-Then-Test.

They treat updates as independent, and ignore that a hop loses what the one before it dropped. So
they promise nothing about the recall of a cascade, and serve for comparison only.
"""

import math

import numpy as np

from ripplekg.calibration.sweep import true_rows
from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.labels.labels import Labels


def scored_truth(found: Array, labels: Labels, hops: int) -> Array:
    """The true changes, with the hop and score that they were found at. Others score 0."""
    true = labels.true
    true["hop"], true["score"] = np.clip(true["hop"], 1, hops), 0
    rows = true_rows(found, labels)
    true[rows[rows != NONE]] = found[rows != NONE]
    return np.asarray(true)


def aggregate(true: Array, hops: int, alpha: float) -> tuple[float, ...]:
    """One threshold for all hops, from their scores in one pool."""
    return (_quantile(true["score"], alpha),) * hops


def bonferroni(true: Array, hops: int, alpha: float) -> tuple[float, ...]:
    """Each hop on its own, at an equal share of alpha. One without true updates is shut."""
    by_hop = (true["score"][true["hop"] == hop] for hop in range(1, hops + 1))
    return tuple(_quantile(scores, alpha / hops) if len(scores) else 1.0 for scores in by_hop)


def _quantile(scores: Array, alpha: float) -> float:
    """The highest threshold that one more such score reaches with a chance of 1 - alpha."""
    rank = math.floor(alpha * (len(scores) + 1) + 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank else 0.0
