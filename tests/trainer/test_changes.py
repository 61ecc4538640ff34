import numpy as np
import pytest

from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Activation, Guarantee, LogRecord
from ripplekg.settings import Settings
from ripplekg.storage.change_feed import ChangeFeed
from ripplekg.storage.questions.facts import live_facts
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.times import DAY
from tests.questions.homes import triples
from tests.storage.test_replica import confirm, live, tangled_entries
from tests.world import event


def lasting(**lifetimes):
    promise = Guarantee(0.1, 0.05, False)
    return Activation(
        model=None, thresholds=(), guarantee=promise, max_candidates=0, lifetimes=lifetimes
    )


def copy_from(changes):
    facts = set()
    for change in changes:
        fact = change.subject, change.relation, change.object
        assert (fact in facts) == (change.op == "delete")
        facts ^= {fact}
    return facts


@pytest.fixture
def replica(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        yield Replica(store)


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_built_from_the_changes_equals_the_graph(seed, replica):
    entries, changes = list(tangled_entries(seed)), []
    feed, lifetimes = ChangeFeed(replica, replica.store, 0), {}
    for step, start in enumerate(range(0, len(entries), 40)):
        lifetimes = {3: {"r": 9 * DAY}, 6: {"*": 20 * DAY}, 8: {}}.get(step, lifetimes)
        part = [*entries[start : start + 40], event(f"tick {step}", "x", "s", "y", 30 + step)]
        retracted = [str(step), str(step + 20)]
        replica.apply(LogRecord.of(part, activation=lasting(**lifetimes), retracted=retracted))
        replica.commit()
        changes += feed.advance()
        assert copy_from(changes) == live(replica, day=30 + step, lifetimes=lifetimes)
        if step == 4:
            published, rows = len(changes), feed.rows
    assert {one.cause for one in changes} >= {"event", "feedback", "lifetime"}
    assert ChangeFeed(Replica(replica.store), replica.store, rows).advance() == changes[published:]


def test_each_change_says_why(replica):
    replica.apply(LogRecord.of([event(1, "a", "r", "b"), event(2, "a", "r", "b")]))
    replica.apply(LogRecord.of([confirm(1, "c")], automatic=True))
    replica.apply(LogRecord.of([confirm(1, "d")]))
    replica.apply(LogRecord(retracted=["1"]))
    replica.commit()
    changes = ChangeFeed(replica, replica.store, 0).advance()
    assert [(one.op, one.object, one.cause, one.event_id) for one in changes] == [
        ("add", "b", "event", "1"),
        ("add", "c", "sure", "1"),
        ("delete", "c", "correction", "1"),
        ("add", "d", "feedback", "1"),
        ("delete", "d", "retraction", "1"),
    ]


def test_a_retracted_event_leaves_the_graph_and_the_labels(replica):
    bad = [event(1, "a", "r", "b"), confirm(1, "c")]
    replica.apply(LogRecord.of([*bad, event(2, "a", "r", "x"), confirm(2)]))
    replica.apply(LogRecord(retracted=["1", "unknown"]))
    replica.commit()
    restored = Replica(replica.store)
    restored.apply(LogRecord.of(bad, format=1))
    assert live(restored) == {("a", "r", "x")}
    for settings in (Settings(), Settings(rules="yago")):
        assert np.array_equal(Truth(settings).labels(restored, ["1", "2"]).batch.seqs, [3])


def test_a_mass_of_lapses_comes_in_parts(replica, monkeypatch):
    replica.apply(LogRecord.of(event(n, "a", "r", f"o{n}") for n in range(20)))
    replica.apply(LogRecord.of([event("late", "a", "r", "b", day=9)], activation=lasting(r=DAY)))
    replica.commit()
    whole = ChangeFeed(replica, replica.store, 0).advance()
    monkeypatch.setattr("ripplekg.storage.change_feed._CHANGES_AT_ONCE", 7)
    feed, parts = ChangeFeed(replica, replica.store, 0), []
    while feed.rows < replica.graph.row_count:
        parts.append(feed.advance())
        assert (feed.rows == 21) == (sum(map(len, parts)) == 41)
    assert max(map(len, parts)) == 7 and [one for part in parts for one in part] == whole


def held(replica):
    """The consumer's copy, which must be what `facts` says."""
    replica.commit()
    copy = copy_from(ChangeFeed(replica, replica.store, 0).advance())
    assert copy == set(triples(live_facts(replica.store.cursor())))
    return len(copy)


def dated(name, count, day):
    return [event(f"{name}{n}", name, "r", f"o{n}", day) for n in range(count)]


def year_of_facts(**fields):
    events = [event(n, "a", "r", f"o{n}", day=n // 2) for n in range(300)]
    return LogRecord.of(events, activation=lasting(r=200 * DAY), received=9000 * DAY, **fields)


@pytest.mark.parametrize("count", [1, 60])
def test_events_dated_far_ahead_make_nothing_lapse(replica, count):
    replica.apply(year_of_facts())
    replica.apply(LogRecord.of(dated("wrong", count, 480), received=9000 * DAY))
    assert held(replica) == 300 + count


@pytest.mark.parametrize("cure", ["right dates", "retraction"])
def test_facts_that_a_long_run_of_wrong_dates_ended_come_back(replica, cure):
    replica.apply(year_of_facts())
    replica.apply(LogRecord.of(wrong := dated("wrong", 150, 480)))
    assert held(replica) == 150
    if cure == "retraction":
        replica.apply(LogRecord(retracted=[one.id for one in wrong]))
    else:
        replica.apply(LogRecord.of(dated("right", 100, 150)))
    assert held(replica) == (300 if cure == "retraction" else 550)


def test_an_upgraded_feed_gives_back_what_the_old_clock_ended(replica):
    replica.apply(year_of_facts(format=1))
    replica.apply(LogRecord.of(dated("wrong", 1, 480), format=1))
    assert held(replica) == 1
    feed = ChangeFeed(replica, replica.store, 0)
    published = feed.advance()
    replica.apply(LogRecord.of(dated("right", 1, 150)))
    replica.commit()
    news = ChangeFeed(Replica(replica.store), replica.store, feed.rows).advance()
    assert len(copy_from(published + news)) == held(replica) == 302
