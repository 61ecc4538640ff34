"""The wire types: what travels on the topics, and stands one a line in files."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

LOG_FORMAT = 2
MESSAGE_FORMAT = 1
AUDIT_SHARE = 0.05
MAX_NAME_LENGTH = 1000
MAX_TEXT_LENGTH = 20_000

Op = Literal["add", "delete"]
Cause = Literal["event", "feedback", "sure", "correction", "retraction", "lifetime"]
Doubt = Literal[
    "no_model",
    "not_calibrated",
    "foreign_graph",
    "alarm",
    "saturated",
    "rules_changed",
    "stale_labels",
    "no_trainer",
]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]

# Keys of `meta` are sorted, so that equal messages have equal bytes.
encoder = msgspec.json.Encoder(order="deterministic")


class Event(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """One fact starts, is seen again, or ends."""

    id: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] = ""
    op: Op = "add"
    subject: Name
    relation: Name
    object: Name
    time: Annotated[str, Meta(description="ISO 8601 date or time; UTC unless it has a zone")]
    text: Text | UnsetType | None = UNSET
    meta: dict[str, Any] | UnsetType | None = UNSET
    transaction: (
        Annotated[Name, Meta(description="Changes that were made together have the same one")]
        | UnsetType
        | None
    ) = UNSET


class Change(Struct, frozen=True, omit_defaults=True, gc=False):
    """The addition or deletion of one fact."""

    op: Op
    subject: Name
    relation: Name
    object: Name
    hop: Annotated[int, Meta(ge=1, le=100)] | None = None


class Feedback(Struct, omit_defaults=True):
    """All the true updates of one event or, if not `complete`, a verdict on some."""

    event_id: Name
    updates: list[Change]
    complete: bool = True
    rejected: list[Change] = []


class Reason(Struct, gc=False):
    """The change that triggered an update, or a fact that supports it."""

    role: Literal["trigger", "support"]
    op: Op
    subject: str
    relation: str
    object: str


class Update(Struct, gc=False):
    """A change that should follow from an event."""

    op: Op
    subject: str
    relation: str
    object: str
    hop: int
    score: float
    tier: Literal["sure", "review"]
    because: list[Reason]
    why: Annotated[str, Meta(description="The evidence, as a sentence")] | UnsetType = UNSET
    choice: (
        Annotated[int, Meta(description="Equal for updates of a set that exclude each other")]
        | UnsetType
    ) = UNSET


class Guarantee(Struct, frozen=True):
    """If `certified`, mean recall is at least 1 - alpha, with confidence 1 - delta.

    The floors are lower confidence bounds for the thresholds in force, together at delta. They are
    there whether or not the target is met, and are null when nothing can be vouched for.
    """

    alpha: float
    delta: float
    certified: bool
    recall_at_least: float | None = None
    precision_at_least: float | None = None

    @property
    def promised_loss(self) -> float | None:
        """The mean loss that control and the alarm guard: the target's, or else the floor's."""
        if self.certified:
            return self.alpha
        return 1 - self.recall_at_least if self.recall_at_least else None

    def withdrawn(self) -> "Guarantee":
        """The same target, with nothing promised."""
        return Guarantee(self.alpha, self.delta, certified=False)


class ForecastObject(Struct, omit_defaults=True, gc=False):
    """An object that is expected, with the facts that lead to it if there is such a path."""

    object: str
    score: float
    because: list[Reason] = []


class Forecast(Struct, gc=False):
    """The objects expected the next time that the event's subject and relation recur."""

    alpha: float
    certified: bool
    objects: list[ForecastObject]


class UpdateSet(Struct, kw_only=True, gc=False):
    """All that should follow from one event."""

    event_id: str
    event: Event
    seq: int
    model: str | None
    truncated: bool
    guarantee: Guarantee
    audit: bool = False
    updates: list[Update]
    forecast: Forecast | None = None


def is_audited(event_id: str, share: float) -> bool:
    """A random share of events, and the same ones in every process."""
    return xxh3_64_intdigest(event_id.encode()) < share * 2**64


class GraphChange(Struct, kw_only=True, gc=False):
    """A fact really entered or left the graph."""

    op: Op
    subject: str
    relation: str
    object: str
    time: str
    seq: int
    cause: Cause
    event_id: str | None


class Rejection(Struct, kw_only=True):
    """A message that was not accepted, why, and where it came from."""

    reason: str
    field: str | None = None
    value: str | None = None
    topic: str
    partition: int
    offset: int
    index: Annotated[int | None, Meta(description="Place in the record's array")] = None
    headers: Annotated[dict[str, str], Meta(description="The record's own")] = {}
    original: Annotated[bytes | None, Meta(description="The message as received")] = None


class Expiry(Struct, frozen=True):
    """The promise ends `after` this much event time from its evidence, or from the latest label.

    Labels count only while a trainer checks them: complete `feedback` and transactions, or all
    `events` if a pack or `follow` labels them.
    """

    evidence: int
    after: int
    labels: Literal["none", "feedback", "events"] = "none"


class Activation(Struct, frozen=True, kw_only=True):
    """From here on in the log, events are scored with this model and these settings."""

    model: str | None
    thresholds: tuple[float, ...]
    guarantee: Guarantee
    max_candidates: int
    lifetimes: dict[str, int] = {}
    sure_threshold: float | None = None
    forecast_threshold: float | None = None
    forecast_guarantee: Guarantee | None = None
    audit_share: float = AUDIT_SHARE
    chosen_at: int = 0  # names the choice in `chosen.json` that this carries out
    fresh_start: bool = True  # whether the alarm and threshold control forget what came before
    doubts: tuple[Doubt, ...] = ()  # why nothing is promised
    expiry: Expiry | None = None  # None in format 1, whose promises had no end
    changed_at: int | None = None  # under an alarm, the seq at which the losses began to rise
    sure_changed_at: int | None = None  # likewise, under the sure tier's alarm
    precision_changed_at: int | None = None  # and under that on the floor on precision
    forecast_alarm: bool = False
    stands_in_for: str | None = None  # a missing model, whose unanswered events this one answers

    def doubted(self, doubt: Doubt) -> "Activation":
        """The same model and thresholds, with no promise on cascades."""
        return replace(
            self,
            guarantee=self.guarantee.withdrawn(),
            sure_threshold=None,
            doubts=tuple(dict.fromkeys([*self.doubts, doubt])),
        )

    def without_forecast_promise(self) -> "Activation":
        promise = self.forecast_guarantee
        return replace(self, forecast_guarantee=promise and promise.withdrawn())


class Attempt(Struct, frozen=True, kw_only=True):
    """Where things stood when the trainer last tried to make a model."""

    seq: int = 0
    clock: int | None = None
    setup: str | None = None  # a digest of the rule pack and the settings for learning
    failures: int = 0  # tests on held-out labels since one last certified a model


class Heartbeat(Struct, frozen=True, kw_only=True):
    """A trainer holds the lease on the log, and vouches for the promise, until a wall time."""

    trainer: str  # names one run of one process
    home: str  # names its home
    until: int
    succeeds: str | None = None  # the trainer whose lease it takes over
    leaving: bool = False  # another may take over at once
    published_rows: int = 0  # how far the changes topic has come in the graph's history
    attempt: Attempt = Attempt()


Entry = Event | Feedback


class Origin(NamedTuple):
    """Where a message stood in the input, and its record's timestamp."""

    topic: str
    partition: int
    offset: int
    place: int
    time: int


class LogRecord(Struct, kw_only=True):
    """One micro-batch of the log. An activation and retractions come before the entries."""

    format: int = LOG_FORMAT
    received: int = 0
    backfill: bool = False
    automatic: bool = False  # its feedback applies the `sure` tier, and is no label
    heartbeat: Heartbeat | None = None
    activation: Activation | None = None
    replaces: int | None = None  # the activation counts only if the one at this seq is in force
    retracted: list[str] = []  # ids of events that are withdrawn
    events: list[Event] = []
    # Each with the number of this record's events that precede it.
    feedback: list[tuple[int, Feedback]] = []
    origins: list[Origin] = []  # one for each feedback, if they came from an input topic
    # For each run of events from one input record: where it ends in `events`, and its last origin.
    event_origins: list[tuple[int, Origin]] = []
    rebuilt: bool = False  # it comes from a store, so its origins are places in an earlier input
    skipped: int = 0  # seqs before its first that are not given, since what had them was erased

    @classmethod
    def of(cls, entries: Iterable[Entry], **fields: Any) -> Self:
        record = cls(**fields)
        for entry in entries:
            if isinstance(entry, Event):
                record.events.append(entry)
            else:
                record.feedback.append((len(record.events), entry))
        return record

    def entries(self) -> Iterator[Entry]:
        start = 0
        for end, feedback in self.feedback:
            yield from self.events[start:end]
            yield feedback
            start = end
        yield from self.events[start:]
