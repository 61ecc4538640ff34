"""The trainer's record of what the workers really published."""

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError
from xxhash import xxh3_64_intdigest

from ripplekg.compiled.arrays import NONE
from ripplekg.messages import LogRecord, UpdateSet
from ripplekg.progress import warn
from ripplekg.storage.store import Store
from ripplekg.streams.follower import Follower
from ripplekg.streams.kafka.topics import Topic
from ripplekg.times import now

_RECORDS_AT_ONCE = 5000

_decoder = msgspec.json.Decoder(UpdateSet)

_FIRST_UNANSWERED = """
SELECT min(seq) FROM events ANTI JOIN (SELECT unnest(seqs) AS seq FROM update_sets) USING (seq)
WHERE NOT backfill AND seq >= ?
"""


class PublishedSets:
    """Copies the updates topic into the store, each set once, committed with its offsets."""

    def __init__(
        self, reader: AIOKafkaConsumer, topic: Topic, follower: Follower, store: Store
    ) -> None:
        self._reader, self._follower, self._store = reader, follower, store
        self._partitions = topic.partitions
        self._positions: dict[TopicPartition, int] = {}
        self._times: dict[TopicPartition, int] = {}  # the wall time up to which each is read
        self._unproven: set[TopicPartition] = set()

    async def resume(self) -> None:
        """Go to the last record that the store has, or else to the first that Kafka has.

        That record is read again to prove that the partition has not been cut, or made anew.
        """
        firsts, ends = await self._reader.beginning_offsets(self._partitions), await self.ends()
        for partition, first in firsts.items():
            last = self._store.marks.get(_mark(partition), 0) - 1
            is_there = first <= last < ends[partition]
            self._positions[partition] = last if is_there else first
            self._reader.seek(partition, self._positions[partition])
            if is_there:
                self._unproven.add(partition)

    async def ends(self) -> dict[TopicPartition, int]:
        return dict(await self._reader.end_offsets(self._partitions))

    def has_reached(self, ends: dict[TopicPartition, int]) -> bool:
        return all(self._positions[partition] >= end for partition, end in ends.items())

    def lag(self) -> dict[TopicPartition, int]:
        """The records that each partition had at its last fetch, and that have not been read."""
        lags = {one: (self._reader.highwater(one) or 0) - at for one, at in self._positions.items()}
        return {partition: lag for partition, lag in lags.items() if lag > 0}

    def read_until(self) -> int:
        """The wall time up to which all sets have been read, or nearly."""
        behind = (one for one, lag in self.lag().items() if lag > _RECORDS_AT_ONCE)
        return min([now(), *(self._times.get(partition, now()) for partition in behind)])

    async def _fetch(self) -> dict[TopicPartition, list[ConsumerRecord]]:
        try:
            fetched = dict(await self._reader.getmany(max_records=_RECORDS_AT_ONCE))
        except OffsetOutOfRangeError:
            await self.resume()
            return {}
        for partition in self._unproven.intersection(fetched):
            self._unproven.remove(partition)
            digest = _digest(fetched[partition][0])
            if self._store.marks.get(f"{_mark(partition)}.digest", digest) != digest:
                warn(f"{partition.topic} partition {partition.partition} has changed: rereading it")
                self._store.marks[_mark(partition)] = 0
                await self.resume()
                return {}
        return fetched

    async def read(self) -> tuple[list[UpdateSet], list[LogRecord]]:
        """The sets that are new, and the log records that were applied to know their events."""
        found: dict[int, tuple[UpdateSet, bytes]] = {}
        fetched = await self._fetch()
        for partition, records in fetched.items():
            for record in records:
                try:
                    one = _decoder.decode(record.value or b"")
                    found.setdefault(one.seq, (one, record.value))
                except (ValueError, RecursionError) as error:
                    place = f"partition {partition.partition}, offset {record.offset}"
                    warn(f"{partition.topic} {place} is no update set, and is passed over: {error}")
        follower, applied = self._follower, []
        if found and max(found) > follower.replica.seq:
            end = await follower.log.end()
            while follower.replica.offset < end:
                applied += await follower.follow(wait=1)
        receipts, known = follower.replica.receipts, self._store.published(list(found))
        places = receipts.places([one.event_id for one, _ in found.values()])
        claimed = np.array(list(found), object)[places != NONE]
        real = claimed[receipts.seqs(places[places != NONE]) == claimed]
        new = sorted(set(real) - known.keys())
        self._store.add_sets({seq: found[seq][1] for seq in new})
        for partition, records in fetched.items():
            last = records[-1]
            self._store.marks[_mark(partition)] = self._positions[partition] = last.offset + 1
            self._store.marks[f"{_mark(partition)}.digest"] = _digest(last)
            self._times[partition] = max(self._times.get(partition, 0), last.timestamp * 1000)
        self._times |= dict.fromkeys(self._positions.keys() - self.lag().keys(), now())
        return [found[seq][0] for seq in new], applied

    def first_unanswered_seq(self) -> int:
        """The first event whose set has not been seen; past the committed log if there is none."""
        [(seq,)] = self._store.query(_FIRST_UNANSWERED, [self._store.first_kept_set])
        return int(seq or self._store.position().seq + 1)


def _mark(partition: TopicPartition) -> str:
    return f"updates.{partition.partition}"


def _digest(record: ConsumerRecord) -> int:
    return xxh3_64_intdigest(record.value or b"", seed=record.timestamp) >> 1
