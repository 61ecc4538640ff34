"""RippleKG from Python: ask a home, try events on a copy of it, and use the topics.

Every call blocks, and works in a notebook's running event loop too.
"""

import asyncio
import queue
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

import msgspec

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.patterns import Pattern
from ripplekg.inference.models.activation import pending_activation
from ripplekg.inference.models.learned import forgotten_in, patterns_of
from ripplekg.inference.processor import Processor
from ripplekg.messages import (
    Change,
    Entry,
    Event,
    Feedback,
    GraphChange,
    LogRecord,
    Rejection,
    UpdateSet,
)
from ripplekg.settings import Settings, load_settings
from ripplekg.sources.validation import InvalidMessage, entry_from
from ripplekg.storage.questions.changes import copied_store
from ripplekg.storage.questions.facts import Assertion, Fact, Selection, history, live_facts
from ripplekg.storage.questions.forgotten import Forgotten
from ripplekg.storage.questions.reading import read, reading, stores_of
from ripplekg.storage.questions.results import Results
from ripplekg.storage.questions.sets import Explanation, decode_set, explanation_of, published_sets
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica, digest_of
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.produce import Delivery, produce
from ripplekg.streams.sinks.consume import consume
from ripplekg.times import FOREVER, now, parse_duration, parse_time

__all__ = [
    "Assertion",
    "Change",
    "Client",
    "Event",
    "Explanation",
    "Fact",
    "Feedback",
    "Forgotten",
    "GraphChange",
    "Home",
    "Pattern",
    "Rejection",
    "Results",
    "RippleError",
    "Sandbox",
    "UpdateSet",
]

T = TypeVar("T")
Message = Entry | Mapping[str, Any]


class Where(TypedDict, total=False):
    """Names are exact, and `entity` is either end. `as_of` is an ISO time."""

    entity: str
    subject: str
    relation: str
    object: str
    as_of: str
    seq: int


class Reading(TypedDict, total=False):
    """With neither `count` nor `idle_seconds`, reading goes on for ever."""

    count: int
    idle_seconds: float
    from_start: bool


class Home:
    """The folder of `serve`, `train` or a replay. It is only read, and may be in use."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise RippleError(f"there is no home at {path}")

    def facts(self, **where: Unpack[Where]) -> Results[Fact]:
        return Results(Fact, read(self.path, lambda db: live_facts(db, _selection(where))))

    def history(self, **where: Unpack[Where]) -> Results[Assertion]:
        return Results(Assertion, read(self.path, lambda db: history(db, _selection(where))))

    def update_sets(self) -> Results[UpdateSet]:
        """Those that the home keeps, in the order of the log, but for retracted events'."""
        with reading(self.path, lambda db: published_sets(db, FOREVER, empty_too=True)) as sets:
            return Results(UpdateSet, sets)

    def explain(self, event_id: str) -> Explanation:
        return read(self.path, lambda db: explanation_of(db, event_id))

    def forgotten(
        self,
        transaction: str | None = None,
        limit: int | None = None,
        *,
        follow: str | None = None,
        transaction_timeout: str | None = None,
    ) -> Results[Forgotten]:
        """The changes that transactions left undone and nobody has rejected, likeliest first."""
        settings = load_settings({"follow": follow, "transaction_timeout": transaction_timeout})
        return Results(Forgotten, forgotten_in(self.path, settings, transaction).changes[:limit])

    def patterns(self, relation: str | None = None, model: str | None = None) -> list[Pattern]:
        return patterns_of(self.path, model, relation)

    def sandbox(self) -> "Sandbox":
        """The home's model on a copy of its graph, in memory."""
        if not stores_of(self.path):
            return Sandbox(Replica(), Registry(self.path))
        with copied_store(self.path) as store:
            replica = deepcopy(Replica(store), {id(store): None})  # all in memory, with no store
        return Sandbox(replica, Registry(self.path))


class Sandbox:
    """Gives the update sets that a worker would. Nothing is saved or published."""

    def __init__(self, replica: Replica, registry: Registry) -> None:
        self._registry = registry
        self._replica, self._processor = replica, Processor(replica, registry, "auto")
        replica.apply(LogRecord(activation=pending_activation(registry, replica)))
        if not (replica.active and replica.active.model):
            raise RippleError(f"{registry.folder.parent} has no model: run `ripplekg train`")

    def backfill(self, messages: Iterable[Message]) -> None:
        """Add history to the graph. It gets no update sets."""
        self._apply(messages, backfill=True)

    def what_if(self, messages: Iterable[Message]) -> Results[UpdateSet]:
        """The update sets that these events and feedback would get. The sandbox stays as it is."""
        return Sandbox(deepcopy(self._replica), self._registry).process(messages)

    def process(self, messages: Iterable[Message]) -> Results[UpdateSet]:
        """Like `what_if`, but the messages stay in the sandbox's graph."""
        events, size = self._apply(messages, backfill=False), Settings().batch_size
        batches = (events[start : start + size] for start in range(0, len(events), size))
        answers = map(self._processor.answer, batches)
        return Results(
            UpdateSet, (decode_set(body) for one in answers for _, body in one.published)
        )

    def _apply(self, messages: Iterable[Message], backfill: bool) -> list[Event]:
        record = LogRecord.of(_checked(messages, Settings()), backfill=backfill)
        replica = self._replica
        digests: dict[str, int] = {}
        for number, event in enumerate(record.events):
            event.id = event.id or f"sandbox:{replica.offset}:{number}"
            digest, known = digest_of(event), replica.receipts.get(event.id)
            known = None if event.id in replica.retracted else known
            if digests.setdefault(event.id, known.digest if known else digest) != digest:
                raise RippleError(f"the id {event.id!r} was first used for another event")
        replica.apply(record)
        return record.events


class Client:
    """Takes any setting by name. `RIPPLEKG_*` variables and `config` give the others."""

    def __init__(
        self, broker: str | None = None, config: str | Path | None = None, **settings: object
    ) -> None:
        for name in sorted(settings.keys() - Settings.__struct_fields__):
            raise RippleError(f"there is no setting {name!r}")
        given = load_settings({"broker": broker, **settings}, Path(config) if config else None)
        self._cluster = Cluster(given)

    def produce(self, messages: Iterable[Message], backfill: bool = False) -> None:
        """Send events and feedback in this order, and return once Kafka has them all."""
        entries = _checked(messages, self._cluster.settings)
        with self._cluster.explaining_errors(), ThreadPoolExecutor(1) as thread:
            sending = produce(self._cluster, entries, Delivery(backfill), lambda _: None)
            thread.submit(asyncio.run, sending).result()

    def updates(self, **how: Unpack[Reading]) -> Generator[UpdateSet, None, None]:
        """Each event's update set, once."""
        return self._consume("updates", UpdateSet, how)

    def changes(self, **how: Unpack[Reading]) -> Generator[GraphChange, None, None]:
        return self._consume("changes", GraphChange, how)

    def rejections(self, **how: Unpack[Reading]) -> Generator[Rejection, None, None]:
        return self._consume("rejected", Rejection, how)

    def _consume(self, topic: str, kind: type[T], how: Reading) -> Generator[T, None, None]:
        with self._cluster.explaining_errors(), _batches(self._cluster, topic, how) as batches:
            for batch in batches:
                yield from (msgspec.json.decode(value, type=kind) for value in batch)


class _Abandoned(Exception):
    """The caller has stopped reading."""


@contextmanager
def _batches(cluster: Cluster, topic: str, how: Reading) -> Iterator[Iterator[list[bytes]]]:
    """A topic, read by a thread that stays one batch ahead of the caller."""
    ready: queue.Queue[list[bytes] | Exception | None] = queue.Queue(1)
    abandoned = threading.Event()

    def hand_over(item: list[bytes] | Exception | None) -> None:
        if abandoned.is_set():
            raise _Abandoned
        if item != []:
            ready.put(item)

    def run() -> None:
        with suppress(_Abandoned):
            try:
                asyncio.run(consume(cluster, topic, hand_over, **how))
                hand_over(None)
            except Exception as error:
                hand_over(error)

    def taken() -> Iterator[list[bytes]]:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    threading.Thread(target=run, daemon=True).start()
    try:
        yield taken()
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # lets a waiting `put` return


def _checked(messages: Iterable[Message], settings: Settings) -> list[Entry]:
    """Copies of the messages. All are checked before any is used."""
    latest, entries = now() + parse_duration(settings.max_future), []
    for number, message in enumerate(messages):
        try:
            entries.append(entry_from(msgspec.to_builtins(message), latest))
        except (InvalidMessage, TypeError) as error:
            raise RippleError(f"message {number}: {error}") from None
    return entries


def _selection(where: Where) -> Selection:
    given: dict[str, Any] = dict(where)
    try:
        time = parse_time(given.pop("as_of")) if "as_of" in given else FOREVER
    except ValueError as error:
        raise RippleError(f"as_of: {error}") from None
    return Selection(**given, time=time)
