"""From the columns of any table to the fields of events."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ripplekg.sources.batches import Job, Rows
from ripplekg.sources.columns import Columns, Mask, Numbers, cleaned, json_objects, mask_of
from ripplekg.sources.dates import TimeColumn
from ripplekg.sources.layouts import REQUIRED, Layout
from ripplekg.sources.options import ReadOptions
from ripplekg.sources.skips import Skips

# Some rows of a table: the line of each, and their text columns by place.
Chunk = tuple[Numbers, dict[int, pa.Array]]

_UNREAD = {
    "time": "is no date; --date-format names other spellings",
    "relation": "is no CAMEO code",
}


@dataclass(frozen=True)
class Table:
    name: str
    layout: Layout
    chunks: Callable[[Skips], Iterator[Chunk]]  # reads the file anew

    def times(self) -> Iterator[tuple[Numbers, pa.Array]]:
        for lines, columns in self.chunks(Skips()):
            yield lines, cleaned(columns[self.layout.fields["time"]], self.layout.blanks)


def table_jobs(table: Table, options: ReadOptions, skips: Skips) -> Iterator[Job]:
    times: TimeColumn | str = TimeColumn(table.name, options, table.times)
    if "time" not in table.layout.fields:
        others = ", ".join(table.layout.meta)[:200]
        advice = f" (if one of {others} is the time, name it with --columns time=...)"
        times = options.time_of(table.name, advice * bool(others))
    return (partial(_rows, table, times, chunk) for chunk in table.chunks(skips))


def _rows(table: Table, times: TimeColumn | str, chunk: Chunk, skips: Skips) -> Rows:
    """`times` reads the time column, or is the time of all rows."""
    layout, (lines, columns) = table.layout, chunk
    written, meta = (
        {name: cleaned(columns[place], layout.blanks) for name, place in places.items()}
        for places in (layout.fields, layout.meta)
    )
    fields = dict(written)
    if layout.format and (rows := layout.format.interpret(fields, meta)) is not None:
        lines = lines[rows]
        written = {name: column.take(rows) for name, column in written.items()}
    if "op" in fields:
        fields["op"] = pc.utf8_lower(fields["op"])
    is_whole = np.logical_or.reduce([_is_there(one) for one in (*written.values(), *meta.values())])
    if isinstance(times, str):
        fields["time"] = written["time"] = pa.repeat(times, len(lines))
    else:
        fields["time"] = times.isos(fields["time"])
    for name in REQUIRED:
        if (lacks := is_whole & ~_is_there(fields[name])).any():
            _skip(partial(skips.add_rows, table.name, lines), name, lacks, written)
            is_whole &= ~lacks
    return Rows(
        lines, fields, json_objects(meta), transaction_in_meta=True, is_dump=layout.is_dump
    ).where(is_whole)


def _is_there(column: pa.Array) -> Mask:
    return mask_of(column.is_valid())


def _skip(
    add: Callable[[Mask, str, Callable[[int], str]], None], name: str, rows: Mask, written: Columns
) -> None:
    def unread(row: int) -> str:
        return f"{name}: {written[name][row].as_py()[:60]!r} {_UNREAD[name]}"

    def missing(row: int) -> str:
        shown = " | ".join(written[one][row].as_py() or "" for one in REQUIRED)
        return f"the {name} is missing: {shown!r}"

    is_unread = rows & _is_there(written[name]) & (name in _UNREAD)
    add(is_unread, f"bad {name}", unread)
    add(rows & ~is_unread, f"with no {name}", missing)
