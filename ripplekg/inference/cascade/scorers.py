"""The table of scorers: how each is fitted and loaded, and where its candidates come from.

The table names its functions, and imports each when it is first called. So a worker imports only
the scorer that it serves, and no training code.
"""

from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.engine import Engine, Scorer
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.settings import Settings

ENTRY_POINTS = "ripplekg.scorers"
COCHANGE = "cochange"  # it takes the place of the default where the labels come from history
BASELINES = ("taus-paper", "distmult", "transe", "rgat", "compgcn", "hitter", "simkgc", "kgt5")


def _lazy(target: str) -> Callable[..., Any]:
    """The function `module:name`, imported when it is called."""
    return lambda *arguments: resolve_name(target)(*arguments)


class Proposer(NamedTuple):
    """A source of candidates. Each `folder` is the scorer's own."""

    # (graph, mined, spec, settings, folder): the `Examples` that the scorer learns from.
    examples: Callable[..., list[Any]]
    # (folder, engine): the engine that serves, from the patterns' engine with the loaded scorer.
    engine: Callable[[Path, Engine], Engine] = lambda _, engine: engine


PATTERNS = Proposer(_lazy("ripplekg.training.cascade.pattern_examples:pattern_examples"))
ALL_PAIRS = Proposer(
    _lazy("ripplekg.research.pair_examples:pair_examples"),
    _lazy("ripplekg.research.all_pairs:over_all_pairs"),
)


class ScorerEntry(NamedTuple):
    """One scorer. Without `fit` and `load`, a candidate scores its pattern's confidence."""

    fit: Callable[[Any, Path], object] | None = None  # (training, folder) writes its files
    load: Callable[[Path, Engine, str], Scorer] | None = None  # (folder, engine, provider)
    proposer: Proposer = PATTERNS
    folder: str = "scorer"  # where its files lie in a model's folder
    # (folder, settings): whether training with these settings can go on from these files.
    suits: Callable[[Path, Settings], bool] = lambda *_: True
    needs_torch: bool = False  # to be fitted
    needs_patterns: bool = False  # it cannot score a candidate that no pattern proposed
    runs_pack: bool = False  # its patterns are the rule pack's, and none are mined
    # (graph, labels, design, settings, folder): in place of the miner and `fit`, it sets the
    # design's patterns and writes its files. It returns whether there was anything to learn.
    fit_whole: Callable[..., bool] | None = None


_BASELINE = ScorerEntry(
    _lazy("ripplekg.research.baselines.fit:fit_baseline"),
    _lazy("ripplekg.research.baselines.scorer:load_baseline"),
    needs_torch=True,
)
SCORERS = {
    "taus": ScorerEntry(
        _lazy("ripplekg.training.cascade.taus_fit:fit_taus"),
        _lazy("ripplekg.inference.cascade.taus:load_taus"),
        folder=".",
        suits=_lazy("ripplekg.inference.cascade.taus:suits"),
        needs_torch=True,
        needs_patterns=True,
    ),
    COCHANGE: ScorerEntry(
        proposer=PATTERNS._replace(
            engine=_lazy("ripplekg.inference.cochange.engine:load_cochange")
        ),
        suits=_lazy("ripplekg.inference.cochange.engine:suits"),
        fit_whole=_lazy("ripplekg.training.cochange.fit:fit_cochange"),
    ),
    "patterns": ScorerEntry(needs_patterns=True),
    "rules": ScorerEntry(needs_patterns=True, runs_pack=True),
    "titer": ScorerEntry(
        _lazy("ripplekg.research.baselines.titer_fit:fit_titer_scorer"),
        _lazy("ripplekg.research.baselines.titer_scorer:load_titer_scorer"),
        needs_torch=True,
    ),
    **dict.fromkeys(BASELINES, _BASELINE),
    "taus-paper": _BASELINE._replace(proposer=ALL_PAIRS),
}


def scorer_entry(name: str) -> ScorerEntry:
    """Look up a bundled scorer, or one that an installed package adds."""
    return SCORERS.get(name) or _plugin_entry(name)


def serves_pack(settings: Settings) -> bool:
    """Whether the settings ask for a pack's exact result."""
    return bool(settings.rules and (entry := SCORERS.get(settings.scorer)) and entry.runs_pack)


def _plugin_entry(name: str) -> ScorerEntry:
    """The entry for a plug-in, which has the `fit` and `load` of docs/how-to/scorers.md."""
    added = entry_points(group=ENTRY_POINTS)
    if name not in added.names:
        known = ", ".join(dict.fromkeys([*SCORERS, *sorted(added.names)]))
        raise RippleError(f"no scorer called {name!r} is installed; there are {known}")
    origin = f"the scorer {name!r} ({added[name].value})"
    try:
        plugin = added[name].load()
    except (ImportError, AttributeError) as error:
        raise RippleError(f"cannot load {origin}: {error}") from None
    for function in ("fit", "load"):
        if not callable(getattr(plugin, function, None)):
            raise RippleError(f"{origin} has no function `{function}`")

    def load(folder: Path, engine: Engine, provider: str) -> Scorer:
        return _Checked(name, plugin.load(folder, engine.graph, provider))

    return ScorerEntry(plugin.fit, load)


class _Checked(NamedTuple):
    """Refuses a plug-in's logit or NaN, which would silently fall below every threshold."""

    name: str
    scorer: Scorer

    def score(self, batch: Batch, scene: GraphAsOf, frontier: Array, candidates: Array) -> Array:
        scores = np.asarray(self.scorer.score(batch, scene, frontier, candidates), np.float64)
        if scores.shape != candidates.shape or not ((scores >= 0) & (scores <= 1)).all():
            raise RippleError(
                f"the scorer {self.name!r} must give each candidate a chance from 0 to 1, but for"
                f" {len(candidates)} it gave {scores.ravel()[:3]}... of shape {scores.shape}"
            )
        return scores
