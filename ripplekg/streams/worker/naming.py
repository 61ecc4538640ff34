"""Keeps the ids of events that came without one from colliding.

Such an event is named by its place in the input. Places come again in a topic that is made anew,
on another cluster, and in a partition that has lost its end. Then the log holds another event of
that name, and this one gets its fingerprint added. The log's first use of an id never changes, so
a record that is delivered again gets the same ids, whichever release logged it first.
"""

from itertools import compress

import numpy as np
from xxhash import xxh3_64_hexdigest

from ripplekg.compiled.arrays import NONE
from ripplekg.storage.replica import digests_of
from ripplekg.streams.follower import Follower
from ripplekg.streams.kafka.intake import ParsedRecords
from ripplekg.streams.worker.inbox import Inbox


async def rename_collisions(batch: ParsedRecords, inbox: Inbox, follower: Follower) -> None:
    """Give another id to each of a batch's `unnamed` events whose id a different event has.

    Call it before the batch is logged, while nothing else uses the replica.
    """
    # What had these places before was logged before this worker came to them.
    if inbox.reading.has_sought:
        inbox.reading.has_sought = False
        await follower.catch_up()
    receipts = follower.replica.receipts
    places = receipts.places([event.id for event, _ in batch.unnamed])
    known, places = list(compress(batch.unnamed, places != NONE)), places[places != NONE]
    differs = receipts.digests(places) != digests_of([event for event, _ in known])
    differs |= receipts.backfilled(places) != np.array([one.backfill for _, one in known], bool)
    for event, accepted in compress(known, differs):
        content = b"%d %d %s" % (accepted.source.timestamp, accepted.backfill, bytes(accepted.raw))
        event.id += ":" + xxh3_64_hexdigest(content)
