"""The monitor: measures what was really published, as its labels come in.

Which labels count, and their order, follow from the log. So a monitor that has just started comes
to the same assessment as one that has run all along.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from ripplekg.calibration.control import Alarm, Control, alarm_after, control_after
from ripplekg.calibration.outcomes import Outcome, outcomes_of
from ripplekg.compiled.arrays import NONE, Array
from ripplekg.inference.labels.truth import Truth, transactions_at
from ripplekg.messages import UpdateSet
from ripplekg.settings import Settings
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER

# The latest so many feedbacks count and, if events label themselves, as many events.
REMEMBERED = 100_000

_NAMED_UPDATES = 2_000_000  # true ones, in all
_SETS_AT_ONCE, _EVENTS_A_STEP = 250, 10_000

# Looks up the encoded update sets of seqs, leaving out those that it lacks.
Published = Callable[[Sequence[int]], Mapping[int, bytes]]

_decode = msgspec.json.Decoder(UpdateSet).decode


class Assessment(NamedTuple):
    """What the labels say of the sets since the last fresh start."""

    control: Control = Control()
    alarm: Alarm = Alarm()
    sure_alarm: Alarm = Alarm()
    precision_alarm: Alarm = Alarm()
    # For each alarm that rings, the first seq of its run of losses.
    changed_at: int | None = None
    sure_changed_at: int | None = None
    precision_changed_at: int | None = None


class Monitor:
    """Measures each published set once its label is known, and judges the promise."""

    def __init__(
        self, replica: Replica, truth: Truth, settings: Settings, published: Published
    ) -> None:
        self._replica, self._truth, self._settings = replica, truth, settings
        self._published = published
        self._outcomes: dict[int, Outcome] = {}  # by the event's seq
        self._label_seqs: dict[int, int] = {}  # likewise: where on the log its feedback came
        self._named = 0
        self.latest_event = 0  # the seq of the latest event that has been noted
        self.revision = 0  # grows whenever an outcome comes, changes or goes
        self._waiting = np.empty(0, np.int64)  # seqs of events that label themselves, rising
        self._judged_at: dict[int, int] = {}  # by transaction: the log's seq when it was measured
        self._horizons = 0, 0  # the first seqs that count, of events and of feedback
        self._assessment: tuple[object, Assessment] | None = None
        self._recall()

    def _recall(self) -> None:
        """Measure the labels that the log already holds."""
        receipts, said = self._replica.receipts, self._replica.feedback
        places = receipts.latest(REMEMBERED)
        self._wait_for(receipts.seqs(places[~receipts.backfilled(places)]))
        self.note(heapq.nlargest(REMEMBERED, said, key=lambda event_id: said[event_id][0]))
        while self.measure_waiting():
            pass

    def note(self, event_ids: Sequence[str]) -> None:
        """Take in events whose set or feedback is new. Complete feedback is measured at once."""
        receipts, said = self._replica.receipts, self._replica.feedback
        places = receipts.places(event_ids)
        known = places != NONE
        seqs = receipts.seqs(places[known])
        labels = [said.get(event_id, (0, None)) for event_id in compress(event_ids, known)]
        urgent = {
            seq: at
            for seq, (at, one) in zip(seqs.tolist(), labels, strict=True)
            if one and one.complete
        }
        others = np.array(sorted(set(seqs.tolist()) - urgent.keys()), np.int64)
        for seq in self._label_seqs.keys() & others.tolist():  # its feedback is no longer complete
            self._drop(seq)
        self._wait_for(others)
        self._measure(np.array(sorted(urgent), np.int64), urgent)

    def _wait_for(self, seqs: Array) -> None:
        graph = self._replica.graph
        self.latest_event = int(seqs.max(initial=self.latest_event))
        seqs = seqs[self._truth.labels_itself(graph, seqs)]
        pairs = zip(transactions_at(graph, seqs).tolist(), seqs.tolist(), strict=True)
        self._reopen({one for one, seq in pairs if seq > self._judged_at.get(one, FOREVER)})
        self._waiting = np.union1d(self._waiting, seqs)[-REMEMBERED:]

    def _reopen(self, transactions: set[int]) -> None:
        """These have gained or lost a change, so their events must be measured again."""
        if transactions := transactions & self._judged_at.keys():
            seqs = np.fromiter(self._outcomes.keys() - self._label_seqs.keys(), np.int64)
            seqs = seqs[np.isin(transactions_at(self._replica.graph, seqs), list(transactions))]
            self._waiting = np.union1d(self._waiting, seqs)
            for seq in seqs.tolist():
                self._drop(seq)
            for one in transactions:
                del self._judged_at[one]

    def drop_retracted(self) -> None:
        graph, seqs = self._replica.graph, np.fromiter(self._outcomes, np.int64)
        seqs = seqs[graph.history["withdrawn"][graph.rows_of(seqs)]]
        for seq in seqs.tolist():
            self._drop(seq)
        self._reopen(set(transactions_at(graph, seqs).tolist()))

    def measure_waiting(self) -> bool:
        """Measure some of the events whose labels are due. Returns whether there were any."""
        replica = self._replica
        due = self._waiting[self._truth.is_due(replica, self._waiting)][:_EVENTS_A_STEP]
        self._waiting = np.setdiff1d(self._waiting, due, assume_unique=True)
        self._measure(due[[seq not in self._label_seqs for seq in due.tolist()]], {})
        transactions = set(transactions_at(replica.graph, due).tolist()) - {NONE}
        self._judged_at |= dict.fromkeys(transactions - self._judged_at.keys(), replica.seq)
        self._forget_old()
        return bool(len(due))

    def outcomes(self) -> list[Outcome]:
        """The measured sets, in the order in which their labels came."""
        return self._in_order(self._outcomes.values())

    def cascades_since(self, seq: int) -> int:
        """How many true cascades have been labelled after this place in the log."""
        return sum(self._label_seq(one) > seq for one in self._outcomes.values() if one.true)

    @property
    def latest_label(self) -> int:
        return max(map(self._label_seq, self._outcomes.values()), default=0)

    def evidence(self) -> list[int]:
        """The seqs of the sets that an assessment rests on."""
        return [one.seq for one in self._outcomes.values() if one.true or one.proposed]

    def remembers(self, seq: int) -> bool:
        """Whether the labels of this event and of all later ones have been measured, and count."""
        return max(self._horizons) <= seq and seq in self._published([seq])

    def assessment(self, promised_loss: float | None, exact: bool = False) -> Assessment:
        """Judge the losses against a promise. A fresh start leaves earlier sets out.

        A pack's labels are no evidence for an `exact` model, and would drown out the feedback.
        """
        activations, settings = self._replica.activations, self._settings
        fresh_start, model_since = (
            activations.latest(lambda one: one.fresh_start),
            activations.model_since,
        )
        asked = fresh_start, model_since, promised_loss, exact
        if self._assessment and self._assessment[0] == asked:
            return self._assessment[1]
        known = list(self._outcomes.values())
        if exact and self._truth.is_one_pack:
            known = [self._outcomes[seq] for seq in self._label_seqs]
        sure_since = fresh_start if exact else model_since  # a new forecaster changes no cascade
        cascades = self._in_order(one for one in known if one.true and one.seq > fresh_start)
        of_model = self._in_order(one for one in known if one.proposed and one.seq > sure_since)
        losses, seqs = _by_unit(cascades if promised_loss else [], lambda one: one.loss)
        errors, sure_seqs = _by_unit(
            [one for one in of_model if one.sure], lambda one: 1 - one.sure_right / one.sure
        )
        # Each set is held to its own floor, which falls as control loosens the thresholds.
        floored = [one for one in of_model if 0 < one.precision_floor < 1]
        excesses, floored_seqs = _by_unit(
            floored, lambda one: (1 - one.right / one.proposed) / (1 - one.precision_floor)
        )
        alarms = (
            alarm_after(losses, promised_loss or 1, settings.delta),
            alarm_after(errors, 1 - settings.sure_precision, settings.delta),
            alarm_after(excesses, 1, settings.delta),
        )
        recall_since, tier_since, precision_since = (
            min(own[alarm.change :]) if alarm.ringing else None
            for alarm, own in zip(alarms, (seqs, sure_seqs, floored_seqs), strict=True)
        )
        control = control_after(losses, promised_loss or 1)
        assessment = Assessment(control, *alarms, recall_since, tier_since, precision_since)
        self._assessment = asked, assessment
        return assessment

    def _label_seq(self, outcome: Outcome) -> int:
        return self._label_seqs.get(outcome.seq, outcome.seq)

    def _in_order(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        return sorted(outcomes, key=self._label_seq)

    def _measure(self, seqs: Array, label_seqs: Mapping[int, int]) -> None:
        if not len(seqs):
            return
        for outcome in outcomes_of(self._replica, self._truth, seqs, self._sets(seqs.tolist())):
            self._drop(outcome.seq)
            self._outcomes[outcome.seq] = outcome
            if outcome.seq in label_seqs:
                self._label_seqs[outcome.seq] = label_seqs[outcome.seq]
            self._named += len(outcome.found) + len(outcome.missed)
            if self._named > _NAMED_UPDATES:
                self._leave_out_names()

    def _sets(self, seqs: list[int]) -> Iterator[UpdateSet]:
        for start in range(0, len(seqs), _SETS_AT_ONCE):
            bodies = self._published(part := seqs[start : start + _SETS_AT_ONCE])
            sets = (_decode(bodies[seq]) for seq in part if seq in bodies)
            yield from (one for one in sets if one.audit or not self._settings.audit_only)

    def _drop(self, seq: int) -> None:
        self._assessment, self.revision = None, self.revision + 1
        self._label_seqs.pop(seq, None)
        if old := self._outcomes.pop(seq, None):
            self._named -= len(old.found) + len(old.missed)

    def _leave_out_names(self) -> None:
        for seq, one in self._outcomes.items():
            self._named -= len(one.found) + len(one.missed)
            self._outcomes[seq] = one._replace(found=(), missed=())
            if self._named <= _NAMED_UPDATES // 2:
                break

    def _forget_old(self) -> None:
        receipts, labels = self._replica.receipts, self._replica.label_seqs
        derived = self._outcomes.keys() - self._label_seqs.keys()
        is_full = len(receipts) > REMEMBERED and (
            self._truth.labels_every_event or len(self._replica.graph.transactions)
        )
        first_event = int(receipts.seqs(receipts.latest(REMEMBERED)[:1])[0]) if is_full else 0
        first_label = labels[-REMEMBERED] if len(labels) > REMEMBERED else 0
        if self._horizons != (first_event, first_label):
            self._horizons = first_event, first_label
            old = [seq for seq, label in self._label_seqs.items() if label < first_label]
            for seq in old + [seq for seq in derived if seq < first_event]:
                self._drop(seq)
            self._judged_at = {one: at for one, at in self._judged_at.items() if at >= first_event}


def _by_unit(
    outcomes: list[Outcome], loss_of: Callable[[Outcome], float]
) -> tuple[Array, list[int]]:
    """Each unit's mean loss and first seq, since the events of a transaction count as one."""
    units: dict[int, list[Outcome]] = defaultdict(list)
    for one in outcomes:
        units[one.unit].append(one)
    losses = [sum(map(loss_of, events)) / len(events) for events in units.values()]
    return np.array(losses, float), [events[0].seq for events in units.values()]
