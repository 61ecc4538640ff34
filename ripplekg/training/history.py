"""Training from a file of history: where it is split, and where its labels come from."""

from bisect import bisect_left
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from ripplekg.compiled.arrays import Array
from ripplekg.errors import RippleError
from ripplekg.inference.labels.labels import Labels
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Entry, Event, LogRecord
from ripplekg.progress import progress_bar
from ripplekg.settings import Settings
from ripplekg.storage.replica import Replica
from ripplekg.times import FOREVER, format_time, parse_time
from ripplekg.training.material import Material, material_of

# Labels come from the end of a long history, for training and again for calibration.
_MOST_EVENTS, _MOST_UPDATES = 1_000_000, 3_000_000
_ENTRIES_AT_ONCE = 100_000


class Split(NamedTuple):
    """Exclusive bounds, in event time."""

    train_until: int
    calibrate_until: int


def split_of(
    events: Sequence[Event],
    own: tuple[int, int] | None = None,
    train_until: int | None = None,
    calibrate_until: int | None = None,
    labelled: Container[str] | None = None,
) -> Split:
    """Bounds that are not given are the dataset's `own`, or fall at 70% and 85% of the labels.

    Unless all events are labelled, `labelled` has the ids of those with feedback. A transaction
    counts as one label. With no labels at all, events take their place.
    """
    first, end = parse_time(events[0].time), parse_time(events[-1].time) + 1
    times = _label_times(events, labelled) or [parse_time(event.time) for event in events]

    def bound(share: float, after: int, before: int) -> int:
        """A time that splits the events of a period, leaving some on the earlier side."""
        low, high = bisect_left(times, after), bisect_left(times, before)
        if low >= high:
            return before
        place = max(low + int(share * (high - low)), bisect_left(times, times[low] + 1))
        return times[place] if place < high else before

    own_train, own_calibrate = own or (FOREVER, -FOREVER)
    # However few the distinct times, default bounds leave the last one to be streamed.
    last = times[-1] if times[-1] > times[0] else FOREVER
    if train_until is None:
        if calibrate_until is None:
            train_until = own_train if own else min(bound(0.7, -FOREVER, FOREVER), last)
        else:
            fits = own_train < calibrate_until
            train_until = own_train if fits else bound(70 / 85, -FOREVER, calibrate_until)
    elif calibrate_until is not None and calibrate_until < train_until:
        raise RippleError("--calibrate-until must not be earlier than --train-until")
    if calibrate_until is None:
        middle = min(bound(0.5, train_until, FOREVER), max(last, train_until))
        calibrate_until = own_calibrate if own_calibrate > train_until else middle
    if train_until <= first:
        raise RippleError(
            f"there is nothing to train on before {format_time(train_until)}: the first event is"
            f" at {format_time(first)}"
        )
    return Split(min(train_until, end), min(calibrate_until, end))


def _label_times(events: Sequence[Event], labelled: Container[str] | None) -> list[int]:
    if labelled is None:
        return []
    firsts: dict[tuple[object, object], str] = {}
    for event in events:
        if event.transaction or event.id in labelled:
            firsts.setdefault((event.transaction, event.transaction or event.id), event.time)
    return list(map(parse_time, firsts.values()))


def cut_at(entries: Sequence[Entry], time: int) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """The entries before the first event at or after a time, and the rest."""
    for place, entry in enumerate(entries):
        if isinstance(entry, Event) and parse_time(entry.time) >= time:
            return entries[:place], entries[place:]
    return entries, []


def material_from(
    history: Sequence[Entry], split: Split, truth: Truth, settings: Settings
) -> Material:
    """`history` ends at the split's last bound, so nothing later can reach the model."""
    replica = Replica()
    replica.keep_texts()
    for start in range(0, len(history), _ENTRIES_AT_ONCE):
        replica.apply(LogRecord.of(history[start : start + _ENTRIES_AT_ONCE]))
    receipts = replica.receipts
    is_early = receipts.times(np.arange(len(receipts))) < split.train_until

    def labels_of(chosen: Array) -> Labels:
        places = np.flatnonzero(chosen)[-_MOST_EVENTS:]
        return truth.latest_labels(
            replica, places, _MOST_EVENTS, _MOST_UPDATES, split.calibrate_until
        )

    with progress_bar("Labelling"):
        fit, held_out = labels_of(is_early), labels_of(~is_early)
        material = material_of(replica, truth, settings, fit, held_out, *split)
    return material._replace(forecast_until=min(material.forecast_until, split.train_until))
