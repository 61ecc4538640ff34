"""Which events are retracted, and when one of them comes back."""

from collections.abc import Sequence

from ripplekg.messages import LogRecord, Origin
from ripplekg.storage.feedback_gate import is_replay
from ripplekg.storage.tables import FORMAT_1_RECEIVED


class Retractions(dict[str, int | None]):
    """Maps each retracted event's id to when the log received that, or None in format 1.

    An event comes back when it is sent again, but not when Kafka delivers an old record again.
    """

    def __init__(self, marks: dict[str, int]) -> None:
        self._marks = marks

    def add(self, event_id: str, record: LogRecord) -> None:
        self[event_id] = None if record.format == 1 else record.received

    def was_sent_later(self, event_id: str, origin: Origin | None) -> bool:
        """Whether a message is newer than its event's retraction. One with no origin always is."""
        # A store of format 1 has no times of retractions, so its last event's stands in.
        retracted_at = self[event_id] or self._marks.get(FORMAT_1_RECEIVED, 0)
        return origin is None or origin.time > retracted_at

    def returning(self, record: LogRecord) -> dict[str, int]:
        """The retracted ids that a record brings back, each with its place among the events.

        Call it once for every record, in order, since it notes how far the input has come.
        """
        found: dict[str, int] = {}
        if record.format == 1:
            return found
        runs: Sequence[tuple[int, Origin | None]] = record.event_origins
        start = 0
        for end, origin in runs or [(len(record.events), None)]:
            if not (origin and is_replay(origin, self._marks, "events")) and self:
                for place, event in enumerate(record.events[start:end], start):
                    if event.id in self and self.was_sent_later(event.id, origin):
                        found.setdefault(event.id, place)
            start = end
        return found
