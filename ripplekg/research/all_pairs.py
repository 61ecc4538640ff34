"""The CascadeKG paper's candidates: all pairs of nodes in the event's subgraph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ripplekg.calibration.sweep import Sweep, sweep
from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.cascade.engine import Engine, Hop
from ripplekg.inference.cascade.proposer import CANDIDATE, UNLIMITED
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.research.neighbourhood import newest_neighbours, possible_changes
from ripplekg.research.scored import all_candidates, sweep_apart

_NEIGHBOURS_A_HOP, _MOST_NODES_A_HOP = 6, 64


class Pairs(NamedTuple):
    """The possible changes among the nodes of one event's subgraph."""

    event: int
    changes: Array
    truncated: bool


@dataclass
class AllPairsEngine(Engine):
    """Scores all pairs of nodes in each event's subgraph.

    A subgraph grows by a ring of nodes each hop, and a pair is of its later node's hop.
    A whole neighbourhood has thousands of nodes, so a ring is the ends of the patterns' candidates
    for that hop, and a few of the newest neighbours of the ring before. The subgraph is scored
    once, and no hop depends on what an earlier one kept.
    """

    def cascade(self, batch: Batch, thresholds: Sequence[float]) -> list[Hop]:
        assert self.scorer
        scene = batch.scene(self.graph, self.lifetimes, np.empty(0, CHANGE))
        kept = [[np.empty(0, CANDIDATE)] for _ in thresholds]
        truncated = np.zeros(len(batch.seqs), bool)
        for event, changes, truncated[event] in self.pairs(batch):
            candidates = as_candidates(changes)
            scores = self.scorer.score(batch, scene, batch.events, candidates)
            candidates["score"] = np.round(scores, 6)
            for hop, threshold in enumerate(thresholds):
                passed = (candidates["hop"] == hop + 1) & (candidates["score"] >= threshold)
                kept[hop].append(self._within_limits(candidates[passed]))
                truncated[event] |= len(kept[hop][-1]) < passed.sum()
        return [Hop(batch.events, np.concatenate(parts), truncated) for parts in kept]

    def pairs(self, batch: Batch) -> Iterator[Pairs]:
        """Yield pairs for each event that patterns match, under the relations they change."""
        patterns = Engine(
            self.graph, self.pattern_table, self.hops, None, self.max_candidates, self.lifetimes
        )
        hops = patterns.cascade(batch, [0.0] * self.hops)
        scene = batch.scene(self.graph, self.lifetimes, np.empty(0, CHANGE))
        usual = set(self.pattern_table.patterns[["op", "relation"]].tolist())
        owners = [hop.candidates["event"].astype(np.int64) for hop in hops]
        for event in np.unique(owners[0]).tolist():
            bounds = (np.searchsorted(events, [event, event + 1]) for events in owners)
            found = [hop.candidates[slice(*own)] for hop, own in zip(hops, bounds, strict=True)]
            kinds = usual.union(*(one[["op", "relation"]].tolist() for one in found))
            changes, cut = self._pairs_of(scene, event, found, self._in_order(kinds))
            if len(changes):
                yield Pairs(event, changes, cut or any(hop.truncated[event] for hop in hops))

    def _in_order(self, kinds: set[tuple[int, int]]) -> Array:
        """Sort (op, relation) by name, since no result may depend on relation numbers."""
        names = self.graph.relations.names
        named = [(names[relation], op, relation) for op, relation in kinds if relation != NONE]
        return np.array([kind[1:] for kind in sorted(named)], np.int64)

    def _pairs_of(
        self, scene: GraphAsOf, event: int, found: list[Array], kinds: Array
    ) -> tuple[Array, bool]:
        ring = nodes = _distinct(_ends(scene.events[event : event + 1]))
        parts, cut = [], False
        for hop, proposed in enumerate(found, 1):
            near = newest_neighbours(scene, event, ring, 2 * _NEIGHBOURS_A_HOP)[..., 0].T.ravel()
            near = _distinct(near[(near != NONE) & ~np.isin(near, nodes)])[:_NEIGHBOURS_A_HOP]
            ring = _distinct(np.concatenate([nodes, _ends(proposed), near]))[len(nodes) :]
            cut |= len(ring) > _MOST_NODES_A_HOP
            ring, old = ring[:_MOST_NODES_A_HOP], len(nodes) if hop > 1 else 0
            nodes = np.concatenate([nodes, ring])
            rows = possible_changes(scene, event, nodes, old, kinds)
            part = np.empty(len(rows), CHANGE)
            part["event"], part["hop"], part["score"] = event, hop, 1
            part["op"], part["subject"], part["relation"], part["object"] = rows.T
            parts.append(part)
        return np.concatenate(parts), cut

    def _within_limits(self, candidates: Array) -> Array:
        """The best of one event's candidates, as many as an update set may hold."""
        if self.max_candidates == UNLIMITED or not len(candidates):
            return candidates
        best = candidates[np.argsort(-candidates["score"], kind="stable")[: self.max_candidates]]
        return np.asarray(best[self._fit_in_a_record(best)])


def over_all_pairs(folder: Path, engine: Engine) -> AllPairsEngine:
    """The same patterns and scorer, over all pairs."""
    return AllPairsEngine(**vars(engine))


@sweep.register
def _sweep(engine: AllPairsEngine, labels: Labels, grid: Array) -> Sweep:
    return sweep_apart(all_candidates(engine, labels), labels, grid, engine.hops)


def as_candidates(changes: Array) -> Array:
    """Changes as candidates, each triggered by its own event, with no pattern or evidence."""
    candidates = np.zeros(len(changes), CANDIDATE)
    for name in CHANGE.names or ():
        candidates[name] = changes[name]
    candidates["trigger"], candidates["pattern"] = changes["event"], NONE
    return candidates


def _ends(changes: Array) -> Array:
    return np.stack([changes["subject"], changes["object"]], axis=1).ravel().astype(np.int64)


def _distinct(values: Array) -> Array:
    return np.array(list(dict.fromkeys(values.tolist())), np.int64)
