"""From a file to the events topic."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from aiokafka import AIOKafkaProducer
from xxhash import xxh3_64_intdigest

from ripplekg.errors import RippleError
from ripplekg.messages import Entry, Event, Feedback, encoder
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.formats import STAMP
from ripplekg.streams.kafka.intake import BACKFILL_HEADER
from ripplekg.streams.kafka.limits import in_parts
from ripplekg.streams.kafka.topics import Topic, open_topics
from ripplekg.times import FOREVER, parse_time

_RECORDS_A_SECOND = 20  # paced events go out in at least so many steps
_RECORDS_IN_FLIGHT = 1000
_PATIENCE_SECONDS = 60  # for an acknowledgement


@dataclass(frozen=True)
class Delivery:
    """How entries are sent. Unless they are `spread`, they keep their order, in partition 0."""

    backfill: bool = False
    per_record: int = 500
    rate: float | None = None
    spread: bool = False


class Partitioner:
    """Deals entries out so that a transaction, and an event with its feedback, keep their order."""

    def __init__(self, partitions: int) -> None:
        self._count, self._turns = partitions, itertools.cycle(range(partitions))
        self._latest = 0

    def shares(self, entries: list[Entry]) -> dict[int, list[Entry]]:
        """The entries by partition. A transaction has the same one in every run."""
        if self._count == 1:
            return {0: entries}
        shares: dict[int, list[Entry]] = {}
        turn = next(self._turns)
        for entry in entries:
            if isinstance(entry, Event):
                name = entry.transaction
                self._latest = xxh3_64_intdigest(name.encode()) % self._count if name else turn
            shares.setdefault(self._latest, []).append(entry)
        return shares


class Acknowledgements:
    """Counts the events and feedback that the broker has acknowledged."""

    def __init__(self) -> None:
        self.events = self.feedback = 0
        self._awaited: deque[tuple[asyncio.Future[object], int, int]] = deque()

    def expect(self, ack: asyncio.Future[object], entries: Sequence[Entry]) -> None:
        events = sum(isinstance(entry, Event) for entry in entries)
        self._awaited.append((ack, events, len(entries) - events))

    async def collect(self, leaving: int) -> None:
        """Count those that have come, and wait until no more than `leaving` are missing."""
        while self._awaited and (len(self._awaited) > leaving or self._awaited[0][0].done()):
            ack, events, feedback = self._awaited[0]
            await asyncio.wait_for(asyncio.shield(ack), _PATIENCE_SECONDS)
            self.events, self.feedback = self.events + events, self.feedback + feedback
            self._awaited.popleft()

    def after_failure(self) -> str:
        events, feedback, unknown = self.events, self.feedback, 0
        for ack, more_events, more_feedback in self._awaited:
            if not ack.done() or ack.cancelled():
                unknown += more_events + more_feedback
            elif not ack.exception():
                events, feedback = events + more_events, feedback + more_feedback
        arrived = f"{events:,} events and {feedback:,} feedback messages arrived"
        return arrived + f", and up to {unknown:,} more may have" * bool(unknown)


def selected(
    batches: Iterable[Sequence[Event]],
    feedback: Iterable[Feedback],
    since: int | None = None,
    until: int | None = None,
) -> Iterator[Entry]:
    """A period's events, each with its feedback, and then the feedback on events of other files."""
    since, until = -FOREVER if since is None else since, FOREVER if until is None else until
    waiting: dict[str, list[Feedback]] = {}
    for one in feedback:
        waiting.setdefault(one.event_id, []).append(one)
    for event in itertools.chain.from_iterable(batches):
        own = waiting.pop(event.id, ())
        if since <= parse_time(event.time) < until:
            yield event
            yield from own
    yield from itertools.chain.from_iterable(waiting.values())


async def produce(
    cluster: Cluster, entries: Iterable[Entry], delivery: Delivery, advance: Callable[[int], None]
) -> tuple[int, int]:
    """Like `send_entries`. An error says how much has arrived."""
    acks = Acknowledgements()
    try:
        with cluster.explaining_errors():
            topic = (await open_topics(cluster, "events"))["events"]
            async with cluster.producer() as producer:
                return await send_entries(producer, topic, entries, delivery, advance, acks)
    except (RippleError, OSError) as error:
        raise RippleError(f"{error} ({acks.after_failure()})") from None
    except asyncio.CancelledError:  # Ctrl-C
        raise RippleError(f"interrupted ({acks.after_failure()})") from None


async def send_entries(
    producer: AIOKafkaProducer,
    topic: Topic,
    entries: Iterable[Entry],
    delivery: Delivery,
    advance: Callable[[int], None] = lambda _: None,
    acks: Acknowledgements | None = None,
) -> tuple[int, int]:
    """Send entries, and return how many events and how much feedback were acknowledged."""
    size = delivery.per_record
    if delivery.rate:
        size = max(1, min(size, int(delivery.rate / _RECORDS_A_SECOND)))
    headers = [STAMP, (BACKFILL_HEADER, b"true")] if delivery.backfill else [STAMP]
    partitioner = Partitioner(len(topic.partitions) if delivery.spread else 1)
    remaining, started = iter(entries), None
    events, acks = 0, acks or Acknowledgements()
    while part := list(itertools.islice(remaining, size)):
        started = started or time.monotonic()
        if delivery.rate:
            await asyncio.sleep(started + events / delivery.rate - time.monotonic())
        for partition, share in partitioner.shares(part).items():
            for some, value in in_parts(share, _encode):
                ack = await producer.send(topic.name, value, partition=partition, headers=headers)
                acks.expect(ack, some)
        # Look often enough that a failed send stops those that should follow it.
        await acks.collect(leaving=_RECORDS_IN_FLIGHT)
        events += sum(isinstance(entry, Event) for entry in part)
        advance(len(part))
    await acks.collect(leaving=0)
    return acks.events, acks.feedback


def _encode(entries: Sequence[Entry]) -> bytes:
    return encoder.encode(entries if len(entries) > 1 else entries[0])
