"""A replay's report, worked out from the update sets that it really published."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from ripplekg.calibration.coverage import (
    Coverage,
    GroupRecall,
    Outcome,
    coverage_of,
    outcome_of,
    recall_by_group,
)
from ripplekg.calibration.forecast_monitor import Expected, expected_in, forecast_outcomes
from ripplekg.calibration.truth import Truth
from ripplekg.evaluation.live import Milestone
from ripplekg.evaluation.page import render_page
from ripplekg.inference.model import Calibration, calibration_in
from ripplekg.messages import Change, Event, UpdateSet
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import format_time, parse_duration
from ripplekg.training.history import Split

_PERIODS, _LEAST_CASCADES_A_PERIOD = 40, 25
_EXAMPLES, _MISSES = 4, 8
_SHOWN_SETTINGS = (
    *("rules", "alpha", "delta", "hops", "scorer", "seed", "max_candidates", "lifetimes"),
    *("context", "student", "fusion", "graph_layers", "enhancement"),
    *("forecast", "forecaster", "forecast_alpha", "forecast_horizon", "audit_only"),
)


class Period(Struct):
    until: str
    coverage: Coverage


class Miss(Struct):
    event: Event
    true_updates: int
    missed: list[Change]


class Report(Struct, kw_only=True):
    source: str
    verdict: str = ""
    events: int
    certified: bool  # whether every set was
    certified_share: float
    truncated_sets: int
    coverage: Coverage
    recall_by: dict[str, dict[str, GroupRecall]]
    set_sizes: dict[int, int]  # how many sets have each size
    forecast: dict[str, float]
    periods: list[Period]
    milestones: list[Milestone] = []
    examples: list[UpdateSet]
    worst_misses: list[Miss]
    model: str  # the last in service
    calibration: Calibration
    train_until: str
    calibrate_until: str
    settings: dict[str, object]
    transport: str
    provider: str = ""
    seconds: dict[str, float] = {}


def report_on(
    source: str, split: Split, replica: Replica, truth: Truth, settings: Settings, out: Path
) -> Report:
    forecasts: list[Expected] = []
    outcomes: list[Outcome] = []
    events: dict[int, Event] = {}
    sizes: Counter[int] = Counter()
    examples: dict[str, list[UpdateSet]] = defaultdict(list)
    certified = truncated = 0
    for sets in _read_sets(out / "updates.jsonl"):
        forecasts += expected_in(sets)
        measured = [one.event_id for one in sets if one.audit or not settings.audit_only]
        cascades = truth.cascades(replica, measured)
        for one in sets:
            sizes[len(one.updates)] += 1
            certified += one.guarantee.certified
            truncated += one.truncated
            if one.event_id in cascades:
                outcomes.append(outcome_of(one, cascades[one.event_id]))
                events[one.seq] = one.event
            if one.updates:
                same_kind = examples[one.event.relation]
                same_kind[:] = [max([*same_kind, one], key=_interest)]

    registry = Registry(Path(settings.home))
    version = registry.chosen() or ""
    missed = (outcome for outcome in outcomes if outcome.missed)
    worst = heapq.nlargest(_MISSES, missed, key=lambda one: (one.loss, len(one.missed)))
    report = Report(
        source=source,
        events=sizes.total(),
        certified=certified == sizes.total(),
        certified_share=certified / sizes.total(),
        truncated_sets=truncated,
        coverage=coverage_of(outcomes, settings.delta),
        recall_by=recall_by_group(outcomes, replica.graph),
        set_sizes=dict(sorted(sizes.items())),
        forecast=forecast_outcomes(
            replica.graph, forecasts, parse_duration(settings.forecast_horizon)
        ).summary(),
        periods=[
            Period(events[part[-1].seq].time, coverage_of(part, settings.delta))
            for part in _periods(outcomes)
        ],
        examples=heapq.nlargest(_EXAMPLES, (one for [one] in examples.values()), key=_interest),
        worst_misses=[Miss(events[one.seq], one.true, list(one.missed[:10])) for one in worst],
        model=version,
        calibration=calibration_in(registry.folder / version),
        train_until=format_time(split.train_until),
        calibrate_until=format_time(split.calibrate_until),
        settings={name: getattr(settings, name) for name in _SHOWN_SETTINGS},
        transport="kafka" if settings.broker else "in process",
    )
    report.verdict = _verdict(report, settings.alpha)
    return report


def write_report(report: Report, out: Path) -> None:
    encoded = msgspec.json.encode(report)
    (out / "report.json").write_bytes(msgspec.json.format(encoded) + b"\n")
    (out / "report.html").write_text(render_page(msgspec.json.decode(encoded)), encoding="utf-8")


def _read_sets(path: Path) -> Iterator[list[UpdateSet]]:
    decoder = msgspec.json.Decoder(UpdateSet)
    with path.open("rb") as lines:
        while sets := [decoder.decode(line) for line in islice(lines, 10_000)]:
            yield sets


def _interest(example: UpdateSet) -> tuple[bool, int, int]:
    """Short enough to read, and with as many hops and kinds of change as possible."""
    updates = example.updates
    return len(updates) <= 6, len({(one.hop, one.op) for one in updates}), -abs(len(updates) - 3)


def _periods(outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Consecutive parts with about equally many cascades."""
    ends = [place + 1 for place, outcome in enumerate(outcomes) if outcome.true]
    count = min(_PERIODS, max(len(ends) // _LEAST_CASCADES_A_PERIOD, 1), len(ends))
    cuts = [0, *(ends[len(ends) * part // count - 1] for part in range(1, count + 1))]
    return [outcomes[cuts[part] : cuts[part + 1]] for part in range(count)]


def _verdict(report: Report, alpha: float) -> str:
    coverage = report.coverage
    if not coverage.labelled_events:
        return "No streamed event has a label: give --rules or --feedback to get cascades."
    if coverage.recall is None:
        return "No streamed event had a true cascade, so recall could not be measured."
    if report.certified:
        standing = "All sets were certified"
    elif report.certified_share:
        standing = f"{report.certified_share:.0%} of the sets were certified"
    else:
        standing = f"The sets were not certified ({report.calibration.reason or 'see below'})"
    precision = (
        "" if coverage.precision is None else f", at a precision of {coverage.precision:.3f}"
    )
    return (
        f"{standing}, and recall was {coverage.recall:.3f} over {coverage.cascades:,} cascades,"
        f" {'meeting' if coverage.recall >= 1 - alpha else 'short of'} the target of"
        f" {1 - alpha:g}{precision}."
    )
