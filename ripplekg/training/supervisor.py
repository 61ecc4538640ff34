"""The supervisor: decides what should be in service, and when and on what to retrain.

It knows nothing of Kafka or of the wall clock, so that the trainer and a replay run the same loop.
"""

from itertools import compress
from statistics import median_high
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ripplekg.calibration.monitor import Monitor
from ripplekg.calibration.pvalues import labels_needed
from ripplekg.calibration.truth import Truth
from ripplekg.errors import RippleError
from ripplekg.inference.activation import activation_of
from ripplekg.inference.labels import Labels
from ripplekg.inference.model import Calibration, Design, calibration_in, design_in
from ripplekg.messages import Activation, Guarantee, is_audited
from ripplekg.progress import warn
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER, parse_duration
from ripplekg.training.cascade_fit import can_continue
from ripplekg.training.material import Material

DOUBTS = ("no_model", "not_calibrated", "alarm", "saturated", "rules_changed", "stale_labels")

# Training reads no more than this, so that its cost does not grow with the history.
_WINDOW_EVENTS, _WINDOW_CASCADES, _WINDOW_UPDATES = 300_000, 6000, 1_000_000
_MOST_HELD_OUT_CASCADES, _HELD_OUT_FORECASTS = 1000, 3000
_EVENTS_FOR_FORECASTS = 2000  # with no labels, a first model is worth making from here on
_CLOCK_EVENTS = 101


class Job(NamedTuple):
    reason: str
    material: Material
    incumbent: str | None


class _Model(NamedTuple):
    activation: Activation
    design: Design
    calibration: Calibration
    continues: bool


class Supervisor:
    def __init__(
        self,
        replica: Replica,
        truth: Truth,
        monitor: Monitor,
        settings: Settings,
        registry: Registry,
    ) -> None:
        self._replica, self._truth, self._monitor = replica, truth, monitor
        self._settings, self._registry = settings, registry
        self._period = parse_duration(settings.retrain_every)
        self._stale_after = settings.label_lifetime()
        self.labels_needed = labels_needed(0, settings.alpha, settings.delta / 2) or 0
        self.clock = -FOREVER
        self.labelled_at = -FOREVER
        self.demanded = False
        self._version: str | None = None
        self._model: _Model | None = None
        self._labels_seen = 0
        # Where things stood at the last attempt to train.
        self._tried_at, self._tried_seq, self._tried_cascades = -FOREVER, 0, 0
        self._tried_rules: str | None = None
        self._failures = 0

    @property
    def calibration(self) -> Calibration | None:
        return self._model.calibration if self._model else None

    def look(self) -> None:
        """Take in what the replica and the monitor have learned since the last look."""
        # A median, so that a few events with wrong dates do not drag the snapshots along.
        receipts = self._replica.receipts
        latest = receipts.times(receipts.latest(_CLOCK_EVENTS))
        self.clock = median_high(latest.tolist() or [-FOREVER])
        self._monitor.follow_activations()
        if self._monitor.labels_seen != self._labels_seen:
            self._labels_seen, self.labelled_at = self._monitor.labels_seen, self.clock
        active = self._replica.active
        if active and active.model != self._version:
            self._version, self._model = active.model, self._load(active.model)
            if self._model:
                until = self._model.calibration.until - 1  # the bound is exclusive
                self._tried_at = max(self._tried_at, until)
                self.labelled_at = max(self.labelled_at, until)

    def doubts(self) -> list[str]:
        """Why the promise does not stand at present, if it does not."""
        if self._model is None:
            return ["no_model"]
        stands = (
            False,
            not self._model.calibration.guarantee.certified,
            self._monitor.alarm.ringing,
            self._monitor.controller.saturated,
            self._truth.digest not in (None, self._model.calibration.rules),
            self.clock - self.labelled_at > self._stale_after,
        )
        return list(compress(DOUBTS, stands))

    def adjustment(self) -> Activation | None:
        """The activation that should follow the present one, if it would differ."""
        active, settings = self._replica.active, self._settings
        uncertified = Guarantee(settings.alpha, settings.delta, certified=False)
        wanted = active or Activation(
            model=None, thresholds=(), guarantee=uncertified, max_candidates=0
        )
        wanted = replace(wanted, audit_share=settings.audit_share)
        if self._model:
            calibrated, doubts = self._model.activation, self.doubts()
            is_sure = not doubts and not self._monitor.sure_alarm.ringing
            wanted = replace(
                wanted,
                thresholds=self._monitor.controller.thresholds(calibrated.thresholds),
                guarantee=replace(calibrated.guarantee, certified=not doubts),
                sure_threshold=calibrated.sure_threshold if is_sure else None,
            )
        else:
            wanted = replace(wanted, guarantee=uncertified, sure_threshold=None)
        return None if wanted == active else replace(wanted, fresh_start=False)

    def job(self) -> Job | None:
        """The training that is due, if there are labels enough for it."""
        reason = self._reason_to_train()
        if reason is None:
            return None
        self._tried_at, self._tried_seq = self.clock, self._replica.seq
        self._tried_cascades, self._tried_rules = self._monitor.cascades_seen, self._truth.digest
        self.demanded = False
        incumbent = self._model if self._model and self._model.continues else None
        material = self._material(incumbent)
        cascades = np.count_nonzero(material.held_out.sizes[material.held_out.complete])
        only_forecasts = (
            self._settings.forecast
            and len(self._replica.receipts) >= _EVENTS_FOR_FORECASTS
            and not (self._model and self._model.design.patterns)
        )
        if cascades < self.labels_needed and not only_forecasts:
            if reason in ("demand", "no_model"):
                warn(
                    f"no training yet: {cascades} labelled cascades can be held out, and"
                    f" {self.labels_needed} are needed"
                )
            return None
        return Job(reason, material, self._version if incumbent else None)

    def promotion(self, version: str, chosen_at: int) -> Activation | None:
        """The activation of a newly trained model, unless it would give up a standing promise."""
        activation = activation_of(self._registry, version, chosen_at)
        certified, doubts = activation.guarantee.certified, set(self.doubts())
        self._failures = 0 if certified else self._failures + 1
        if not certified and not doubts:
            return None
        # A routine successor inherits the evidence; a repair is judged afresh.
        fresh_start = certified and bool(doubts - {"stale_labels"})
        return replace(activation, fresh_start=fresh_start, audit_share=self._settings.audit_share)

    def _reason_to_train(self) -> str | None:
        doubts = self.doubts()
        if not self._replica.receipts:
            return None
        if self.demanded:
            return "demand"
        if "rules_changed" in doubts and self._truth.digest != self._tried_rules:
            return "rules_changed"
        new_cascades = self._monitor.cascades_seen - self._tried_cascades
        patience = self.labels_needed // 2 * 2 ** min(self._failures, 5)
        if doubts and new_cascades >= patience:
            return doubts[0]
        # Backfilled labels pass no monitor, so the log's growth stands in for them.
        if doubts[:1] in (["no_model"], ["not_calibrated"]):
            grown = self._replica.seq > self._tried_seq * (1.1 if self._model is None else 1.5)
            return doubts[0] if grown else None
        return "snapshot" if abs(self.clock - self._tried_at) >= self._period else None

    def _material(self, incumbent: _Model | None) -> Material:
        replica, receipts = self._replica, self._replica.receipts
        newest = receipts.latest(_WINDOW_EVENTS)
        ids, moments = receipts.ids(newest), receipts.times(newest).tolist()
        end = self.clock + 1
        due = list(compress(ids, [self._truth.is_due(time, self.clock) for time in moments]))
        labels = self._truth.latest_labels(replica, due, _WINDOW_CASCADES, _WINDOW_UPDATES)
        train_from = self._labels_valid_from(incumbent, labels)
        labels = labels.take(labels.batch.views["time"] >= train_from)
        labels = labels.latest_cascades(_WINDOW_CASCADES)

        usable = labels.complete.copy()
        if self._settings.audit_only:
            share = self._settings.audit_share
            audited = receipts.seqs(newest)[[is_audited(one, share) for one in ids]]
            usable &= np.isin(labels.batch.seqs, audited)
        times = labels.batch.views["time"]
        total = int(np.count_nonzero(labels.sizes[usable]))
        if incumbent:
            usable &= times >= incumbent.design.train_until
        cascades = np.flatnonzero(usable & (labels.sizes > 0))
        wanted = min(max(total // 4, 2 * self.labels_needed), _MOST_HELD_OUT_CASCADES, total // 2)
        first = cascades[-wanted:][0] if wanted and len(cascades) else len(usable)
        held_out = usable & (np.arange(len(usable)) >= first)
        # A forecast's label is a later event, so the last time of all has none.
        earlier = [time for time in moments if time < self.clock] or [end]
        forecast_until = earlier[-min(_HELD_OUT_FORECASTS, len(earlier) // 4 + 1)]
        if incumbent and incumbent.calibration.forecast:
            forecast_until = max(forecast_until, incumbent.calibration.forecast.train_until)
        return Material(
            replica.graph,
            fit=self._truth.with_partial_feedback(replica, labels.take(np.arange(first))),
            held_out=labels.take(held_out),
            train_until=int(times[first]) if first < len(times) else train_from,
            calibrate_until=end,
            forecast_until=forecast_until,
            pack=self._truth.pack,
            train_from=train_from,
        )

    def _labels_valid_from(self, incumbent: _Model | None, labels: Labels) -> int:
        """After an alarm the world has changed, and older labels teach what is no longer so."""
        if incumbent is None or "rules_changed" in self.doubts():
            return -FOREVER
        start = incumbent.design.train_from
        if self._monitor.alarm.ringing:
            since = labels.batch.seqs >= self._monitor.first_seq_since_change()
            if since.any():
                start = max(start, int(labels.batch.views["time"][since][0]))
        return start

    def _load(self, version: str | None) -> _Model | None:
        if version is None:
            return None
        try:
            activation = activation_of(self._registry, version)
        except RippleError as error:
            warn(f"the model in service cannot be read, so a new one will be trained: {error}")
            return None
        folder = self._registry.folder / version
        continues = can_continue(folder, self._settings)
        if not continues:
            warn(
                f"model {version} was made with another --scorer, --hops, --max-candidates or"
                " --lifetimes; the next one will start afresh, with those given here"
            )
        return _Model(activation, design_in(folder), calibration_in(folder), continues)
