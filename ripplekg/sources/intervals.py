"""Facts with a start and an end, as an add and a delete each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ripplekg.sources.batches import Rows
from ripplekg.sources.columns import NULL, Mask, joined, mask_of
from ripplekg.sources.dates import TimeColumn, why_unread
from ripplekg.sources.moments import parse_times
from ripplekg.times import now

_NO_END = (
    r"(?i)^(9999\b.*|99991231|.*[-/. ]9999\b.*|\+?infinity|present|now|current|ongoing|open|-)$"
)


def known_ends(cells: pa.Array) -> pa.Array:
    """Null where a cell says that its fact has not ended."""
    return pc.if_else(pc.match_substring_regex(cells, _NO_END), NULL, cells)


def with_ends(
    rows: Rows, times: TimeColumn, skip: Callable[[Mask, str, Callable[[int], str]], None]
) -> Rows:
    """Each row, and after it its delete if its `valid_to` has passed."""
    fields = dict(rows.fields)
    written = known_ends(fields.pop("valid_to"))
    ends = times.isos(written)
    start, end = parse_times(fields["time"]), parse_times(ends)

    def unread(row: int) -> str:
        return f"valid_to: {why_unread(written[row].as_py())}"

    def backwards(row: int) -> str:
        return f"{fields['time'][row].as_py()} to {ends[row].as_py()}"

    is_unread = mask_of(written.is_valid()) & mask_of(end.is_null())
    is_backwards = mask_of(pc.less(end, start))
    skip(is_unread, "bad valid_to", unread)
    skip(is_backwards, "that end before they start", backwards)
    is_kept = ~is_unread & ~is_backwards
    # A delete takes effect when it arrives, whatever its date, so one that is not due must wait.
    has_ended = is_kept & mask_of(start.is_valid()) & mask_of(pc.less_equal(end, now()))

    sources = np.repeat(np.arange(len(is_kept)), is_kept.astype(int) + has_ended)
    is_end = pa.array(np.diff(sources, prepend=-1) == 0)
    events = {name: column.take(sources) for name, column in fields.items()}
    events["op"] = pc.if_else(is_end, "delete", "add")
    events["time"] = pc.if_else(is_end, ends.take(sources), events["time"])
    if "id" in events:
        events["id"] = pc.if_else(is_end, joined([events["id"], ":end"]), events["id"])
    for name in events.keys() & {"transaction", "text"}:  # they tell of the start
        events[name] = pc.if_else(is_end, NULL, events[name])
    meta = rows.meta and rows.meta.take(sources)
    return replace(rows, lines=rows.lines[sources], fields=events, meta=meta, are_intervals=True)
