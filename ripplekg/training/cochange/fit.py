"""Fitting the co-change model: count sequels and patterns, then grow the screen and the trees.

Every step works on a sample of bounded size, so the time hardly grows with the history.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.cochange.describe import FEATURES
from ripplekg.inference.cochange.engine import (
    CARD_FILE,
    SCORE_FILE,
    SCREEN_FILE,
    SCREEN_LOGIT,
    CochangeCard,
    Trees,
    follow_of,
)
from ripplekg.inference.cochange.gather import Gatherer
from ripplekg.inference.cochange.sequels import Sequels
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.models.model import ModelSpec, save
from ripplekg.progress import progress_bar
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.training.cochange.counts import count_patterns, count_sequels
from ripplekg.training.cochange.trees import Growth, fit_trees

_EVENTS, _SCREEN_EVENTS, _EVENTS_A_UNIT = 16_000, 5000, 1500
_ROWS, _SCREEN_ROWS = 120_000, 60_000
_TREES, _SCREEN = Growth(170, 31, 0.07), Growth(24, 24, 0.3)
_LISTED = 32
_HIDDEN_SHARE, _ONWARD_SHARE = 0.06, 0.1
# A false update costs 1. A right one gains a little for precision, and more for its event's recall.
_PRECISION_GAIN, _RECALL_GAIN = 0.3, 4.0
# It may also be the one change that its transaction forgets: the likelier, the smaller that is.
_FORGOTTEN_GAIN, _SMALL_UNIT = 10.0, 3


class _Rows(NamedTuple):
    features: Array
    right: Array
    weights: Array
    worths: Array  # how much each row is worth keeping

    def take(self, places: Array) -> "_Rows":
        return _Rows(*(column[places] for column in self))


def fit_cochange(
    graph: Graph, labels: Labels, spec: ModelSpec, settings: Settings, folder: Path
) -> bool:
    """Write the model's files and set the design's patterns. False if there is nothing to learn."""
    random = np.random.default_rng(settings.seed)
    labels = _sample(labels.take(labels.complete | (labels.sizes > 0)), _EVENTS, random)
    true, names = labels.listed(_LISTED).true, graph.relations.names
    if len(true) == 0:
        return False
    with progress_bar("Counting what changes together"):
        counts = np.bincount(labels.batch.events["relation"])
        ranked = sorted(np.flatnonzero(counts), key=lambda one: (-counts[one], names[one]))
        sequels = count_sequels(graph, labels, true)
        card = CochangeCard(follow_of(settings), [names[one] for one in ranked], sequels, FEATURES)
        spec.patterns = count_patterns(graph, labels, true, spec.lifetimes, random)
    with progress_bar("Growing trees"):
        few = _sample(labels, _SCREEN_EVENTS, random)
        rows = _reservoir(_examples(graph, few, spec, card, random), _SCREEN_ROWS, random)
        if not rows.right.any():
            return False
        fit_trees(*rows[:3], _SCREEN, settings.seed, folder / SCREEN_FILE)
        screen = Trees(folder / SCREEN_FILE, FEATURES)
        passed = (_screened(one, screen) for one in _examples(graph, labels, spec, card, random))
        rows = _reservoir(passed, _ROWS, random)
        fit_trees(*rows[:3], _TREES, settings.seed, folder / SCORE_FILE)
    save(folder, CARD_FILE, card)
    return True


def _unit_sizes(labels: Labels) -> Array:
    """For each event, how many of these events are in its transaction."""
    _, units, sizes = np.unique(labels.units, return_inverse=True, return_counts=True)
    return np.asarray(sizes[units])


def _sample(labels: Labels, count: int, random: np.random.Generator) -> Labels:
    """Prefer late events, and those of small transactions, which tell more for each change."""
    _, units, sizes = np.unique(labels.units, return_inverse=True, return_counts=True)
    worths = (0.3 + np.arange(len(units)) / max(len(units), 1)) / np.sqrt(sizes[units])
    turns = random.exponential(1 / worths)
    order = np.lexsort((turns, units))
    # A dump must not crowd out a short history that follows it.
    order = order[np.arange(len(order)) - (np.cumsum(sizes) - sizes)[units[order]] < _EVENTS_A_UNIT]
    return labels.take(np.sort(order[np.argsort(turns[order])[:count]]))


def _examples(
    graph: Graph, labels: Labels, spec: ModelSpec, card: CochangeCard, random: np.random.Generator
) -> Iterator[_Rows]:
    """The judged candidates of events, and of a few of their true changes, as for a second hop.

    A few events are also shown as if their relations had no labels, as new relations have none.
    """
    events, sizes = labels.batch.events, np.maximum(labels.sizes, 1)
    scene = labels.batch.scene(graph, spec.lifetimes, np.empty(0, CHANGE))
    unit_sizes = np.maximum(_unit_sizes(labels), _SMALL_UNIT)
    onward = labels.listed(1).true
    onward = onward[np.diff(onward["event"], prepend=-1) > 0]
    onward = onward[random.random(len(onward)) < _ONWARD_SHARE * (spec.hops > 1)]
    onward["hop"] = 1
    hidden = events[random.random(len(events)) < _HIDDEN_SHARE]
    for triggers, sequels, relations, patterns in (
        (events, card.sequels, card.relations, spec.patterns),
        (onward, card.sequels, card.relations, spec.patterns),
        (hidden, [], [], []),
    ):
        gather = Gatherer(graph, Sequels.of(sequels, relations, graph.relations), card.follow)
        for nominees, features, _ in gather(
            scene, PatternTable.of(patterns, graph.relations), triggers
        ):
            true, right = labels.judge(changes_of(nominees))
            gains = _PRECISION_GAIN + _RECALL_GAIN * true / sizes[nominees["event"]]
            gains += _FORGOTTEN_GAIN / unit_sizes[nominees["event"]]
            weights = np.where(right, gains, 1)
            # Most candidates are plainly false, so a few of those can stand for the rest.
            worths = np.where(right, weights, 0.02) * (right | labels.complete[nominees["event"]])
            yield _Rows(features, right, weights, worths)


def _screened(rows: _Rows, screen: Trees) -> _Rows:
    """Prefer the false rows that the screen finds hard.

    Some that it stops must stay too. Trees that had seen only right ones would pass anything.
    """
    logits = screen.logits(rows.features)
    doubts = np.sqrt(expit(logits)) * np.where(logits >= SCREEN_LOGIT, 1.5, 0.15)
    return rows._replace(worths=np.where(rows.right, rows.worths, doubts * (rows.worths > 0)))


def _reservoir(parts: Iterator[_Rows], count: int, random: np.random.Generator) -> _Rows:
    """At most `count` rows, by priority sampling, with weights that make up for those left out."""
    kept = [_Rows(np.empty((0, len(FEATURES)), np.float32), np.empty(0, bool), *np.empty((2, 0)))]
    priorities, least = [np.empty(0)], 0.0

    def thin() -> None:
        nonlocal least
        rows, own = _Rows(*map(np.concatenate, zip(*kept, strict=True))), np.concatenate(priorities)
        least = max(least, np.sort(own)[-count - 1] if len(own) > count else 0)
        kept[:], priorities[:] = [rows.take(own > least)], [own[own > least]]

    for rows in parts:
        own = rows.worths / (1 - random.random(len(rows.worths)))
        kept.append(rows.take(own > least))
        priorities.append(own[own > least])
        if sum(map(len, priorities)) > 1.5 * count:
            thin()
    thin()
    return kept[0]._replace(weights=kept[0].weights * np.maximum(least / kept[0].worths, 1))
