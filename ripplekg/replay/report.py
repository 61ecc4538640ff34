"""A replay's report, worked out from the update sets that it really published."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from ripplekg.calibration.coverage import (
    Coverage,
    GroupRecall,
    coverage_of,
    recall_by_group,
)
from ripplekg.calibration.forecast_monitor import Expected, expected_in, forecast_outcomes
from ripplekg.calibration.outcomes import Outcome, outcomes_of
from ripplekg.inference.labels.truth import NO_LABELS, Truth
from ripplekg.inference.models.model import Calibration, calibration_in, spec_in
from ripplekg.messages import Change, Event, Guarantee, UpdateSet, encoder
from ripplekg.replay.live import Milestone
from ripplekg.replay.page import render_page
from ripplekg.settings import Settings
from ripplekg.storage.questions.endings import EndRule
from ripplekg.storage.questions.forgotten import (
    Forgotten,
    forgotten_at_end,
    keep_likeliest,
    likelihood,
)
from ripplekg.storage.questions.reading import Database, read
from ripplekg.storage.questions.sets import Key
from ripplekg.storage.questions.text import rounded_down
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import format_time, parse_duration
from ripplekg.training.history import Split

_PERIODS, _LEAST_CASCADES_A_PERIOD = 40, 25
_EXAMPLES, _MISSES, _FORGOTTEN = 4, 8, 10
_SHOWN_SETTINGS = (
    *("rules", "follow", "alpha", "delta", "hops", "scorer", "seed", "max_candidates", "lifetimes"),
    *("context", "student", "fusion", "graph_layers", "enhancement"),
    *("forecast", "forecaster", "forecast_alpha", "forecast_horizon", "audit_only"),
)


class Period(Struct):
    until: str
    coverage: Coverage


class Miss(Struct):
    event: Event
    true_updates: int
    missed: list[Change]  # the first few
    missed_updates: int


class ForgottenChanges(Struct):
    """Those of the streamed transactions, each counted once for each that left it undone."""

    changes: int
    transactions: int
    made_later: int
    likeliest: list[Forgotten]  # each change once


class PublishedFloors(Struct):
    """The highest floors that any set gave, and the share of the sets that gave some."""

    share: float
    recall: float
    precision: float


class Totals(Struct):
    """Updates of the labelled events. A change counts once for each event."""

    found: int
    missed: int
    false: int


class Report(Struct, kw_only=True):
    source: str
    verdict: str = ""
    events: int
    certified: bool  # whether every set was
    certified_share: float
    floors: PublishedFloors | None
    truncated_sets: int
    coverage: Coverage
    totals: Totals
    recall_by: dict[str, dict[str, GroupRecall]]
    set_sizes: dict[int, int]  # how many sets have each size
    forecast: dict[str, float]
    periods: list[Period]
    milestones: list[Milestone] = []
    examples: list[UpdateSet]
    worst_misses: list[Miss]
    forgotten: ForgottenChanges | None  # None if history labels no event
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
    events: dict[int, Event] = {}
    sizes: Counter[int] = Counter()
    guarantees: Counter[Guarantee] = Counter()
    examples: dict[str, list[UpdateSet]] = defaultdict(list)
    truncated = 0
    for one in read_sets(out):
        forecasts += expected_in([one])
        events[one.seq] = one.event
        sizes[len(one.updates)] += 1
        guarantees[one.guarantee] += 1
        truncated += one.truncated
        if one.updates:
            same_kind = examples[one.event.relation]
            same_kind[:] = [max([*same_kind, one], key=_interest)]
    seqs = np.array(sorted(events), np.int64)
    # With `follow`, what comes after the last events is not known.
    seqs = seqs if truth.pack else seqs[truth.is_due(replica, seqs)]
    measured = (one for one in read_sets(out) if one.audit or not settings.audit_only)
    outcomes = list(outcomes_of(replica, truth, seqs, measured))
    certified = sum(count for one, count in guarantees.items() if one.certified)
    horizon = parse_duration(settings.forecast_horizon)

    from_history = settings.follow or any(event.transaction for event in events.values())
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
        totals=Totals(
            found=sum(one.hits for one in outcomes),
            missed=sum(one.true - one.hits for one in outcomes),
            false=sum(one.proposed - one.right for one in outcomes),
        ),
        recall_by=recall_by_group(outcomes, replica.graph),
        set_sizes=dict(sorted(sizes.items())),
        floors=_floors(guarantees),
        forecast=forecast_outcomes(replica.graph, forecasts, horizon).summary(),
        periods=[
            Period(events[part[-1].seq].time, coverage_of(part, settings.delta))
            for part in _periods(outcomes)
        ],
        examples=heapq.nlargest(_EXAMPLES, (one for [one] in examples.values()), key=_interest),
        worst_misses=[
            Miss(events[one.seq], one.true, list(one.missed[:10]), one.true - one.hits)
            for one in worst
        ],
        forgotten=_forgotten(settings, out) if from_history else None,
        model=version,
        calibration=calibration_in(registry.folder / version),
        train_until=format_time(split.train_until),
        calibrate_until=format_time(split.calibrate_until),
        settings={name: getattr(settings, name) for name in _SHOWN_SETTINGS},
        transport="kafka" if settings.broker else "in process",
    )
    report.settings["scorer"] = spec_in(registry.folder / version).scorer
    report.verdict = _verdict(report, settings.alpha)
    return report


def write_report(report: Report, out: Path) -> None:
    encoded = msgspec.json.encode(report)
    (out / "report.json").write_bytes(msgspec.json.format(encoded) + b"\n")
    (out / "report.html").write_text(render_page(msgspec.json.decode(encoded)), encoding="utf-8")


def read_sets(out: Path) -> Iterator[UpdateSet]:
    with (out / "updates.jsonl").open("rb") as lines:
        yield from map(msgspec.json.Decoder(UpdateSet).decode, lines)


def _forgotten(settings: Settings, out: Path) -> ForgottenChanges:
    """Write all the forgotten changes to `forgotten.jsonl`, and sum them up."""
    rule = EndRule.of(settings)._replace(timeout=0)  # the source has ended, and so has all in it

    def write(db: Database) -> ForgottenChanges:
        total = ForgottenChanges(0, 0, 0, [])
        best: dict[Key, Forgotten] = {}
        with (out / "forgotten.jsonl").open("wb") as file:
            for one in forgotten_at_end(db, rule):
                file.write(encoder.encode(one) + b"\n")
                total.changes += 1
                total.transactions += one.rank == 1
                total.made_later += one.made_later
                keep_likeliest(best, one)
        total.likeliest = heapq.nlargest(_FORGOTTEN, best.values(), key=likelihood)
        return total

    return read(Path(settings.home), write)


def _floors(guarantees: Counter[Guarantee]) -> PublishedFloors | None:
    floored = {one: count for one, count in guarantees.items() if one.recall_at_least}
    if not floored:
        return None
    return PublishedFloors(
        share=sum(floored.values()) / guarantees.total(),
        recall=max(one.recall_at_least or 0 for one in floored),
        precision=max(one.precision_at_least or 0 for one in floored),
    )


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
        return f"No streamed event has a label, so there are no cascades: {NO_LABELS}."
    if coverage.recall is None:
        return "No streamed event had a true cascade, so recall could not be measured."
    if (floors := report.floors) and not report.certified_share:
        has_held = (
            coverage.recall >= floors.recall and (coverage.precision or 0) >= floors.precision
        )
        return (
            f"Recall was {coverage.recall:.3f} over {coverage.cascades:,} cascades, at a precision"
            f" of {coverage.precision or 0:.3f} (F1 {coverage.f1:.3f}). The target of {1 - alpha:g}"
            f" was not certified ({report.calibration.reason or 'see below'}), so sets promised a"
            f" recall of at least {rounded_down(floors.recall, 2)} and a precision of at least"
            f" {rounded_down(floors.precision, 2)}, which"
            f" {'held' if has_held else 'did not hold'}."
        )
    if report.certified:
        standing = "All sets were certified"
    elif report.certified_share:
        standing = f"{report.certified_share:.0%} of the sets were certified"
    else:
        standing = f"The sets were not certified ({report.calibration.reason or 'see below'})"
    precision = (
        "" if coverage.precision is None else f", at a precision of {coverage.precision:.3f}"
    )
    is_met = coverage.recall >= 1 - alpha
    recall = f"{coverage.recall:.3f}" if is_met else rounded_down(coverage.recall, 3)
    return (
        f"{standing}, and recall was {recall} over {coverage.cascades:,} cascades,"
        f" {'meeting' if is_met else 'short of'} the target of"
        f" {1 - alpha:g}{precision}."
    )
