import re
import subprocess
import sys

import pytest

from ripplekg.api import Home, RippleError
from ripplekg.storage.questions.reading import read
from tests.questions.homes import Writer, ties, triples
from tests.world import event

# Each commit adds a thousand rows and says so in `seq`. Checkpoints are forced.
WRITER = """
import sys, pathlib
from ripplekg.storage.store import LogPosition, Store
with Store(pathlib.Path(sys.argv[1])) as store:
    for seq in range(1, int(sys.argv[2]) + 1):
        rows = [(n, seq, 0, f"s{seq}", "r", f"o{n}", 0, 0, True) for n in range(1000)]
        store.add("assertions", rows)
        store.commit(LogPosition("log", seq, seq))
        if seq % 20 == 0:
            store.query("CHECKPOINT")
        if seq == 1:
            print(flush=True)
"""
COUNTS = "SELECT count(DISTINCT (subject, object)), (SELECT seq FROM replica) FROM assertions"


def writing(home, commits):
    command = [sys.executable, "-c", WRITER, home / "stores" / "worker-0.duckdb", str(commits)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_reads_beside_a_writer_see_whole_commits(tmp_path):
    seqs = []
    with writing(tmp_path, 100) as process:
        process.stdout.readline()
        while not seqs or seqs[-1] < 100:
            assert process.poll() in (None, 0)
            rows, seq = read(tmp_path, lambda db: db.execute(COUNTS).fetchall()[0])
            assert rows == 1000 * seq
            seqs.append(seq)
    assert process.returncode == 0
    assert seqs == sorted(seqs)


def test_a_writer_starts_during_a_read_which_is_then_made_again(tmp_path):
    Writer(tmp_path, "worker-0").store.close()
    attempts = []

    def work(db):
        attempts.append(db.execute(COUNTS).fetchall()[0][0])
        if len(attempts) == 1:
            with writing(tmp_path, 1) as process:
                assert process.wait() == 0
        return attempts[-1]

    assert read(tmp_path, work) == 1000
    assert attempts == [0, 1000]


def test_reading_changes_no_file(writer):
    def files():
        paths = [path for path in writer.home.rglob("*") if path.is_file()]
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    writer.send(*ties())
    before, home = files(), Home(writer.home)
    assert any(path.suffix == ".wal" for path in before)
    assert len(home.facts()) == 3
    assert home.sandbox().process([event("e", "X", "aids", "B")])[0].updates
    assert files() == before


def test_the_furthest_store_answers_with_the_sets_of_all_workers(tmp_path):
    home = tmp_path / "home"
    replay, one, other = (Writer(home, name) for name in ("replay", "worker-0", "worker-1"))
    replay.send(*(event(f"old{n}", "A", "r", f"n{n}") for n in range(9)))
    for worker in (one, other):
        worker.send(event("first", "A", "r", "B"), received=5, answer=worker is one)
        worker.send(event("both", "A", "r", "B"), received=5)
    other.send(event("second", "A", "r", "C"), event("third", "A", "r", "D"), received=6)
    other.send(event("lost", "A", "r", "D"), received=7, answer=False)
    assert triples(Home(home).facts()) == [("A", "r", name) for name in "BCD"]
    for name in ("first", "second"):
        assert Home(home).explain(name).update_set.event_id == name
    exported = one.run("export", "--format", "cypher", "--with-events").stdout
    assert re.findall(r"event (\w+)", exported) == ["first", "both", "second", "third"]
    with pytest.raises(RippleError, match="yet to come"):
        Home(home).explain("lost")


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "stores").mkdir()
    (tmp_path / "stores" / "worker-0.duckdb").write_text("not a database")
    with pytest.raises(RippleError, match=r"worker-0\.duckdb"):
        Home(tmp_path).facts()
