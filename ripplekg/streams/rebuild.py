"""Writes a new log from a home's stores, and gives the home stores that belong to that log.

Nothing is deleted, and every step can be interrupted: a second run writes the same records, and so
goes on where the first one stopped.
"""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import filelock

from ripplekg.errors import RippleError
from ripplekg.messages import LogRecord, encoder
from ripplekg.progress import warn
from ripplekg.storage.as_log import records_of
from ripplekg.storage.long_values import rows_of
from ripplekg.storage.questions.reading import Database, attached, position_in, stores_of
from ripplekg.storage.replica import Replica
from ripplekg.storage.set_blocks import sets_in
from ripplekg.storage.snapshot import load_snapshot, snapshot_in
from ripplekg.storage.store import FIRST_SET, Store
from ripplekg.storage.tables import TABLES
from ripplekg.streams.follower import Follower, belongs_to, refuse_half_erased
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import Log, open_log
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.times import FOREVER

_REBUILT = "rebuilt.duckdb"  # the new store, until the old ones are out of its way
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 1000, 16_000_000

_GRAPH = "SELECT count(*), sum(hash(t)), (SELECT seq FROM replica) FROM assertions AS t"
_PUBLISHED_ROWS = """
SELECT greatest(0, (SELECT value FROM marks WHERE name = 'changes'),
    (SELECT max(regexp_extract(body, '"published_rows":(\\d+)', 1)::BIGINT) FROM heartbeats))
"""


class Rebuilt(NamedTuple):
    """The new log, its last seq, and where the old stores went."""

    log: str
    seq: int
    set_aside: Path  # the folder that holds the old stores and the old snapshot


class _Source(NamedTuple):
    path: Path
    seq: int
    published_rows: int


async def rebuild(cluster: Cluster) -> Rebuilt:
    home = Path(cluster.settings.home)
    with _working_folder(home) as folder:
        sources = sources_in(home, folder)
        topics = await open_topics(cluster)
        changes = topics["changes"].partitions
        async with cluster.reader(*changes) as reader:
            has_changes = any((await reader.end_offsets(changes)).values())
        async with (
            cluster.producer() as producer,
            open_log(cluster, topics["log"], producer) as log,
        ):
            with attached([one.path for one in sources]) as db, Store(folder / _REBUILT) as store:
                is_finished = not (home / "stores" / _REBUILT).exists()
                if is_finished and await belongs_to(position_in(db), log):
                    raise RippleError(f"{log.name} holds all that {home} does: nothing to rebuild")
                await write_log(db, log, store)
                copy_sets(db, store)
                if has_changes:  # its consumers have come this far; a new topic gets all again
                    store.marks["changes"] = max(one.published_rows for one in sources)
                store.commit(position := store.position())
        return Rebuilt(log.name, position.seq, _install(folder / _REBUILT, home))


@contextmanager
def _working_folder(home: Path) -> Iterator[Path]:
    """An empty folder, while no other process uses the home's stores."""
    if not (stores_of(home) or (home / "snapshot").exists()):
        raise RippleError(f"{home} holds no store or snapshot: give --home the folder of `serve`")
    folder = home / ".rebuilding"
    with claimed(home):
        refuse_half_erased(home)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def claimed(home: Path, other_locks: Iterable[Path] = ()) -> Iterator[None]:
    """Hold the lock of each store, so that no worker or trainer uses the home."""
    (stores := home / "stores").mkdir(exist_ok=True)
    names = {"trainer-0", "worker-0", *(path.stem for path in stores_of(home))}
    with ExitStack() as claims:
        for path in [*(stores / f".{name}.lock" for name in names), *other_locks]:
            try:
                claims.enter_context(filelock.FileLock(path).acquire(blocking=False))
            except filelock.Timeout:
                user = "workers and trainer" if path.parent == stores else path.parent.name
                raise RippleError(f"{home} is in use: stop its {user} first") from None
        yield


def sources_in(home: Path, folder: Path) -> list[_Source]:
    """The stores that can be read whole, and the snapshot if it has come further than they."""
    sources = list(filter(None, map(_source_in, stores_of(home))))
    if (home / "snapshot").exists():
        try:
            snapshot = snapshot_in(home / "snapshot")
            if all(one.seq < snapshot.position.seq for one in sources):
                with Store(folder / "snapshot.duckdb") as store:
                    load_snapshot(snapshot, home / "snapshot", store)
                sources += filter(None, [_source_in(store.path)])
        except RippleError as error:
            warn(f"the snapshot is passed over: {error}")
    if not any(one.seq for one in sources):
        raise RippleError(f"{home} holds no graph that can be read")
    return sources


def is_whole(store: Path) -> bool:
    return _source_in(store) is not None


def _source_in(path: Path) -> _Source | None:
    try:
        with attached([path]) as db:
            for table in TABLES:
                db.execute(f"SELECT sum(hash(t)) FROM {table} AS t").fetchall()
            [(published_rows,)] = db.execute(_PUBLISHED_ROWS).fetchall()
            return _Source(path, position_in(db).seq, published_rows)
    except duckdb.OutOfMemoryException:
        raise RippleError(f"there is too little memory to read the store {path}") from None
    except duckdb.Error as error:
        warn(f"the store {path} is damaged, and is passed over: {str(error).splitlines()[0]}")
        return None


async def write_log(db: Database, log: Log, store: Store) -> None:
    """Append what the log lacks, fill the store by reading it back, and compare the graphs."""
    end, count = await log.end(), 0
    found: list[bytes] = []
    log.seek(0)
    for values in _in_batches(records_of(db)):
        while len(found) < min(len(values), end - count):
            found += (record.value for record in await log.read(wait=1))
        known, found = found[: len(values)], found[len(values) :]
        if known != values[: len(known)]:
            raise _not_empty(log)
        await log.append_encoded(values[len(known) :])
        count += len(values)
    if await log.end() != count:
        raise _not_empty(log)
    log.seek(0)
    follower = Follower(log, Replica(store), store, FOREVER)
    await follower.reach(count)
    await follower.commit()
    if store.query(_GRAPH) != db.execute(_GRAPH).fetchall():
        raise RippleError(f"{log.name} does not give the stores' graph, so they stay as they are")


def _in_batches(records: Iterator[LogRecord]) -> Iterator[list[bytes]]:
    values: list[bytes] = []
    size = 0
    for value in map(encoder.encode, records):
        values.append(value)
        size += len(value)
        if len(values) == _RECORDS_AT_ONCE or size > _BYTES_AT_ONCE:
            yield values
            values, size = [], 0
    yield values


def _not_empty(log: Log) -> RippleError:
    return RippleError(
        f"{log.name} is not empty, and holds other records than this home's: give --broker or"
        " --topic-prefix a place that has no log yet"
    )


def copy_sets(
    db: Database, store: Store, edit: Callable[[bytes], bytes | None] = lambda body: body
) -> None:
    """`edit` gives None for an update set that is left out."""
    position = store.position()
    is_copied = bytearray(position.seq + 1)  # several stores may hold one set
    for blocks in rows_of(db.cursor(), db.cursor(), "update_sets"):
        sets = {seq: body for seq, body in sets_in(blocks) if not is_copied[seq]}
        for seq in sets:
            is_copied[seq] = True
        store.add_sets({seq: new for seq, body in sets.items() if (new := edit(body))})
        store.commit(position)
    store.marks.update(db.execute("FROM marks WHERE name = ?", [FIRST_SET]).fetchall())
    store.commit(position)


def _install(new: Path, home: Path) -> Path:
    """Returns where the old files are. At every moment, `stores` holds the whole graph."""
    stores, aside = home / "stores", home / f"before-rebuild-{time.time_ns() // 10**6}"
    (aside / "stores").mkdir(parents=True)
    copy = shutil.copy(new, new.with_stem("copy"))
    new.replace(stores / _REBUILT)
    for path in sorted(stores.glob("*.duckdb*")):
        if path.name != _REBUILT:
            path.rename(aside / "stores" / path.name)
    if (home / "snapshot").exists():
        (home / "snapshot").rename(aside / "snapshot")
    Path(copy).rename(stores / "trainer-0.duckdb")
    (stores / _REBUILT).rename(stores / "worker-0.duckdb")
    return aside
