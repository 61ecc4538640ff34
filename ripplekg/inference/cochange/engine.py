"""The co-change model in service: gather candidates, screen them, and score those that are left."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.special import expit

from ripplekg.compiled.arrays import NONE, Array, joined
from ripplekg.inference.cascade.engine import Engine
from ripplekg.inference.cascade.proposer import CANDIDATE
from ripplekg.inference.changes import CHANGE, ChangeSet, changes_of, locate
from ripplekg.inference.cochange.activity import ActivityIndex
from ripplekg.inference.cochange.choices import mark_choices
from ripplekg.inference.cochange.describe import FEATURES
from ripplekg.inference.cochange.explain import explain
from ripplekg.inference.cochange.gather import Gatherer
from ripplekg.inference.cochange.sequels import Sequel, Sequels
from ripplekg.inference.cochange.workspace import ALIKE_BEFORE
from ripplekg.inference.labels.labels import rows_with
from ripplekg.inference.runtime import Session
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.settings import Settings
from ripplekg.times import parse_duration

CARD_FILE, SCREEN_FILE, SCORE_FILE = "cochange.json", "screen.onnx", "score.onnx"

SCREEN_LOGIT = -4.0  # candidates below it are not scored
_LIKELY_PATTERN, _LEAST_SCORE = 0.5, 0.03
_RESULT_BYTES = 300_000_000
_LEAST_TRIGGER = 0.8  # only a likely change leads to a further hop

_SEQUELS = FEATURES.index("trigger sequels")
_KIND_VOTES = [FEATURES.index(f"kind votes {kind} share") for kind in range(ALIKE_BEFORE + 2)]


class CochangeCard(msgspec.Struct):
    """`cochange.json`: what the trees need beside the graph."""

    follow: int
    relations: list[str]  # those with labels, the most common first
    sequels: list[Sequel]
    features: list[str]  # the trees' inputs, in order


class Trees:
    """Boosted trees on ONNX Runtime, which runs them on the CPU whatever the provider."""

    def __init__(self, path: Path, features: list[str]) -> None:
        self._session = Session(path, "cpu")
        self._columns = None if features == FEATURES else list(map(FEATURES.index, features))

    def logits(self, features: Array) -> Array:
        own = features if self._columns is None else features.take(self._columns, axis=1)
        if len(own) == 0:
            return np.zeros(0)
        return np.asarray(self._session.run({"features": own})[0][:, 0], np.float64)


@dataclass(kw_only=True)
class CochangeEngine(Engine):
    """Hop 1 holds the changes at the event's two ends, and later hops those further away."""

    gather: Gatherer
    screen: Trees
    trees: Trees
    results: dict[bytes, Array] | None = None  # by the triggers that gave them, if they are kept

    def for_reruns(self) -> "CochangeEngine":
        return replace(self, results={})

    def propose(self, batch: Batch, scene: GraphAsOf, frontier: Array) -> tuple[Array, Array]:
        """The candidates come scored, and for each event the likeliest first."""
        # The trees learned from the graph as it was, with no earlier hop laid over it.
        plain = scene._replace(overlay=ChangeSet.of(np.empty(0, CHANGE), len(scene.events)))
        leaders, truncated = _leaders(frontier), np.zeros(len(scene.events), bool)
        # Calibration runs one event under many thresholds, which mostly leave it the same leader.
        rows = scene.views["rows"][frontier["event"][leaders]]
        keys = [rows, *(frontier[name][leaders] for name in ("subject", "relation", "object"))]
        asked, firsts, same = np.unique(keys, return_index=True, return_inverse=True, axis=1)
        triggers, results = frontier[leaders[firsts]], self.results
        question = asked.tobytes() + triggers["score"].tobytes() + triggers["hop"].tobytes()
        found = (
            results[question] if results and question in results else self._scored(plain, triggers)
        )
        if results is not None and sum(one.nbytes for one in results.values()) < _RESULT_BYTES:
            results[question] = found
        found = _copies(found, same, leaders, frontier)
        if frontier["hop"][0] > 1:
            found = found[locate(scene.overlay, changes_of(found)) == NONE]
        ranks = np.arange(len(found)) - np.searchsorted(found["event"], found["event"])
        truncated[found["event"][ranks >= self.max_candidates]] = True
        return found[ranks < self.max_candidates], truncated

    def _scored(self, scene: GraphAsOf, triggers: Array) -> Array:
        parts = [np.empty(0, CANDIDATE)]
        for nominees, features, matches in self.gather(scene, self.pattern_table, triggers):
            # On a graph unlike its training data, the screen may not drop what a pattern says.
            is_likely = nominees["score"] >= _LIKELY_PATTERN
            kept = np.flatnonzero(is_likely | (self.screen.logits(features) >= SCREEN_LOGIT))
            nominees, features = nominees[kept], features[kept]
            chances = _held_to_own_facts(expit(self.trees.logits(features)), features)
            scores = np.round(chances * triggers["score"][nominees["trigger"]], 6)
            kept = np.lexsort((-scores, nominees["trigger"]))
            kept = kept[scores[kept] >= _LEAST_SCORE]
            parts.append(_candidates(nominees[kept], matches))
            parts[-1]["score"] = scores[kept]
            explain(parts[-1], features[kept], triggers[parts[-1]["trigger"]])
        found = joined(parts)
        if len(found):
            activity = ActivityIndex.of(self.graph, self.gather.follow)
            mark_choices(activity, self.graph.index, scene.views, found)
        return found


def _leaders(frontier: Array) -> Array:
    """The place of each event's likeliest change, if that is likely enough."""
    order = np.lexsort((-frontier["score"], frontier["event"]))
    firsts = order[np.diff(frontier["event"][order], prepend=NONE) != 0]
    return np.asarray(firsts[frontier["score"][firsts] >= _LEAST_TRIGGER])


def _held_to_own_facts(chances: Array, features: Array) -> Array:
    """After a kind of event that had no labels, no score exceeds what its own precedents show."""
    shown = features[:, _KIND_VOTES].max(axis=1).astype(np.float64)
    return np.where(features[:, _SEQUELS] > 0, chances, np.minimum(chances, shown))


def _candidates(nominees: Array, matches: Array) -> Array:
    """Widen nominees, with the supporting facts of those that a pattern found."""
    candidates, matched = np.zeros(len(nominees), CANDIDATE), nominees["match"] != NONE
    candidates["pattern"] = NONE
    candidates[matched] = matches[nominees["match"][matched]]
    for name in (*(CHANGE.names or ()), "trigger"):
        candidates[name] = nominees[name]
    return candidates


def _copies(found: Array, same: Array, leaders: Array, frontier: Array) -> Array:
    """For each leader, the candidates of the trigger that is the `same` as it."""
    places, owners = rows_with(found["trigger"], same)
    copies = found[places]
    copies["trigger"] = leaders[owners]
    copies["event"] = frontier["event"][copies["trigger"]]
    return copies


def follow_of(settings: Settings) -> int:
    """Without `follow`, events that have no transaction go together if their times are equal."""
    return parse_duration(settings.follow) if settings.follow else 0


def card_in(folder: Path) -> CochangeCard:
    return msgspec.json.decode((folder / CARD_FILE).read_bytes(), type=CochangeCard)


def suits(folder: Path, settings: Settings) -> bool:
    return card_in(folder).follow == follow_of(settings)


def load_cochange(folder: Path, engine: Engine) -> CochangeEngine:
    """Put the model in a folder on top of the engine of its patterns."""
    card, graph = card_in(folder), engine.graph
    return CochangeEngine(
        **{field.name: getattr(engine, field.name) for field in fields(Engine)},
        gather=Gatherer(
            graph, Sequels.of(card.sequels, card.relations, graph.relations), card.follow
        ),
        screen=Trees(folder / SCREEN_FILE, card.features),
        trees=Trees(folder / SCORE_FILE, card.features),
    )
