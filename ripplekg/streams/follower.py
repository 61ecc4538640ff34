"""Keeps a process's own replica in step with the log."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import filelock
from aiokafka import ConsumerRecord
from xxhash import xxh3_64_hexdigest

from ripplekg.errors import RippleError
from ripplekg.messages import LogRecord
from ripplekg.progress import say, warn
from ripplekg.storage.questions.reading import position_in, read
from ripplekg.storage.replica import Replica
from ripplekg.storage.snapshot import load_snapshot, snapshot_in
from ripplekg.storage.store import LogPosition, Store
from ripplekg.streams.kafka.log import Log, Written
from ripplekg.streams.task_queue import TaskQueue, Work
from ripplekg.times import FOREVER, now

T = TypeVar("T")

ERASURE_PLAN = Path(".erasing", "plan.json")  # in a home, while an erasure is unfinished

_COMMIT_SECONDS, _COMMIT_SEQS, _COMMIT_BYTES = 5, 100_000, 32_000_000
_SMALL_BYTES = 20_000
_FORGETTINGS = 100  # in the time for which update sets are kept


class Follower:
    """Applies the log to a replica, and commits its store.

    Only one task may use it at a time. Slow work runs in a thread, so the Kafka clients stay alive.
    """

    def __init__(self, log: Log, replica: Replica, store: Store, keep_sets: int) -> None:
        self.log = log
        self.replica = replica
        self._store = store
        self._committed_at, self._committed = time.monotonic(), replica.position
        self._keep_sets, self._forget_at = keep_sets, 0
        self._uncommitted_bytes = 0  # of the log's records
        self._commits = TaskQueue(most=1)
        self._thread = ThreadPoolExecutor(1)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run work in the follower's one thread. Several would each keep their freed memory."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def follow(self, wait: float = 0) -> list[LogRecord]:
        """Apply the records that come within `wait` seconds, and return them."""
        records = await self.log.read(wait)
        return await self.in_thread(partial(self._apply, records)) if records else []

    async def reach(self, offset: int) -> None:
        """Apply all records before this offset."""
        while self.replica.offset < offset:
            await self.follow(wait=1)
            is_due = time.monotonic() - self._committed_at > _COMMIT_SECONDS
            is_due |= self._uncommitted_bytes > _COMMIT_BYTES
            if is_due or self.replica.seq - self._committed.seq > _COMMIT_SEQS:
                await self.begin_commit()

    async def take(self, written: Written) -> None:
        """Apply the log up to a record of one's own. If it is the next, it need not be read."""
        if written.offset != self.log.position:
            await self.reach(written.end)
            return
        self.log.skip()
        if len(written.value) < _SMALL_BYTES:  # the way to a thread and back would take longer
            self.replica.apply(written.record, written.offset)
        else:
            await self.in_thread(partial(self.replica.apply, written.record, written.offset))
        self.replica.log_id = _log_id(written.value)

    async def catch_up(self) -> None:
        await self.reach(await self.log.end())

    async def commit(self) -> None:
        await self.begin_commit()
        await self.committed()

    async def begin_commit(self, then: Work | None = None) -> None:
        """Commit what has been applied so far, while work goes on. The next raises its error."""
        await self._commits.settle()
        if now() >= self._forget_at:
            await asyncio.to_thread(self._store.forget_sets, now() - self._keep_sets)
            self._forget_at = now() + self._keep_sets // _FORGETTINGS
        self._committed_at, self._committed = time.monotonic(), self.replica.position
        write, self._uncommitted_bytes = self._store.seal(self._committed), 0

        async def commit() -> None:
            await asyncio.to_thread(write)
            if then:
                await then()

        await self._commits.add(commit)

    async def committed(self) -> None:
        """Wait for the commit that has begun."""
        await self._commits.settle()

    def _apply(self, records: list[ConsumerRecord]) -> list[LogRecord]:
        decoded = [self.log.decode(record) for record in records]
        for record, log_record in zip(records, decoded, strict=True):
            self.replica.apply(log_record, record.offset)
        self._uncommitted_bytes += sum(len(record.value) for record in records)
        self.replica.log_id = _log_id(records[-1].value)
        return decoded


@asynccontextmanager
async def open_follower(
    log: Log, home: Path, role: str, keep_sets: int = FOREVER
) -> AsyncIterator[Follower]:
    """Restore a replica from the first store of this role that no other process is using."""
    with _claim_store(home, role) as path:
        refuse_half_erased(home)
        if not path.exists():
            await _check_home(log, home)
        with Store(path) as store:
            if store.position().offset and not await belongs_to(store.position(), log):
                raise _foreign(f"the store {path}", log)
            if not store.position().offset and (home / "snapshot").exists():
                await _start_from_snapshot(log, home / "snapshot", store)
            log.seek(store.position().offset)
            yield Follower(log, await asyncio.to_thread(Replica, store), store, keep_sets)


def refuse_half_erased(home: Path) -> None:
    if (home / ERASURE_PLAN).exists():
        raise RippleError(f"an erasure in {home} has not ended: run `ripplekg erase` again")


async def belongs_to(position: LogPosition, log: Log) -> bool:
    """Whether a store that has come so far was built from this log."""
    log_id, offset, _ = position
    return offset > 0 and log_id == await _log_id_before(log, offset)


async def _check_home(log: Log, home: Path) -> None:
    """A new store must not begin another graph in a home that holds the last copy of one."""
    try:
        position = await asyncio.to_thread(read, home, position_in)
    except RippleError:  # there is no other store, or its own process reports what is wrong
        position = LogPosition()
    if position.log_id and not await belongs_to(position, log):
        raise _foreign(f"the graph in {home / 'stores'}", log)
    if (home / "snapshot").exists() and not position.offset and not await log.end():
        raise _foreign(f"the snapshot in {home}", log)


def _foreign(what: str, log: Log) -> RippleError:
    return RippleError(
        f"{what} was not built from this cluster's {log.name}, or that log has lost records, so"
        " it may be the last copy of the graph. Check --broker and --topic-prefix. If the log is"
        " lost, `ripplekg rebuild` writes a new one from this home; for a new graph, use another"
        " --home"
    )


async def _start_from_snapshot(log: Log, folder: Path, store: Store) -> None:
    """A snapshot only saves time: without it, the log gives the same graph."""
    try:
        snapshot = snapshot_in(folder)
        if not await belongs_to(snapshot.position, log):
            raise RippleError(f"it was not taken from this cluster's {log.name}")
        await asyncio.to_thread(load_snapshot, snapshot, folder, store)
    except RippleError as error:
        warn(f"reading the whole log, as the snapshot {folder} is of no use: {error}")
    else:
        say(f"Starting from the snapshot at seq {snapshot.position.seq:,}")


def _log_id(value: bytes | None) -> str:
    """A record holds the microsecond when it was made, so the last one applied names the log."""
    return xxh3_64_hexdigest(value or b"")


async def _log_id_before(log: Log, offset: int) -> str | None:
    if await log.end() < offset:
        return None
    log.seek(offset - 1)
    while not (records := await log.read(wait=1)):
        pass
    return _log_id(records[0].value)


@contextmanager
def _claim_store(home: Path, role: str) -> Iterator[Path]:
    folder = home / "stores"
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            claim = filelock.FileLock(folder / f".{role}-{number}.lock").acquire(blocking=False)
        except filelock.Timeout:
            continue
        with claim:
            yield folder / f"{role}-{number}.duckdb"
        return
