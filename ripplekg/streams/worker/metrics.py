"""The worker's Prometheus metrics. The worker calls these hooks, and knows nothing else of them."""

from bisect import bisect_left
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from ripplekg.inference.processor import Answers
from ripplekg.memory import peak_bytes
from ripplekg.messages import Activation, Event
from ripplekg.storage.replica import Replica
from ripplekg.streams.kafka.bookmarks import Offsets
from ripplekg.streams.kafka.intake import Accepted, ParsedRecords
from ripplekg.times import SECOND, now

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_SIZES = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


class Histogram:
    """A histogram that takes many observations at once, as prometheus-client's own cannot."""

    def __init__(self, name: str, text: str, bounds: Sequence[float], *labels: str) -> None:
        self._described, self._bounds = (name, text, labels), [*bounds, float("inf")]
        self._series: dict[tuple[str, ...], tuple[list[int], float]] = {}

    def observe(self, tally: Mapping[float, int] | Mapping[int, int], *labels: str) -> None:
        """`tally` says how often each value was seen."""
        before, total = self._series.get(labels, ([0] * len(self._bounds), 0))
        counts = before.copy()
        for value, count in tally.items():
            counts[bisect_left(self._bounds, value)] += count
            total += value * count
        self._series[labels] = counts, total

    def collect(self) -> Iterator[Metric]:
        name, text, labels = self._described
        family = HistogramMetricFamily(f"ripplekg_{name}", text, labels=labels)
        for values, (counts, total) in self._series.copy().items():
            buckets = zip(map(floatToGoString, self._bounds), accumulate(counts), strict=True)
            family.add_metric(values, list(buckets), total)
        yield family


class WorkerMetrics:
    """The worker's counters, gauges and histograms, and the hooks that update them."""

    def __init__(self, problem: Callable[[], str | None]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "ripplekg", registry=self.registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, "ripplekg", registry=self.registry)

        self._events = counter("events", "Events appended to the log.", "mode")
        self._feedback = counter("feedback", "Feedback appended to the log.")
        self._rejections = counter("rejections", "Messages sent to the rejected topic.")
        self._sets = counter("update_sets", "Update sets published, repeats included.")
        self._repeats = counter("repeated_update_sets", "Update sets sent again from the store.")
        self._truncated = counter("truncated_update_sets", "Update sets that a limit cut short.")
        self._latency = Histogram(
            "latency_seconds", "From an input record's timestamp to its results' ack.", _SECONDS
        )
        self._size = Histogram("update_set_size", "Updates in a set, by hop.", _SIZES, "hop")
        self._latency.observe({})
        self.registry.register(self._latency)
        self.registry.register(self._size)
        peak = gauge("peak_memory_bytes", "The most memory that was ever resident.")
        peak.set_function(peak_bytes)
        self._lag = gauge("input_lag_records", "Input records not yet done.", "topic", "partition")
        self._log_lag = gauge("log_lag_records", "Log records that the replica has yet to apply.")
        self._seq = gauge("replica_seq", "The last seq that the replica has applied.")
        self._waiting = gauge("waiting_feedback", "Feedback whose event has yet to come.")
        self._dropped = counter("dropped_feedback", "Waiting feedback that had to make room.")
        self._dropped_before: int | None = None
        self._model = gauge("model_info", "The active model.", "version")
        self._provider = gauge("provider_info", "The execution provider in use.", "provider")
        self._threshold = gauge("threshold", "The active threshold of each hop.", "hop")
        self._certified = gauge("certified", "1 if a set that went out now would be certified.")
        self._healthy = gauge("healthy", "1 while /healthz finds nothing wrong.")
        self._healthy.set_function(lambda: problem() is None)
        self._lagging: Offsets = {}
        for mode in ("live", "backfill"):
            self._events.labels(mode)

    def on_append(self, part: Sequence[Accepted]) -> None:
        events = sum(isinstance(accepted.entry, Event) for accepted in part)
        self._events.labels("backfill" if part[0].backfill else "live").inc(events)
        self._feedback.inc(len(part) - events)

    def on_publish(self, answers: Answers) -> None:
        self._sets.inc(len(answers.published))
        self._repeats.inc(len(answers.published) - sum(len(one.sets) for one in answers.fresh))
        for scored in answers.fresh:
            self._truncated.inc(scored.truncated)
            for hop, sizes in enumerate(scored.sizes, 1):
                self._size.observe(Tally(sizes.tolist()), str(hop))

    def on_batch_done(self, batch: ParsedRecords) -> None:
        self._rejections.inc(len(batch.rejections))
        finished = now()
        self._latency.observe(Tally(max(0, finished - one.time) / SECOND for one in batch.records))

    def on_activation(self, activation: Activation, provider: str) -> None:
        for gauge in (self._model, self._provider, self._threshold):
            gauge.clear()
        self._model.labels(activation.model or "none").set(1)
        self._provider.labels(provider).set(1)
        for hop, threshold in enumerate(activation.thresholds, 1):
            self._threshold.labels(hop).set(threshold)

    def on_promise(self, certified: bool) -> None:
        self._certified.set(certified)

    def on_progress(self, input_lag: Offsets, log_lag: int, replica: Replica) -> None:
        for partition in self._lagging.keys() - input_lag.keys():
            self._lag.remove(*partition)
        for partition, records in input_lag.items():
            self._lag.labels(*partition).set(records)
        self._lagging = input_lag
        self._log_lag.set(log_lag)
        self._seq.set(replica.seq)
        self._waiting.set(len(replica.waiting))
        if self._dropped_before is not None:  # what the log held at the start is no news
            self._dropped.inc(replica.waiting.dropped - self._dropped_before)
        self._dropped_before = replica.waiting.dropped
