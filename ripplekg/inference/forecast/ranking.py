"""What every forecasting model returns, and how its ONNX graph is run."""

from typing import NamedTuple

import numpy as np

from ripplekg.inference.runtime import Session
from ripplekg.storage.arrays import Array

_MOST_ROWS = 64  # in one run; more would not stay in the processor's cache


class Ranking(NamedTuple):
    """Both are [queries, width], best first, padded with NONE and 0."""

    entities: Array
    scores: Array


def ranked(entities: Array, scores: Array) -> Ranking:
    order = np.argsort(-scores, axis=1, kind="stable")
    return Ranking(np.take_along_axis(entities, order, 1), np.take_along_axis(scores, order, 1))


def run_in_blocks(session: Session, inputs: dict[str, Array], size: int) -> list[Array]:
    """Run whole blocks of `size` rows, so that no row's arithmetic depends on their number."""
    count, most = len(next(iter(inputs.values()))), max(_MOST_ROWS // size, 1) * size
    results = []
    for start in range(0, count, most):
        end = min(start + most, count + -count % size)
        rows = slice(start, end) if end <= count else np.arange(start, end) % count
        results.append(session.run({name: array[rows] for name, array in inputs.items()}))
    return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]
