"""From the columns of any table to the fields of events."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ripplekg.sources.batches import Job, Rows
from ripplekg.sources.columns import (
    Columns,
    Mask,
    Numbers,
    cleaned,
    json_objects,
    mapped,
    mask_of,
    nulled,
)
from ripplekg.sources.dates import TimeColumn, why_unread
from ripplekg.sources.intervals import known_ends, with_ends
from ripplekg.sources.layouts import REQUIRED, TRIPLE, Layout
from ripplekg.sources.options import NO_VALUE, ReadOptions
from ripplekg.sources.skips import Skips

# Some rows of a table: the line of each, and their text columns by place.
Chunk = tuple[Numbers, dict[int, pa.Array]]

# As change tables and audit logs write them.
_OPS = dict.fromkeys(("insert", "inserted", "i", "create", "c", "added", "+"), "add")
_OPS |= dict.fromkeys(("d", "deleted", "remove", "removed", "-"), "delete")


@dataclass(frozen=True)
class Table:
    name: str
    layout: Layout
    chunks: Callable[[Skips], Iterator[Chunk]]  # reads the file anew

    def times(self) -> Iterator[tuple[Numbers, pa.Array]]:
        for lines, columns in self.chunks(Skips()):
            for name, place in self.layout.fields.items():
                if name in ("time", "valid_to"):
                    cells = cleaned(columns[place], (*self.layout.blanks, *NO_VALUE))
                    yield lines, cells if name == "time" else known_ends(cells)


def table_jobs(table: Table, options: ReadOptions, skips: Skips) -> Iterator[Job]:
    fields, at = table.layout.fields, None
    if "time" not in fields:
        others = ", ".join(table.layout.meta)[:200]
        advice = f" (if one of {others} is the time, name it with --columns time=...)"
        at = options.time_of(table.name, advice * bool(others))
    elif "valid_to" in fields and options.at is not None:
        at = options.time_of(table.name)
    times = TimeColumn(table.name, options, table.times)
    read = partial(_rows, table, times, at, options.keep_na)
    return (partial(read, chunk) for chunk in table.chunks(skips))


def _rows(
    table: Table, times: TimeColumn, at: str | None, keep_na: bool, chunk: Chunk, skips: Skips
) -> Rows:
    """`at` is the time of rows that have none."""
    layout, (lines, columns) = table.layout, chunk
    written, meta = (
        {name: cleaned(columns[place], layout.blanks) for name, place in places.items()}
        for places in (layout.fields, layout.meta)
    )
    written.setdefault("time", pa.nulls(len(lines), pa.string()))
    as_written = ("op", "text", *(TRIPLE if keep_na else ()))
    fields = {
        name: cells if name in as_written else nulled(cells, NO_VALUE)
        for name, cells in written.items()
    }
    is_undated = fields["time"].is_null()
    fields["time"] = times.isos(fields["time"])
    if at:
        fields["time"] = pc.if_else(is_undated, at, fields["time"])
    if "op" in fields:
        fields["op"] = mapped(fields["op"], _op_of)
    if layout.format and (sources := layout.format.interpret(fields, meta)) is not None:
        lines = lines[sources]
        written = {name: column.take(sources) for name, column in written.items()}
    is_whole = np.logical_or.reduce([_is_there(one) for one in (*written.values(), *meta.values())])
    for name in REQUIRED:
        if (lacks := is_whole & ~_is_there(fields[name])).any():
            _skip(partial(skips.add_rows, table.name, lines), name, lacks, written, layout)
            is_whole &= ~lacks
    rows = Rows(lines, fields, json_objects(meta), transaction_in_meta=True, is_dump=layout.is_dump)
    rows = rows.where(is_whole)
    if "valid_to" in fields:
        return with_ends(rows, times, partial(skips.add_rows, table.name, rows.lines))
    return rows


def _op_of(cell: str) -> str:
    word = unicodedata.normalize("NFKC", cell).lower().rstrip(".")
    return _OPS.get(word, word)


def _is_there(column: pa.Array) -> Mask:
    return mask_of(column.is_valid())


def _skip(
    add: Callable[[Mask, str, Callable[[int], str]], None],
    name: str,
    rows: Mask,
    written: Columns,
    layout: Layout,
) -> None:
    def unread(row: int) -> str:
        cell = written[name][row].as_py()
        if name == "relation" and layout.format:
            return f"relation: {cell[:60]!r} is no {layout.format.relations}"
        return f"time: {why_unread(cell)}"

    def missing(row: int) -> str:
        shown = " | ".join(written[one][row].as_py() or "" for one in REQUIRED)
        is_name = name in TRIPLE and written[name][row].as_py() in NO_VALUE
        return f"the {name} is missing: {shown!r}" + " (--keep-na makes that a name)" * is_name

    is_unread = rows & _is_there(nulled(written[name], NO_VALUE)) & (name in ("relation", "time"))
    add(is_unread, f"bad {name}", unread)
    add(rows & ~is_unread, f"with no {name}", missing)
