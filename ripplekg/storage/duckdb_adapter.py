"""All that rests on how DuckDB works inside: its file header, its locks and its error messages.

DuckDB lets one process at a time open a file, so a reader attaches a store through a file system
that takes no lock. That is sound between two checkpoints: until the next one changes the file's
header, a writer only adds to its write-ahead log and to free blocks.
tests/storage/test_duckdb_adapter.py says which of these a new release has changed.
"""

import io
import os
import threading
from pathlib import Path

import duckdb
from fsspec.implementations.local import LocalFileSystem

_HEADER_BYTES = 3 * 4096


class _SharedFile(io.FileIO):
    """DuckDB's threads each seek and then read, unguarded, so each has a position of its own."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._thread = threading.local()

    def tell(self) -> int:
        return getattr(self._thread, "position", 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert whence == os.SEEK_SET
        self._thread.position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None
        data = os.pread(self.fileno(), size, self.tell())
        self.seek(self.tell() + len(data))
        return data


class _Unlocked(LocalFileSystem):  # type: ignore[misc]
    protocol = "unlocked"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix("unlocked://")

    def _open(self, path: str, **_: object) -> io.FileIO:
        # The write-ahead log is read in order, by whichever thread is free.
        return _SharedFile(path) if path.endswith(".duckdb") else io.FileIO(path)


def attach_unlocked(db: duckdb.DuckDBPyConnection, path: Path, name: str) -> None:
    """Attach a file for reading. What is read holds only if `header_of` it stays the same."""
    if not db.filesystem_is_registered(_Unlocked.protocol):
        db.register_filesystem(_Unlocked())
    file = duckdb.ConstantExpression(f"unlocked://{path.absolute()}")
    db.execute(f"ATTACH {file} AS {name} (READ_ONLY)")


def header_of(path: Path) -> bytes:
    """Bytes that every checkpoint changes, and nothing else does."""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def is_locked(error: Exception) -> bool:
    return "Could not set lock" in str(error)


def is_damaged(error: Exception) -> bool:
    signs = "corrupt", "checksum", "not a valid duckdb", "could not read enough", "serialization"
    return any(sign in str(error).lower() for sign in signs)
