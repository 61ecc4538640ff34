"""The paths for large batches, against plain Python and the paths for small ones."""

import random

import numpy as np
import pytest

from ripplekg.compiled import growing
from ripplekg.compiled.interner import Interner
from ripplekg.errors import RippleError
from ripplekg.messages import LogRecord
from ripplekg.storage.graph import MANY
from ripplekg.storage.replica import Replica
from ripplekg.storage.set_blocks import sets_in
from ripplekg.storage.store import LogPosition, Store
from tests.storage.test_replica import confirm
from tests.world import event, random_events


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_interner_numbers_strings_as_a_dict_would(seed, on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "_STEP", 256)
    rng, interner, plain = (
        random.Random(seed),
        Interner(tmp_path / "store" if on_disk else None),
        {},
    )

    def strings(count):
        return ["".join(rng.choices("ab\0é語", k=rng.randrange(7))) for _ in range(count)]

    for count in (0, 1, 30, 2000, 500):
        columns = [strings(count) for _ in range(rng.randrange(1, 3))]
        rows = zip(*columns, strict=True)
        expected = [plain.setdefault(one, len(plain)) for row in rows for one in row]
        assert interner.enter(*columns).tolist() == expected
        asked = strings(50)
        assert interner.find(asked).tolist() == [plain.get(one, -1) for one in asked]
    assert interner.strings(np.arange(len(interner))) == list(plain)


def test_an_array_on_disk_keeps_its_rows_and_leaves_no_file(tmp_path):
    array = growing.Growing(np.int64, tmp_path / "store")
    for start in range(0, 500_000, 50_000):
        array.with_room(start + 50_000)[start : start + 50_000] = range(start, start + 50_000)
    assert not array.array.flags.owndata and not list(tmp_path.iterdir())
    assert (array.array[:500_000] == np.arange(500_000)).all()
    with pytest.raises(RippleError, match="cannot write to the store"):
        growing.Growing(np.int64, tmp_path / "gone" / "store").with_room(500_000)


def test_large_and_small_records_give_the_same_replica(tmp_path):
    rng, entries = random.Random(0), random_events(0, 6 * MANY, 400, {"r": 1, "s": 1})
    entries[700:700] = entries[100:110]
    for _ in range(20):
        entries.insert(rng.randrange(1000, len(entries)), confirm(f"e{rng.randrange(1500)}", "x"))
    found = []
    for sizes in ([7], [300, 3, 400]):
        with Store(tmp_path / f"{len(sizes)}.duckdb") as store:
            replica, left = Replica(store), entries
            while left:
                size = sizes[replica.offset % len(sizes)]
                replica.apply(LogRecord.of(left[:size]))
                left = left[size:]
            replica.commit()
            tables = [store.query(f"FROM {name}") for name in ("assertions", "events")]
            for one in (replica, Replica(store)):
                graph = one.graph
                found.append((tables, graph.history.tolist(), graph.entities, list(one.receipts)))
    assert found[0] == found[1] == found[2] == found[3]


def test_rows_that_come_during_a_commit_wait_for_the_next(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        store.add_sets({1: b"one"})
        write = store.seal(LogPosition("log", 1, 1))
        store.add_sets({2: b"two"})
        store.marks["later"] = 1
        assert store.published([1, 2]) == {1: b"one", 2: b"two"}
        write()
        assert dict(sets_in(store.query("FROM update_sets"))) == {1: b"one"}
        assert not store.query("FROM marks")
        assert store.published([1, 2]) == {1: b"one", 2: b"two"}
        store.commit(LogPosition("log", 2, 2))
        assert dict(sets_in(store.query("FROM update_sets"))) == {1: b"one", 2: b"two"}


def test_old_update_sets_are_forgotten_and_their_events_are_not(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        for number in (1, 2, 3):
            replica.apply(LogRecord.of([event(number, "a", "r", "b")], received=10 * number))
            store.add_sets({number: b"set"})
            replica.commit()
        store.forget_sets(before=30)
        replica.commit()
    with Store(tmp_path / "s.duckdb") as store:
        assert (list(store.published([1, 2, 3])), store.first_kept_set) == ([3], 3)
        assert list(Replica(store).receipts) == ["1", "2", "3"]
