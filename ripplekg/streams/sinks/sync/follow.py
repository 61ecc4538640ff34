"""Follows the changes topic into a database.

Where the topic cannot say what the database lacks, the whole graph is taken from the home: at the
first run, and when the topic has lost records or it or the log has been made anew.
"""

import asyncio
from pathlib import Path

import msgspec
import pyarrow as pa
from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.errors import KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from ripplekg.errors import RippleError
from ripplekg.messages import GraphChange
from ripplekg.progress import say, warn
from ripplekg.storage.questions.facts import Triple, last_states
from ripplekg.storage.questions.reading import position_in, read, stores_of
from ripplekg.storage.store import LogPosition
from ripplekg.streams.follower import belongs_to
from ripplekg.streams.kafka.aiokafka_adapter import record_at
from ripplekg.streams.kafka.bookmarks import Landmark, fingerprint
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.formats import newer_format
from ripplekg.streams.kafka.log import open_log
from ripplekg.streams.kafka.topics import Topic, open_topics
from ripplekg.streams.sinks.sync.journal import Position
from ripplekg.streams.sinks.sync.target import Unavailable
from ripplekg.streams.sinks.sync.writer import State, Writer

_IDLE_SECONDS, _RETRY_SECONDS = 0.2, 2
_MOST_FACTS_WAITING = 500_000

_decoder = msgspec.json.Decoder(GraphChange)


def write_once(home: Path, writer: Writer) -> None:
    """Write the home's graph as it is now, without Kafka."""
    place, graph = _graph_in(home)
    if (written := writer.journal.last_seq()) > place.seq:
        raise RippleError(
            f"the database has the graph at seq {written:,}, and {home} only at {place.seq:,}:"
            " let it catch up, or go back to it with --resync"
        )
    writer.journal.move_to(None)
    writer.write_all(graph)


def _graph_in(home: Path) -> tuple[LogPosition, pa.Table]:
    """Each fact that the graph has ever had, with its state, and the place in the log of that."""
    return read(home, lambda db: (position_in(db), last_states(db)))


async def follow(cluster: Cluster, writer: Writer, once: bool) -> None:
    """For ever, waiting for whatever is away. With `once`, to the topic's end, without waiting."""
    topics = await open_topics(cluster, "changes", "log")
    async with cluster.reader() as idle, cluster.reader(*topics["changes"].partitions) as reader:
        changes, waiting_for = _Changes(cluster, topics, idle, reader, writer), None
        while True:
            try:
                is_at_end = await changes.advance()
            except (Unavailable, KafkaError) as error:
                is_passing = not isinstance(error, KafkaError) or error.retriable
                if once or not (is_passing or isinstance(error, KafkaTimeoutError)):
                    raise
                if waiting_for != (waiting_for := str(error)):
                    warn(f"trying again until it works: {error}")
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if waiting_for:
                say("It works again")
                waiting_for = None
            if is_at_end:
                if once:
                    return
                await asyncio.sleep(_IDLE_SECONDS)


class _Changes:
    def __init__(
        self,
        cluster: Cluster,
        topics: dict[str, Topic],
        idle: AIOKafkaConsumer,
        reader: AIOKafkaConsumer,
        writer: Writer,
    ) -> None:
        self._cluster, self._writer, self._home = cluster, writer, Path(cluster.settings.home)
        self._idle, self._reader = idle, reader  # the reader's connection is held by long polls
        self._log, [self._partition] = topics["log"], topics["changes"].partitions
        self._idle_at: tuple[int, int] | None = None

    async def advance(self) -> bool:
        """Write some more changes. Returns whether that was all that the topic had."""
        partitions = [self._partition, *self._log.partitions]
        ends = await self._idle.end_offsets(partitions)
        end, log_end = (ends[one] for one in partitions)
        if self._idle_at == (end, log_end):
            return True
        first = (await self._idle.beginning_offsets([self._partition]))[self._partition]
        log_start = await record_at(self._idle, self._log.partitions[0], 0)
        log, position = log_start and fingerprint(*log_start), self._writer.journal.position
        if not (position and position.log == log and await self._holds(position, first, end)):
            is_whole = first == 0 and b'"rebuilt":true' not in ((log_start and log_start[1]) or b"")
            position = await self._start_over(log or None, end, is_whole)
        if position.offset < end:
            states, position = await self._read(position, end)
            await asyncio.to_thread(self._writer.write, states.values())
            self._writer.journal.move_to(position)
            return False
        self._idle_at = end, log_end
        return True

    async def _holds(self, position: Position, first: int, end: int) -> bool:
        """Whether the topic is the one that was read, and has all that came since."""
        if not first <= position.offset <= end:
            return False
        return (
            position.last is None or position.offset == first or await self._is_there(position.last)
        )

    async def _is_there(self, landmark: Landmark) -> bool:
        found = await record_at(self._idle, self._partition, landmark.offset)
        return found is not None and fingerprint(*found) == landmark.fingerprint

    async def _start_over(self, log: str | None, end: int, is_whole: bool) -> Position:
        """`is_whole` says that the topic alone gives the graph."""
        self._writer.journal.move_to(None)
        if stores_of(self._home):
            position = await self._write_home(log, end)
        elif is_whole and not self._writer.journal.live():
            position = Position(log, None, 0)
        else:
            raise RippleError(
                f"{self._partition.topic} alone no longer gives the graph, and {self._home} holds"
                " none: give --home the folder of `serve`"
            )
        self._writer.journal.move_to(position)
        return position

    async def _write_home(self, log: str | None, end: int) -> Position:
        """Write the home's graph, which must hold all changes before this offset."""
        last = await record_at(self._idle, self._partition, end - 1) if end else None
        place, graph = await asyncio.to_thread(_graph_in, self._home)
        async with (
            self._cluster.producer() as producer,
            open_log(self._cluster, self._log, producer) as whole_log,
        ):
            if place.seq and not await belongs_to(place, whole_log):
                raise RippleError(
                    f"the graph in {self._home} was not built from {self._log.name}: check --home,"
                    " --broker and --topic-prefix"
                )
            is_at_end = place.offset == await whole_log.end()
        published = _change_in(last[1], end - 1).seq if last else 0
        if max(published, self._writer.journal.last_seq()) > place.seq and not is_at_end:
            raise Unavailable(f"{self._home} is behind the log: is `serve` running on it?")
        say(f"Comparing with the graph in {self._home}, at seq {place.seq:,}")
        await asyncio.to_thread(self._writer.write_all, graph)
        landmark = Landmark(end - 1, fingerprint(*last) if last else "") if end else None
        return Position(log, landmark, place.seq)

    async def _read(self, start: Position, end: int) -> tuple[dict[Triple, State], Position]:
        """The last state of each fact that changes before `end`, and the position after that."""
        states: dict[Triple, State] = {}
        last: ConsumerRecord | None = None
        after_seq = start.after_seq
        self._reader.seek(self._partition, start.offset)
        while len(states) < _MOST_FACTS_WAITING and (last is None or last.offset + 1 < end):
            try:
                records = (await self._reader.getmany(timeout_ms=2000)).get(self._partition)
            except OffsetOutOfRangeError:
                break
            if not records:
                break
            for last in records:
                if newer := newer_format(dict(last.headers)):
                    raise RippleError(f"a record of {last.topic} {newer}: upgrade RippleKG")
                change = _change_in(last.value, last.offset)
                if change.seq > after_seq:  # else a trainer has repeated it after a crash
                    fact = change.subject, change.relation, change.object
                    states[fact] = State(fact, change.op == "add", change.seq)
                    after_seq = change.seq - 1  # more changes may have this seq
        if last is None:
            return states, start
        landmark = Landmark(last.offset, fingerprint(last.timestamp, last.value))
        return states, Position(start.log, landmark, after_seq)


def _change_in(value: bytes | None, offset: int) -> GraphChange:
    try:
        return _decoder.decode(value or b"")
    except (ValueError, RecursionError) as error:
        raise RippleError(
            f"offset {offset} of the changes topic was not written by RippleKG: {error}"
        ) from None
