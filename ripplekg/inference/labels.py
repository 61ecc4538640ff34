"""Labels: the true cascades of events, from a rule pack or from feedback."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ripplekg.inference.changes import CHANGE, changes_of
from ripplekg.inference.engine import Engine
from ripplekg.inference.patterns import Book
from ripplekg.inference.proposer import UNLIMITED
from ripplekg.inference.rules import RulePack
from ripplekg.inference.scene import Batch
from ripplekg.messages import Change, Feedback
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import OP_CODES, Graph

UNKNOWN_HOP = 0

# The most true updates of one hop that the labeller lists.
LABEL_LIMIT = 10_000

# Events at once, and the limit: all are tried with a low one, and few need the second round.
_MANY_EVENTS, _FIRST_LIMIT, _FEW_EVENTS = 8192, 64, 32


class Labels(NamedTuple):
    """`changes` are sorted by event. Their score is 1 if they are true, and 0 if denied."""

    batch: Batch
    changes: Array
    complete: Array  # by event: whether all that is not listed is false
    # By event: its cascade is too large to list. It counts as one update that is always missed.
    cut: Array

    @property
    def true(self) -> Array:
        """A copy of the changes that are confirmed, without those that are denied."""
        return np.asarray(self.changes[self.changes["score"] > 0])

    @property
    def sizes(self) -> Array:
        """The number of true updates of each event."""
        true = self.changes["event"][self.changes["score"] > 0]
        return np.asarray(np.bincount(true, minlength=len(self.complete)) + self.cut)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        starts = np.cumsum([0, *(len(part.complete) for part in parts[:-1])])
        batch = Batch(*map(np.concatenate, zip(*(part.batch for part in parts), strict=True)))
        batch.events["event"] = np.arange(len(batch.seqs))
        changes, complete, cut = map(np.concatenate, zip(*(p[1:] for p in parts), strict=True))
        changes["event"] += np.repeat(starts, [len(part.changes) for part in parts])
        return cls(batch, changes, complete, cut)

    def take(self, places: Array) -> "Labels":
        """The labels of some events, given as places or as a mask."""
        chosen = np.arange(len(self.complete))[places]
        changes = copies_for(chosen, self.changes)
        return Labels(self.batch.take(chosen), changes, self.complete[chosen], self.cut[chosen])

    def latest_cascades(self, count: int) -> "Labels":
        """The labels from the `count`-th last true cascade on."""
        with_cascade = np.flatnonzero(self.sizes)
        first = with_cascade[-count] if len(with_cascade) > count else 0
        return self.take(np.arange(first, len(self.complete)))

    def overruled(self, places: Array, other: "Labels") -> "Labels":
        """With the labels of the events at `places` replaced by those of `other`."""
        theirs = other.changes.copy()
        theirs["event"] = places[theirs["event"]]
        changes = np.concatenate([self.changes[~np.isin(self.changes["event"], places)], theirs])
        complete, cut = self.complete.copy(), self.cut.copy()
        complete[places], cut[places] = other.complete, other.cut
        changes = changes[np.argsort(changes["event"], kind="stable")]
        return Labels(self.batch, changes, complete, cut)


def copies_for(events: Array, rows: Array) -> Array:
    """From rows sorted by event, those of `events`, renumbered by place. Events may repeat."""
    starts = np.searchsorted(rows["event"], events)
    counts = np.searchsorted(rows["event"], events, side="right") - starts
    places = np.repeat(np.arange(len(events)), counts)
    copies = rows[np.arange(len(places)) + (starts - np.cumsum(counts) + counts)[places]]
    copies["event"] = places
    return copies


def label_by_rules(
    graph: Graph,
    batch: Batch,
    pack: RulePack,
    hops: int,
    lifetimes: Mapping[str, int],
    limit: int = LABEL_LIMIT,
) -> Labels:
    """The labeller: each event's exact cascade under a pack, unless a hop exceeds `limit`."""
    book = Book.of(pack.patterns, graph.relations)
    parts, cut = [np.empty(0, CHANGE)], np.ones(len(batch.seqs), bool)
    for count, most in ((_MANY_EVENTS, min(_FIRST_LIMIT, limit)), (_FEW_EVENTS, limit)):
        engine, left = (
            Engine(graph, book, hops, None, most, lifetimes, UNLIMITED),
            np.flatnonzero(cut),
        )
        for start in range(0, len(left), count):
            places = left[start : start + count]
            found = engine.cascade(batch.take(places), [1.0] * hops)
            cut[places] = np.logical_or.reduce([hop.truncated for hop in found])
            changes = np.concatenate([changes_of(hop.candidates) for hop in found])
            changes["event"] = places[changes["event"]]
            parts.append(changes[~cut[changes["event"]]])
    changes = np.concatenate(parts)
    changes = changes[np.argsort(changes["event"], kind="stable")]
    return Labels(batch, changes, np.ones(len(cut), bool), cut)


def label_by_feedback(graph: Graph, batch: Batch, feedback: Sequence[Feedback]) -> Labels:
    """Labels from one feedback for each event of the batch."""

    def triple(change: Change) -> tuple[int, int, int]:
        # Names that the graph lacks cannot be proposed, but are still told apart.
        subject, object = (
            graph.entities[name] if name in graph.entities else strangers.setdefault(name, unused())
            for name in (change.subject, change.object)
        )
        return subject, graph.relations[change.relation], object

    def unused() -> int:
        return len(graph.entities) + len(strangers)

    strangers: dict[str, int] = {}
    rows = []
    for event, one in enumerate(feedback):
        verdicts = {triple(change): (change, 0) for change in one.rejected}
        verdicts |= {triple(change): (change, 1) for change in one.updates}
        for fact, (change, score) in verdicts.items():
            rows.append((event, OP_CODES[change.op], *fact, change.hop or UNKNOWN_HOP, score))
    complete = np.array([one.complete for one in feedback], bool)
    return Labels(batch, np.array(rows, CHANGE), complete, np.zeros_like(complete))
