"""What `sync` has written to one database, and how far it has read the changes topic.

It is a SQLite file in the home. Facts are held by digest, so that it keeps no name.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import msgspec
from xxhash import xxh3_64_hexdigest

from ripplekg.errors import RippleError
from ripplekg.streams.kafka.bookmarks import Landmark

FOLDER = "sync"
UNSURE = -1  # the seq of a fact that may or may not be in the database

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -64000;
CREATE TABLE IF NOT EXISTS facts (digest BLOB PRIMARY KEY, live INT, seq INT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS position (body BLOB);
"""


class Position(msgspec.Struct, frozen=True):
    log: str | None  # the fingerprint of the log's first record
    last: Landmark | None  # the last record of the changes topic that is in the database
    after_seq: int  # changes up to this one are in the database, wherever on the topic they come

    @property
    def offset(self) -> int:
        return self.last.offset + 1 if self.last else 0


class Written(NamedTuple):
    digest: bytes
    live: bool
    seq: int


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @property
    def position(self) -> Position | None:
        row = self._db.execute("SELECT body FROM position").fetchone()
        return msgspec.json.decode(row[0], type=Position | None) if row else None

    def move_to(self, position: Position | None) -> None:
        with self._db:
            self._db.execute("DELETE FROM position")
            self._db.execute("INSERT INTO position VALUES (?)", [msgspec.json.encode(position)])

    def find(self, digests: Sequence[bytes]) -> dict[bytes, tuple[bool, int]]:
        """Whether each known fact is live, and the seq as of which that was written."""
        listed = ",".join("?" * len(digests))
        rows = self._db.execute(f"SELECT * FROM facts WHERE digest IN ({listed})", digests)
        return {digest: (bool(live), seq) for digest, live, seq in rows}

    def live(self) -> set[bytes]:
        return {digest for (digest,) in self._db.execute("SELECT digest FROM facts WHERE live")}

    def last_seq(self) -> int:
        return int(self._db.execute("SELECT max(seq) FROM facts").fetchone()[0] or 0)

    def note(self, facts: Iterable[Written]) -> None:
        with self._db:
            self._db.executemany("REPLACE INTO facts VALUES (?, ?, ?)", facts)

    def keep_only(self, digests: set[bytes]) -> None:
        known = self._db.execute("SELECT digest FROM facts")
        others = [row for row in known if row[0] not in digests]
        with self._db:
            self._db.executemany("DELETE FROM facts WHERE digest = ?", others)

    def doubt_all(self) -> None:
        """For a database that may have been restored, emptied or changed by hand."""
        self.move_to(None)
        with self._db:
            self._db.execute("UPDATE facts SET seq = ?", [UNSURE])


@contextmanager
def open_journal(home: Path, identity: str) -> Iterator[Journal]:
    path = home / FOLDER / f"{xxh3_64_hexdigest(identity.encode())}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        claim = filelock.FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise RippleError(
            f"another `ripplekg sync` on {home} is writing to that database"
        ) from None
    try:
        with claim, closing(sqlite3.connect(path, check_same_thread=False)) as db:
            db.executescript(_TABLES)
            yield Journal(db)
    except sqlite3.Error as error:
        raise RippleError(
            f"cannot use {path}: {error}. If it is damaged, delete it, and all is written again"
        ) from None
