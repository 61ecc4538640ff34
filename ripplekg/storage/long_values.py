"""Keeps a store's rows short: a long value lies in `pieces`, and its row holds a key to them.

DuckDB handles 2,048 rows at a time, and fails if they do not fit in its memory. So a thousand long
values in a column would break every checkpoint, however small the commits that wrote them.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

Row = tuple[Any, ...]

# By table, the columns whose values can be long, and the most bytes that stay in the row.
LONG_COLUMNS = {
    "events": {"text": 4096, "meta": 4096},
    "feedback": {"body": 4096},
    "early_feedback": {"body": 4096},
    "dropped_feedback": {"body": 4096},
    "update_sets": {"bodies": 12_288},
}

_PIECE_BYTES, _BYTES_AT_ONCE = 4096, 8_000_000
_KEY_START = b"\x00long "  # then the value's hash and size
_codec = pa.Codec("zstd", 1)


def shortened(table: str, rows: pa.Table) -> tuple[pa.Table, list[Row]]:
    """The rows with keys in place of their long values, and the rows of `pieces` for those."""
    pieces: list[Row] = []
    for name, most in LONG_COLUMNS.get(table, {}).items():
        column = rows[name].cast(pa.large_binary())
        is_long = pc.greater(pc.binary_length(column), most)
        is_long = pc.or_(is_long, pc.starts_with(column, _KEY_START))
        if places := pc.indices_nonzero(is_long).to_pylist():
            values = column.to_pylist()
            for place in places:
                values[place] = _split(values[place], pieces)
            short = pa.array(values, rows[name].type)
            rows = rows.set_column(rows.column_names.index(name), name, short)
    return rows, pieces


def shorten_stored(db: duckdb.DuckDBPyConnection) -> None:
    """Move long values to `pieces` from tables of format 1, which held them in their rows."""
    for table, columns in LONG_COLUMNS.items():
        for name, most in columns.items():
            is_text = table != "update_sets"
            value = f"encode({name})" if is_text else name
            found = f"SELECT rowid, {value} AS value FROM {table}"
            found = f"FROM ({found}) WHERE octet_length(value) > ? OR value[:{len(_KEY_START)}] = ?"
            long = db.execute(found, [most, _KEY_START]).fetchall()
            if not long:
                continue
            pieces: list[Row] = []
            keys = [(place, _split(whole, pieces)) for place, whole in long]
            db.from_arrow(_table_of(pieces)).insert_into("pieces")
            db.register("keys", _table_of(keys))
            key = "decode(keys.b)" if is_text else "keys.b"
            db.execute(f"UPDATE {table} SET {name} = {key} FROM keys WHERE {table}.rowid = keys.a")
            db.unregister("keys")


def whole(db: duckdb.DuckDBPyConnection, rows: Iterable[Row], *columns: int) -> Iterator[Row]:
    """The rows with the long values of these columns put back, a few megabytes at a time."""
    waiting: list[Row] = []
    keys: set[bytes] = set()
    size = 0
    for row in rows:
        for key in filter(None, [_key_in(row[column]) for column in columns]):
            keys.add(key)
            size += _size_of(key)
        if not keys:
            yield row
            continue
        waiting.append(row)
        size += _PIECE_BYTES
        if size > _BYTES_AT_ONCE:
            yield from _filled(db, waiting, keys, columns)
            waiting, keys, size = [], set(), 0
    if waiting:
        yield from _filled(db, waiting, keys, columns)


def long_columns(table: str, names: list[str]) -> list[int]:
    return [place for place, name in enumerate(names) if name in LONG_COLUMNS.get(table, ())]


def rows_of(
    db: duckdb.DuckDBPyConnection,
    pieces: duckdb.DuckDBPyConnection,
    table: str,
    columns: str = "*",
    where: str = "true",
) -> Iterator[list[Row]]:
    """A table's whole rows in order, in lists of a few megabytes. It keeps two connections busy."""
    result = db.execute(f"SELECT {columns} FROM {table} WHERE {where}")
    long = long_columns(table, [name for name, *_ in result.description])
    some: list[Row] = []
    size = 0
    for row in whole(pieces, chain.from_iterable(iter(lambda: result.fetchmany(500), [])), *long):
        some.append(row)
        size += _PIECE_BYTES + sum(len(row[column] or "") for column in long)
        if size > _BYTES_AT_ONCE:
            yield some
            some, size = [], 0
    if some:
        yield some


def _split(value: bytes, pieces: list[Row]) -> bytes:
    key = _KEY_START + f"{xxh3_128_hexdigest(value)} {len(value)}".encode()
    packed = _codec.compress(value, asbytes=True)
    starts = range(0, len(packed), _PIECE_BYTES)
    pieces += ((key, start, packed[start : start + _PIECE_BYTES]) for start in starts)
    return key


def _key_in(value: str | bytes | None) -> bytes | None:
    start = value[:100].encode() if isinstance(value, str) else value
    return start if start and start.startswith(_KEY_START) else None


def _size_of(key: bytes) -> int:
    return int(key.rpartition(b" ")[2])


def _filled(
    db: duckdb.DuckDBPyConnection, rows: list[Row], keys: set[bytes], columns: tuple[int, ...]
) -> Iterator[Row]:
    found: dict[bytes, list[bytes]] = {key: [] for key in keys}
    # Equal values have equal keys, so a start may come again: that is another copy.
    listed = ", ".join("?" * len(keys))
    sql = f"SELECT key, start, piece FROM pieces WHERE key IN ({listed})"
    result = db.execute(sql, list(keys))
    while pieces := result.fetchmany(1000):
        for key, start, piece in pieces:
            if start == len(found[key]) * _PIECE_BYTES:
                found[key].append(piece)
    for row in rows:
        values = list(row)
        for column in columns:
            if key := _key_in(row[column]):
                value = _codec.decompress(b"".join(found[key]), _size_of(key), asbytes=True)
                values[column] = value.decode() if isinstance(row[column], str) else value
        yield tuple(values)


def _table_of(rows: list[Row]) -> pa.Table:
    return pa.table(dict(zip("abc", zip(*rows, strict=True), strict=False)))
