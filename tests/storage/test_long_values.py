"""Legal messages of any size and number fit a store, and damage to one is called so."""

import base64
import random
import subprocess
import sys

import pytest

from ripplekg.api import Home
from ripplekg.errors import RippleError
from ripplekg.messages import Change, Feedback, LogRecord
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from tests.questions.homes import Writer, ties
from tests.world import event


def noise(size, seed):
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def long_feedback(event_id, seed):
    changes = [Change("add", "a", "r", noise(1000, 200 * seed + n)) for n in range(190)]
    return Feedback(event_id, [], rejected=changes)


@pytest.mark.parametrize(("count", "size"), [(1000, 190_000), (30_000, 4000)])
@pytest.mark.slow
def test_a_mass_of_meta_fits_in_one_commit(tmp_path, count, size):
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        for start in range(0, count, 100):
            names = range(start, start + 100)
            events = (event(n, "a", "r", "b", meta={"m": noise(size, n)}) for n in names)
            replica.apply(LogRecord.of(events))
        replica.commit()
        store.query("CHECKPOINT")
    with Store(tmp_path / "s.duckdb") as store:
        assert Replica(store).seq == count
        metas = (meta for rows in store.rows("events", "meta") for (meta,) in rows)
        for number, meta in zip(range(count), metas, strict=True):
            assert meta == f'{{"m":"{noise(size, number)}"}}'


@pytest.mark.slow
def test_a_mass_of_long_feedback_and_update_sets_fits_too(tmp_path):
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        for number in range(700):
            replica.apply(LogRecord.of([long_feedback(str(number % 3), number % 50)]))
            store.add_sets({number: noise(250_000, number).encode()})
            if number % 100 == 99:
                replica.commit()
        store.query("CHECKPOINT")
    with Store(tmp_path / "s.duckdb") as store:
        assert Replica(store).waiting.take("0") == long_feedback("0", 49)
        assert store.published([5]) == {5: noise(250_000, 5).encode()}


@pytest.mark.slow
def test_so_does_a_mass_of_the_longest_names(tmp_path):
    letters = "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=50_000)))
    with Store(tmp_path / "s.duckdb") as store:
        replica = Replica(store)
        for start in range(0, 25_000, 2500):
            names = [letters[at : at + 1000] for at in range(start, start + 2500)]
            names = [names[at : at + 5] for at in range(0, 2500, 5)]
            replica.apply(LogRecord.of(event(*one[:4], transaction=one[4]) for one in names))
            replica.commit()
    with Store(tmp_path / "s.duckdb") as store:
        assert Replica(store).seq == 5000


def test_long_values_are_read_whole_and_forgotten_with_their_sets(tmp_path):
    writer, texts = Writer(tmp_path / "home"), [noise(20_000, 0), "\x00long like a key 5"]
    writer.send(*ties(), backfill=True)
    events = [event(n, "X", "aids", "B", text=text) for n, text in enumerate(texts)]
    events[0].meta = {"m": noise(150_000, 1)}
    sets = writer.send(*events, said := long_feedback("0", 0), received=5)
    explained = Home(writer.home).explain("0")
    assert (explained.update_set, explained.feedback) == (sets[0], said)
    assert "event 0" in writer.run("export", "--format", "cypher", "--proposals").stdout
    restored = Replica(writer.store)
    restored.keep_texts()
    assert list(restored.texts.values()) == texts and restored.feedback["0"][1] == said

    [(before,)] = writer.store.query("SELECT count(DISTINCT key) FROM pieces")
    writer.store.forget_sets(before=6)
    writer.store.spared_sets = [sets[1].seq]
    writer.replica.commit()
    assert list(writer.store.published([one.seq for one in sets])) == [sets[1].seq]
    assert writer.store.query("SELECT count(DISTINCT key) FROM pieces") == [(before - 1,)]


@pytest.mark.parametrize("damage", ["blocks", "cut short", "no database"])
def test_a_damaged_store_is_called_damaged(tmp_path, damage):
    path = tmp_path / "blocked.duckdb"
    with Store(path) as store:
        replica = Replica(store)
        replica.apply(LogRecord.of(event(n, f"a{n}", "r", "b") for n in range(1000)))
        replica.commit()
    content = path.read_bytes()
    rest = {"blocks": b"x" * (len(content) - 20_000), "cut short": b""}.get(damage)
    path.write_bytes(b"words" if rest is None else content[:20_000] + rest)
    with pytest.raises(RippleError, match="it is damaged") as caught, Store(path) as store:
        Replica(store)
    assert "delete" not in str(caught.value) and "rebuild" in str(caught.value)


def test_a_store_in_use_is_called_in_use(tmp_path):
    code = "import sys, pathlib, ripplekg.storage.store as s; s.Store(pathlib.Path(sys.argv[1]))"
    with Store(tmp_path / "s.duckdb") as store:
        other = subprocess.run([sys.executable, "-c", code, store.path], capture_output=True)
    assert b"another process has it open" in other.stderr
