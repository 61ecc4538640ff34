"""The monitor: measures what was really published, as its labels come in.

Which labels count, and their order, follow from the log. So a monitor that has just started comes
to the same verdict as one that has run all along.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, islice
from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.calibration.control import Alarm, Control, alarm_after, control_after
from ripplekg.calibration.coverage import Outcome, outcome_of
from ripplekg.calibration.truth import Truth
from ripplekg.messages import UpdateSet
from ripplekg.settings import Settings
from ripplekg.storage.arrays import NONE
from ripplekg.storage.replica import Replica

# The latest so many feedbacks count and, if events label themselves, as many events.
REMEMBERED = 100_000

_NAMED_UPDATES = 2_000_000  # true ones, in all
_EVENTS_AT_ONCE, _EVENTS_A_STEP = 250, 10_000

# Looks up the encoded update sets of seqs, leaving out those that it lacks.
Published = Callable[[Sequence[int]], Mapping[int, bytes]]

_decode = msgspec.json.Decoder(UpdateSet).decode


class Verdict(NamedTuple):
    """What the labels say of the sets since the last fresh start."""

    control: Control = Control()
    alarm: Alarm = Alarm()
    changed_at: int = 0  # the first seq of the alarm's run of losses
    sure_alarm: Alarm = Alarm()


class Monitor:
    def __init__(
        self, replica: Replica, truth: Truth, settings: Settings, published: Published
    ) -> None:
        self._replica, self._truth, self._settings = replica, truth, settings
        self._published = published
        self._outcomes: dict[int, Outcome] = {}  # by the event's seq
        self._label_seqs: dict[int, int] = {}  # likewise: where on the log its label came
        self._named = 0
        self._waiting: dict[str, None] = {}  # events that label themselves, and are yet to be seen
        self._horizons = 0, 0  # the first seqs that count, of events and of feedback
        self._verdict: tuple[object, Verdict] | None = None
        self._recall()

    def _recall(self) -> None:
        """Measure the labels that the log already holds."""
        receipts = self._replica.receipts
        places = receipts.latest(REMEMBERED if self._truth.labels_every_event else 0)
        self.note(receipts.ids(places[~receipts.backfilled(places)]))
        said = self._replica.feedback
        self.note(heapq.nlargest(REMEMBERED, said, key=lambda event_id: said[event_id][0]))
        while self.measure_waiting():
            pass

    def note(self, event_ids: Iterable[str]) -> None:
        """Take in events whose set or label is new or has changed. Feedback is measured at once."""
        replica, urgent = self._replica, []
        for event_id in dict.fromkeys(event_ids):
            if event_id in replica.feedback:
                urgent.append(event_id)
            elif self._truth.labels_every_event:
                self._waiting[event_id] = None
        for event_id in list(islice(self._waiting, max(len(self._waiting) - REMEMBERED, 0))):
            del self._waiting[event_id]
        self._measure(urgent)

    def drop_retracted(self) -> None:
        graph, seqs = self._replica.graph, np.fromiter(self._outcomes, np.int64)
        for seq in seqs[graph.history["withdrawn"][graph.rows_of(seqs)]].tolist():
            self._drop(seq)

    def measure_waiting(self) -> bool:
        """Measure some of the events whose labels are due. Returns whether there were any."""
        due = self._truth.due(self._replica, list(self._waiting))[:_EVENTS_A_STEP]
        for event_id in due:
            del self._waiting[event_id]
        self._measure(due)
        self._forget_old()
        return bool(due)

    def outcomes(self) -> list[Outcome]:
        """In the order in which their labels came."""
        return self._in_order(self._outcomes.values())

    def cascades_since(self, seq: int) -> int:
        """How many true cascades have been labelled after this place in the log."""
        labels = self._label_seqs
        return sum(labels[one.seq] > seq for one in self._outcomes.values() if one.true)

    @property
    def latest_label(self) -> int:
        return max(self._label_seqs.values(), default=0)

    def evidence(self) -> list[int]:
        """The seqs of the sets that a verdict rests on."""
        return [one.seq for one in self._outcomes.values() if one.true or one.sure]

    def remembers(self, seq: int) -> bool:
        """Whether the labels of this event and of all later ones still count."""
        return max(self._horizons) <= seq and seq in self._published([seq])

    def verdict(self, alpha: float) -> Verdict:
        """Judge the losses against `alpha`. A fresh start leaves earlier sets out."""
        activations, settings = self._replica.activations, self._settings
        starts = activations.latest(lambda one: one.fresh_start), activations.model_since, alpha
        if self._verdict is None or self._verdict[0] != starts:
            known = self._outcomes.values()
            cascades = self._in_order(one for one in known if one.true and one.seq > starts[0])
            sure = self._in_order(one for one in known if one.sure and one.seq > starts[1])
            losses = np.array([one.loss for one in cascades]), np.ones(len(cascades))
            alarm = alarm_after(*losses, alpha, settings.delta)
            errors = np.array([1 - one.sure_hits / one.sure for one in sure]), np.ones(len(sure))
            self._verdict = (
                starts,
                Verdict(
                    control_after(*losses, alpha),
                    alarm,
                    min((one.seq for one in cascades[alarm.change :]), default=0),
                    alarm_after(*errors, 1 - settings.sure_precision, settings.delta),
                ),
            )
        return self._verdict[1]

    def _in_order(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        return sorted(outcomes, key=lambda one: (self._label_seqs[one.seq], one.seq))

    def _measure(self, event_ids: list[str]) -> None:
        replica = self._replica
        places = replica.receipts.places(event_ids)
        known = places != NONE
        seqs = replica.receipts.seqs(places[known]).tolist()
        pairs = sorted(zip(seqs, compress(event_ids, known), strict=True))
        for start in range(0, len(pairs), _EVENTS_AT_ONCE):
            part = dict(pairs[start : start + _EVENTS_AT_ONCE])
            bodies = self._published(list(part))
            sets = [_decode(bodies[seq]) for seq in part if seq in bodies]
            sets = [one for one in sets if one.audit or not self._settings.audit_only]
            cascades = self._truth.cascades(replica, [one.event_id for one in sets])
            for one in sets:
                self._drop(one.seq)
                if one.event_id in cascades:
                    self._outcomes[one.seq] = outcome = outcome_of(one, cascades[one.event_id])
                    self._named += len(outcome.found) + len(outcome.missed)
                    label_seq, said = replica.feedback.get(one.event_id, (0, None))
                    self._label_seqs[one.seq] = label_seq if said and said.complete else one.seq
            self._leave_out_names()

    def _drop(self, seq: int) -> None:
        self._verdict = None
        if old := self._outcomes.pop(seq, None):
            self._named -= len(old.found) + len(old.missed)
            del self._label_seqs[seq]

    def _leave_out_names(self) -> None:
        if self._named > _NAMED_UPDATES:
            for seq, one in self._outcomes.items():
                self._named -= len(one.found) + len(one.missed)
                self._outcomes[seq] = one._replace(found=(), missed=())
                if self._named <= _NAMED_UPDATES // 2:
                    break

    def _forget_old(self) -> None:
        receipts, labels = self._replica.receipts, self._replica.label_seqs
        is_full = self._truth.labels_every_event and len(receipts) > REMEMBERED
        horizons = (
            int(receipts.seqs(receipts.latest(REMEMBERED)[:1])[0]) if is_full else 0,
            labels[-REMEMBERED] if len(labels) > REMEMBERED else 0,
        )
        self._horizons = horizons
        if any(horizons):
            by_label = self._label_seqs.items()
            for seq in [seq for seq, label in by_label if label < horizons[label != seq]]:
                self._drop(seq)
