"""The scorers by name: the bundled ones, and those that packages add through an entry point."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from ripplekg.errors import RippleError
from ripplekg.inference.baselines import BaselineScorer
from ripplekg.inference.engine import Scorer
from ripplekg.inference.patterns import Book
from ripplekg.inference.scene import Batch, Scene
from ripplekg.inference.taus import TausScorer
from ripplekg.inference.titer_scorer import SCORER_FOLDER, TiterScorer
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import Graph

ENTRY_POINTS = "ripplekg.scorers"
BASELINES = ("taus-paper", "distmult", "transe", "rgat", "compgcn", "hitter", "simkgc", "kgt5")
# These have no use for a candidate that no pattern proposed.
NEED_PATTERNS = ("taus", "patterns", "rules")
BUNDLED = (*NEED_PATTERNS, "titer", *BASELINES)


class Plugin(Protocol):
    """What an entry point names: a module or an object with these two functions."""

    def fit(self, training: Any, folder: Path) -> None:
        """Learn from a `ripplekg.training.examples.Training`, and write files to the folder."""

    def load(self, folder: Path, graph: Graph, provider: str) -> Scorer:
        """The scorer that those files describe."""


def check_scorer(name: str) -> None:
    if name not in BUNDLED:
        plugin(name)


def plugin(name: str) -> Plugin:
    added = entry_points(group=ENTRY_POINTS)
    if name not in added.names:
        known = ", ".join(dict.fromkeys([*BUNDLED, *sorted(added.names)]))
        raise RippleError(f"no scorer called {name!r} is installed; there are {known}")
    origin = f"the scorer {name!r} ({added[name].value})"
    try:
        found = added[name].load()
    except (ImportError, AttributeError) as error:
        raise RippleError(f"cannot load {origin}: {error}") from None
    for function in ("fit", "load"):
        if not callable(getattr(found, function, None)):
            raise RippleError(f"{origin} has no function `{function}`")
    return cast(Plugin, found)


def load_scorer(name: str, folder: Path, graph: Graph, book: Book, provider: str) -> Scorer | None:
    """`folder` is the model's. Without a scorer, a candidate scores its pattern's confidence."""
    if name in ("patterns", "rules"):
        return None
    if name == "taus":
        return TausScorer(folder, graph, book, provider)
    if name == "titer":
        return TiterScorer(folder, graph, provider)
    if name in BASELINES:
        return BaselineScorer(folder / SCORER_FOLDER, graph, provider)
    return _Checked(name, plugin(name).load(folder / SCORER_FOLDER, graph, provider))


class _Checked(NamedTuple):
    """A logit or a NaN would pass for a score, and silently fall below every threshold."""

    name: str
    scorer: Scorer

    def score(self, batch: Batch, scene: Scene, frontier: Array, candidates: Array) -> Array:
        scores = np.asarray(self.scorer.score(batch, scene, frontier, candidates), np.float64)
        if scores.shape != candidates.shape or not ((scores >= 0) & (scores <= 1)).all():
            raise RippleError(
                f"the scorer {self.name!r} must give each candidate a chance from 0 to 1, but for"
                f" {len(candidates)} it gave {scores.ravel()[:3]}... of shape {scores.shape}"
            )
        return scores
