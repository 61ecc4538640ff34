"""What a replica does with feedback before it counts: drop replays, and hold what is early.

Both depend on the log alone. Their state is in the store's marks, and so is committed with it.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ripplekg.messages import Feedback, Origin, Rejection, encoder
from ripplekg.storage.store import Store

# A part of the log's format: replicas with different values would come to different graphs.
MAX_WAITING_BYTES = 256_000_000
_BYTES_TO_HOLD_ONE = 300

FIRST_WAITING = "first waiting feedback"  # a mark: the rows of `early_feedback` before it are gone


def is_replay(origin: Origin, marks: dict[str, int], kind: str = "input") -> bool:
    """Whether the log has passed this place in the input. If not, it has now.

    Workers append a partition's records in order, from an offset that is on the log, so whatever
    lies at or before the mark has been there before. A timestamp later than any so far shows a
    topic that was made anew, and whose offsets have started again.
    """
    names = [f"{kind} {origin.topic} {origin.partition} {part}" for part in Origin._fields[2:]]
    offset, place, time = (marks.get(name, -1) for name in names)
    if (origin.offset, origin.place) <= (offset, place) and origin.time <= time:
        return True
    marks.update(zip(names, (origin.offset, origin.place, max(origin.time, time)), strict=True))
    return False


def logged_offset(topic: str, partition: int, marks: dict[str, int]) -> int | None:
    """The last offset of an input partition that the log is known to hold."""
    names = (f"{kind} {topic} {partition} offset" for kind in ("input", "events"))
    return max((marks[name] for name in names if name in marks), default=None)


class _Held(NamedTuple):
    arrival: int
    body: bytes
    origin: bytes | None  # in JSON


class WaitingFeedback:
    """Feedback whose event has yet to come. When there is no more room, the oldest is dropped."""

    def __init__(self, marks: dict[str, int], store: Store | None) -> None:
        self._marks, self._store = marks, store
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._bytes = 0
        self._arrivals = 0

    def __len__(self) -> int:
        return len(self._held)

    @property
    def dropped(self) -> int:
        return self._marks.get("dropped feedback", 0)

    def hold(self, feedback: Feedback, origin: Origin | None, received: int, seq: int) -> None:
        """Keep feedback until its event comes. `seq` is the last that has been given."""
        body, place = encoder.encode(feedback), encoder.encode(origin) if origin else None
        self._put(feedback.event_id, body, place)
        if self._store:
            self._store.add("early_feedback", [(feedback.event_id, received, body, seq, place)])
        while self._bytes > MAX_WAITING_BYTES:
            event_id, oldest = next(iter(self._held.items()))
            self._pop(event_id)
            self._marks[FIRST_WAITING] = oldest.arrival + 1
            self._marks["dropped feedback"] = self.dropped + 1
            if self._store:
                self._store.add("dropped_feedback", [(place, oldest.origin, oldest.body)])

    def take(self, event_id: str) -> Feedback | None:
        body = self._pop(event_id)
        return msgspec.json.decode(body, type=Feedback) if body else None

    def displaced_by(self, origins: Sequence[Origin]) -> list[Rejection]:
        """The feedback that was dropped to make room for the feedback from these places.

        So it is the business of the one worker that reads those places, as often as it reads them.
        """
        if not (self.dropped and self._store):
            return []
        rows = self._store.rows_with("dropped_feedback", set(map(encoder.encode, origins)))
        return [_rejection(origin, body) for _, origin, body in rows]

    def restore(
        self, arrivals: Iterable[tuple[str, str, int, str | None]], seqs: Mapping[str, int]
    ) -> None:
        """Work out what still waits, from all that was ever held and the events that came."""
        first = self._marks.get(FIRST_WAITING, 0)
        for event_id, body, after_seq, origin in arrivals:
            if self._arrivals >= first and seqs.get(event_id, 0) <= after_seq:
                self._put(event_id, body.encode(), origin.encode() if origin else None)
            else:
                self._arrivals += 1

    def _put(self, event_id: str, body: bytes, origin: bytes | None) -> None:
        self._pop(event_id)
        self._held[event_id] = _Held(self._arrivals, body, origin)
        self._bytes += _BYTES_TO_HOLD_ONE + len(body)
        self._arrivals += 1

    def _pop(self, event_id: str) -> bytes | None:
        if event_id not in self._held:
            return None
        body = self._held.pop(event_id).body
        self._bytes -= _BYTES_TO_HOLD_ONE + len(body)
        return body


def _rejection(origin: bytes | None, body: bytes) -> Rejection:
    """A store of format 1 does not say where its waiting feedback came from."""
    place = msgspec.json.decode(origin, type=Origin) if origin else Origin("", -1, -1, 0, 0)
    return Rejection(
        reason="event_id: its event has not come, and newer feedback needed the room to wait",
        field="event_id",
        value=msgspec.json.decode(body, type=Feedback).event_id[:200],
        topic=place.topic,
        partition=place.partition,
        offset=place.offset,
        index=place.place,
        original=body,
    )
