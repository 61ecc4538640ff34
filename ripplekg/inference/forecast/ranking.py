"""What every forecasting model returns, and how its ONNX graph is run."""

from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.inference.runtime import Session


class Ranking(NamedTuple):
    """Each query's best entities and their scores: [queries, width], padded with NONE and 0."""

    entities: Array
    scores: Array


def ranked(entities: Array, scores: Array) -> Ranking:
    order = np.arange(len(scores))[:, None], (-scores).argsort(axis=1, kind="stable")
    return Ranking(entities[order], scores[order])


class Runs(NamedTuple):
    """How many rows go to ONNX Runtime at once. No row's arithmetic may depend on their number."""

    unit: int  # rows are padded to a multiple of this, since odd ones take other code
    most: int  # more would not stay in the processor's cache

    def on(self, session: Session) -> "Runs":
        """Fit the size of runs to a session's device.

        A GPU needs large runs, and of one size, since cuBLAS picks its kernels by shape.
        """
        most = session.appetite * self.most
        return Runs(most, most) if session.appetite > 1 else self

    def padded(self, count: int) -> int:
        return count + -count % self.unit

    def filled(self, rows: Array) -> Array:
        size = self.padded(len(rows))
        return rows if size == len(rows) else rows.take(np.arange(size) % len(rows), axis=0)
