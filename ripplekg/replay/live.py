"""The trainer's loop over history. Time stands still while a model trains."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Activation, Entry, Event, Heartbeat, LogRecord, UpdateSet
from ripplekg.progress import say
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, FOREVER, format_time, now, parse_time
from ripplekg.training.job import JobsInProcess
from ripplekg.training.retention import prune_models
from ripplekg.training.supervisor import Result, Supervisor

_MOST_ENTRIES_A_PART = 500

_decoder = msgspec.json.Decoder(UpdateSet)


class Milestone(msgspec.Struct):
    time: str
    seq: int
    labelled_cascades: int
    what: str


class Live:
    """Calls the trainer's step after each part of the stream, as if the log were this replica."""

    def __init__(
        self,
        activate: Callable[[Activation], None],
        replica: Replica,
        truth: Truth,
        settings: Settings,
        published: dict[int, bytes],
    ) -> None:
        self._activate, self._replica = activate, replica
        self._registry = registry = Registry(Path(settings.home))
        self._published = published
        self.jobs = jobs = JobsInProcess(settings, registry)
        self.supervisor = Supervisor(
            replica, truth, settings, registry, self._sets_at, jobs, self._on_training
        )
        self._standing = self.supervisor.standing
        self.doubts = self._standing.doubts(self._standing.activation())
        self.milestones: list[Milestone] = []

    @staticmethod
    def parts(stream: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
        """Cut the stream before each new day and within a long one, but not in a transaction."""
        start = 0
        last: Event | None = None
        for place, entry in enumerate(stream):
            if not isinstance(entry, Event):
                continue
            if last and not (last.transaction and entry.transaction == last.transaction):
                is_new_day = parse_time(entry.time) // DAY != parse_time(last.time) // DAY
                if is_new_day or place - start >= _MOST_ENTRIES_A_PART:
                    yield stream[start:place]
                    start = place
            last = entry
        yield stream[start:]

    def after(self, record: LogRecord, published: list[bytes]) -> None:
        """Step until nothing is left to decide on a record that the replica has applied."""
        sets = [_decoder.decode(body) for body in published]
        self._published.update((one.seq, body) for one, body in zip(sets, published, strict=True))
        self.supervisor.take_in([record], sets)
        self._standing.measure_forecasts()
        while self.supervisor.monitor.measure_waiting():
            pass
        self._note_doubts()
        while True:
            decision = self.supervisor.step()
            beat = Heartbeat(trainer="replay", home="", until=FOREVER, attempt=decision.attempt)
            self._replica.apply(LogRecord(heartbeat=beat, activation=decision.activation))
            self._replica.apply(LogRecord.of(decision.sure, automatic=True))
            if decision.activation is None:
                self._note_doubts()
                return
            self._activate(decision.activation)

    def _sets_at(self, seqs: Sequence[int]) -> dict[int, bytes]:
        return {seq: self._published[seq] for seq in seqs if seq in self._published}

    def _on_training(self, result: Result, reason: str, version: str) -> None:
        self._note(f"retrained ({reason}): {version}{', not promoted' * (result != 'promoted')}")
        prune_models(self._registry, self._replica, FOREVER, now(), keep=0)

    def _note_doubts(self) -> None:
        doubts = self._standing.doubts(self._standing.activation())
        if doubts != self.doubts and self._replica.receipts:  # a note needs a time
            self.doubts = doubts
            self._note(f"not certified: {', '.join(doubts)}" if doubts else "certified")

    def _note(self, what: str) -> None:
        time, cascades = format_time(self._replica.clock), self.supervisor.monitor.cascades_since(0)
        self.milestones.append(Milestone(time, self._replica.seq, cascades, what))
        say(f"{time}  {what}")
