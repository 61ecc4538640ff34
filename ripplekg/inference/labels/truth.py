"""Where the truth about an event comes from: its feedback, or else a rule pack or history."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from ripplekg.compiled.arrays import NONE, Array
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.scorers import serves_pack
from ripplekg.inference.changes import CHANGE
from ripplekg.inference.labels.labels import (
    LABEL_LIMIT,
    Labels,
    guest_numbers,
    label_by_feedback,
    label_by_history,
    label_by_rules,
)
from ripplekg.inference.labels.rules import RulePack, load_pack
from ripplekg.inference.scene import Batch
from ripplekg.messages import Feedback
from ripplekg.progress import warn
from ripplekg.settings import Settings
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica
from ripplekg.times import parse_duration

NO_LABELS = "give events a `transaction`, or give --follow, --feedback or --rules"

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
        self._follow = parse_duration(settings.follow) if settings.follow else None
        self._timeout = parse_duration(settings.transaction_timeout)
        if self.pack and self._follow is not None:
            raise RippleError(
                "--follow takes labels from history, and --rules from a pack: give one"
            )
        self._hops, self._lifetimes = settings.hops, lifetimes or settings.lifetime_by_relation()
        # Far above what a set can hold, so that little is lost by counting the larger as missed.
        self._limit = max(LABEL_LIMIT, 5 * settings.max_candidates)
        self._is_served = serves_pack(settings)

    @property
    def digest(self) -> str | None:
        return self.pack.digest if self.pack else None

    @property
    def is_one_pack(self) -> bool:
        """Whether `pack` labels every event that has no feedback."""
        return self.pack is not None and self._later is None

    @property
    def labels_every_event(self) -> bool:
        return self.pack is not None or self._follow is not None

    def labels_itself(self, graph: Graph, seqs: Array) -> Array:
        """For each event, whether it will have a label without feedback."""
        return np.asarray(self.labels_every_event | (transactions_at(graph, seqs) != NONE))

    def is_due(self, replica: Replica, seqs: Array, now: int | None = None) -> Array:
        """For each event, whether its label has come by an event time, or by the log's clock.

        A transaction has ended when the log has gone on for `transaction_timeout` without it.
        """
        graph, now = replica.graph, replica.clock if now is None else now
        times = graph.history["time"][graph.rows_of(seqs)]
        if self.pack:
            return np.asarray((times + self._delay <= now) | (not self._delay))
        due = np.full(len(seqs), True) if self._follow is None else times + self._follow < now
        transactions = transactions_at(graph, seqs)
        received = replica.transaction_received[transactions[transactions != NONE]]
        ended = (received == 0) | (received + self._timeout <= replica.activations.logged_at)
        due[transactions != NONE] = ended
        return np.asarray(due)

    def check_pack(self, relations: Collection[str], entities: Collection[str]) -> None:
        """Warn of names in the pack that do not fit those of the data."""
        if pack := self.pack:
            for warning in (*pack.unknown_relations(relations), *pack.mistaken_entities(entities)):
                warn(warning)

    def guests(self, graph: Graph) -> dict[str, int]:
        """The numbers that the packs' constants have in labels."""
        packs = self._later[1] if self._later else None, self.pack
        return {k: v for pack in packs if pack for k, v in guest_numbers(graph, pack).items()}

    def labels(self, replica: Replica, event_ids: Sequence[str]) -> Labels:
        """Labels for those of these events that have any, in the order given."""
        graph = replica.graph
        event_ids = [one for one in event_ids if one not in replica.retracted]
        seqs = _seqs(replica, event_ids)
        said = [replica.feedback.get(one, (0, None))[1] for one in event_ids]
        is_derived = self.labels_itself(graph, seqs)
        # Partial feedback must not decide which events count towards recall.
        said = [
            one if one and (one.complete or not derived) else None
            for one, derived in zip(said, is_derived.tolist(), strict=True)
        ]
        has_label = is_derived | np.array([one is not None for one in said], bool)
        seqs, said = seqs[has_label], list(compress(said, has_label))
        batch = Batch.at(graph, seqs, list(map(replica.texts.get, seqs.tolist())))
        labels = Labels(batch, np.empty(0, CHANGE), *np.zeros((2, len(seqs)), bool))
        how = self._hops, self._lifetimes, self._limit, self._is_served
        if self.pack:
            labels = label_by_rules(graph, batch, self.pack, *how)
        elif is_derived.any():
            labels = label_by_history(graph, batch, self._follow)
        if self._later:
            since, pack = self._later
            places = np.flatnonzero(batch.views["time"] >= since)
            later = label_by_rules(graph, batch.take(places), pack, *how)
            labels = labels.overruled(places, later)
        return _overruled(replica, labels, {at: one for at, one in enumerate(said) if one})

    def latest_labels(
        self,
        replica: Replica,
        places: Array,
        most_cascades: int,
        most_changes: int,
        now: int | None = None,
    ) -> Labels:
        """The due labels of events, by their places, from the last back to about that many."""
        receipts = replica.receipts
        due = self.is_due(replica, seqs := receipts.seqs(places), now)
        if not self.pack:
            # A backfill's transactions ended long ago, however lately the log received them.
            due |= receipts.backfilled(places) & (transactions_at(replica.graph, seqs) != NONE)
        event_ids = receipts.ids(places[due])
        if not self.pack:  # nothing has to be searched for
            return self.labels(replica, event_ids)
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
        # No model can learn of an entity that only a pack names.
        ends = np.maximum(labels.changes["subject"], labels.changes["object"])
        labels = labels._replace(
            changes=labels.changes[ends < len(replica.graph.entities)],
            complete=labels.complete & ~labels.cut,
            cut=np.zeros_like(labels.cut),
        )
        said = [one for _, one in replica.feedback.values() if not one.complete]
        seqs = _seqs(replica, [one.event_id for one in said])
        partial = dict(zip(seqs.tolist(), said, strict=True))
        places = np.flatnonzero(np.isin(labels.batch.seqs, list(partial))).tolist()
        return _overruled(replica, labels, {at: partial[labels.batch.seqs[at]] for at in places})


def transactions_at(graph: Graph, seqs: Array) -> Array:
    """The number of each event's transaction, or NONE."""
    return np.asarray(graph.transaction_of[graph.rows_of(seqs)])


def _seqs(replica: Replica, event_ids: Sequence[str]) -> Array:
    return replica.receipts.seqs(replica.receipts.places(event_ids))


def _overruled(replica: Replica, labels: Labels, by_place: Mapping[int, Feedback]) -> Labels:
    places = np.fromiter(by_place, np.int64)
    said = label_by_feedback(replica.graph, labels.batch.take(places), list(by_place.values()))
    return labels.overruled(places, said)
