"""Delimited text: where its table starts, and what its columns are."""

import csv
import re
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from ripplekg.sources.dates import NUMBER
from ripplekg.sources.files import File, UnknownFormat
from ripplekg.sources.layouts import TRIPLES, layout_of_data, layout_of_events
from ripplekg.sources.options import COLUMNS
from ripplekg.sources.rows import cells_of, plain, read_chunks
from ripplekg.sources.skips import Skips
from ripplekg.sources.tables import Table

MAX_TITLE_LINES = 50
MAX_HEADER_LENGTH = 10_000

_DELIMITERS = "\t;|,"
_MAX_LINES_TO_RECURRENCE = 100_000
_OTHER_GDELT_FILES = {
    "mentions": r"\d+\t\d{14}\t\d{14}\t\d\t|GlobalEventID\tEventTimeDate\tMentionTimeDate",
    "knowledge graph (GKG)": r"\d{14}-T?\d+\t\d{14}\t|GKGRecordID\t",
}


def delimited_table(file: File, columns: Mapping[str, str], skips: Skips) -> Table:
    """Find the header, or the first row of a format that has none."""
    above: list[tuple[int, list[str]]] = []
    for number, line in enumerate(islice(file.lines(), MAX_TITLE_LINES), 1):
        delimiter, cells = sniff(plain(line[:MAX_HEADER_LENGTH]))
        layout = layout_of_events(file.name, cells, columns)
        start = number if layout else number - 1
        may_have_header = bool(columns) or any(sum(map(bool, row)) >= 4 for _, row in above)
        layout = layout or layout_of_data(cells, may_have_header=may_have_header)
        if not layout and not above and not columns and _is_triple(file, number, delimiter, cells):
            layout = TRIPLES
        if layout:
            break
        if any(cells):
            above.append((number, cells))
    else:
        raise no_header(file.name, max((row for _, row in above), key=len, default=[]), columns)
    for number, cells in above:
        skips.add(file.name, number, "above the table", repr(" ".join(cells).strip()[:100]))
    return Table(file.name, layout, partial(read_chunks, file, start, delimiter, layout))


def _is_triple(file: File, number: int, delimiter: str, cells: list[str]) -> bool:
    """Whether a row is a fact, and no header that is not understood: its relation comes again."""
    if len(cells) != 3 or not all(cells) or all(map(NUMBER.fullmatch, cells)):
        return False
    below = islice(file.lines(), number, _MAX_LINES_TO_RECURRENCE)
    rows = (cells_of(line, delimiter) for line in map(plain, below) if cells[1] in line)
    return any(len(row) == 3 and row[1] == cells[1] and row != cells for row in rows)


def no_header(file: str, cells: list[str], columns: Mapping[str, str]) -> UnknownFormat:
    if not cells:
        return UnknownFormat(f"{file} is empty")
    if Path(file).name in ("train.txt", "valid.txt", "test.txt"):
        return UnknownFormat(f"{file} is a part of a benchmark: name its folder")
    for kind, start in _OTHER_GDELT_FILES.items():
        if re.match(start, "\t".join(cells), re.IGNORECASE):
            return UnknownFormat(
                f"{file} is a GDELT {kind} file, which holds no events: take the .export.CSV file"
            )
    wanted = ", ".join(columns.get(name, name) for name in ("subject", "relation", "object"))
    extra = "".join(f", {columns[name]}" for name in COLUMNS[4:] if name in columns)
    return UnknownFormat(
        f"{file} has no header with the columns {wanted}, {columns.get('time', 'time')}{extra}; "
        f"it has {', '.join(cells)[:200]!r}. Name yours, as in --columns subject=Who,time=When"
    )


def sniff(line: str) -> tuple[str, list[str]]:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff(line.replace('"', "").replace("'", ""), _DELIMITERS).delimiter
    except csv.Error:
        delimiter = ","
    return delimiter, cells_of(line, delimiter)
