"""Labels: the true cascades of events, from a rule pack, from feedback or from history."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.cascade.proposer import UNLIMITED
from ripplekg.inference.cascade.rule_engine import rule_engine
from ripplekg.inference.changes import CHANGE, ChangeSet, changes_of, locate
from ripplekg.inference.labels.history import History
from ripplekg.inference.labels.rules import RulePack
from ripplekg.inference.scene import Batch
from ripplekg.messages import Change, Feedback
from ripplekg.storage.graph import OP_CODES, Graph

UNKNOWN_HOP = 0

# The most true updates of one hop that the labeller lists.
LABEL_LIMIT = 10_000

# Events at once, and the limit: all are tried with a low one, and few need the second round.
_MANY_EVENTS, _FIRST_LIMIT, _FEW_EVENTS = 8192, 64, 32


class Labels(NamedTuple):
    """`changes` are sorted by event. Their score is 1 if they are true, and 0 if denied.

    What `history` says is not among them, and they go before it.
    """

    batch: Batch
    changes: Array
    complete: Array  # by event: whether all that is not known to be right is false
    # By event: its cascade is too large to list. It counts as one update that is always missed.
    cut: Array
    history: History | None = None

    @property
    def true(self) -> Array:
        """A copy of the listed changes that are confirmed. For those of history, see `listed`."""
        return np.asarray(self.changes[self.changes["score"] > 0])

    @property
    def sizes(self) -> Array:
        """The number of true updates of each event."""
        gains, sizes = (self.changes["score"] > 0).astype(np.int64), self.cut.astype(np.int64)
        if self.history:
            gains -= self.history.judge(self.changes)[0]
            sizes += self.history.spans["size"]
        np.add.at(sizes, self.changes["event"], gains)
        return sizes

    @property
    def units(self) -> Array:
        """By event, a number that is equal for events that are not independent of each other."""
        return np.asarray(self._history_or_blank().spans["unit"])

    @property
    def from_history(self) -> Array:
        """By event: whether history labels it."""
        return self._history_or_blank().known

    def judge(self, changes: Array) -> tuple[Array, Array]:
        """Which changes are true, and so count for recall, and which are right, for precision.

        The two differ only where history labels: a change may come later, but far from the event.
        """
        rows = locate(ChangeSet.of(self.changes, len(self.complete)), changes)
        true, right = (
            self.history.judge(changes) if self.history else np.zeros((2, len(rows)), bool)
        )
        listed = rows != NONE
        true[listed] = right[listed] = self.changes["score"][rows[listed]] > 0
        return true, right

    def listed(self, most: int) -> "Labels":
        """As plain labels, with the first `most` changes of each cascade that history gives.

        An event that has more is no longer complete.
        """
        if not self.history:
            return self
        later = self.history.listed(most)
        unsaid = locate(ChangeSet.of(self.changes, len(self.complete)), later) == NONE
        changes = np.concatenate([self.changes, later[unsaid]])
        whole = np.bincount(later["event"], minlength=len(self.cut)) == self.history.spans["size"]
        changes = changes[np.argsort(changes["event"], kind="stable")]
        return Labels(self.batch, changes, self.complete & whole, self.cut)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        starts = np.cumsum([0, *(len(part.complete) for part in parts[:-1])])
        batch = Batch(*map(np.concatenate, zip(*(part.batch for part in parts), strict=True)))
        batch.events["event"] = np.arange(len(batch.seqs))
        changes, complete, cut = map(np.concatenate, zip(*(p[1:4] for p in parts), strict=True))
        changes["event"] += np.repeat(starts, [len(part.changes) for part in parts])
        history = None
        if any(part.history for part in parts):
            history = History.joined([part._history_or_blank() for part in parts])
        return cls(batch, changes, complete, cut, history)

    def take(self, places: Array) -> "Labels":
        """The labels of some events, given as places or as a mask."""
        chosen = np.arange(len(self.complete))[places]
        batch, changes = self.batch.take(chosen), copies_for(chosen, self.changes)
        history = self.history.take(chosen) if self.history else None
        return Labels(batch, changes, self.complete[chosen], self.cut[chosen], history)

    def latest_cascades(self, count: int) -> "Labels":
        """The labels from the `count`-th last true cascade on."""
        with_cascade = np.flatnonzero(self.sizes)
        first = with_cascade[-count] if len(with_cascade) > count else 0
        return self.take(np.arange(first, len(self.complete)))

    def overruled(self, places: Array, other: "Labels") -> "Labels":
        """With the labels of the events at `places` replaced by those that `other` lists.

        Where `other` is not complete, history still judges the changes that it does not list.
        """
        theirs = other.changes.copy()
        theirs["event"] = places[theirs["event"]]
        changes = np.concatenate([self.changes[~np.isin(self.changes["event"], places)], theirs])
        complete, cut = self.complete.copy(), self.cut.copy()
        complete[places], cut[places] = other.complete | self.from_history[places], other.cut
        changes = changes[np.argsort(changes["event"], kind="stable")]
        history = self.history.without(places[other.complete]) if self.history else None
        return Labels(self.batch, changes, complete, cut, history)

    def _history_or_blank(self) -> History:
        return self.history or History.unknown(self.batch.seqs)


def copies_for(events: Array, rows: Array) -> Array:
    """From rows sorted by event, those of `events`, renumbered by place. Events may repeat."""
    places, owners = rows_with(rows["event"], events)
    copies = rows[places]
    copies["event"] = owners
    return copies


def rows_with(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """The places of each wanted key among sorted `keys`, and for each the place that wanted it."""
    starts = np.searchsorted(keys, wanted)
    counts = np.searchsorted(keys, wanted, side="right") - starts
    owners = np.repeat(np.arange(len(wanted)), counts)
    return np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners], owners


def label_by_rules(
    graph: Graph,
    batch: Batch,
    pack: RulePack,
    hops: int,
    lifetimes: Mapping[str, int],
    limit: int = LABEL_LIMIT,
    is_served: bool = False,
) -> Labels:
    """The labeller: each event's exact cascade under a pack, unless a hop exceeds `limit`.

    A constant that the graph lacks has the number that `guest_numbers` gives it.
    `RuleEngine` says what a pack that `is_served` does differently.
    """
    engine = rule_engine(graph, pack.patterns, hops, limit, lifetimes, UNLIMITED, is_served)
    parts, cut = [np.empty(0, CHANGE)], np.ones(len(batch.seqs), bool)
    for count, most in ((_MANY_EVENTS, min(_FIRST_LIMIT, limit)), (_FEW_EVENTS, limit)):
        engine.max_candidates, left = most, np.flatnonzero(cut)
        for start in range(0, len(left), count):
            places = left[start : start + count]
            found = engine.cascade(batch.take(places), [1.0] * hops)
            cut[places] = np.logical_or.reduce([hop.truncated for hop in found])
            changes = np.concatenate([changes_of(hop.candidates) for hop in found])
            changes["event"] = places[changes["event"]]
            parts.append(changes[~cut[changes["event"]]])
    changes = np.concatenate(parts)
    changes = changes[np.argsort(changes["event"], kind="stable")]
    # A guest of an early event may have entered the graph since.
    numbers = np.fromiter(guest_numbers(graph, pack).values(), np.int64)
    for end in ("subject", "object"):
        guests = changes[end] >= len(graph.entities)
        changes[end][guests] = numbers[changes[end][guests] - len(graph.entities)]
    return Labels(batch, changes, np.ones(len(cut), bool), cut)


def guest_numbers(graph: Graph, pack: RulePack) -> dict[str, int]:
    """Each constant's number: the graph's own, or else one past all of the graph's."""
    numbered = enumerate(pack.constants, len(graph.entities))
    return {name: graph.entities.get(name, number) for number, name in numbered}


def label_by_history(
    graph: Graph, batch: Batch, follow: int | None = None, stop: int | None = None
) -> Labels:
    """Labels from what came later in each event's transaction, before the history row `stop`.

    For an event without one, that is what came within `follow`. Without that too, or if it was
    retracted or is an echo, the event has no label and is not complete.
    """
    history = History.of(graph, batch.seqs, follow, stop)
    return Labels(batch, np.empty(0, CHANGE), history.known, np.zeros_like(history.known), history)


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
