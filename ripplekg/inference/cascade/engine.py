"""The engine: cascades for a batch of events, hop by hop. It knows nothing of Kafka."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.compiled.jit import kernel
from ripplekg.compiled.packed import Packed, size_of
from ripplekg.inference.cascade.backtest import backtested
from ripplekg.inference.cascade.patterns import PatternTable
from ripplekg.inference.cascade.proposer import CANDIDATE, UNLIMITED, propose
from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.scene import Batch, GraphAsOf
from ripplekg.storage.graph import Graph

# With the event itself, an update set must fit in Kafka's default record of a million bytes.
UPDATE_BYTES = 720_000
_BYTES_BESIDE_NAMES = 110


class Scorer(Protocol):
    def score(self, batch: Batch, scene: GraphAsOf, frontier: Array, candidates: Array) -> Array:
        """For each candidate, the chance that it is true if its trigger is.

        A score may not depend on the other events in the batch, down to the last bit.
        """


class Hop(NamedTuple):
    frontier: Array
    candidates: Array
    truncated: Array  # by event


@dataclass
class Engine:
    """Proposes, scores and keeps the changes that follow from events.

    Without a scorer, a candidate scores its pattern's confidence: for rules, that is 1.
    """

    graph: Graph
    pattern_table: PatternTable
    hops: int
    scorer: Scorer | None = None
    max_candidates: int = UNLIMITED
    lifetimes: Mapping[str, int] = field(default_factory=dict)
    max_bytes: int = UPDATE_BYTES  # of an event's updates, if candidates are limited at all
    backtests: bool = False  # whether the fallback's scores rest on their relation's own record

    def cascade(self, batch: Batch, thresholds: Sequence[float]) -> list[Hop]:
        """Run the hops in turn. Each keeps only the candidates that reach its threshold."""
        hops = []
        frontier, earlier = batch.events, np.empty(0, CHANGE)
        for threshold in thresholds:
            hop = self.hop(batch, frontier, earlier)
            kept = hop.candidates.compress(hop.candidates["score"] >= threshold)
            hops.append(hop._replace(candidates=kept))
            if len(hops) < len(thresholds):
                frontier = changes_of(kept)
                earlier = np.concatenate([earlier, frontier]) if len(earlier) else frontier
        return hops

    def hop(self, batch: Batch, frontier: Array, earlier: Array) -> Hop:
        """Propose and score what follows from a frontier, with `earlier` laid over the graph."""
        if not len(frontier):
            return Hop(frontier, np.empty(0, CANDIDATE), np.zeros(len(batch.seqs), bool))
        scene = batch.scene(self.graph, self.lifetimes, earlier)
        candidates, truncated = self.propose(batch, scene, frontier)
        if len(candidates) and self.max_candidates != UNLIMITED:
            fits = self._fit_in_a_record(candidates)
            if not fits.all():
                truncated[candidates["event"][~fits]] = True
                candidates = candidates[fits]
        if len(candidates) and self.scorer:
            chances = self.scorer.score(batch, scene, frontier, candidates)
            # Rounded here, so that thresholds judge the very number that is published.
            candidates["score"] = np.round(chances * frontier["score"][candidates["trigger"]], 6)
        if self.backtests:
            candidates["score"] = backtested(scene, self.pattern_table, frontier, candidates)
        return Hop(frontier, candidates, truncated)

    def propose(self, batch: Batch, scene: GraphAsOf, frontier: Array) -> tuple[Array, Array]:
        """Find a hop's candidates, an event's together, and which events a limit cut short."""
        return propose(scene, self.pattern_table, frontier, self.max_candidates)

    def entity_names(self) -> Packed:
        """The JSON of each entity that a candidate may name, by number."""
        return self.graph.entities.encoded()

    def for_reruns(self) -> "Engine":
        """An engine for running the same events many times, which may keep results for that."""
        return self

    def _fit_in_a_record(self, candidates: Array) -> Array:
        names = self.entity_names(), self.graph.relations.encoded()
        return _fit(candidates, *names, self.max_bytes // self.hops)


@kernel
def _fit(candidates: Array, entities: Packed, relations: Packed, room: int) -> Array:
    fits, total = np.empty(len(candidates), np.bool_), 0
    for place, one in enumerate(candidates):
        if place and candidates[place - 1]["event"] != one["event"]:
            total = 0
        total += size_of(entities, one["subject"]) + size_of(entities, one["object"])
        total += size_of(relations, one["relation"]) + _BYTES_BESIDE_NAMES
        fits[place] = total <= room
    return fits
