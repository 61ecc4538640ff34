"""Reads a home's stores in place, while other processes may be writing them.

A read takes no lock. If a writer's checkpoint overtakes it, it is thrown away and made again.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import duckdb

from ripplekg.errors import RippleError
from ripplekg.storage.duckdb_adapter import attach_unlocked, header_of
from ripplekg.storage.store import LogPosition
from ripplekg.storage.tables import STORE_FORMAT, TABLES, as_current

T = TypeVar("T")
Database = duckdb.DuckDBPyConnection

_ATTEMPTS = 10
_MEMORY_LIMIT = "512MB"

_PROGRESS = """
SELECT format, greatest(
    (SELECT max(received) FROM {0}.events), (SELECT max(received) FROM {0}.activations), 0), seq
FROM {0}.replica
"""
_TABLES = [table for table in TABLES if table not in ("update_sets", "pieces")]

# Workers hold only the sets that they published. A store left from another log matches no event.
_SETS_OF = """
FROM {0}.update_sets WHERE last_seq IN (
    SELECT seq FROM {0}.events JOIN events AS known USING (seq, id, received))
"""


def stores_of(home: Path) -> list[Path]:
    return sorted((home / "stores").glob("*.duckdb"))


@contextmanager
def reading(home: Path, work: Callable[[Database], T]) -> Iterator[T]:
    """Yield what `work` makes of the tables of the store that has come furthest.

    The stores are let go before that. Tables that `work` has created stay, until the block ends.
    """
    if not (paths := stores_of(home)):
        raise RippleError(
            f"{home} holds no graph: give --home the folder of `ripplekg serve`, or DIR/home of"
            " `ripplekg replay --out DIR`"
        )
    for attempt in range(_ATTEMPTS):
        time.sleep(0.01 * attempt)
        with _scratch_database() as db:
            with _checkpoints_put_off(home):
                headers = list(map(header_of, paths))
                try:
                    _attach(db, paths)
                    result = work(db)
                except duckdb.Error as error:
                    problem = str(error).partition("\n")[0]
                    continue
                if headers != list(map(header_of, paths)):
                    problem = "they change faster than they can be read"
                    continue
            yield result
            return
    raise RippleError(f"cannot read the stores in {home / 'stores'}: {problem}")


def read(home: Path, work: Callable[[Database], T]) -> T:
    with reading(home, work) as result:
        return result


@contextmanager
def attached(paths: list[Path]) -> Iterator[Database]:
    """The tables as `reading` shows them, for stores that no process is writing."""
    with _scratch_database() as db:
        db.execute("RESET memory_limit")  # rows of format 1 can be very long
        if _attach(db, paths) == STORE_FORMAT:
            db.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")
        yield db


def position_in(db: Database) -> LogPosition:
    return LogPosition(*db.execute("SELECT log_id, next_offset, seq FROM replica").fetchall()[0])


def copy_graph(home: Path, target: Path) -> None:
    """Write a store of one's own, with all but the update sets."""

    def copy(db: Database) -> None:
        db.execute(f"ATTACH {duckdb.ConstantExpression(str(target))} AS target")
        for table in ("replica", "pieces", *_TABLES):
            db.execute(f"CREATE OR REPLACE TABLE target.{table} AS FROM {table}")

    read(home, copy)


def _attach(db: Database, paths: list[Path]) -> int:
    """Returns the oldest of their formats."""
    progress, formats = {}, {}
    for number, path in enumerate(paths):
        name = f"store_{number}"
        attach_unlocked(db, path, name)
        [(formats[name], *progress[name])] = db.execute(_PROGRESS.format(name)).fetchall()
        if formats[name] > STORE_FORMAT:
            raise RippleError(f"the store {path} is of a later release: upgrade RippleKG")
    furthest = max(progress, key=progress.__getitem__)
    sources = {table: f"{furthest}.{table}" for table in TABLES}
    for table in _TABLES:
        rows = as_current(table, sources, formats[furthest], progress[furthest][-1])
        db.execute(f"CREATE VIEW {table} AS {rows}")
    current = f"SELECT * REPLACE ({STORE_FORMAT} AS format) FROM {furthest}.replica"
    db.execute(f"CREATE VIEW replica AS {current}")
    others = map(_SETS_OF.format, progress.keys() - {furthest})
    sets = " UNION ALL ".join([f"FROM {furthest}.update_sets", *sorted(others)])
    db.execute(f"CREATE VIEW update_sets AS {sets}")  # two stores may hold one set
    pieces = [
        as_current("pieces", {"pieces": f"{name}.pieces"}, found, 0)
        for name, found in formats.items()
    ]
    db.execute(f"CREATE VIEW pieces AS {' UNION ALL '.join(f'({one})' for one in pieces)}")
    return int(min(formats.values()))


@contextmanager
def _scratch_database() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory(prefix="ripplekg-") as spill,
        duckdb.connect(config={"memory_limit": _MEMORY_LIMIT, "temp_directory": spill}) as db,
    ):
        db.execute("SET enable_progress_bar = false")
        yield db


@contextmanager
def _checkpoints_put_off(home: Path) -> Iterator[None]:
    """Writers look at this lock, and never wait for it."""
    folder = os.open(home / "stores", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_SH)
        yield
    finally:
        os.close(folder)
