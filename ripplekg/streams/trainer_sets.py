"""The trainer's record of what the workers really published."""

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer

from ripplekg.messages import LogRecord, UpdateSet
from ripplekg.progress import warn
from ripplekg.storage.arrays import NONE
from ripplekg.storage.store import Store
from ripplekg.streams.follower import Follower
from ripplekg.streams.formats import check_format
from ripplekg.streams.topics import Topic

_decoder = msgspec.json.Decoder(UpdateSet)

_FIRST_UNANSWERED = """
SELECT min(seq) FROM events ANTI JOIN (SELECT unnest(seqs) AS seq FROM update_sets) USING (seq)
WHERE NOT backfill AND seq >= ?
"""


class PublishedSets:
    """Copies the updates topic into the store, each set once, committed with its offsets."""

    def __init__(self, reader: AIOKafkaConsumer, follower: Follower, store: Store) -> None:
        self._reader, self._follower, self._store = reader, follower, store

    async def resume(self, topic: Topic) -> None:
        """From where the store stands or, if Kafka has deleted that, from what it still has."""
        firsts = await self._reader.beginning_offsets(topic.partitions)
        for partition, first in firsts.items():
            mark = self._store.marks.get(f"updates.{partition.partition}", 0)
            self._reader.seek(partition, max(first, mark))

    async def read(self) -> tuple[list[UpdateSet], list[LogRecord]]:
        """The sets that are new, and the log records that were applied to know their events."""
        found: dict[int, tuple[UpdateSet, bytes]] = {}
        fetched = await self._reader.getmany(max_records=5000)
        for partition, records in fetched.items():
            for record in records:
                check_format(dict(record.headers), record.topic, record.partition, record.offset)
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
            self._store.marks[f"updates.{partition.partition}"] = records[-1].offset + 1
        return [found[seq][0] for seq in new], applied

    def latest_event_ids(self, count: int) -> list[str]:
        receipts = self._follower.replica.receipts
        places = receipts.latest(count)
        return receipts.ids(places[~receipts.backfilled(places)])

    def first_unanswered_seq(self) -> int:
        """The first event whose set has not been seen; past the committed log if there is none."""
        [(seq,)] = self._store.query(_FIRST_UNANSWERED, [self._store.first_kept_set])
        return int(seq or self._store.position().seq + 1)
