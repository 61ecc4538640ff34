"""Replay: train and calibrate on the start of a history, stream the rest, and score it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.activation import activation_of
from ripplekg.messages import Entry, LogRecord
from ripplekg.progress import progress_bar
from ripplekg.replay.live import Live, Milestone
from ripplekg.replay.pipeline import Pipeline, local_pipeline
from ripplekg.replay.report import Report, report_on, write_report
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import format_time
from ripplekg.training.history import Split, cut_at, material_from
from ripplekg.training.train import train_model

_ENTRIES_AT_ONCE = 20_000
_MARKER = "made-by-replay"


class Plan(NamedTuple):
    source: str  # as it is to be shown
    entries: Sequence[Entry]
    split: Split
    truth: Truth
    live: bool = False  # run the trainer's loop as well


def replay(plan: Plan, settings: Settings, out: Path) -> Report:
    """Writes `updates.jsonl`, `report.json`, `report.html` and the home to `out`."""
    history, stream = cut_at(plan.entries, plan.split.calibrate_until)
    if not stream:
        last = format_time(plan.split.calibrate_until - 1)
        raise RippleError(
            f"no events are left to stream, since the last is at {last}: a replay needs events of"
            " several times, and a --calibrate-until before the last"
        )
    home = _fresh_home(out)
    settings, registry, started = (
        replace(settings, home=str(home), apply_sure=False),
        Registry(home),
        time.monotonic(),
    )
    material = material_from(history, plan.split, plan.truth, settings)
    first = train_model(material, settings, registry)
    del material
    trained = time.monotonic()

    # The replay keeps a replica of its own for the labels, as the trainer does.
    replica = Replica()
    replica.keep_texts()
    with _pipeline(settings) as pipeline, (out / "updates.jsonl").open("wb") as updates:
        activation = replace(activation_of(registry, first), audit_share=settings.audit_share)
        pipeline.activate(activation)
        pipeline.backfill(history)
        replica.apply(LogRecord.of(history, backfill=True, activation=activation))
        ready = time.monotonic()
        live = Live(pipeline.activate, replica, plan.truth, settings, {}) if plan.live else None
        if live:
            live.after(LogRecord(), [])
        milestones = _stream(stream, pipeline, replica, live, updates)
        provider, finished = pipeline.provider, time.monotonic()
    registry.choose(replica.active.model or first if replica.active else first)

    seconds = {"training": trained - started, "streaming": finished - ready}
    report = report_on(plan.source, plan.split, replica, plan.truth, settings, out)
    report.provider, report.milestones = provider, milestones
    report.seconds = {step: round(spent, 1) for step, spent in seconds.items()}
    write_report(report, out)
    (home / _MARKER).write_text("finished")
    return report


def _stream(
    stream: Sequence[Entry],
    pipeline: Pipeline,
    replica: Replica,
    live: Live | None,
    updates: BinaryIO,
) -> list[Milestone]:
    with progress_bar("Streaming", len(stream)) as advance:
        for part in live.parts(stream) if live else _parts(stream):
            published = pipeline.process(part)
            replica.apply(record := LogRecord.of(part))
            updates.writelines(body + b"\n" for body in published)
            if live:
                live.after(record, published)
            advance(len(part))
    return live.milestones if live else []


def _parts(stream: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    for start in range(0, len(stream), _ENTRIES_AT_ONCE):
        yield stream[start : start + _ENTRIES_AT_ONCE]


def _pipeline(settings: Settings) -> AbstractContextManager[Pipeline]:
    if settings.broker is None:
        return local_pipeline(settings)
    from ripplekg.replay.kafka_pipeline import kafka_pipeline

    return kafka_pipeline(settings)


def _fresh_home(out: Path) -> Path:
    """An earlier replay's home is replaced, unless something else has used it since."""
    home, marker = out / "home", out / "home" / _MARKER
    if home.exists() and any(home.iterdir()):
        files = (path for path in home.rglob("*") if path.is_file())
        if not marker.exists() or (
            marker.read_text() and any(f.stat().st_mtime > marker.stat().st_mtime for f in files)
        ):
            raise RippleError(f"{home} holds more than a replay left there: choose another --out")
        shutil.rmtree(home)
    for stale in ("updates.jsonl", "forgotten.jsonl", "report.json", "report.html"):
        (out / stale).unlink(missing_ok=True)
    home.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return home
