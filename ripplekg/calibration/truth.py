"""Where the truth about an event comes from: its feedback, or else a rule pack."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels import LABEL_LIMIT, Labels, label_by_feedback, label_by_rules
from ripplekg.inference.rules import RulePack, load_pack
from ripplekg.inference.scene import Batch
from ripplekg.messages import Change, Feedback
from ripplekg.progress import warn
from ripplekg.settings import Settings
from ripplekg.storage.arrays import Array
from ripplekg.storage.graph import OPS
from ripplekg.storage.replica import Replica

Cascade = list[Change] | None  # None if it is too large to list

_EVENTS_AT_ONCE = 4096


class Truth:
    """`later` and `delay` are for experiments on history.

    From the time in `later` its pack labels events, and nothing is told of the change. A pack's
    labels are due `delay` after their events, as late feedback would be.
    """

    def __init__(
        self,
        settings: Settings,
        later: tuple[int, RulePack] | None = None,
        delay: int = 0,
        lifetimes: Mapping[str, int] | None = None,
    ) -> None:
        self.pack = load_pack(settings.rules) if settings.rules else None
        self._later, self._delay = later, delay
        self._hops, self._lifetimes = settings.hops, lifetimes or settings.lifetime_by_relation()
        # Far above what a set can hold, so that little is lost by counting the larger as missed.
        self._limit = max(LABEL_LIMIT, 5 * settings.max_candidates)

    @property
    def digest(self) -> str | None:
        return self.pack.digest if self.pack else None

    @property
    def labels_every_event(self) -> bool:
        """Whether events have labels without feedback."""
        return self.pack is not None

    def due(self, replica: Replica, event_ids: list[str], now: int | None = None) -> list[str]:
        """Those of these events whose labels have come by an event time, or by the log's clock."""
        if self.pack is None or not self._delay:
            return event_ids
        times = replica.receipts.times(replica.receipts.places(event_ids))
        return list(compress(event_ids, times + self._delay <= (now or replica.clock)))

    def warn_of_unknown_relations(self, in_data: Collection[str]) -> None:
        for warning in self.pack.unknown_relations(in_data) if self.pack else ():
            warn(warning)

    def labels(self, replica: Replica, event_ids: Sequence[str]) -> Labels:
        """Labels for those of these events that have any, in the order given."""
        graph = replica.graph
        if self.pack is None:
            event_ids = [one for one in event_ids if one in replica.feedback]
        event_ids = [one for one in event_ids if one not in replica.retracted]
        seqs = _seqs(replica, event_ids)
        batch = Batch.at(graph, seqs, list(map(replica.texts.get, seqs.tolist())))
        labels = Labels(batch, np.empty(0, CHANGE), *np.zeros((2, len(seqs)), bool))
        how = self._hops, self._lifetimes, self._limit
        if self.pack:
            labels = label_by_rules(graph, batch, self.pack, *how)
        if self._later:
            since, pack = self._later
            places = np.flatnonzero(batch.views["time"] >= since)
            later = label_by_rules(graph, batch.take(places), pack, *how)
            labels = labels.overruled(places, later)
        # Beside a pack, partial feedback must not decide which events count towards recall.
        said = [self._feedback(replica, one) for one in event_ids]
        return _overruled(replica, labels, {at: one for at, one in enumerate(said) if one})

    def latest_labels(
        self, replica: Replica, event_ids: Sequence[str], most_cascades: int, most_changes: int
    ) -> Labels:
        """Labels from the last event backwards, until about that many have been found."""
        parts, cascades, changes = [], 0, 0
        for end in range(len(event_ids), 0, -_EVENTS_AT_ONCE):
            parts.append(self.labels(replica, event_ids[max(end - _EVENTS_AT_ONCE, 0) : end]))
            cascades += int(np.count_nonzero(parts[-1].sizes))
            changes += len(parts[-1].changes)
            if cascades > most_cascades or changes > most_changes:
                break
        return Labels.joined(parts[::-1]) if parts else self.labels(replica, [])

    def with_partial_feedback(self, replica: Replica, labels: Labels) -> Labels:
        """For training: what people have said goes before a pack, and a cut label says nothing."""
        labels = labels._replace(
            complete=labels.complete & ~labels.cut, cut=np.zeros_like(labels.cut)
        )
        said = [one for _, one in replica.feedback.values() if not one.complete]
        seqs = _seqs(replica, [one.event_id for one in said])
        partial = dict(zip(seqs.tolist(), said, strict=True))
        places = np.flatnonzero(np.isin(labels.batch.seqs, list(partial))).tolist()
        return _overruled(replica, labels, {at: partial[labels.batch.seqs[at]] for at in places})

    def _feedback(self, replica: Replica, event_id: str) -> Feedback | None:
        _, said = replica.feedback.get(event_id, (0, None))
        return said if said and (said.complete or self.pack is None) else None

    def cascades(self, replica: Replica, event_ids: Sequence[str]) -> dict[str, Cascade]:
        """The whole true cascade of each of these events for which it is known."""
        known = {one: said for one in event_ids if (said := self._feedback(replica, one))}
        cascades: dict[str, Cascade] = {
            one: list(said.updates) for one, said in known.items() if said.complete
        }
        if self.pack:
            by_rules = [
                one for one in event_ids if one not in known and one not in replica.retracted
            ]
            labels = self.labels(replica, by_rules)
            listed: list[list[Change]] = [[] for _ in by_rules]
            entities, relations = replica.graph.entities.names, replica.graph.relations.names
            for row in labels.changes.tolist():
                event, op, subject, relation, object, hop, _ = row
                change = Change(
                    OPS[op], entities[subject], relations[relation], entities[object], hop
                )
                listed[event].append(change)
            for one, changes, is_cut in zip(by_rules, listed, labels.cut.tolist(), strict=True):
                cascades[one] = None if is_cut else changes
        return cascades


def _seqs(replica: Replica, event_ids: Sequence[str]) -> Array:
    return replica.receipts.seqs(replica.receipts.places(event_ids))


def _overruled(replica: Replica, labels: Labels, by_place: Mapping[int, Feedback]) -> Labels:
    places = np.fromiter(by_place, np.int64)
    said = label_by_feedback(replica.graph, labels.batch.take(places), list(by_place.values()))
    return labels.overruled(places, said)
