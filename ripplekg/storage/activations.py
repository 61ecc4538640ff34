"""Which activation is in force at each seq, and which trainer holds the lease on the log."""

from bisect import bisect
from collections.abc import Callable
from itertools import takewhile
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from ripplekg.messages import Activation, Heartbeat, LogRecord, encoder
from ripplekg.storage.store import Store
from ripplekg.times import FOREVER

LOGGED_AT = "logged at"


class Activations(list[tuple[int, Activation]]):
    """Each activation with its seq, oldest first. It depends on nothing but the log."""

    def __init__(self, store: Store | None) -> None:
        self._store, self._marks = store, store.marks if store else {}
        self.received: dict[int, int] = {}  # by seq: when the log received the activation
        self.choices: set[int] = set()  # those of `chosen.json` that have been carried out
        self.heartbeat: Heartbeat | None = None  # the latest of the trainer that holds the lease
        if store:
            for seq, received, body in store.query("FROM activations ORDER BY seq"):
                self._add(seq, received, msgspec.json.decode(body, type=Activation))
            for (body,) in store.query("FROM heartbeats ORDER BY rowid DESC LIMIT 1"):
                self.heartbeat = msgspec.json.decode(body, type=Heartbeat)

    @property
    def logged_at(self) -> int:
        """When the latest record came onto the log. Heartbeats keep this close to the present."""
        return self._marks.get(LOGGED_AT, 0)

    @property
    def active(self) -> Activation | None:
        return self[-1][1] if self else None

    @property
    def active_since(self) -> int:
        """The seq of the activation in force, or 0."""
        return self[-1][0] if self else 0

    def span_at(self, seq: int) -> tuple[Activation | None, int]:
        """The activation that was in force at a seq, and the seq of the one that follows it."""
        count = bisect(self, seq, key=itemgetter(0))
        until = self[count][0] if count < len(self) else FOREVER
        return self[count - 1][1] if count else None, until

    @property
    def model_since(self) -> int:
        """The seq from which the active model has served without a break, or 0."""
        of_model = takewhile(lambda one: one[1].model == self[-1][1].model, reversed(self))
        return min((seq for seq, _ in of_model), default=0)

    def latest(self, is_wanted: Callable[[Activation], object]) -> int:
        """The seq of the latest activation of some kind, or 0."""
        return next((seq for seq, one in reversed(self) if is_wanted(one)), 0)

    def apply(self, record: LogRecord, seq: int) -> bool:
        """Take in a record's heartbeat and activation. Returns whether that has used `seq`.

        A decision is ignored if its trainer has lost the lease, or if it was made on an activation
        that has since been replaced. A lease that has run out withdraws the promise.
        """
        self._marks[LOGGED_AT] = max(self.logged_at, record.received)
        wanted = record.activation if record.replaces in (None, self.active_since) else None
        if beat := record.heartbeat:
            if self.heartbeat is None or self.heartbeat.trainer in (beat.trainer, beat.succeeds):
                self.heartbeat = beat
                self._keep("heartbeats", encoder.encode(beat))
            else:
                wanted = None
        standing = wanted or self.active
        if standing and self.has_lapsed(record.received) and "no_trainer" not in standing.doubts:
            standing = standing.doubted("no_trainer").without_forecast_promise()
            wanted = standing if wanted else replace(standing, fresh_start=False)
        if wanted:
            self._add(seq, record.received, wanted)
            self._keep("activations", seq, record.received, encoder.encode(wanted))
        return wanted is not None

    def has_lapsed(self, wall_time: int) -> bool:
        """Whether the log has had a trainer, whose lease has run out by then."""
        return self.heartbeat is not None and wall_time > self.heartbeat.until

    def _add(self, seq: int, received: int, activation: Activation) -> None:
        self.append((seq, activation))
        self.received[seq] = received
        self.choices.add(activation.chosen_at)

    def _keep(self, table: str, *row: object) -> None:
        if self._store:
            self._store.add(table, [row])
