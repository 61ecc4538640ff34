"""What must hold after a fault run, judged against one process that reads the same log."""

import asyncio
from collections import defaultdict

import msgspec

from ripplekg.inference.processor import Processor
from ripplekg.messages import LogRecord, UpdateSet, encoder
from ripplekg.storage.change_feed import ChangeFeed
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.storage.tables import TABLES
from ripplekg.times import SECOND


class Reference:
    def __init__(self, site, store):
        self.site, self.store, self.replica, self.sets = site, store, Replica(store), {}
        self.events_on_log = 0
        self.logged_at, self.labelled_at = {}, {}  # by event: when the log first received these
        self._processor = Processor(self.replica, Registry(site.home), "cpu")

    def catch_up(self):
        for record in self.site.records("log")[self.replica.offset :]:
            decoded = msgspec.json.decode(record.value, type=LogRecord)
            self.replica.apply(decoded)
            for event in decoded.events:
                self.logged_at.setdefault(event.id, decoded.received)
            for _, feedback in decoded.feedback:
                self.labelled_at.setdefault(feedback.event_id, decoded.received)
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


def check_output(site, reference, traffic):
    published = defaultdict(list)
    for record in site.records("updates"):
        published[record.key.decode()].append(record.value)
    lost = traffic.event_ids - published.keys()
    assert not lost, f"{len(lost)} events have no update set, such as {min(lost)}"
    assert len(published) == len(traffic.event_ids), (
        "there are update sets for events that were not sent"
    )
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
        "corrected_feedback": sum(not one.complete for one in feedback.values()),
        "rejections": len(rejected),
    }


def check_alarms(reference, traffic, allowed_delay):
    """From a delay after alarming labels no set is certified, until a new model or a correction."""
    sets = [msgspec.json.decode(value, type=UpdateSet) for value in reference.sets.values()]
    sets.sort(key=lambda one: one.seq)
    by_id, alarms, checked, delay = {one.event_id: one for one in sets}, 0, 0, 0
    for event_ids in traffic.refuted:
        first = by_id[event_ids[0]]
        if not first.guarantee.certified:  # a new model, or a lease that ran out on a busy machine
            continue
        labelled_at = max(map(reference.labelled_at.get, event_ids))
        later = [(seq, one) for seq, one in reference.replica.activations if seq > first.seq]
        ends = (seq for seq, one in later if one.model != first.model and one.guarantee.certified)
        recanted, _ = reference.replica.feedback[event_ids[0]]
        end = min(recanted, next(ends, recanted))
        alarms += any("alarm" in one.doubts for seq, one in later if seq < end)
        for one in (one for one in sets if first.seq < one.seq < end):
            after = (reference.logged_at[one.event_id] - labelled_at) / SECOND
            checked += after > allowed_delay
            if one.guarantee.certified:
                assert after <= allowed_delay, f"{one.event_id} is certified after {after:.0f} s"
                delay = max(delay, after)
    return {
        "certified_sets": sum(one.guarantee.certified for one in sets),
        "alarms": alarms,
        "allowed_delay_seconds": allowed_delay,
        "longest_delay_seconds": round(delay, 1),
        "uncertified_sets_past_the_delay": checked,
    }


def check_replicas(site, reference, homes):
    """`homes` gives each home with its role. A process that left first reads the log's tail."""
    for home, role in homes:
        asyncio.run(site.follow(role, home))
        with Store(home / "stores" / f"{role}-0.duckdb") as store:
            assert contents(store) == contents(reference.store), f"the replica in {home} differs"
    return {"equal_replicas": len(homes)}
