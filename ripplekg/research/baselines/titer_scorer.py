"""TiTer as a cascade scorer: how likely its walks are to end on a candidate's object."""

from pathlib import Path

import msgspec
import numpy as np
from scipy.special import expit

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.forecast.forecaster import FULL_BEAM, Forecaster
from ripplekg.inference.forecast.timeline import QUERY
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.storage.graph import Graph

SCALING_FILE = "scaling.json"

_LEAST_CHANCE = 1e-6


class TiterEvidence:
    """Where TiTer's walks end. They follow past events, and do not see a cascade's earlier hops."""

    def __init__(self, folder: Path, graph: Graph, provider: str) -> None:
        self._titer = Forecaster(folder, graph, provider)

    def __call__(self, scene: GraphAsOf, candidates: Array) -> Array:
        """[candidates, 3]: a constant, whether a walk reached the object, and its log chance."""
        keys = np.stack([candidates[name] for name in ("event", "subject", "relation")], axis=1)
        asked, owners = np.unique(keys, axis=0, return_inverse=True)
        queries, views = np.zeros(len(asked), QUERY), scene.views[asked[:, 0]]
        queries["entity"], queries["relation"] = asked[:, 1], 2 * asked[:, 2]
        queries["rows"], queries["time"] = views["rows"], views["time"]
        queries["tick"] = self._titer.reader.timeline.clock.ticks(views["time"])
        ranking = self._titer.rank(queries, FULL_BEAM)
        reached = ranking.entities[owners] == candidates["object"][:, None]
        chances = np.where(reached, ranking.scores[owners], 0).max(axis=1).astype(np.float64)
        logs = np.log(np.maximum(chances / _LEAST_CHANCE, 1))
        return np.stack([np.ones(len(logs)), reached.any(axis=1), logs], axis=1)


class TiterScorer:
    """Turns TiTer's evidence into a chance, by Platt scaling for each operation."""

    def __init__(self, folder: Path, graph: Graph, provider: str) -> None:
        self._evidence = TiterEvidence(folder, graph, provider)
        scaling = (folder / SCALING_FILE).read_bytes()
        self._weights = np.array(msgspec.json.decode(scaling))

    def score(self, batch: Batch, scene: GraphAsOf, frontier: Array, candidates: Array) -> Array:
        terms = self._evidence(scene, candidates) * self._weights[candidates["op"]]
        return np.asarray(expit(terms.sum(axis=1)))


def load_titer_scorer(folder: Path, engine: Engine, provider: str) -> TiterScorer:
    return TiterScorer(folder, engine.graph, provider)
