"""When to retrain, and on what. Both follow from the log."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from ripplekg.calibration.monitor import Monitor
from ripplekg.calibration.pvalues import labels_needed
from ripplekg.compiled.arrays import Array
from ripplekg.inference.cascade.scorers import serves_pack
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.activation import DRIFT
from ripplekg.messages import Activation, Attempt, encoder
from ripplekg.progress import warn
from ripplekg.settings import Settings
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER, parse_duration
from ripplekg.training.material import Material, can_certify, material_of
from ripplekg.training.standing import ModelInService

# Training reads no more than this, so that its cost does not grow with the history.
# A unit is an event with a true cascade, or a transaction of such events.
_WINDOW_EVENTS, _WINDOW_UNITS, _WINDOW_UPDATES = 300_000, 6000, 1_000_000
_MOST_HELD_OUT_UNITS = 1000
_EVENTS_FOR_FORECASTS = 2000  # with no labels, a first model is worth making from here on
_SETUP = ("alpha", "delta", "hops", "scorer", "follow", "lifetimes", "audit_only", "forecast")


class Job(NamedTuple):
    reason: str
    material: Material
    incumbent: str | None
    is_test: bool  # whether it holds out enough to certify, and so spends some of delta


def delta_share(failures: int) -> float:
    """What an attempt may spend of delta: 1/2, 1/6, 1/12 and so on, which add up to 1.

    At the full delta each time, a model that misses the target would sooner or later pass by luck.
    """
    return 1 / ((failures + 1) * (failures + 2))


class Schedule:
    def __init__(
        self, replica: Replica, truth: Truth, monitor: Monitor, settings: Settings
    ) -> None:
        self._replica, self._truth, self._monitor = replica, truth, monitor
        self._settings, self._period = settings, parse_duration(settings.retrain_every)

    @property
    def setup(self) -> str:
        """Changes when the same log could give another model."""
        values = [self._truth.digest, *(getattr(self._settings, name) for name in _SETUP)]
        return xxh3_64_hexdigest(encoder.encode(values))

    def reason(
        self, standing: Activation, model: ModelInService | None, last: Attempt
    ) -> str | None:
        """Why a training is due, if one is."""
        replica, doubts = self._replica, standing.doubts
        if model and self._is_exact(model):
            return self._reason_for_forecasts(model, last) if self._settings.forecast else None
        if model and model.is_at_its_best and self.setup == (last.setup or self.setup):
            doubts = tuple(one for one in doubts if one != "not_calibrated")
        if self.setup != last.setup and (mendable := set(doubts) - {*DRIFT, "stale_labels"}):
            return min(mendable)
        patience = self._labels_needed(1 / 2) // 2 * 2 ** min(last.failures, 5)
        if doubts and self._monitor.cascades_since(last.seq) >= patience:
            return doubts[0]
        # Backfilled labels pass no monitor, so the log's growth stands in for them.
        for doubt, growth in (("no_model", 1.1), ("foreign_graph", 1.1), ("not_calibrated", 1.5)):
            if doubt in doubts and replica.seq > last.seq * growth:
                return doubt
        return "period" if model and self._is_old(model, last) else None

    def _is_exact(self, model: ModelInService | None) -> bool:
        """Whether a pack is served as it is, so that only forecasts are left to learn."""
        return bool(model and model.calibration.exact and serves_pack(self._settings))

    def _reason_for_forecasts(self, model: ModelInService, last: Attempt) -> str | None:
        if model.calibration.forecast:
            return "period" if self._is_old(model, last) else None
        has_grown = self._replica.seq > last.seq * 1.1
        has_events = len(self._replica.receipts) >= _EVENTS_FOR_FORECASTS
        return "forecasts" if has_events and has_grown else None

    def _is_old(self, model: ModelInService, last: Attempt) -> bool:
        since = (one for one in (last.clock, model.calibration.until - 1) if one is not None)
        return min(abs(self._replica.clock - one) for one in since) >= self._period

    def job(
        self, reason: str, standing: Activation, model: ModelInService | None, failures: int
    ) -> Job | None:
        """The training to do, if there are labels enough for it."""
        is_usable = model and model.continues and "foreign_graph" not in standing.doubts
        incumbent = model if is_usable else None
        if self._is_exact(model):
            if not self._settings.forecast:
                return None
            material = self._material(standing, incumbent, 0, events=0)
            return Job(reason, material, standing.model if incumbent else None, is_test=False)
        share = delta_share(failures)
        needed = self._labels_needed(share / (2 if incumbent else 1))
        material = self._material(standing, incumbent, needed)._replace(delta_share=share)
        cascades = int(np.count_nonzero(material.held_out.sizes))
        only_forecasts = (
            self._settings.forecast
            and len(self._replica.receipts) >= _EVENTS_FOR_FORECASTS
            and not (model and (model.spec.patterns or model.calibration.cascades))
        )
        if cascades < needed and not only_forecasts:
            if reason in ("demand", "no_model"):
                warn(
                    f"no training yet: {cascades} labelled cascades can be held out, and {needed}"
                    " are needed"
                )
            return None
        return Job(reason, material, standing.model if incumbent else None, cascades >= needed)

    def _labels_needed(self, share: float) -> int:
        return labels_needed(0, self._settings.alpha, self._settings.delta * share) or 0

    def _material(
        self,
        standing: Activation,
        incumbent: ModelInService | None,
        needed: int,
        events: int = _WINDOW_EVENTS,
    ) -> Material:
        replica, truth, settings = self._replica, self._truth, self._settings
        window = replica.receipts.latest(events)
        labels = truth.latest_labels(replica, window, _WINDOW_UNITS, _WINDOW_UPDATES)
        train_from = -FOREVER
        # After an alarm the world has changed, and older labels teach what is no longer so.
        if incumbent and "rules_changed" not in standing.doubts:
            train_from = incumbent.spec.train_from
            if standing.changed_at:
                train_from = int(replica.clocks(np.array([standing.changed_at]))[0])
                labels = labels.take(labels.batch.seqs >= standing.changed_at)
            else:
                labels = labels.take(labels.batch.views["time"] >= train_from)
        starts, _ = _units_with_cascades(labels, labels.sizes > 0)
        if len(starts) > _WINDOW_UNITS:
            labels = labels.take(np.arange(starts[-_WINDOW_UNITS], len(labels.complete)))

        # The latest quarter of the units is held out, and more if it has too few cascades.
        usable = can_certify(replica, labels, settings) & (labels.sizes > 0)
        total = len(np.unique(labels.units[usable]))
        starts, sizes = _units_with_cascades(labels, usable & self._unseen_by(incumbent, labels))
        enough = int(np.searchsorted(np.cumsum(sizes[::-1]), 3 * needed)) + 1
        wanted = min(max(total // 4, enough), _MOST_HELD_OUT_UNITS, total // 2)
        first = starts[-wanted:][0] if wanted and len(starts) else len(usable)
        is_late = np.arange(len(usable)) >= first
        fit, held_out = labels.take(~is_late), labels.take(is_late)
        held_out = held_out.take(self._unseen_by(incumbent, held_out))
        last_fitted = fit.batch.seqs[-1:]
        train_until = int(replica.clocks(last_fitted).max(initial=train_from))
        material = material_of(
            replica, truth, settings, fit, held_out, train_until, replica.clock + 1
        )
        forecast = incumbent and incumbent.calibration.forecast
        if forecast and forecast.train_until <= replica.clock:
            forecast_until = max(material.forecast_until, forecast.train_until)
            material = material._replace(forecast_until=forecast_until)
        fitted_through = next(iter(replica.ids_at(last_fitted)), None)
        return material._replace(train_from=train_from, fitted_through=fitted_through)

    def _unseen_by(self, model: ModelInService | None, labels: Labels) -> Array:
        """For each event, whether it came after all that a model was fitted on."""
        if model is None:
            return np.ones(len(labels.complete), bool)
        last = model.spec.fitted_through
        if last and (receipt := self._replica.receipts.get(last)):
            return np.asarray(labels.batch.seqs > receipt.seq)
        return np.asarray(labels.batch.views["time"] > model.spec.train_until)


def _units_with_cascades(labels: Labels, counted: Array) -> tuple[Array, Array]:
    """For each unit that has counted events, in order: its first place, and how many it has."""
    _, starts, owners = np.unique(labels.units, return_index=True, return_inverse=True)
    sizes, order = np.bincount(owners[counted], minlength=len(starts)), np.argsort(starts)
    order = order[sizes[order] > 0]
    return starts[order], sizes[order]
