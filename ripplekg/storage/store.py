"""The durable record in DuckDB: all that the log held, by event time and by seq."""

import fcntl
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb
import pyarrow as pa

from ripplekg.errors import RippleError
from ripplekg.storage.columns import Column, Columns, table_from
from ripplekg.storage.duckdb_adapter import is_damaged, is_locked
from ripplekg.storage.long_values import (
    Row,
    long_columns,
    rows_of,
    shorten_stored,
    shortened,
    whole,
)
from ripplekg.storage.set_blocks import BLOCK_BYTES, blocks_of, sets_in
from ripplekg.storage.tables import STORE_FORMAT, TABLES, columns_of, migrate

# Left alone, DuckDB would fill most of the memory with its cache.
_MEMORY_LIMIT = "128MB"

_CHECKPOINT = "16MB"
_SCANNING_BYTES, _ROWS_IN_MEMORY = 32_000_000, 8 * 2048  # a few copies of what DuckDB reads at once
_WIDEST_ROWS = (
    "SELECT max(strlen(subject) + strlen(relation) + strlen(object)) FROM assertions",
    "SELECT max(strlen(id) + coalesce(strlen(transaction), 0)) FROM events",
)
FIRST_SET = "first update set"
_INSERT_BYTES = 4_000_000
_ROW_GROUP = 16_384  # each checkpoint writes the last group of rows again

_BLOCKS_WITH = """
FROM update_sets WHERE last_seq >= $1 AND first_seq <= $2 AND rowid IN (
    SELECT rowid FROM (
        SELECT rowid, unnest(seqs) AS seq FROM update_sets WHERE last_seq >= $1 AND first_seq <= $2
    ) WHERE seq IN (FROM unnest($3)))
"""

_OLD_BLOCKS = """
FROM update_sets WHERE last_seq < $1 AND rowid NOT IN (
    SELECT rowid FROM (SELECT rowid, unnest(seqs) AS seq FROM update_sets WHERE last_seq < $1)
    WHERE seq IN (FROM unnest($2::BIGINT[])))
"""
_FORGET_PIECES = f"""
DELETE FROM pieces WHERE key IN (SELECT bodies {_OLD_BLOCKS} AND octet_length(bodies) < 100)
"""


class LogPosition(NamedTuple):
    """How far a replica has come: in which log, the next offset to read, and the last seq given."""

    log_id: str = ""
    offset: int = 0
    seq: int = 0


@contextmanager
def explaining_errors(path: Path, verb: str) -> Iterator[None]:
    """Say which store failed, and whether it is in use or damaged."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        if is_locked(error):
            cause = "another process has it open"
        elif is_damaged(error):
            cause = (
                f"it is damaged ({cause}). Move it and its .wal file to another folder, and the"
                " graph is read from the log again. If the log is lost too, `ripplekg rebuild` can"
                " use any other store of this home, or its snapshot"
            )
        raise RippleError(f"cannot {verb} the store {path}: {cause}") from None


class Store:
    """One DuckDB file that holds a replica's tables.

    Rows wait in memory until `commit` writes them, with the log position, in one transaction.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._waiting: dict[str, list[Columns]] = {table: [] for table in TABLES}
        self._loose_sets: dict[int, bytes] = {}  # too few for a block, as yet
        self._loose_bytes = 0
        self.spared_sets: Collection[int] = ()  # seqs whose sets are kept however old they are
        self._lock = threading.RLock()  # the connection serves one thread at a time
        self._db = duckdb.connect(config={"threads": 1, "temp_directory": f"{path}.tmp"})
        try:
            with explaining_errors(path, "open"):
                self._open()
        except RippleError:
            self._db.close()
            raise
        # How far the process has come in its input and its other work; saved with each commit.
        self.marks: dict[str, int] = dict(self.query("FROM marks"))
        self._saved = self.position(), dict(self.marks)

    def _open(self) -> None:
        file = duckdb.ConstantExpression(str(self.path))
        self._db.execute(f"ATTACH {file} AS store (ROW_GROUP_SIZE {_ROW_GROUP}); USE store")
        self._db.begin()
        self._db.execute(
            f"CREATE TABLE IF NOT EXISTS replica AS SELECT {STORE_FORMAT} AS format,"
            " '' AS log_id, 0::BIGINT AS next_offset, 0::BIGINT AS seq"
        )
        [(found,)] = self._db.execute("SELECT format FROM replica").fetchall()
        if found > STORE_FORMAT:
            raise RippleError(
                f"the store {self.path} has format {found}, and this release reads up to"
                f" {STORE_FORMAT}: upgrade RippleKG"
            )
        for table, columns in TABLES.items():
            self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        if found < STORE_FORMAT:
            migrate(self._db)
            self._db.execute("COMMIT; BEGIN")  # DuckDB cannot alter and update a table at once
            shorten_stored(self._db)
        self._db.commit()
        self._limit_memory(checkpoint=found < STORE_FORMAT)

    def _limit_memory(self, checkpoint: bool) -> None:
        """Rows of format 1 may be too long for the limit, until a checkpoint has replaced them."""
        if checkpoint:
            self._db.execute("CHECKPOINT")
        self._db.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def position(self) -> LogPosition:
        [row] = self.query("SELECT log_id, next_offset, seq FROM replica")
        return LogPosition(*row)

    def add(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.add_columns(table, *zip(*rows, strict=True))

    def add_columns(self, table: str, *columns: Column) -> None:
        if len(columns[0]):
            self._waiting[table].append(columns)

    def add_sets(self, sets: dict[int, bytes]) -> None:
        self._loose_sets |= sets
        self._loose_bytes += sum(map(len, sets.values()))
        if self._loose_bytes >= BLOCK_BYTES:
            self._pack_sets()

    def _pack_sets(self) -> None:
        self.add("update_sets", list(blocks_of(self._loose_sets)))
        self._loose_sets, self._loose_bytes = {}, 0

    @property
    def first_kept_set(self) -> int:
        return self.marks.get(FIRST_SET, 0)

    def forget_sets(self, before: int) -> None:
        """Have the next commit delete the blocks of sets whose events all came before then."""
        [(seq,)] = self.query(
            "SELECT max(seq) FROM events WHERE seq >= ? AND received < ?",
            [self.first_kept_set, before],
        )
        if seq:
            self.marks[FIRST_SET] = seq + 1

    def commit(self, position: LogPosition) -> None:
        self.seal(position)()

    def seal(self, position: LogPosition) -> Callable[[], None]:
        """Returns the work of committing what is waiting now, which another thread may do.

        Rows can be added meanwhile, but it must have ended before the next seal.
        """
        self._pack_sets()
        counts = {table: len(parts) for table, parts in self._waiting.items() if parts}
        is_forgetting = self.marks.get(FIRST_SET) != self._saved[1].get(FIRST_SET)
        spared = list(self.spared_sets) if is_forgetting else None
        return partial(self._write, position, dict(self.marks), counts, spared)

    def _write(
        self,
        position: LogPosition,
        marks: dict[str, int],
        counts: dict[str, int],
        spared: list[int] | None,
    ) -> None:
        """Old update sets are deleted if `spared` is given."""
        if self._saved == (position, marks) and not counts:
            return
        tables = {table: self._waiting[table][:count] for table, count in counts.items()}
        if marks != self._saved[1]:
            tables["marks"] = [(list(marks), list(marks.values()))]
        with self._lock, explaining_errors(self.path, "write to"):
            # A checkpoint would make a reader of the file start again, so it waits while it can.
            threshold = "1GB" if self._is_read() else _CHECKPOINT
            self._db.execute(f"SET checkpoint_threshold = '{threshold}'")
            with self._transaction(position):
                if "marks" in tables:
                    self._db.execute("DELETE FROM marks")
                if spared is not None:
                    for forget in (_FORGET_PIECES, f"DELETE {_OLD_BLOCKS}"):
                        self._db.execute(forget, [marks[FIRST_SET], spared])
                for table, parts in tables.items():
                    self._insert(table, table_from(table, parts))
            self._saved = position, marks
            for table, count in counts.items():
                del self._waiting[table][:count]

    def _insert(self, table: str, rows: pa.Table) -> None:
        step = max(len(rows) * _INSERT_BYTES // max(rows.nbytes, 1), 1)
        for start in range(0, len(rows), step):
            short, pieces = shortened(table, rows.slice(start, step))
            self._db.from_arrow(short).insert_into(table)
            if pieces:
                self._insert("pieces", table_from("pieces", [list(zip(*pieces, strict=True))]))

    @contextmanager
    def loading(
        self, position: LogPosition, store_format: int
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """Fill the tables of an empty store, up to this position, wholly or not at all."""
        if store_format == 1:
            self._db.execute("RESET memory_limit")
        try:
            with self._transaction(position):
                yield self._db
                if store_format == 1:
                    shorten_stored(self._db)
        finally:
            self._limit_memory(checkpoint=store_format == 1)
        self.marks.update(self.query("FROM marks"))

    @contextmanager
    def _transaction(self, position: LogPosition) -> Iterator[None]:
        self._db.begin()
        try:
            yield
            self._db.execute("UPDATE replica SET log_id = ?, next_offset = ?, seq = ?", position)
        except BaseException:
            self._db.rollback()
            raise
        self._db.commit()

    def _is_read(self) -> bool:
        """Readers in other processes hold a shared lock on the stores' folder."""
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    def query(self, sql: str, parameters: object = None) -> list[tuple[Any, ...]]:
        """Run SQL on what has been committed."""
        with self._lock:
            return self._db.execute(sql, parameters).fetchall()

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """Open a connection for another thread. It sees what has been committed."""
        return self._db.cursor().execute("USE store")

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """Keep DuckDB's cache small while the whole store is read once.

        The memory of a larger cache would never be given back to the system.
        """
        widest = max(self.query(sql)[0][0] or 0 for sql in _WIDEST_ROWS)
        self.query(f"SET memory_limit = '{_SCANNING_BYTES + _ROWS_IN_MEMORY * widest}B'")
        yield
        self.query(f"SET memory_limit = '{_MEMORY_LIMIT}'")
        pa.default_memory_pool().release_unused()

    def batches(self, sql: str) -> Iterator[list[pa.Array]]:
        """Run SQL on what has been committed, and yield its columns, some rows at a time."""
        with self.cursor() as cursor:
            for batch in cursor.sql(sql).to_arrow_reader(50_000):
                yield batch.columns

    def rows(self, table: str, columns: str = "*", where: str = "true") -> Iterator[list[Row]]:
        """A table's committed rows in order, with their long values, some at a time."""
        with self.cursor() as db, self.cursor() as pieces:
            yield from rows_of(db, pieces, table, columns, where)

    def rows_with(self, table: str, keys: set[bytes]) -> list[tuple[Any, ...]]:
        """A text table's rows, as bytes, whose first column is one of these. Committed or not."""
        first = next(iter(columns_of(table)))
        sql = f"SELECT encode(COLUMNS(*)) FROM {table} WHERE {first} IN (FROM unnest(?::TEXT[]))"
        with self._lock:
            rows = self.query(sql, [[key.decode() for key in keys]])
            rows = list(whole(self._db, rows, *long_columns(table, list(columns_of(table)))))
            for part in self._waiting[table]:
                rows += (row for row in zip(*part, strict=True) if row[0] in keys)
        return rows

    def published(self, seqs: Sequence[int]) -> dict[int, bytes]:
        """The update sets that this replica has recorded for these seqs, as they were sent."""
        if not (wanted := set(seqs)):
            return {}
        with self._lock:
            rows = self.query(_BLOCKS_WITH, [min(wanted), max(wanted), list(wanted)])
            rows = list(whole(self._db, rows, -1))
            for part in self._waiting["update_sets"]:
                rows += (row for row in zip(*part, strict=True) if not wanted.isdisjoint(row[2]))
        sets = chain(sets_in(rows), self._loose_sets.items())
        return {seq: body for seq, body in sets if seq in wanted}
