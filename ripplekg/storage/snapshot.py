"""A snapshot: a store's tables as Parquet files, from which a new store need not start empty."""

import hashlib
import shutil
import tempfile
from pathlib import Path

import duckdb
import msgspec
from xxhash import xxh3_128

from ripplekg.errors import RippleError
from ripplekg.storage.store import LogPosition, Store
from ripplekg.storage.tables import STORE_FORMAT, TABLES, as_current, tables_of
from ripplekg.times import DAY, now

_MANIFEST = "manifest.json"


class Snapshot(msgspec.Struct):
    """A snapshot's manifest: its format, its place in the log, and its checksums."""

    format: int
    position: LogPosition
    xxh3: dict[str, str]  # the checksum of each table


def write_snapshot(db: duckdb.DuckDBPyConnection, home: Path) -> tempfile.TemporaryDirectory[str]:
    """Write the tables that `db` shows as a draft, which vanishes unless it is published."""
    draft = tempfile.TemporaryDirectory(prefix=".snapshot-", dir=home)
    folder = Path(draft.name) / "snapshot"
    folder.mkdir()
    for table in TABLES:
        db.table(table).write_parquet(str(_file(folder, table)), compression="zstd")
    [position] = db.execute("SELECT log_id, next_offset, seq FROM replica").fetchall()
    checksums = {table: _digest(_file(folder, table)) for table in TABLES}
    manifest = Snapshot(STORE_FORMAT, LogPosition(*position), checksums)
    (folder / _MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return draft


def publish_snapshot(draft: tempfile.TemporaryDirectory[str], home: Path) -> Snapshot:
    """Put a draft in the place of the home's snapshot."""
    folder = home / "snapshot"
    with draft:
        if folder.exists():
            folder.rename(Path(draft.name) / "replaced")
        (Path(draft.name) / "snapshot").rename(folder)
    for left in home.glob(".snapshot-*"):  # by a run that was killed
        if now() - left.stat().st_mtime_ns // 1000 > DAY:
            shutil.rmtree(left, ignore_errors=True)
    return snapshot_in(folder)


def snapshot_in(folder: Path) -> Snapshot:
    try:
        snapshot = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Snapshot)
    except (OSError, ValueError) as error:
        raise RippleError(f"its {_MANIFEST} cannot be read: {error}") from None
    if snapshot.format > STORE_FORMAT:
        raise RippleError(
            f"it has format {snapshot.format}, and this release reads up to {STORE_FORMAT}"
        )
    return snapshot


def load_snapshot(snapshot: Snapshot, folder: Path, store: Store) -> None:
    """Fill an empty store. The files are checked last, as they may be replaced meanwhile."""
    files = {table: str(_file(folder, table)) for table in tables_of(snapshot.format)}
    sources = {table: f"read_parquet({duckdb.ConstantExpression(files[table])})" for table in files}
    try:
        with store.loading(snapshot.position, snapshot.format) as db:
            for table in files:
                rows = as_current(table, sources, snapshot.format, snapshot.position.seq)
                db.execute(f"INSERT INTO {table} {rows}")
            for table in files:
                if _digest(_file(folder, table)) != snapshot.xxh3.get(table):
                    raise RippleError(f"{_file(folder, table).name} does not match its checksum")
    except (OSError, duckdb.Error) as error:
        raise RippleError(str(error).partition("\n")[0]) from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def _file(folder: Path, table: str) -> Path:
    return folder / f"{table}.parquet"
