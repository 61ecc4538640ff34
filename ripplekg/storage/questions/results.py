"""Answers as lists that turn into Arrow tables and pandas frames."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import pyarrow as pa
from msgspec import Struct, inspect

from ripplekg.errors import RippleError
from ripplekg.messages import Event, Op, Reason, UpdateSet
from ripplekg.times import parse_time

if TYPE_CHECKING:
    import pandas

T = TypeVar("T", bound=Struct)

_PLAIN = {
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.BytesType: pa.binary(),
}


class Proposal(Struct, gc=False):
    """A row of a table of update sets: one update, and the event that it follows from."""

    event_id: str
    seq: int
    time: str
    model: str | None
    certified: bool
    op: Op
    subject: str
    relation: str
    object: str
    hop: int
    score: float
    tier: str
    because: list[Reason]
    why: str | None
    choice: int | None


class Results(list[T]):
    """A list of one kind of answer or message. An empty one still has its columns."""

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        super().__init__(items)
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (self.kind, list(self))

    def to_arrow(self) -> pa.Table:
        """A row for each item or, of update sets, for each update. `time` is a timestamp in UTC."""
        kind: type[Struct] = Proposal if self.kind is UpdateSet else self.kind
        rows: Sequence[Struct] = list(_proposals(self)) if kind is Proposal else self
        return pa.table(dict(_column(field, rows) for field in msgspec.structs.fields(kind)))

    def to_pandas(self) -> "pandas.DataFrame":
        try:
            return self.to_arrow().to_pandas()
        except ImportError:
            raise RippleError("to_pandas needs the `pandas` extra of RippleKG") from None


def _proposals(sets: Iterable[Any]) -> Iterator[Proposal]:
    for one in sets:
        event = one.event_id, one.seq, one.event.time, one.model, one.guarantee.certified
        yield from (Proposal(*event, **msgspec.structs.asdict(own)) for own in one.updates)


def _column(field: msgspec.structs.FieldInfo, rows: Sequence[Struct]) -> tuple[str, pa.Array]:
    values = [getattr(row, field.name) for row in rows]
    if field.name == "time":
        return "time", pa.array(list(map(parse_time, values)), pa.timestamp("us", "UTC"))
    if field.type is Event:
        return "event_id", pa.array([event.id for event in values], pa.string())
    values = [None if value is msgspec.UNSET else value for value in values]
    plain = msgspec.to_builtins(values, builtin_types=[bytes])
    return field.name, pa.array(plain, _arrow_type(inspect.type_info(field.type)))


def _arrow_type(kind: inspect.Type) -> pa.DataType:
    match kind:
        case inspect.Metadata():
            return _arrow_type(kind.type)
        case inspect.UnionType():  # with None
            return _arrow_type(next(one for one in kind.types if one != inspect.NoneType()))
        case inspect.ListType():
            return pa.list_(_arrow_type(kind.item_type))
        case inspect.DictType():
            return pa.map_(_arrow_type(kind.key_type), _arrow_type(kind.value_type))
        case inspect.StructType():
            return pa.struct([(one.name, _arrow_type(one.type)) for one in kind.fields])
    return _PLAIN[type(kind)]
