"""What must hold after a fault run, judged against one process that reads the same log."""

import asyncio
from collections import defaultdict

import msgspec

from ripplekg.inference.processor import Processor
from ripplekg.messages import LogRecord, encoder
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.storage.tables import TABLES
from ripplekg.streams.changes import ChangeFeed


class Reference:
    def __init__(self, site, store):
        self.site, self.store, self.replica, self.sets = site, store, Replica(store), {}
        self.events_on_log = 0
        self._processor = Processor(self.replica, Registry(site.home), "cpu")

    def catch_up(self):
        for record in self.site.records("log")[self.replica.offset :]:
            decoded = msgspec.json.decode(record.value, type=LogRecord)
            self.replica.apply(decoded)
            self.sets.update(self._processor.answer(decoded.events).published)
            self.events_on_log += 0 if decoded.backfill else len(decoded.events)
        self.replica.commit()

    def changes(self):
        feed, changes = ChangeFeed(self.replica, self.store, 0), set()
        while feed.rows < self.replica.graph.row_count:
            changes.update(map(encoder.encode, feed.advance()))
        return changes


def contents(store):
    """A checksum of each table that is a function of the log. Row order counts."""
    summary = "SELECT count(*), sum(hash(t)) FROM (SELECT row_number() OVER (), * FROM {}) AS t"
    tables = sorted(TABLES.keys() - {"update_sets", "pieces", "marks"})
    return store.position()[1:], {table: store.query(summary.format(table)) for table in tables}


def check_output(site, reference, events, traffic):
    published = defaultdict(list)
    for record in site.records("updates"):
        published[record.key.decode()].append(record.value)
    lost = {one.id for one in events} - published.keys()
    assert not lost, f"{len(lost)} events have no update set, such as {min(lost)}"
    assert len(published) == len(events), "there are update sets for events that were not sent"
    differing = [key for key, values in published.items() if len(set(values)) > 1]
    assert not differing, f"{len(differing)} repeated sets differ: {published[differing[0]]}"
    wrong = [key for key, values in published.items() if values[0] != reference.sets[key]]
    assert not wrong, f"{len(wrong)} sets differ from those of one process, such as {wrong[0]}"
    feedback = {event_id: one for event_id, (_, one) in reference.replica.feedback.items()}
    assert feedback == traffic.last_feedback, "feedback was lost, or an older one stands"
    rejected = {(one["partition"], one["offset"]) for one in site.read("rejected")}
    assert rejected == traffic.bad_places, "the rejections are not those of the bad records"
    sets = [msgspec.json.decode(values[0]) for values in published.values()]
    return {
        "update_sets": len(sets),
        "repeated_sets": sum(map(len, published.values())) - len(sets),
        "updates": sum(len(one["updates"]) for one in sets),
        "sets_with_a_forecast": sum(bool(one["forecast"]) for one in sets),
        "models_that_answered": len({one["model"] for one in sets}),
        "corrected_feedback": len(feedback),
        "rejections": len(rejected),
    }


def check_replicas(site, reference, homes):
    """`homes` gives each home with its role. A process that left first reads the log's tail."""
    for home, role in homes:
        asyncio.run(site.follow(role, home))
        with Store(home / "stores" / f"{role}-0.duckdb") as store:
            assert contents(store) == contents(reference.store), f"the replica in {home} differs"
    return {"equal_replicas": len(homes)}
