"""Withdrawing events that should never have been loaded."""

from collections.abc import Callable

from ripplekg.storage.retractions import Retractions
from ripplekg.storage.tables import FORMAT_1_RECEIVED
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import open_log
from ripplekg.streams.kafka.topics import open_topics

_IDS_A_RECORD = 150  # so that even the longest ids fit


async def retract(cluster: Cluster, event_ids: set[str], confirm: Callable[[int], object]) -> int:
    """Retract those of the events that stand on the log, if `confirm` lets their number pass."""
    topic = (await open_topics(cluster, "log"))["log"]
    async with cluster.producer() as producer, open_log(cluster, topic, producer) as log:
        found: set[str] = set()
        marks: dict[str, int] = {}
        gone, end = Retractions(marks), await log.end()
        while log.position < end:
            for record in map(log.decode, await log.read(wait=1)):
                for event_id in found.intersection(record.retracted) - gone.keys():
                    gone.add(event_id, record)
                for event_id in gone.returning(record):
                    del gone[event_id]
                found.update(event.id for event in record.events if event.id in event_ids)
                if record.format == 1 and record.events:
                    marks[FORMAT_1_RECEIVED] = record.received
        doomed = sorted(found - gone.keys())
        if doomed:
            confirm(len(doomed))
        for start in range(0, len(doomed), _IDS_A_RECORD):
            await log.retract(doomed[start : start + _IDS_A_RECORD])
    return len(doomed)
