"""Events by the column: whatever a reader found is checked and written as JSON here."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET
from xxhash import xxh3_128_digest

from ripplekg.messages import MAX_NAME_LENGTH, MAX_TEXT_LENGTH, Event, encoder
from ripplekg.sources import columns as by_column
from ripplekg.sources.columns import NULL, Columns, Mask, Numbers, joined, mask_of
from ripplekg.sources.moments import format_times, parse_times
from ripplekg.sources.options import FIELDS
from ripplekg.sources.skips import Skips
from ripplekg.sources.validation import (
    MAX_EVENT_BYTES,
    MAX_META_DEPTH,
    InvalidMessage,
    decode_entry,
)

BATCH_BYTES = 4_000_000
BATCH_ROWS = 20_000

_NAMES = ("subject", "relation", "object")
_OPTIONAL = ("text", "transaction")


@dataclass
class Rows:
    """What may be events. Names and times are never null, and `meta` is JSON."""

    lines: Numbers
    fields: Columns
    meta: pa.Array | None
    may_nest: bool = False  # whether `meta` may hold more than text
    transaction_in_meta: bool = False  # then an id hashes it once, with `meta`
    is_dump: bool = False  # they come before other events of their time
    are_intervals: bool = False  # each delete ends the add before it

    def where(self, kept: Mask) -> "Rows":
        if kept.all():
            return self
        fields = {name: column.filter(kept) for name, column in self.fields.items()}
        meta = self.meta and self.meta.filter(kept)
        return replace(self, lines=self.lines[kept], fields=fields, meta=meta)


# A part of a file, and the work that remains to be done on it, which any thread may do.
Job = Callable[[Skips], Rows]


@dataclass
class EncodedEvents:
    """Valid events. The JSON of one is `{"id":"`, its id, and its content."""

    keys: pa.Table  # line, time, id (escaped, or null), and a digest of the content
    contents: pa.Array
    relations: Counter[str]  # as they were written
    is_dump: bool
    intervals: pa.Table | None  # of each event its place, time, fact, and whether it is an end


def rows_in_batch(rows: int, size: int) -> int:
    """How many of `rows` that take `size` bytes in all go into one batch."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))


def job_of(lines: Sequence[int], events: list[Event], is_dump: bool = False) -> Job:
    fields = {
        name: pa.array(map(attrgetter(name), events), pa.string(), size=len(events))
        for name in FIELDS
        if name not in _OPTIONAL
    }
    fields["id"] = pc.if_else(pc.equal(fields["id"], ""), NULL, fields["id"])
    for name in _OPTIONAL:
        if (cells := list(map(attrgetter(name), events))).count(UNSET) < len(cells):
            fields[name] = pa.array([cell or None for cell in cells], pa.string())
    metas = [event.meta if type(event.meta) is dict else None for event in events]
    meta = None
    if metas.count(None) < len(metas):
        meta = pc.ascii_rtrim(by_column.lines_in(encoder.encode_lines(metas)), "\n")
        meta = pc.if_else(pc.equal(meta, "null"), NULL, meta)
    return lambda _: Rows(np.array(lines, np.int64), fields, meta, may_nest=True, is_dump=is_dump)


def batch_of(
    file: str, rows: Rows, respell: Callable[[str], str], latest: int, skips: Skips
) -> EncodedEvents | None:
    if not len(rows.lines):
        return None
    fields, coded = dict(rows.fields), rows.fields["time"].dictionary_encode()
    times = parse_times(coded.dictionary)
    fields["time"] = pc.coalesce(format_times(times), coded.dictionary).take(coded.indices)
    fields["relation"] = by_column.mapped(fields["relation"], respell)
    nothing = pa.nulls(len(rows.lines), pa.string())
    fields["op"] = fields.get("op", nothing).fill_null("add")
    ids, times = by_column.escaped(fields.get("id", nothing)), times.take(coded.indices)
    order = ("op", *_NAMES, "time", "text")
    members = by_column.json_members((name, fields[name]) for name in order if name in fields)
    if rows.meta:
        members += by_column.unless_null(rows.meta, [',"meta":', rows.meta])
    last = by_column.json_members([("transaction", fields.get("transaction", nothing))])
    contents = joined(['"', *members, *last, "}\n"])
    hashed = joined(['"', *members, "}\n"]) if last and rows.transaction_in_meta else contents

    is_valid = _plainly_valid(fields, rows.meta if rows.may_nest else None, contents)
    is_valid &= mask_of(pc.less_equal(times, latest))
    for row in np.flatnonzero(~is_valid):
        message = f'{{"id":"{ids[row].as_py() or ""}{contents[row].as_py()}'
        try:
            decode_entry(message.encode(), latest)
            is_valid[row] = True
        except InvalidMessage as error:
            shown = " | ".join(fields[name][row].as_py() for name in (*_NAMES, "time"))
            skips.add_invalid(file, rows.lines[row], error, shown)

    digests = b"".join(map(xxh3_128_digest, hashed.view(pa.binary()).to_pylist()))
    keys = {"line": rows.lines, "time": times, "id": ids, "digest": _in_hex(digests)}
    # Those of one time will be read back together.
    kept = np.flatnonzero(is_valid)
    kept = kept[pc.sort_indices(times.take(kept))]
    counted = pc.value_counts(rows.fields["relation"].filter(is_valid)).flatten()
    relations = Counter(dict(zip(*(column.to_pylist() for column in counted), strict=True)))
    table = pa.table(keys | {"place": np.arange(len(contents))}).take(kept)
    intervals = None
    if rows.are_intervals:
        facts = joined(by_column.json_members((name, fields[name]) for name in _NAMES)).take(kept)
        ends = pc.equal(fields["op"], "delete").take(kept)
        intervals = table.select(["place", "time"]).append_column("fact", facts)
        intervals = intervals.append_column("is_end", ends)
    return EncodedEvents(table, contents.take(kept), relations, rows.is_dump, intervals)


def _plainly_valid(fields: Columns, meta: pa.Array | None, contents: pa.Array) -> Mask:
    """Rows that are far from every limit. The others are put to `decode_entry`."""
    doubts = [
        pc.greater(pc.binary_length(contents), MAX_EVENT_BYTES // 2),
        pc.invert(pc.is_in(fields["op"], pa.array(["add", "delete"]))),
    ]
    for name, column in fields.items():
        limit = MAX_TEXT_LENGTH if name == "text" else MAX_NAME_LENGTH
        doubts.append(pc.greater(pc.binary_length(column), limit))
        if name in _NAMES:
            doubts += [pc.utf8_is_space(column), pc.equal(column, "")]
    is_doubtful: Mask = np.logical_or.reduce(list(map(mask_of, doubts)))
    if meta:
        brackets = by_column.occurrences(meta, "{") + by_column.occurrences(meta, "[")
        is_doubtful |= brackets > MAX_META_DEPTH
    return ~is_doubtful


def _in_hex(digests: bytes) -> pa.Array:
    """The first ten bytes of each sixteen."""
    text = np.frombuffer(digests, np.uint8).reshape(-1, 16)[:, :10].tobytes().hex().encode()
    return by_column.cut_up(text, np.arange(20, len(text) + 1, 20))
