"""What the adapter takes for granted of DuckDB. If one of these fails, a release has changed it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from ripplekg.storage.duckdb_adapter import _Unlocked, attach_unlocked, header_of, is_damaged

READER = """
import duckdb, pathlib, sys
from ripplekg.storage.duckdb_adapter import attach_unlocked, is_damaged, is_locked
try:
    duckdb.connect(sys.argv[1], read_only=True)
except duckdb.Error as error:
    print(is_locked(error), is_damaged(error))
attach_unlocked(db := duckdb.connect(), pathlib.Path(sys.argv[1]), "store")
print(db.execute("SELECT count(*) FROM store.numbers").fetchone()[0])
"""


@pytest.fixture
def path(tmp_path):
    with duckdb.connect(tmp_path / "s.duckdb") as db:
        db.execute("CREATE TABLE numbers AS SELECT hash(range) AS n FROM range(50000)")
    return tmp_path / "s.duckdb"


def test_only_a_checkpoint_changes_the_header_or_a_block_in_use(path):
    with duckdb.connect(path) as db:
        header, content = header_of(path), path.read_bytes()
        db.execute("DELETE FROM numbers WHERE n % 2 = 0; INSERT INTO numbers FROM range(50000)")
        assert path.read_bytes().startswith(content), "a commit has overwritten a part of the file"
        for _ in range(3):
            db.execute("INSERT INTO numbers VALUES (1); CHECKPOINT")
            assert header != (header := header_of(path)), "a checkpoint has left the header alone"


def test_another_process_is_locked_out_but_reads_the_write_ahead_log_through_the_adapter(path):
    with duckdb.connect(path) as db:
        db.execute("INSERT INTO numbers VALUES (1)")
        done = subprocess.run([sys.executable, "-c", READER, path], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False", "50001"], done.stderr


def test_the_message_for_a_bad_block_is_known(path):
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + b"x" * (len(content) - 20_000))
    with duckdb.connect() as db, pytest.raises(duckdb.Error) as caught:
        attach_unlocked(db, path, "store")
        db.execute("SELECT sum(n) FROM store.numbers").fetchall()
    assert is_damaged(caught.value), f"DuckDB words it otherwise: {caught.value}"


def test_threads_do_not_move_each_other_in_a_store(tmp_path):
    """A block from the wrong place has a sound checksum, so DuckDB would believe it."""
    (path := tmp_path / "worker-0.duckdb").write_bytes(b"0123456789")
    with _Unlocked().open(str(path)) as file, ThreadPoolExecutor(1) as other:
        file.seek(2)
        other.submit(file.seek, 7).result()
        assert (file.read(2), other.submit(file.read, 2).result()) == (b"23", b"78")
