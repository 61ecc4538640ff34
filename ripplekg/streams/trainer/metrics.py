"""The trainer's Prometheus metrics: whether the promise holds."""

from collections.abc import Collection, Iterator

import msgspec
from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ripplekg.calibration.coverage import coverage_of, recall_by_group
from ripplekg.calibration.outcomes import Outcome
from ripplekg.inference.models.promise import present_label_age
from ripplekg.messages import Doubt
from ripplekg.settings import Settings
from ripplekg.storage.replica import Replica
from ripplekg.times import SECOND
from ripplekg.training.standing import DOUBTS
from ripplekg.training.supervisor import Supervisor

RECENT_CASCADES = 200

# Each is a field of `Coverage`, and has the label `window`.
_COVERAGE = {
    "recall": "Mean recall over labelled events with a true cascade.",
    "recall_low": "Lower end of its 1 - delta confidence interval.",
    "recall_high": "Upper end of its 1 - delta confidence interval.",
    "whole_cascades": "Share of true cascades of which nothing was missed.",
    "precision": "Share of proposed updates that were true.",
    "proposals_per_true_update": "Proposed updates for each true one.",
    "sure_share": "Share of true updates that came as sure.",
    "sure_precision": "Share of sure updates that were true.",
    "labelled_events": "Published sets that have a complete label.",
    "cascades": "Those of them with a true cascade.",
}


class TrainerMetrics(Collector):
    """The trainer's metrics. It works out the values, and the server's threads only read them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._of_labels: list[Metric] = []
        self._of_state: list[Metric] = []
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._trainings = Counter(
            "ripplekg_trainings", "Trainings that have ended.", ["result"], registry=self.registry
        )
        for result in ("promoted", "not_promoted", "failed"):
            self._trainings.labels(result)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_labels + self._of_state

    def on_training(self, result: str) -> None:
        self._trainings.labels(result).inc()

    def on_labels(self, supervisor: Supervisor, replica: Replica) -> None:
        outcomes, forecast = supervisor.monitor.outcomes(), supervisor.standing.forecasts
        windows = {
            name: msgspec.structs.asdict(coverage_of(part, self._settings.delta))
            for name, part in (("all", outcomes), ("recent", _recent(outcomes)))
        }
        metrics = [
            _gauge(f"coverage_{field}", text, {n: w[field] for n, w in windows.items()}, "window")
            for field, text in _COVERAGE.items()
        ]
        by_group = recall_by_group(outcomes, replica.graph)
        for grouping in ("hop", "op", "frequency"):
            recalls = {name: group.recall for name, group in by_group[grouping].items()}
            text = "Mean recall on one kind of true update alone."
            metrics.append(_gauge(f"coverage_recall_by_{grouping}", text, recalls, grouping))
        for field in ("coverage", "mean_size", "labels"):
            text = f"The {field.replace('_', ' ')} of published forecasts whose event recurred."
            metrics.append(_gauge(f"forecast_{field}", text, forecast.get(field)))
        self._of_labels = metrics

    def on_state(
        self, supervisor: Supervisor, replica: Replica, doubts: Collection[Doubt], leads: bool
    ) -> None:
        settings, active, model = self._settings, replica.active, supervisor.standing.model
        calibration = model.calibration if model else None
        assessment, expiry = supervisor.standing.assessment(), active.expiry if active else None
        label_age = present_label_age(replica, expiry) if expiry else None
        promise = active.guarantee if active and set(doubts) <= {"not_calibrated"} else None
        evidence = {
            "recall": 1 if "alarm" in doubts else assessment.alarm.evidence,
            "sure": 1 if active and active.sure_changed_at else assessment.sure_alarm.evidence,
            "precision": 1
            if active and active.precision_changed_at
            else assessment.precision_alarm.evidence,
            "forecast": 1
            if active and active.forecast_alarm
            else supervisor.standing.forecast_alarm.evidence,
        }
        self._of_state = [
            _gauge("coverage_target", "The promised recall.", 1 - settings.alpha),
            _gauge(
                "coverage_recall_floor",
                "The published floor on recall.",
                promise.recall_at_least if promise else None,
            ),
            _gauge(
                "coverage_precision_floor",
                "That on precision.",
                promise.precision_at_least if promise else None,
            ),
            _gauge("forecast_target", "The promised coverage.", 1 - settings.forecast_alpha),
            _gauge(
                "doubt",
                "1 for each reason why sets are not certified.",
                {doubt: doubt in doubts for doubt in DOUBTS},
                "reason",
            ),
            _gauge(
                "alarm_evidence",
                "The alarm on recall, precision, the sure tier or forecasts rings at 1.",
                evidence,
                "alarm",
            ),
            _gauge(
                "looseness", "How far control has cut thresholds.", assessment.control.looseness
            ),
            _gauge(
                "label_age_seconds", "Event time since a label.", label_age and label_age / SECOND
            ),
            _gauge(
                "model_age_seconds",
                "Event time since the end of the model's data.",
                max(replica.clock - calibration.until, 0) / SECOND
                if calibration and calibration.until
                else None,
            ),
            _gauge(
                "unseen_entities",
                "Entities that the graph has gained since the model was made.",
                max(len(replica.graph.entities) - (calibration.entities if calibration else 0), 0),
            ),
            _gauge("training", "1 while a model is being trained.", supervisor.is_training),
            _gauge("trainer_leads", "1 if it holds the lease, and 0 if it stands by.", leads),
        ]


def _recent(outcomes: list[Outcome]) -> list[Outcome]:
    places = [place for place, outcome in enumerate(outcomes) if outcome.true]
    return outcomes[places[-RECENT_CASCADES] :] if len(places) > RECENT_CASCADES else outcomes


def _gauge(
    name: str, text: str, values: float | dict[str, float] | None, label: str | None = None
) -> Metric:
    """A value that is not defined yet is left out."""
    gauge = GaugeMetricFamily(f"ripplekg_{name}", text, labels=[label] if label else [])
    for key, value in values.items() if isinstance(values, dict) else [("", values)]:
        if value is not None:
            gauge.add_metric([key] if label else [], float(value))
    return gauge
