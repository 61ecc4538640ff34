"""The monitor: measures what was really published, as its labels come in."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, takewhile

import msgspec
import numpy as np

from ripplekg.calibration.control import Alarm, Controller
from ripplekg.calibration.coverage import Outcome, outcome_of
from ripplekg.calibration.forecast import forecast_labels
from ripplekg.calibration.truth import Truth
from ripplekg.messages import UpdateSet
from ripplekg.settings import Settings
from ripplekg.storage.arrays import NONE
from ripplekg.storage.graph import Graph
from ripplekg.storage.replica import Replica

REMEMBERED = 100_000  # labelled events

_REMEMBERED_UPDATES = 2_000_000  # true ones, in all
_EVENTS_AT_ONCE = 250

_decoder = msgspec.json.Decoder(UpdateSet)


class Monitor:
    """`published` looks up the encoded update sets of seqs, leaving out those that it lacks."""

    def __init__(
        self,
        replica: Replica,
        truth: Truth,
        settings: Settings,
        published: Callable[[Sequence[int]], Mapping[int, bytes]],
    ) -> None:
        self._replica, self._truth, self._settings = replica, truth, settings
        self._published = published
        self.outcomes: OrderedDict[int, Outcome] = OrderedDict()  # by seq, in order of arrival
        self._updates = 0
        self.labels_seen = 0
        self.cascades_seen = 0
        self._epoch = self._model_since = 0
        self._restart()

    def measure(self, event_ids: Iterable[str]) -> None:
        """Look at events whose update set or whose label is new, or has changed."""
        ids, receipts = list(dict.fromkeys(event_ids)), self._replica.receipts
        places = receipts.places(ids)
        known = places != NONE
        pairs = list(zip(compress(ids, known), receipts.seqs(places[known]).tolist(), strict=True))
        starts = range(0, len(pairs), _EVENTS_AT_ONCE)
        if sum(self._measure(dict(pairs[start : start + _EVENTS_AT_ONCE])) for start in starts):
            self._restart()

    def _measure(self, seqs: dict[str, int]) -> bool:
        """Returns whether an earlier outcome was corrected."""
        bodies = self._published(list(seqs.values()))
        sets = {one: _decoder.decode(bodies[seq]) for one, seq in seqs.items() if seq in bodies}
        sets = {one: s for one, s in sets.items() if s.audit or not self._settings.audit_only}
        cascades = self._truth.cascades(self._replica, list(sets))
        corrected = False
        for event_id, published in sets.items():
            old = self.outcomes.get(published.seq)
            self._updates -= old.true if old else 0
            if event_id not in cascades:
                corrected |= self.outcomes.pop(published.seq, None) is not None
                continue
            new = self.outcomes[published.seq] = outcome_of(published, cascades[event_id])
            self._updates += new.true
            if old is None:
                self.labels_seen += 1
                self.cascades_seen += bool(new.true)
                self._observe(new)
            corrected |= old is not None and old != new
        while len(self.outcomes) > REMEMBERED or self._updates > _REMEMBERED_UPDATES:
            self._updates -= self.outcomes.popitem(last=False)[1].true
        return corrected

    def follow_activations(self) -> None:
        """After a fresh start, the sets of earlier models no longer steer or alarm."""
        activations = self._replica.activations
        epoch = next((seq for seq, one in reversed(activations) if one.fresh_start), 0)
        of_model = takewhile(
            lambda one: one[1].model == activations[-1][1].model, activations[::-1]
        )
        model_since = min((seq for seq, _ in of_model), default=0)
        if (epoch, model_since) != (self._epoch, self._model_since):
            self._epoch, self._model_since = epoch, model_since
            self._restart()

    def first_seq_since_change(self) -> int:
        """Where in the log the losses began to rise, by the alarm's estimate."""
        seqs = [one.seq for one in self.outcomes.values() if one.true and one.seq > self._epoch]
        return min(seqs[-self.alarm.losses_since_change :], default=0)

    def _restart(self) -> None:
        self.controller = Controller(self._settings.alpha)
        self.alarm = Alarm(self._settings.alpha, self._settings.delta)
        self.sure_alarm = Alarm(1 - self._settings.sure_precision, self._settings.delta)
        for outcome in self.outcomes.values():
            self._observe(outcome)

    def _observe(self, outcome: Outcome) -> None:
        if outcome.true and outcome.seq > self._epoch:
            self.controller.observe(outcome.loss)
            self.alarm.observe(outcome.loss)
        if outcome.sure and outcome.seq > self._model_since:
            self.sure_alarm.observe(1 - outcome.sure_found / outcome.sure)


class ForecastMonitor:
    """Holds each published forecast until the stream has shown what followed."""

    def __init__(self, graph: Graph, horizon: int, remembered: int | None = REMEMBERED) -> None:
        self._graph, self._horizon = graph, horizon
        self._waiting: deque[tuple[int, list[str]]] = deque(maxlen=remembered)
        # For each forecast that recurred: objects found, objects that followed, its size.
        self._results: deque[tuple[int, int, int]] = deque(maxlen=remembered)

    def saw(self, sets: Iterable[UpdateSet]) -> None:
        for one in sets:
            if one.forecast:
                self._waiting.append(
                    (one.seq, [expected.object for expected in one.forecast.objects])
                )

    def measure(self) -> dict[str, float]:
        """Empty until a forecast has a label."""
        waiting = list(self._waiting)
        self._waiting.clear()
        seqs = np.array([seq for seq, _ in waiting], np.int64)
        labels = forecast_labels(self._graph, seqs, self._horizon)
        for (seq, objects), label in zip(waiting, labels, strict=True):
            if label is None:
                self._waiting.append((seq, objects))
            elif label:
                self._results.append((len(label.intersection(objects)), len(label), len(objects)))
        if not self._results:
            return {}
        found, followed, sizes = np.array(self._results).T
        return {
            "labels": len(found),
            "coverage": float(np.mean(found / followed)),
            "share_of_objects": float(found.sum() / followed.sum()),
            "mean_size": float(sizes.mean()),
        }
