"""Where a worker stands in its input, in a form that shows when Kafka has lost records.

An offset alone cannot: after an unclean election, a power cut or a new topic of the same name, it
points past the partition's end or, once that has grown again, at other records. So each commit
carries the fingerprints of some records before it, and reading goes on after the latest that fits.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError, KafkaTimeoutError
from xxhash import xxh3_64_hexdigest

from ripplekg.errors import RippleError
from ripplekg.progress import warn
from ripplekg.streams.kafka.aiokafka_adapter import commits_of, position_of, record_at

T = TypeVar("T")

Offsets = dict[TopicPartition, int]
LoggedOffset = Callable[[str, int], int | None]  # the last of a partition that reached the log

_PAUSE_SECONDS = 0.25  # in less, no partition can lose records and be served again
_RETRY_SECONDS = 0.1
_LANDMARK = re.compile(r"(\d+)=([0-9a-f]{16})")

logger = logging.getLogger(__name__)


class Landmark(NamedTuple):
    """A record that has been read: its offset, and a fingerprint to know it by."""

    offset: int
    fingerprint: str


def fingerprint(timestamp: int | None, value: bytes | None) -> str:
    return xxh3_64_hexdigest(value or b"", seed=max(timestamp or 0, 0))


class Bookmark(NamedTuple):
    """The next offset to read, and records before it, ever further apart as they are older."""

    offset: int = 0
    landmarks: tuple[Landmark, ...] = ()

    def after(self, done: Landmark) -> "Bookmark":
        """Move past a record, keeping the oldest landmark for each power of two of distance."""
        earlier = (one for one in reversed(self.landmarks) if one.offset < done.offset)
        kept = {(done.offset - one.offset).bit_length(): one for one in earlier}
        return Bookmark(done.offset + 1, (*sorted(kept.values()), done))

    @property
    def metadata(self) -> str:
        return " ".join(f"{offset}={mark}" for offset, mark in self.landmarks)

    @classmethod
    def committed(cls, offset: int, metadata: str | None) -> "Bookmark":
        """Read a bookmark from a commit. One that Kafka's own tools made has no landmarks."""
        found = (Landmark(int(at), mark) for at, mark in _LANDMARK.findall(metadata or ""))
        return cls(offset, tuple(one for one in found if one.offset < offset))


Bookmarks = dict[TopicPartition, Bookmark]


class InputReader:
    """Seeks, checks and commits for one member of the workers' group."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        idle: AIOKafkaConsumer,
        skip_expired: bool,
        logged_offset: LoggedOffset,
    ) -> None:
        self.consumer = consumer
        self.done: Bookmarks = {}
        self.has_sought = False
        self._resumptions = 0
        self._idle = idle  # the group's own connections are held up by long polls
        self._skip_expired, self._logged_offset = skip_expired, logged_offset
        self._fetched: dict[TopicPartition, tuple[Landmark, float]] = {}  # the last one, and when

    async def resume(self) -> Offsets:
        """Seek each assigned partition to what the group has committed."""
        commits, starts = await commits_of(self.consumer), {}
        for partition in self.consumer.assignment():
            commit = commits.get(partition)
            bookmark = Bookmark.committed(*commit) if commit else None
            starts[partition] = await _retrying(partial(self._start, partition, bookmark))
        self._fetched, self.done = {}, {}
        self._resumptions += 1
        for partition, start in starts.items():
            self._seek(partition, start)
        return {partition: start.offset for partition, start in starts.items()}

    async def go_back(self, partition: TopicPartition) -> None:
        """Seek a partition that turned out not to hold what was read from it."""
        if bookmark := self.done.get(partition):  # else the partitions are moving
            resumptions = self._resumptions
            start = await _retrying(partial(self._start, partition, bookmark))
            if resumptions == self._resumptions:
                self._seek(partition, start)

    async def checked(
        self, fetched: dict[TopicPartition, list[ConsumerRecord]]
    ) -> list[ConsumerRecord]:
        """The records of a fetch, but for partitions that have changed since the one before."""
        resumptions, doubtful, at = self._resumptions, {}, time.monotonic()
        for partition, rows in fetched.items():  # before any wait, in which `survey` may look
            last, fetched_at = self._fetched.get(partition, (None, 0))
            if last and at - fetched_at > _PAUSE_SECONDS:
                doubtful[partition] = last
            mark = fingerprint(rows[-1].timestamp, rows[-1].value)
            self._fetched[partition] = Landmark(rows[-1].offset, mark), at
        for partition, last in doubtful.items():
            if not await _retrying(partial(self._holds, partition, last)):
                del fetched[partition]
                await self.go_back(partition)
        if resumptions != self._resumptions:  # they are fetched again
            return []
        return [row for rows in fetched.values() for row in rows]

    async def survey(self) -> Offsets:
        """The records of each partition that are not done. Passes the remains of transactions."""
        ends, lag = await self.consumer.end_offsets(list(self.consumer.assignment())), {}
        for partition in ends.keys() & self.consumer.assignment() & self.done.keys():
            done, position = self.done[partition], position_of(self.consumer, partition)
            last, _ = self._fetched.get(partition, (None, 0))
            if position is not None and (last is None or done.landmarks[-1:] == (last,)):
                done = self.done[partition] = done._replace(offset=position)
            lag[partition] = max(0, ends[partition] - done.offset)
        return lag

    async def commit(self, bookmarks: Bookmarks) -> Bookmarks:
        """Commit the bookmarks of this member's partitions, and return those.

        If the group has moved on, the records are delivered again.
        """
        owned = {one: bookmarks[one] for one in bookmarks.keys() & self.consumer.assignment()}
        try:
            if owned:
                await self.consumer.commit({at: (b.offset, b.metadata) for at, b in owned.items()})
        except (CommitFailedError, IllegalStateError) as error:
            logger.warning("Kafka refused a commit, and will deliver its records again: %s", error)
            return {}
        return owned

    def _seek(self, partition: TopicPartition, start: Bookmark) -> None:
        if partition in self.consumer.assignment():
            self.consumer.seek(partition, start.offset)
            self.done[partition], self.has_sought = start, True
            self._fetched.pop(partition, None)
            if start.landmarks:
                self._fetched[partition] = start.landmarks[-1], time.monotonic()

    async def _start(self, partition: TopicPartition, bookmark: Bookmark | None) -> Bookmark:
        first = (await self._idle.beginning_offsets([partition]))[partition]
        if bookmark is None:  # Kafka forgets the commits of a group that has long been empty
            logged = self._logged_offset(*partition)
            bookmark = Bookmark(first if logged is None else min(first, logged + 1))
        place = f"{partition.topic} partition {partition.partition}"
        if bookmark.offset < first:
            lost = f"offsets {bookmark.offset} to {first - 1} of {place} were deleted"
            lost += " before a worker read them"
            if not self._skip_expired:
                raise RippleError(f"{lost}: send them again, and start with --skip-expired")
            warn(lost)
            return Bookmark(first)
        end = (await self._idle.end_offsets([partition]))[partition]
        landmarks = known = tuple(one for one in bookmark.landmarks if one.offset >= first)
        while landmarks and not await self._holds(partition, landmarks[-1]):
            landmarks = landmarks[:-1]
        is_whole = landmarks == known and bookmark.offset <= end
        if is_whole and not landmarks:
            return Bookmark(bookmark.offset)
        start = landmarks[-1].offset + 1 if landmarks else first
        if not is_whole:
            warn(
                f"{place} has lost records that were read, or was made anew: reading it from"
                f" offset {start} instead of {bookmark.offset}"
            )
        return Bookmark(start, landmarks)

    async def _holds(self, partition: TopicPartition, landmark: Landmark) -> bool:
        found = await record_at(self._idle, partition, landmark.offset)
        return found is not None and fingerprint(*found) == landmark.fingerprint


async def _retrying(ask: Callable[[], Awaitable[T]]) -> T:
    """For as long as Kafka is away. /healthz tells meanwhile."""
    while True:
        try:
            return await ask()
        except KafkaError as error:
            if not (error.retriable or isinstance(error, KafkaTimeoutError)):
                raise
            logger.warning("Waiting for Kafka: %r", error)
            await asyncio.sleep(_RETRY_SECONDS)
