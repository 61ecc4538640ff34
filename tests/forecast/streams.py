"""Made-up streams in which each subject has favourite objects, so that there is much to learn."""

import msgspec
import numpy as np
from msgspec.structs import replace

from ripplekg.messages import Event, ForecastObject, LogRecord, encoder
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, format_time, parse_time

START = parse_time("2020-01-01")


def day(number):
    return START + number * DAY


def event(subject, relation, object, when, op="add"):
    return Event(op=op, subject=subject, relation=relation, object=object, time=format_time(when))


def stream(days=40, per_day=20, seed=0, first_day=0, tick=DAY):
    generator = np.random.default_rng(seed)
    names = [f"Office {number} (Land {number % 4})" for number in range(40)]
    events = []
    for number in range(first_day, first_day + days):
        for _ in range(per_day):
            subject, relation = int(generator.zipf(1.3)) % 40, int(generator.integers(3))
            far = 4 * (1 + relation) if generator.random() < 0.8 else generator.integers(1, 40)
            object = names[(subject + far) % 40]
            events.append(event(names[subject], f"r{relation}", object, START + number * tick))
    return events


def append(replica, entries):
    """Apply entries, giving each event without an id one."""
    entries = [
        replace(entry, id=f"e{replica.seq}-{place}")
        if isinstance(entry, Event) and not entry.id
        else entry
        for place, entry in enumerate(entries)
    ]
    replica.apply(LogRecord.of(entries))
    return replica


def graph_of(entries):
    return append(Replica(), entries).graph


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def forecasts_of(forecaster, seqs, threshold):
    """Decoded, once it is seen that they have the bytes that their type gives."""
    written = encoder.encode(forecaster.forecast(seqs, threshold))
    found = msgspec.json.decode(written, type=list[list[ForecastObject]])
    assert encoder.encode(found) == written
    return found
