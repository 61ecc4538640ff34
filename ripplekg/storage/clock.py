"""The clock: how far event time has come, as a function of the log.

It follows an event's date at once if that is a plausible step ahead. A date that is far ahead, or
far behind, moves it only when a long run of events agrees. See docs/reference/time.md.
"""

from pathlib import Path
from typing import Self

import duckdb
import numpy as np

from ripplekg.compiled.arrays import Array, Record, count_until
from ripplekg.compiled.growing import Growing
from ripplekg.compiled.jit import inner, kernel
from ripplekg.times import DAY, FOREVER

# These numbers are a part of the log's format: other values would give another changes topic.
QUORUM = 100  # events that it takes to make the clock jump
_STEP, _EARLY_STEP = 7 * DAY, 62 * DAY  # always plausible; the second until the pace is known
_MOVES_FOR_PACE, _USUAL_MOVES = 10, 5
_ON_TIME = 2 * DAY  # between an event's date and its arrival

# An event, or else the retraction of the event at the seq `retracts`. `received` may be 0.
_INPUT = np.dtype(
    [("seq", "i8"), ("time", "i8"), ("received", "i8"), ("retracts", "i8"), ("backfill", "?")]
)
# `supports` is true for an event that stands, and that was not ahead of the clock.
_READING = np.dtype([("time", "i8"), ("clock", "i8"), ("seq", "i4"), ("supports", "?")])
_STATE = np.dtype(
    [
        ("clock", "i8"),
        ("events", "i8"),  # that have agreed with the clock
        ("received", "i8"),  # of the latest of those
        ("backfill", "?"),  # whether all of them were history
        ("on_time_since", "i8"),  # since when they have all come on time, or 0
        ("start", "i8"),  # the clock when it first had a quorum; earlier dates are ancient
        ("moves", "i8"),
        ("move", "i8"),  # the size of the last move
        ("stride", "i8"),  # the smaller of the last two
        ("pace", "i8"),  # their recent mean
        ("ahead", "i8"),  # the length of the run of events that are far ahead
        ("ahead_dates", "i8"),  # how often its date has advanced
        ("ahead_time", "i8"),  # the date of its last
        ("behind", "i8"),
        ("behind_time", "i8"),  # the latest date in that run
        ("support", "i8"),  # no reading after this one supports the clock
    ]
)

_RETRACTIONS = """
SELECT seq, min(withdraws) AS retracts FROM assertions SEMI JOIN retractions USING (seq)
WHERE op = 2 GROUP BY seq ORDER BY seq
"""


class Clock:
    """Tracks how far event time has come after each seq.

    It reads -FOREVER until the first event. Given a `store`, it keeps its past readings on disk.
    """

    def __init__(self, store: Path | None = None) -> None:
        self._readings, self._count = Growing(_READING, store), 0
        self._state = np.zeros(1, _STATE)
        self._state["clock"], self._state["start"] = -FOREVER, -FOREVER

    @classmethod
    def restored(cls, db: duckdb.DuckDBPyConnection, store: Path | None = None) -> Self:
        """The clock of a store's tables."""
        clock, undone = cls(store), _inputs(**db.execute(_RETRACTIONS).fetchnumpy())
        events = db.sql("SELECT seq, time, received, backfill FROM events")
        for batch in events.to_arrow_reader(50_000):
            rows = _inputs(**{name: np.asarray(batch[name]) for name in batch.schema.names})
            due, undone = np.split(undone, [np.searchsorted(undone["seq"], rows["seq"][-1])])
            clock._extend(np.insert(rows, np.searchsorted(rows["seq"], due["seq"]), due))
        clock._extend(undone)
        return clock

    @property
    def time(self) -> int:
        return int(self._state["clock"][0])

    def at(self, seqs: Array) -> Array:
        """The clock as it stood just after each seq."""
        return _clocks_at(self._readings.array[: self._count], np.array(seqs, np.int64))

    def add_events(self, seqs: Array, times: Array, received: int, backfill: bool) -> None:
        self._extend(_inputs(seqs, time=times, received=received, backfill=backfill))

    def retract(self, seq: int, event_seq: int) -> None:
        self._extend(_inputs(np.array([seq]), retracts=event_seq))

    def _extend(self, inputs: Array) -> None:
        readings = self._readings.with_room(self._count + len(inputs))
        _advance(self._state, readings, self._count, inputs)
        self._count += len(inputs)


def _inputs(seq: Array, **columns: object) -> Array:
    rows = np.zeros(len(seq), _INPUT)
    for name, column in (columns | {"seq": seq}).items():
        rows[name] = column
    return rows


@inner
def _is_on_time(event: Record) -> bool:
    return bool(event["received"] and abs(event["received"] - event["time"]) <= _ON_TIME)


@inner
def _is_plausible(state: Record, event: Record, time: int) -> bool:
    """Whether the stream's pace, or the wall time that has passed, accounts for this date."""
    if state["backfill"] and not event["backfill"] and _is_on_time(event):
        return True
    knows_pace = state["events"] >= QUORUM and state["moves"] >= _MOVES_FOR_PACE
    reach = (_STEP if knows_pace else _EARLY_STEP) + 2 * state["stride"]
    reach += state["pace"] * (_USUAL_MOVES + 2 * state["ahead_dates"] * (state["ahead"] > 0))
    if state["received"]:
        reach += max(event["received"] - state["received"], 0)
    return bool(time - state["clock"] <= reach)


@inner
def _move(state: Record, time: int, is_jump: bool) -> None:
    """Move ahead, and learn the pace. A jump teaches nothing unless it is repeated."""
    move = time - state["clock"]
    if move:
        usual = min(move, state["move"]) if is_jump else move
        state["pace"] += (usual - state["pace"]) // min(state["moves"] + 1, 2 * _MOVES_FOR_PACE)
        state["stride"], state["move"] = min(move, state["move"]), move
        state["clock"] = time
        state["moves"] += 1


@inner
def _agree(state: Record, event: Record) -> None:
    state["backfill"] = event["backfill"] and (state["backfill"] or not state["events"])
    state["events"] += 1
    state["received"] = event["received"]
    if not _is_on_time(event):
        state["on_time_since"] *= event["received"] - state["clock"] <= _STEP
    elif not state["on_time_since"]:
        state["on_time_since"] = event["received"]
    if state["events"] == QUORUM:
        state["start"] = state["clock"]
    state["ahead"] //= 2
    state["ahead_dates"] //= 2
    state["behind"] //= 2


@inner
def _go_back(state: Record, time: int) -> None:
    state["clock"], state["start"] = time, min(state["start"], time)
    state["move"], state["stride"], state["on_time_since"] = 0, 0, 0
    state["ahead"], state["behind"] = 0, 0


@inner
def _see_behind(state: Record, event: Record, time: int) -> None:
    """History does not outvote live events, and nothing outvotes a day of events on time."""
    is_live = state["on_time_since"] and state["received"] - state["on_time_since"] >= DAY
    if is_live or (event["backfill"] and not state["backfill"]):
        return
    state["behind_time"] = max(state["behind_time"], time) if state["behind"] else time
    state["behind"] += 1
    is_ancient = state["behind_time"] < state["start"] - _STEP
    if state["behind"] >= (max(QUORUM, state["events"]) if is_ancient else QUORUM):
        _go_back(state, state["behind_time"])
        _agree(state, event)


@inner
def _see_ahead(state: Record, event: Record, time: int, is_early: bool) -> None:
    """In a small graph, a run need only be about as long as all that came before it."""
    target = min(time, state["ahead_time"]) if state["ahead"] else time
    state["ahead_dates"] = state["ahead_dates"] + (time > target) if state["ahead"] else 0
    state["ahead"] += 1
    state["ahead_time"] = time
    if state["ahead"] >= (QUORUM if is_early else min(QUORUM, state["events"] - 1)):
        state["ahead"] = 0
        _move(state, max(target, state["clock"]), True)
        if time > state["clock"] and _is_plausible(state, event, time):
            state["clock"] = time
        _agree(state, event)


@inner
def _see(state: Record, event: Record) -> int:
    """Take in an event. Returns its date, or its arrival if that was earlier."""
    time = min(event["time"], event["received"]) if event["received"] else event["time"]
    is_early = event["time"] - time > _ON_TIME
    if state["clock"] == -FOREVER:
        state["clock"], state["events"], state["pace"] = time, 0, 0
        _agree(state, event)
    elif time < state["clock"] - _STEP:
        _see_behind(state, event, time)
    elif is_early or not _is_plausible(state, event, time):
        _see_ahead(state, event, time, is_early)
    else:
        is_jump = state["backfill"] and not event["backfill"] and _is_on_time(event)
        _move(state, max(time, state["clock"]), is_jump)
        _agree(state, event)
    return int(time)


@inner
def _retract(state: Record, readings: Array, own: Record) -> None:
    """If the clock stood on this event, it goes back to the latest date that still supports it."""
    if not own["supports"]:
        state["ahead"] = max(state["ahead"] - 1, 0)
        return
    own["supports"] = False
    if own["time"] < state["clock"] - _STEP:
        state["behind"] = max(state["behind"] - 1, 0)
    if own["time"] != state["clock"]:
        return
    while state["support"] and not readings[state["support"]]["supports"]:
        state["support"] -= 1
    latest = -FOREVER
    for place in range(state["support"], -1, -1):
        reading = readings[place]
        if reading["clock"] <= latest or latest == state["clock"]:
            break
        if reading["supports"] and latest < reading["time"] <= state["clock"]:
            latest = reading["time"]
    if latest < state["clock"]:
        _go_back(state, latest)


@kernel
def _advance(states: Array, readings: Array, count: int, inputs: Array) -> None:
    state = states[0]
    for one in inputs:
        own = readings[count]
        if one["retracts"]:
            _retract(state, readings, readings[count_until(readings, count, one["retracts"]) - 1])
        else:
            own["time"] = _see(state, one)
            if own["time"] <= state["clock"]:
                own["supports"], state["support"] = True, count
        own["seq"], own["clock"] = one["seq"], state["clock"]
        count += 1


@kernel
def _clocks_at(readings: Array, seqs: Array) -> Array:
    clocks = np.full(len(seqs), -FOREVER)
    for place, seq in enumerate(seqs):
        count = count_until(readings, len(readings), seq)
        if count:
            clocks[place] = readings[count - 1]["clock"]
    return clocks
