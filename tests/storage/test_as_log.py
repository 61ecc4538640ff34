import random

import pytest

from ripplekg.messages import Heartbeat, LogRecord, encoder
from ripplekg.storage import feedback_gate
from ripplekg.storage.as_log import records_of
from ripplekg.storage.questions.reading import attached
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.streams.kafka.limits import MAX_RECORD_BYTES
from ripplekg.times import DAY
from tests.storage.test_long_values import long_feedback, noise
from tests.storage.test_replica import confirm, from_input, tangled_entries
from tests.trainer.test_changes import lasting
from tests.world import event

TABLES = "assertions", "events", "feedback", "retractions", "activations"


def tangled_records(seed):
    """Of both formats, with all that a log can hold."""
    rng, entries = random.Random(seed), list(tangled_entries(seed))
    for one in entries:
        if hasattr(one, "id") and rng.random() < 0.4:
            field, value = rng.choice(
                [("text", "é"), ("meta", {}), ("meta", {"a": [0.1, None]}), ("transaction", "t")]
            )
            setattr(one, field, value)
        elif hasattr(one, "complete"):
            one.complete = rng.random() < 0.5
    for turn, start in enumerate(range(0, len(entries), 10)):
        log_format = 1 if turn < 15 or turn == 20 else 2
        yield LogRecord.of(
            entries[start : start + 10],
            format=log_format,
            received=50 * DAY + turn // 2,
            backfill=rng.random() < 0.2,
            automatic=rng.random() < 0.2,
            retracted=[str(rng.randrange(60)) for _ in range(rng.randrange(5))],
            activation=lasting(r=turn * DAY) if turn % 9 == 0 else None,
            heartbeat=Heartbeat(trainer="t", home="h", until=0) if turn == 30 else None,
        )
    for number in range(12):
        yield LogRecord.of([event(f"long{number}", "a", "r", "b", meta={"m": noise(190_000, 0)})])
    yield LogRecord.of([long_feedback("long0", 0)])
    yield from_input(confirm("yet to come", "c"), offset=7)


def filled(path, records):
    """What a store holds after these records, and the log that it gives."""
    with Store(path) as store:
        replica = Replica(store)
        for record in records:
            replica.apply(record)
        replica.commit()
        tables = {table: store.query(f"FROM {table}") for table in TABLES}
        waiting = {id: held[1:] for id, held in replica.waiting._held.items()}
        state = list(waiting.items()), replica.retracted, replica.applied_sure, replica.clock
    with attached([path]) as db:
        return replica, (tables, state), list(records_of(db))


@pytest.mark.parametrize("seed", range(4))
def test_the_new_log_gives_the_same_store_and_then_the_same_log(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(feedback_gate, "MAX_WAITING_BYTES", [4000, 10**6][seed % 2])
    _, old, records = filled(tmp_path / "old.duckdb", tangled_records(seed))
    replica, new, again = filled(tmp_path / "new.duckdb", records)
    assert new == old and again == records
    assert max(map(len, map(encoder.encode, records))) < MAX_RECORD_BYTES
    assert replica.activations.heartbeat is None
    assert replica.logged_offset("feedback", 0) is None, "the new input starts afresh"
