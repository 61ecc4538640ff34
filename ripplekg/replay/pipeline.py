"""The worker's job without Kafka: the same log order, the same store, the same update sets."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from ripplekg.inference.processor import Processor
from ripplekg.messages import Activation, Entry, LogRecord
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store

_SEQS_A_COMMIT = 10_000


class Pipeline(Protocol):
    """The log takes the order of the calls."""

    @property
    def provider(self) -> str: ...

    def activate(self, activation: Activation) -> None: ...

    def backfill(self, entries: Sequence[Entry]) -> None: ...

    def process(self, entries: Sequence[Entry]) -> list[bytes]:
        """The encoded update sets of the events among `entries`, in order."""


class InProcess:
    def __init__(self, store: Store, settings: Settings, writer: ThreadPoolExecutor) -> None:
        self._store, self._writer, self._batch_size = store, writer, settings.batch_size
        self._replica = replica = Replica(store)
        replica.log_id = "replay"
        self._processor = Processor(replica, Registry(Path(settings.home)), settings.provider)
        self._committed = 0
        self._committing: Future[None] | None = None
        self.provider = self._processor.provider

    def activate(self, activation: Activation) -> None:
        self._processor.prepare(activation)
        self._apply(LogRecord(activation=activation))

    def backfill(self, entries: Sequence[Entry]) -> None:
        for start in range(0, len(entries), _SEQS_A_COMMIT):
            self._apply(LogRecord.of(entries[start : start + _SEQS_A_COMMIT], backfill=True))

    def process(self, entries: Sequence[Entry]) -> list[bytes]:
        published = []
        for start in range(0, len(entries), self._batch_size):
            record = LogRecord.of(entries[start : start + self._batch_size])
            self._apply(record)
            published += self._processor.answer(record.events).published
        return [body for _, body in published]

    def commit(self) -> None:
        self._begin_commit().result()

    def _begin_commit(self) -> Future[None]:
        if self._committing:
            self._committing.result()
        self._committed = self._replica.seq
        self._committing = self._writer.submit(self._store.seal(self._replica.position))
        return self._committing

    def _apply(self, record: LogRecord) -> None:
        if self._replica.seq - self._committed >= _SEQS_A_COMMIT:
            self._begin_commit()
        self._replica.apply(record)


@contextmanager
def local_pipeline(settings: Settings) -> Iterator[InProcess]:
    path = Path(settings.home) / "stores" / "replay.duckdb"
    with Store(path) as store, ThreadPoolExecutor(1) as writer:
        pipeline = InProcess(store, settings, writer)
        gc.freeze()  # spares the collector the history and the libraries
        try:
            yield pipeline
        finally:
            gc.unfreeze()
        pipeline.commit()
